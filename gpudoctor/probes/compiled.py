"""What the compiled files of installed packages were built for, and whether they are still there."""

import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.schema import Extension
from gpudoctor.environment import metadata
from gpudoctor.model.machine import BuiltFor, InstalledTorch
from gpudoctor.model.versions import numbers
from gpudoctor.probes import elf
from gpudoctor.system import files

_GLOBAL_DEPS = "libtorch_global_deps.so"
"""It loads the vendor's libraries."""
_Damage = Literal["missing", "overwritten"]


def linking(torch: InstalledTorch, found: dict[str, Path], catalog: Catalog) -> InstalledTorch:
    """Add what torch asks of the loader and of other distributions."""
    overlapping: set[str] = set()
    for group in catalog.db.overlap:
        overlapping.update(group.packages)
    requires = {}
    for name, specifier, marker in metadata.pins(found["torch"]):
        if name in overlapping and "extra" not in marker:
            requires[name] = specifier

    libraries = _loaded_on_import(found["torch"].parent / "torch/lib")
    executable_stack = tuple(name for name in sorted(libraries) if libraries[name].executable_stack)
    own_libraries_first = None
    if _GLOBAL_DEPS in libraries:
        own_libraries_first = libraries[_GLOBAL_DEPS].own_path_first
    return msgspec.structs.replace(
        torch, requires=requires, executable_stack=executable_stack, own_libraries_first=own_libraries_first
    )


def _loaded_on_import(directory: Path) -> dict[str, elf.Linking]:
    """Return those of torch's own libraries that `import torch` needs, by name."""
    loaded: dict[str, elf.Linking] = {}
    pending = [_GLOBAL_DEPS, "libtorch_python.so"]
    while pending:
        name = pending.pop()
        if name in loaded or "/" in name:
            continue
        library = elf.read(directory / name)
        if library:
            loaded[name] = library
            pending += library.needed
    return loaded


def extensions(found: dict[str, Path], catalog: Catalog) -> dict[str, BuiltFor]:
    """Return what each installed extension of torch was built for."""
    built_for = {}
    for extension in catalog.db.extension:
        if extension.name in found:
            info = found[extension.name]
            tag = _build_tag(extension, info)
            built_for[extension.name] = BuiltFor(
                _torch_version(extension, info, tag), _runtimes(extension, info, tag)
            )
    return built_for


def _build_tag(extension: Extension, info: Path) -> str:
    """Return what follows the `+` in an extension's version."""
    # Wheels from a project's own releases carry their build in their name: `2.7.4+cu12torch2.5cxx11abiTRUE`.
    in_wheel_name = re.search(r'(?:\+|%2B)([\w.]+)-[^/"]*\.whl"', files.read(info / "direct_url.json"))
    if in_wheel_name:
        return in_wheel_name[1]
    return metadata.build_version(extension.name, info).partition("+")[2]


def _torch_version(extension: Extension, info: Path, tag: str) -> str | None:
    build_record = ""
    if extension.build_record:
        build_record = files.read(info.parent / extension.build_record)
    match = re.search(r'"torch":\s*"([\w.+]+)"', build_record) or re.search(r"torch(\d+\.\d+)", tag)
    return match[1] if match else None


def _runtimes(extension: Extension, info: Path, tag: str) -> tuple[str, ...]:
    """Return the runtimes that its binaries' names show, or else its tag, or else what they link to."""
    binaries = []
    if extension.files:
        binaries = sorted(info.parent.glob(extension.files))
    runtimes = _runtimes_in_names([path.stem for path in binaries])
    runtimes = runtimes or _runtimes_in_names([tag]) or _linked_runtimes(binaries)
    return tuple(sorted(runtimes, key=lambda runtime: (runtime.split()[0], numbers(runtime))))


def _runtimes_in_names(names: list[str]) -> set[str]:
    """Recognise `cu124`, `cuda124` and `cu12`; `rocm64` and `rocm6.4`."""
    runtimes = set()
    for name in names:
        cuda = re.search(r"(?<![a-z])cu(?:da)?(1\d)(\d?)(?!\d)", name)
        rocm = re.search(r"rocm(1\d|\d)\.?(\d+)", name)
        if cuda:
            runtimes.add(f"cuda {cuda[1]}.{cuda[2]}".rstrip("."))
        elif rocm:
            runtimes.add(f"rocm {rocm[1]}.{rocm[2]}")
    return runtimes


def _linked_runtimes(binaries: list[Path]) -> set[str]:
    runtimes = set()
    for library in filter(None, map(elf.read, binaries)):
        for name in library.needed:
            if name.startswith("libcudart.so."):
                runtimes.add(f"cuda {name.split('.')[2]}")
            elif name.startswith("libamdhip64.so"):
                runtimes.add("rocm")
    return runtimes


def damaged(found: dict[str, Path], catalog: Catalog) -> dict[str, _Damage]:
    """Return the distributions that have lost a library, among those that share files with others."""
    damage_by_name = {}
    for group in catalog.db.overlap:
        installed = [name for name in group.packages if name in found]
        for name in installed:
            damage = _damage(found[name], shares_files=len(installed) > 1)
            if damage:
                damage_by_name[name] = damage
    return damage_by_name


def _damage(info: Path, shares_files: bool) -> _Damage | None:
    """Compare a distribution's libraries with its RECORD."""
    damage: _Damage | None = None
    libraries = re.findall(r"^([^,\n]+\.so[.\d]*),[^,\n]*,(\d*)$", files.read(info / "RECORD"), re.MULTILINE)
    for path, recorded_size in libraries:
        try:
            size = os.stat(info.parent / path).st_size
        except OSError:
            return "missing"
        # Without a rival distribution, a changed size is more likely the work of patchelf or strip.
        if shares_files and recorded_size not in ("", str(size)):
            damage = "overwritten"
    return damage
