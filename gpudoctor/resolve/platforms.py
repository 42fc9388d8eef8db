"""The wheel platforms of a system that need not be this one."""

from packaging import tags

from gpudoctor.model.machine import System
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers

_UV_GLIBCS = (17, 28, *range(31, 41))
"""The minor versions of glibc for which uv has a platform."""
_ASSUMED_GLIBCS = (28, 34, 39)
"""Where glibc is not known, a build is taken for the oldest of these that it exists for."""
_ASSUMED_MACOS = "14.0"
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


class WheelPlatform(Record):
    """One kind of system, as far as wheels are concerned."""

    triple: str
    """As uv names it."""
    tags: tuple[str, ...]
    """Best first."""
    macos: str | None = None


def platforms_of(system: System) -> list[WheelPlatform]:
    """Return the platforms that a system may be, the most cautious first."""
    if system.os == "windows":
        tag = "win_arm64" if system.cpu == "aarch64" else "win_amd64"
        return [WheelPlatform(f"{system.cpu}-pc-windows-msvc", (tag,))]
    if system.os == "macos":
        return [_macos_platform(system)]
    glibc = numbers(system.glibc or "")
    if len(glibc) < 2:
        return [_linux_platform(minor, system.cpu) for minor in _ASSUMED_GLIBCS]
    usable = [minor for minor in _UV_GLIBCS if minor <= glibc[1]]
    return [_linux_platform(max(usable, default=_UV_GLIBCS[0]), system.cpu)]


def _macos_platform(system: System) -> WheelPlatform:
    version = numbers(system.macos or "") or numbers(_ASSUMED_MACOS)
    major, minor = (*version, 0)[:2]
    processor = "arm64" if system.cpu == "aarch64" else system.cpu
    supported = tuple(tags.mac_platforms((major, minor), processor))
    return WheelPlatform(f"{system.cpu}-apple-darwin", supported, f"{major}.{minor}")


def _linux_platform(glibc_minor: int, cpu: str) -> WheelPlatform:
    supported = []
    for minor in range(glibc_minor, 4, -1):
        supported.append(f"manylinux_2_{minor}_{cpu}")
        if minor in _LEGACY_MANYLINUX:
            supported.append(f"{_LEGACY_MANYLINUX[minor]}_{cpu}")
    supported.append(f"linux_{cpu}")
    return WheelPlatform(f"{cpu}-manylinux_2_{glibc_minor}", tuple(supported))
