"""WSL 2 hides the card from the PCI bus. DXCore names it, and failing that the Windows host is asked."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Gpu, Wsl
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers
from gpudoctor.probes import adapters
from gpudoctor.probes.adapters import DisplayAdapter, DisplayAdapters
from gpudoctor.probes.runner import BARE_PYTHON, ProbeError, ask_child
from gpudoctor.system import files, process
from gpudoctor.system.spawn import PROBE_GRACE_S

LIBRARIES = "usr/lib/wsl/lib"
_PROGRAMS = {
    "reg.exe": "mnt/c/Windows/System32",
    "powershell.exe": "mnt/c/Windows/System32/WindowsPowerShell/v1.0",
}
_DISPLAY_CLASS = r"HKLM\SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_RELEASE = r"HKLM\SOFTWARE\Microsoft\Windows NT\CurrentVersion"
_CONTROLLERS = (
    "Get-CimInstance Win32_VideoController | "
    "Format-List Name,PNPDeviceID,DriverVersion,ConfigManagerErrorCode"
)
_REGISTRY_DEADLINE_S = 1.5
_POWERSHELL_DEADLINE_S = 5.0
_SYSTEM_LIBRARIES = (
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
    "usr/lib",
    "usr/local/lib",
)


class WslHost(Record):
    """The GPUs and the build number of the Windows host."""

    gpus: tuple[Gpu, ...] = ()
    build: int | None = None


def probe(root: Path) -> Wsl:
    """Describe WSL itself, and the GPU libraries that are installed inside it."""
    directories = [root / name for name in _SYSTEM_LIBRARIES]
    with_rocm = [*directories, *root.glob("opt/rocm*/lib")]
    is_wsl_1 = files.read(root / "proc/sys/kernel/osrelease").endswith("-Microsoft")
    return Wsl(
        version=1 if is_wsl_1 else 2,
        host_cuda=os.path.exists(root / LIBRARIES / "libcuda.so.1"),
        linux_driver=_linux_driver_version(directories),
        rocm_bridge=any(list(directory.glob("librocdxg.so*")) for directory in with_rocm),
    )


def _linux_driver_version(directories: list[Path]) -> str | None:
    for directory in directories:
        for file in directory.glob("libcuda.so.[0-9][0-9][0-9].*"):
            return file.name.removeprefix("libcuda.so.")
    return None


def ask_host(root: Path, catalog: Catalog) -> WslHost:
    """Ask the Windows host for its GPUs. Its registry is read only if one of them is a Radeon."""
    if not os.path.exists(root / "dev/dxg"):
        return WslHost()
    gpus = [
        adapters.as_gpu(adapter, catalog) for adapter in _adapters(root) if catalog.computes(adapter.pci_id)
    ]
    if not adapters.working_radeons(gpus):
        return WslHost(tuple(gpus))
    # The keys of cards that were removed stay, with their old drivers.
    releases = _registry(root, _DISPLAY_CLASS, "RadeonSoftwareVersion", "/s")
    newest = max(releases, key=numbers, default=None)
    gpus = [adapters.with_amd_release(gpu, newest) for gpu in gpus]
    return WslHost(tuple(adapters.index_only_radeon(gpus)), _windows_build(root))


def _windows_build(root: Path) -> int | None:
    for value in _registry(root, _RELEASE, "CurrentBuild"):
        if value.isdecimal():
            return int(value)
    return None


def _adapters(root: Path) -> Sequence[DisplayAdapter]:
    """Ask DXCore for the host's adapters, and failing that PowerShell."""
    library = root / LIBRARIES / "libdxcore.so"
    failure = None
    if os.path.exists(library):
        try:
            return ask_child("ask_directx.py", DisplayAdapters, BARE_PYTHON, (str(library),)).adapters
        except ProbeError as error:
            failure = error
    command = ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _CONTROLLERS]
    found = list(video_controllers(_on_windows(root, command, _POWERSHELL_DEADLINE_S)))
    if failure and not found:
        raise failure
    return found


def video_controllers(listing: str) -> Iterator[DisplayAdapter]:
    """Yield the working cards among Win32_VideoController's, as PowerShell or wmic lists them."""
    records: list[dict[str, str]] = [{}]
    for key, value in re.findall(r"^(\w+) *[:=](.*)", listing, re.MULTILINE):
        if key in records[-1]:  # blank lines are no guide: wmic's line ends look like them
            records.append({})
        records[-1][key] = value.strip()
    for record in records:
        pci_id = adapters.pci_id_in(record.get("PNPDeviceID", ""))
        name = record.get("Name", "")
        is_working = record.get("ConfigManagerErrorCode", "0") in ("0", "CM_PROB_NONE")
        if pci_id and is_working and "Microsoft" not in name:
            yield DisplayAdapter(name, pci_id, version=record.get("DriverVersion") or None)


def _registry(root: Path, key: str, name: str, *options: str) -> list[str]:
    output = _on_windows(root, ["reg.exe", "query", key, *options, "/v", name], _REGISTRY_DEADLINE_S)
    return re.findall(rf"^\s*{name}\s+REG_SZ\s+(.*\S)", output, re.MULTILINE)


def _on_windows(root: Path, command: Sequence[str], deadline_s: float) -> str:
    """Return a Windows program's output; "" in a container, or where interoperation is switched off."""
    name, *arguments = command
    usual_path = root / _PROGRAMS[name] / name
    program = usual_path if os.path.exists(usual_path) else shutil.which(name)
    if program is None:
        return ""
    try:
        return process.run([program, *arguments], timeout=deadline_s, grace=PROBE_GRACE_S).output
    except OSError:
        return ""
