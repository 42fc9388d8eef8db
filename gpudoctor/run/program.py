"""A script or module with its own local modules: what it imports from elsewhere, and what it declares."""

import importlib.util
import os
import re
import sys
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.run import notebooks
from gpudoctor.run.imports import Import, Need, read_source
from gpudoctor.run.inline import InlineMetadata, read_inline_metadata
from gpudoctor.run.python_command import USAGE
from gpudoctor.system.file_stamps import FileStamps
from gpudoctor.text import format_size

_ASSIGNED = re.compile(
    r"""^[^#\n]{0,80}environ(?:\[|\.setdefault\()["'](\w+)["'](?:\] *=|,) *["'](\w+)["']""", re.M
)
_REQUIREMENTS_FILES = (
    "requirements.txt",
    "uv.lock",
    "pylock.toml",
    "pixi.toml",
    "environment.yml",
    "environment.yaml",
)
_LARGEST_SOURCE_BYTES = 4 << 20
_HEAD_BYTES = 64 << 10
"""What is read of a local module that is larger. Such a file is generated, and its imports come first."""
_MOST_LOCAL_MODULES = 20_000


class Program(Record):
    """What `run` knows of a script or module without running it."""

    name: str
    """As the user typed it."""
    identity: str
    """The same wherever it is run from."""
    imports: dict[str, Need]
    """What none of its own files provides."""
    inline: InlineMetadata
    requirements_file: Path | None
    """The requirements file, lock file or conda environment beside it."""
    pyproject: Path | None
    """The pyproject.toml of the project that it lies in."""
    variables: dict[str, str] = {}
    """What its main file assigns to `os.environ`, such as the back end of Keras."""


def read_program(
    name: str, is_module: bool, stamps: FileStamps, catalog: Catalog, script_argument: str | None = None
) -> Program:
    """Read a script or module, and the local modules that it imports. Each file is noted in `stamps`.

    `script_argument` is a script among a module's arguments. If the module is a launcher, that is the program.
    """
    if is_module and script_argument and name in catalog.imports.launchers:
        launched = read_program(script_argument, False, stamps, catalog)
        return replace(launched, imports={**launched.imports, name: Need.CERTAIN})
    main: Path | None
    if is_module:
        directory = Path.cwd()
        walker = _ImportWalker(directory, stamps)
        main = walker.add_module(_checked_module_name(name), directory)
        identity = f"-m {name} in {directory}"
    else:
        main = _find_script(name, stamps)
        directory = main.parent
        walker = _ImportWalker(directory, stamps)
        walker.add_file(main, Need.CERTAIN)
        identity = str(main)
    text = ""
    inline = InlineMetadata()
    if main:
        text = _read_text(main)
        inline = read_inline_metadata(text, main)
    imports = walker.external_imports()
    return Program(
        name=name,
        identity=identity,
        imports=imports,
        inline=inline,
        requirements_file=_find_requirements(directory, stamps),
        pyproject=_find_pyproject(directory, stamps),
        variables=dict(_ASSIGNED.findall(text)),
    )


def _find_requirements(directory: Path, stamps: FileStamps) -> Path | None:
    for name in _REQUIREMENTS_FILES:
        if stamps.is_file(directory / name):
            return directory / name
    return None


def _find_pyproject(directory: Path, stamps: FileStamps) -> Path | None:
    """Look in the program's directory and above it, as far as its repository or the home directory goes."""
    for parent in (directory, *directory.parents):
        if parent == Path.home() and parent != directory:
            break
        if stamps.is_file(parent / "pyproject.toml"):
            return parent / "pyproject.toml"
        if (parent / ".git").exists():
            break
    return None


def _checked_module_name(name: str) -> str:
    is_dotted_name = all(part.replace("-", "_").isidentifier() for part in name.split("."))
    if not is_dotted_name or name.endswith(".py"):
        raise UsageError(f"-m takes a module's name, not {name!r}.", "For a file, leave out -m.")
    return name


def _find_script(name: str, stamps: FileStamps) -> Path:
    if not name:
        raise UsageError("The script '' does not exist.", USAGE)
    path = Path(name, "__main__.py") if os.path.isdir(name) else Path(name)
    if not stamps.is_file(path):
        problem = "is not a regular file" if os.path.exists(path) else "does not exist"
        raise UsageError(f"The script {str(path)!r} {problem}.", USAGE)
    if path.stat().st_size > _LARGEST_SOURCE_BYTES and not notebooks.is_notebook(path):
        raise UsageError(
            f"{path} is larger than {format_size(_LARGEST_SOURCE_BYTES)}, the most that `run` reads of a script.",
            "Check that it is the script that you meant. If it is, move its data to another file.",
        )
    return path.resolve()  # Python looks for local modules beside the file, not beside a link to it


