"""The table of import names in `compat_db/run`, and its loader."""

import sys
from pathlib import Path

import msgspec

from gpudoctor.catalog.schema import Claim, Entry
from gpudoctor.catalog.tables import DataError, read_file
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.errors import GpuDoctorError


class FrameworkImports(Entry):
    """The modules and packages that mark a program as one of this framework's."""

    imports: tuple[str, ...]
    packages: tuple[str, ...] = ()


class ImportTable(Entry):
    """Which packages provide the modules that scripts import."""

    claim: Claim
    standard: frozenset[str]
    """In the standard library of other Pythons than gpudoctor's own."""
    with_builds: frozenset[str]
    """Every build that has any use for these brings them."""
    same_name: frozenset[str]
    other_name: dict[str, tuple[str, ...]]
    """The package to install, then others that provide the same module."""
    framework: dict[str, FrameworkImports]
    launchers: frozenset[str] = frozenset()
    """Modules that start a script named among their arguments."""

    def is_standard(self, name: str) -> bool:
        """Return whether a module is in the standard library of any Python."""
        top_level = name.partition(".")[0]
        return top_level in sys.stdlib_module_names or top_level in self.standard

    def lookup(self, name: str) -> tuple[str, tuple[str, ...]]:
        """Return the longest known prefix of a dotted name, or else its first part, and its packages."""
        while name not in self.other_name and "." in name:
            name = name.rpartition(".")[0]
        if name in self.other_name:
            return name, self.other_name[name]
        if name in self.same_name:
            return name, (name.replace("_", "-"),)
        return name, ()

    def framework_of_import(self, module: str) -> str | None:
        """Return the framework that a program uses if it imports this module."""
        for framework, markers in self.framework.items():
            if matches_any(module, markers.imports):
                return framework
        return None

    def framework_of_package(self, name: str) -> str | None:
        """Return the framework that a program uses if it requires this package."""
        for framework, markers in self.framework.items():
            if matches_any(name, markers.packages):
                return framework
        return None


def read_imports(path: Path) -> ImportTable:
    """Read the table of import names, and check its shape."""
    try:
        return msgspec.convert(read_file(path), ImportTable)
    except (DataError, msgspec.ValidationError) as error:
        raise GpuDoctorError(
            f"The table of import names is damaged ({path}): {error}", "Reinstall gpudoctor."
        ) from error
