"""What a shared library's headers ask of the loader. Only a few pages of the file are read."""

import mmap
import struct
from pathlib import Path

from gpudoctor.model.record import Record
from gpudoctor.system import files

_MAGIC = b"\x7fELF\x02\x01"
"""64 bits and little-endian, as on every platform that has GPU wheels."""
_PT_LOAD = 1
_PT_DYNAMIC = 2
_PT_GNU_STACK = 0x6474E551
_PF_X = 1
_DT_NEEDED = 1
_DT_STRTAB = 5
_DT_RPATH = 15
_DT_RUNPATH = 29
_MAX_TABLE_BYTES = 1 << 16
_MAX_NAME_BYTES = 256


class _Segment(Record):
    kind: int
    flags: int
    offset: int
    address: int
    length: int


class Linking(Record):
    """What a library asks of the loader."""

    executable_stack: bool
    needed: tuple[str, ...]
    own_path_first: bool
    """It has DT_RPATH, which comes before LD_LIBRARY_PATH; DT_RUNPATH comes after."""


def read(path: Path) -> Linking | None:
    """Read a library's headers. Return None if the file is not such a library, or is truncated."""
    try:
        with (
            open(path, "rb", opener=files.open_nonblocking) as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if content[: len(_MAGIC)] != _MAGIC:
                return None
            return _parse(content)
    except (OSError, ValueError, OverflowError, struct.error):
        return None


def _parse(content: mmap.mmap) -> Linking:
    segments = _segments(content)
    entries: list[tuple[int, int]] = []
    for segment in segments:
        if segment.kind == _PT_DYNAMIC:
            end = segment.offset + min(segment.length, _MAX_TABLE_BYTES)
            entries += struct.iter_unpack("<qQ", content[segment.offset : end])
    tags = dict(entries)

    needed = []
    string_table = _file_offset(segments, tags.get(_DT_STRTAB, -1))
    if string_table is not None:
        needed = [_string_at(content, string_table + value) for tag, value in entries if tag == _DT_NEEDED]
    return Linking(
        executable_stack=any(segment.kind == _PT_GNU_STACK and segment.flags & _PF_X for segment in segments),
        needed=tuple(needed),
        own_path_first=_DT_RPATH in tags and _DT_RUNPATH not in tags,
    )


def _segments(content: mmap.mmap) -> list[_Segment]:
    table_offset, entry_size, count = struct.unpack_from("<Q14xHH", content, 0x20)
    segments = []
    for number in range(count):
        fields = struct.unpack_from("<IIQQ8xQ", content, table_offset + entry_size * number)
        segments.append(_Segment(*fields))
    return segments


def _file_offset(segments: list[_Segment], address: int) -> int | None:
    """Return where in the file the bytes that are loaded at an address lie."""
    for segment in segments:
        if segment.kind == _PT_LOAD and segment.address <= address < segment.address + segment.length:
            return segment.offset + address - segment.address
    return None


def _string_at(content: mmap.mmap, offset: int) -> str:
    return content[offset : offset + _MAX_NAME_BYTES].partition(b"\0")[0].decode()
