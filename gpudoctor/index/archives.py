"""Looks into wheels and source archives without unpacking or running them."""

import tarfile
import zipfile
import zlib
from pathlib import Path

import msgspec

from gpudoctor.model.events import AttemptError

_DEFAULT_BUILD_REQUIREMENTS = ["setuptools>=40.8.0", "wheel"]
_MAX_PYPROJECT_BYTES = 1 << 20
_ARCHIVE_ERRORS = (OSError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError, NotImplementedError)


def is_intact(path: Path, name: str) -> bool:
    """Test an archive by its own checksums, for when its source states no hash. `name` gives its format."""
    try:
        if name.endswith((".whl", ".zip")):
            with zipfile.ZipFile(path) as wheel:
                return wheel.testzip() is None
        with tarfile.open(path) as archive:
            return bool(archive.getmembers())
    except _ARCHIVE_ERRORS:
        return False


def build_requirements(path: Path) -> list[str]:
    """Return the requirements for building a source archive. Raises AttemptError."""
    try:
        pyproject = msgspec.toml.decode(_read_pyproject(path))
        requires = pyproject.get("build-system", {}).get("requires")
        if requires is None:
            return _DEFAULT_BUILD_REQUIREMENTS
        return msgspec.convert(requires, list[str])
    except (*_ARCHIVE_ERRORS, msgspec.DecodeError, AttributeError) as error:
        raise AttemptError("unavailable", f"{path.name} does not say how it is built: {error}") from None


def _read_pyproject(path: Path) -> bytes:
    """Return the archive's pyproject.toml, or nothing if it has none."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for name in zipped.namelist():
                if _is_top_pyproject(name):
                    return zipped.open(name).read(_MAX_PYPROJECT_BYTES)
        return b""
    with tarfile.open(path) as archive:
        for member in archive:
            if _is_top_pyproject(member.name):
                file = archive.extractfile(member)
                return file.read(_MAX_PYPROJECT_BYTES) if file else b""
    return b""


def _is_top_pyproject(name: str) -> bool:
    return name.removeprefix("./").partition("/")[2] == "pyproject.toml"
