"""The GPU libraries that LD_LIBRARY_PATH and LD_PRELOAD put ahead of the driver's and the wheels'."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import PathLibrary
from gpudoctor.system import files

_DRIVER = "libcuda"


def probe(root: Path, variables: Mapping[str, str], catalog: Catalog) -> tuple[PathLibrary, ...]:
    """Return the libraries in the loader's order, with only the first copy of each major version."""
    watched = {library.name for library in catalog.db.library} | {_DRIVER}
    first_copies: dict[str, PathLibrary] = {}
    for variable, directory, names in _search_path(root, variables):
        has_zluda = _has_zluda(directory, names)
        for name in names:
            stem, _, suffix = name.partition(".so")
            is_zluda = has_zluda and stem == _DRIVER
            # The loader asks for `libcudnn.so.9`; `libcudnn.so` is for the linker.
            is_loaded = variable == "LD_PRELOAD" or suffix[1:].isdecimal() or is_zluda
            if stem not in watched or not is_loaded:
                continue
            file = files.under(root, f"{directory}/{name}")
            if file.exists():
                key = stem if stem == _DRIVER else name
                first_copies.setdefault(
                    key, PathLibrary(stem, directory, _version_of(file), variable, is_zluda)
                )
    return tuple(first_copies.values())


def _has_zluda(directory: str, names: list[str]) -> bool:
    """Recognise ZLUDA, whose libcuda is a link to its libnvcuda, or lies beside its other parts."""
    return "zluda" in directory.lower() or any(name.startswith(("libnvcuda.", "zluda")) for name in names)


def _version_of(library: Path) -> str:
    """Return the version in the name of the file that a library links to, or ""."""
    version = os.path.realpath(library).rpartition(".so")[2].lstrip(".")
    if re.fullmatch(r"[\d.]{1,40}", version):
        return version
    return ""


def _search_path(root: Path, variables: Mapping[str, str]) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the variable, the directory and the file names for each place that the loader looks in."""
    for file in re.findall(r"[^:\s]+", variables.get("LD_PRELOAD", "")):
        yield "LD_PRELOAD", os.path.dirname(file) or ".", [os.path.basename(file)]
    directories = re.findall("[^:;]+", variables.get("LD_LIBRARY_PATH", ""))
    for directory in dict.fromkeys(directories):
        try:
            names = sorted(os.listdir(files.under(root, directory)))
        except (OSError, ValueError):
            continue
        yield "LD_LIBRARY_PATH", directory, names
