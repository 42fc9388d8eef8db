"""The values that requirements' markers have on a machine, which need not be this one."""

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName

from gpudoctor.model.machine import System
from gpudoctor.model.versions import series

_SYSTEMS = {
    "windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
    "macos": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
}
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
_MACHINES = {("windows", "x86_64"): "AMD64", ("windows", "aarch64"): "ARM64", ("macos", "aarch64"): "arm64"}


def system_markers(system: System) -> dict[str, str]:
    """Return the markers that depend on the operating system and the processor."""
    machine = _MACHINES.get((system.os, system.cpu), system.cpu)
    return _SYSTEMS.get(system.os, _LINUX) | {"platform_machine": machine}


def marker_values(python_version: str, system: System | None) -> dict[str, str]:
    """Return the markers for a version of Python on a system. With none, this machine's own apply."""
    values = {"python_version": series(python_version), "python_full_version": python_version}
    if system:
        values |= system_markers(system)
    return values


def marker_holds(marker: Marker | None, values: dict[str, str]) -> bool:
    """Tell whether a requirement applies on the machine. One whose marker cannot be evaluated does not."""
    try:
        return marker is None or marker.evaluate(values)
    except (UndefinedEnvironmentName, UndefinedComparison):
        return False