def _read_text(path: Path) -> str:
    if notebooks.is_notebook(path):
        return notebooks.notebook_code(path)
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _LARGEST_SOURCE_BYTES:
                content = file.read(_HEAD_BYTES).rpartition(b"\n")[0]
            else:
                content = file.read()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check its permissions.") from None
    try:
        return importlib.util.decode_source(content)
    except (SyntaxError, LookupError, UnicodeError):
        raise UsageError(
            f"{path} is saved as UTF-16 or in another encoding that Python cannot read.", "Save it as UTF-8."
        ) from None


class _ImportWalker:
    """Follows imports through the local files. A module is needed no more surely than what imports it."""

    def __init__(self, directory: Path, stamps: FileStamps) -> None:
        self._roots = [directory]
        for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep):
            if entry:
                self._roots.append(Path(entry).absolute())
        self._stamps = stamps
        self._pending: dict[Need, list[Path]] = {need: [] for need in Need}
        self._external: dict[str, Need] = {}
        self._extensions: dict[Path, dict[str, list[Path]]] = {}
        """Each root is listed once: a listing for each import would take quadratic time."""

    def add_file(self, path: Path, need: Need) -> None:
        self._pending[need].append(path)

    def add_module(self, name: str, directory: Path) -> Path | None:
        """Start at the module that `python -m` would run, and return its main file if it is local."""
        self._follow(Import(f"{name}.__main__", Need.CERTAIN), directory)
        files = self._pending[Need.CERTAIN]
        return files[-1] if files else None

    def external_imports(self) -> dict[str, Need]:
        """Read every file that is reached, and return the imports that no local file provides."""
        seen = set()
        for need in (Need.CERTAIN, Need.DEFERRED):  # the surest first, so that each file is read once
            while self._pending[need]:
                path = self._pending[need].pop()
                if path not in seen:
                    seen.add(path)
                    self._read(path, need)
                if len(seen) > _MOST_LOCAL_MODULES:
                    raise UsageError(
                        f"The script imports more than {_MOST_LOCAL_MODULES:,} local files, the most that `run` reads.",
                        "Use `gpudoctor install -r requirements.txt`, and run it with that environment's Python.",
                    )
        return self._external

    def _read(self, path: Path, need: Need) -> None:
        try:
            source = read_source(_read_text(path))
        except UsageError:  # if the import is reached, Python says what is wrong
            return
        for hint in source.path_hints:
            root = Path(os.path.normpath(path.parent / hint))
            if root not in self._roots:
                self._roots.append(root)
        for imported in source.imports:
            self._follow(replace(imported, need=min(need, imported.need)), path.parent)

    def _follow(self, imported: Import, directory: Path) -> None:
        if imported.need == Need.OPTIONAL:
            return
        parts = imported.name.split(".") if imported.name else []
        if imported.level:
            package = Path(os.path.normpath(directory / ("../" * (imported.level - 1))))
            self._pending[imported.need] += self._files_run_by(package, parts)
            return
        if parts[0] in sys.builtin_module_names:
            return
        for root in self._roots:
            files = self._files_run_by(root, parts)
            if files:
                self._pending[imported.need] += files
                return
        if not self._is_local_extension(parts[0]):
            self._external[imported.name] = max(
                imported.need, self._external.get(imported.name, imported.need)
            )

    def _files_run_by(self, directory: Path, parts: list[str]) -> list[Path]:
        """Return the files that an import runs. A bare directory, such as `wandb/` with its logs, has none."""
        files = []
        for part in parts:
            module = directory / f"{part}.py"
            directory /= part
            if self._stamps.is_file(directory / "__init__.py"):
                files.append(directory / "__init__.py")
            elif self._stamps.is_file(module):
                files.append(module)
                break
            elif not os.path.isdir(directory):
                break
        return files

    def _is_local_extension(self, name: str) -> bool:
        if name in sys.stdlib_module_names:
            return False
        for root in self._roots:
            if root not in self._extensions:
                self._extensions[root] = _extensions_in(root)
            if any(map(self._stamps.is_file, self._extensions[root].get(name, ()))):
                return True
        return False


def _extensions_in(directory: Path) -> dict[str, list[Path]]:
    """Return the compiled modules in a directory, by the name that imports them."""
    extensions: dict[str, list[Path]] = {}
    for pattern in ("*.so", "*.pyd"):
        for path in directory.glob(pattern):
            extensions.setdefault(path.name.partition(".")[0], []).append(path)
    return extensions
