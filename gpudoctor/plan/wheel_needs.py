"""Reads, from the `+suffix` of a wheel's version, which torch and which runtime it was compiled for."""

import re
from urllib.parse import unquote

from gpudoctor.model.machine import Backend
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers, series

_WHEEL_URL = re.compile(r"([\w.]+)-[^-/+]+\+([\w.]+)-[^/]+\.whl(?:[#?;\s]|$)")
_TORCH = re.compile(r"(?:torch|pt)\.?(\d)\.?(\d{1,2})(?:\.\d+)?(andhigher)?")
_CUDA = re.compile(r"cu(?:da)?\.?(\d\d)\.?(\d)?")
_ROCM = re.compile(r"rocm\.?(\d+\.\d+|\d\d)?")
_FIRST_TORCH_WITH_NEW_ABI = (2, 7)
"""From this release on, all of torch's Linux wheels use the C++11 ABI."""


class WheelNeeds(Record):
    """What a wheel's name says that it needs. What it does not say is empty."""

    torch: str = ""
    """A series, such as `2.9`."""
    or_later: bool = False
    backend: Backend | None = None
    runtime: str = ""
    new_abi: bool | None = None

    def __str__(self) -> str:
        parts = []
        if self.torch:
            parts.append(f"torch {self.torch} or later" if self.or_later else f"torch {self.torch}")
        if self.backend:
            title = {"cuda": "CUDA", "rocm": "ROCm"}.get(self.backend, self.backend)
            parts.append(f"{title} {self.runtime}".strip())
        return " with ".join(parts)

    def fit(self, torch: str, backend: Backend, runtime: str | None) -> bool:
        """Tell whether the wheel loads beside a build of torch. Runtimes of one major version are compatible."""
        if self.torch and torch:
            is_later = numbers(torch)[:2] > numbers(self.torch)
            if series(torch) != self.torch and not (self.or_later and is_later):
                return False
            has_new_abi = numbers(torch)[:2] >= _FIRST_TORCH_WITH_NEW_ABI
            if self.new_abi not in (None, has_new_abi):
                return False
        if self.backend not in (None, backend):
            return False
        return not (self.runtime and runtime) or numbers(self.runtime)[0] == numbers(runtime or "")[0]


def needs_of_suffix(suffix: str) -> WheelNeeds:
    """Read a suffix such as `cu128torch2.9`, `cu.12.8.torch.2.11`, `pt213cu130` or `rocm7.2torch2.14`."""
    suffix = suffix.lower()
    backend, runtime = _runtime_in(suffix)
    new_abi = None
    if "cxx11abi" in suffix:
        new_abi = "cxx11abitrue" in suffix
    torch = _TORCH.search(suffix)
    if torch is None:
        return WheelNeeds(backend=backend, runtime=runtime)
    return WheelNeeds(f"{torch[1]}.{torch[2]}", bool(torch[3]), backend, runtime, new_abi)


def _runtime_in(suffix: str) -> tuple[Backend | None, str]:
    cuda = _CUDA.search(suffix)
    if cuda:
        return "cuda", ".".join(filter(None, cuda.groups()))
    rocm = _ROCM.search(suffix)
    if rocm is None:
        return None, ""
    version = rocm[1] or ""
    if "." not in version:  # `rocm64`
        version = ".".join(version)
    return "rocm", version


def needs_of_line(line: str) -> WheelNeeds | None:
    """Return the needs of the wheel that a requirement names by URL, if its name tells which torch it is for.

    A name that gives only a runtime, such as `+cu124`, belongs to a package that does not link torch.
    """
    wheel = _WHEEL_URL.search(unquote(line))
    if wheel is None:
        return None
    needs = needs_of_suffix(wheel[2])
    if not needs.torch:
        return None
    # People pick either ABI's file by hand, and both load beside some builds.
    return WheelNeeds(needs.torch, needs.or_later, needs.backend, needs.runtime)
