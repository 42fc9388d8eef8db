"""The file that carries the data: a zip of the database's TOML files."""

import io
import re
import zipfile
import zlib
from pathlib import Path

from gpudoctor.catalog.tables import EDITION, DataError

MAX_BYTES = 8 << 20
"""Packed and unpacked alike. The bundled data is a thirtieth of that."""
_MAX_FILES = 500
_MEMBER = re.compile(r"(?:[a-z0-9][a-z0-9_-]{0,63}/)?[a-z0-9][a-z0-9_-]{0,63}\.toml")

Files = dict[str, bytes]


def from_directory(directory: Path) -> Files:
    """Return the database's files in a directory. Raises DataError."""
    paths = {}
    sizes = {}
    for path in sorted(directory.rglob("*.toml")):
        name = path.relative_to(directory).as_posix()
        paths[name] = path
        sizes[name] = path.stat().st_size
    _check_names_and_sizes(sizes)
    return {name: path.read_bytes() for name, path in paths.items()}


def from_zip(content: bytes) -> Files:
    """Return the database's files in a zip. They may lie in a directory of it, as in gpudoctor's wheel."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = _database_members(archive)
            _check_names_and_sizes({name: member.file_size for name, member in members.items()})
            return {name: _read_member(archive, member) for name, member in members.items()}
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise DataError(f"it is not a valid zip file from `gpudoctor db pack` ({error})") from None


def _database_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    editions = [name for name in archive.namelist() if name.rpartition("/")[2] == EDITION]
    if len(editions) != 1:
        raise DataError(f"it must hold one {EDITION}, and holds {len(editions)}")
    root = editions[0].removesuffix(EDITION)
    members = {}
    for member in archive.infolist():
        name = member.filename
        if name.startswith(root) and name.endswith(".toml") and not name.startswith("__MACOSX/"):
            members[name.removeprefix(root)] = member
    return members


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Other methods are unpacked without regard to the size that a member declares.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError("its files use an unsupported compression method")
    return archive.open(member).read(member.file_size + 1)


def to_zip(files: Files) -> bytes:
    """Return the files as a zip. The same files give the same bytes, so a checksum can be reproduced."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix, wherever it is packed
            member.external_attr = 0o644 << 16
            archive.writestr(member, files[name], zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _check_names_and_sizes(sizes: dict[str, int]) -> None:
    if EDITION not in sizes:
        raise DataError(f"it holds no {EDITION}")
    if len(sizes) > _MAX_FILES or sum(sizes.values()) > MAX_BYTES:
        raise DataError(f"it unpacks to more than {MAX_BYTES >> 20} MiB or {_MAX_FILES} files")
    bad_names = [name for name in sizes if not _MEMBER.fullmatch(name)]
    if bad_names:
        raise DataError(f"{bad_names[0][:100]!r} is not a name for a file of the database")
