"""Reads which GPU architectures a torch build has code for, from an installed library or one in a wheel.

What `torch.cuda.get_arch_list()` returns is compiled into torch's Python library as one string.
"""

import mmap
import re
from collections.abc import Iterable, Iterator
from typing import IO

TORCH_LIBRARIES = ("torch/lib/libtorch_python.so", "torch/lib/torch_python.dll")

_TARGET = rb"(?:(?:sm|compute)_\d{2,3}[a-z]?|gfx[0-9a-f]{3,4}(?::[a-z]+[+-])*)"
_TARGET_LIST = rb"%b(?:[ ;]%b)*(?= ?\0)" % (_TARGET, _TARGET)
"""No NUL need come first: in some releases, such as 2.8 and 2.9, another string runs straight into the list."""
_PREFIXES = (b"sm_", b"gfx", b"compute_")
_LOOK_BEHIND = len(b"compute_120a ")
_LONGEST_LIST = 2000
_CHUNK_BYTES = 1 << 20


def find_targets(content: bytes | mmap.mmap) -> tuple[str, ...] | None:
    """Return the first list of two or more targets in a library's bytes, or None."""
    for targets in _target_lists(content):
        if len(targets) > 1:
            return tuple(dict.fromkeys(targets))
    return None


def read_targets(library: IO[bytes]) -> tuple[str, ...] | None:
    """Return the targets in a library that is costly to read, stopping at the first list.

    A single name may be some other string, so it counts only if the library holds no other.
    """
    single_names: set[str] = set()
    tail = b""
    while chunk := library.read(_CHUNK_BYTES):
        for targets in _target_lists(tail + chunk):
            if len(targets) > 1:
                return tuple(dict.fromkeys(targets))
            single_names.update(targets)
        tail = chunk[-_LONGEST_LIST:]
    if len(single_names) == 1:
        return tuple(single_names)
    return None


def rocblas_targets(file_names: Iterable[str]) -> tuple[str, ...]:
    """Return the targets that the files in torch's `lib/rocblas/library` hold data for, sorted."""
    targets = re.findall(r"gfx[0-9a-f]{3,4}(?![0-9a-z])", " ".join(file_names))
    return tuple(sorted(set(targets)))


def _target_lists(content: bytes | mmap.mmap) -> Iterator[list[str]]:
    """Yield each string that lists targets. `find` narrows the search: a regex over all of it is far slower."""
    for prefix in _PREFIXES:
        position = content.find(prefix, 0)
        while position >= 0:
            window = content[max(position - _LOOK_BEHIND, 0) : position + _LONGEST_LIST]
            for listed in re.findall(_TARGET_LIST, window):
                names = re.split("[ ;]", listed.decode())
                yield [name.partition(":")[0] for name in names]
            position = content.find(prefix, position + 1)
