"""The settings that `gpudoctor tune` has kept. The start-up hook applies them; see `payloads/hook.py`.

`check` reads them, so what only writing needs is imported late.
"""

import ast
import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from gpudoctor.environment import hook
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Gpu, Python, TunedSetting
from gpudoctor.model.record import Record
from gpudoctor.payloads.hook import find_tuning_change, stamp_of
from gpudoctor.system import files
from gpudoctor.system.host import user_environment

_KERNEL = "/proc/sys/kernel/osrelease"
_DRIVER_FILES = {
    "cuda": ("/sys/module/nvidia/version",),
    "rocm": (_KERNEL, "/sys/module/amdgpu/version"),
    "xpu": (_KERNEL, "/usr/lib*/libze_intel_gpu.so.1", "/usr/lib/*/libze_intel_gpu.so.1"),
    "vulkan": (
        _KERNEL,
        "/sys/module/nvidia/version",
        "/usr/lib*/libvulkan_*.so",
        "/usr/lib/*/libvulkan_*.so",
    ),
    "mps": ("/System/Library/CoreServices/SystemVersion.plist",),
}
"""Patterns of the files that change with each backend's driver, and that the hook can read in no time."""
_WINDOWS_DRIVERS = ("/usr/lib/wsl/drivers", "${SystemRoot}/System32/DriverStore/FileRepository")
"""These directories change whenever Windows installs a driver."""


class KeptSetting(Record):
    """A setting that has helped, with its measured gain. The first of its variables names it."""

    variables: Annotated[dict[str, str], msgspec.Meta(min_length=1)]
    yields_to: tuple[str, ...]
    speedup: float | None
    detail: str

    @property
    def assignment(self) -> tuple[str, str]:
        """The name and the value of its first variable."""
        return next(iter(self.variables.items()))


class Tuning(Record):
    """The kept settings, and the build, card and driver that they were measured on."""

    kept: tuple[KeptSetting, ...]
    build: str
    slots: dict[str, str]
    stamps: dict[str, str]


def _settings_file(python: Python) -> Path:
    return Path(python.site_packages or "") / hook.TUNED_FILE


def files_directory(python: Python) -> Path:
    """Return the directory for the files that kept settings refer to."""
    from gpudoctor.environment.workspace import Workspace

    return Workspace(Path(python.prefix or "")).folder / "tuned"


def read_tuning(python: Python) -> Tuning | None:
    """Return what has been kept, even if it has lapsed. None if there is nothing that can be read."""
    text = files.read(_settings_file(python)).partition("SETTINGS = ")[2]
    try:
        return msgspec.convert(ast.literal_eval(text), Tuning)
    except (SyntaxError, ValueError, msgspec.ValidationError):
        return None


def find_change(python: Python, tuning: Tuning) -> str | None:
    """Return what has changed since the settings were measured: `build`, `card` or `driver`."""
    return find_tuning_change(msgspec.to_builtins(tuning), python.site_packages or "")


def describe_kept(python: Python) -> tuple[TunedSetting, ...]:
    """Return the kept settings, each with whether a script started from this shell gets it."""
    tuning = read_tuning(python)
    if tuning is None:
        return ()
    has_lapsed = find_change(python, tuning) is not None
    variables = user_environment()
    is_switched_off = variables.get("GPUDOCTOR_TUNED") == "0"
    settings = []
    for kept in tuning.kept:
        status: Literal["applied", "overridden", "lapsed"] = "applied"
        if has_lapsed:
            status = "lapsed"
        elif is_switched_off or any(name in variables for name in (*kept.variables, *kept.yields_to)):
            status = "overridden"
        settings.append(TunedSetting(*kept.assignment, kept.speedup, kept.detail, status))
    return tuple(settings)


def require_own_environment(python: Python) -> Path:
    """Return torch's dist-info directory. Raises GpuDoctorError unless settings can be kept beside it."""
    site_packages = Path(python.site_packages or "")
    builds = sorted(site_packages.glob("torch-*.dist-info"))
    if python.kind == "system" or not builds or not os.access(site_packages, os.W_OK):
        raise GpuDoctorError(
            f"tune cannot keep settings in {python.prefix}. Nothing was run.",
            "Name a venv or conda environment with --python. It must be writable, and have a torch of its own.",
        )
    return builds[-1]


def keep(
    python: Python,
    backend: str | None,
    card: Gpu | None,
    kept: Sequence[KeptSetting],
    results: Sequence[Path],
) -> None:
    """Replace the kept settings. `results` are the files that they need, which are copied."""
    import pprint

    from gpudoctor.environment import transaction
    from gpudoctor.environment.workspace import Workspace
    from gpudoctor.system import storage

    if not kept:
        reset(python)
        return
    slots = {card.slot: card.pci_id} if card and card.slot and card.pci_id else {}
    tuning = Tuning(tuple(kept), require_own_environment(python).name, slots, _driver_stamps(backend))
    settings = pprint.pformat(msgspec.json.decode(msgspec.json.encode(tuning)), sort_dicts=False)

    with transaction.exclusive_access(Workspace(Path(python.prefix or ""))):
        _remove_settings(python)
        for result in results:
            storage.write(files_directory(python) / result.name, result.read_bytes())
        hook.write_hook_code(Path(python.site_packages or ""))
        source = f'"""Written by `gpudoctor tune`."""\n\nSETTINGS = {settings}\n'
        storage.write(_settings_file(python), source.encode())


def reset(python: Python) -> None:
    """Remove the kept settings, and the hook too if nothing else needs it."""
    from gpudoctor.environment import transaction
    from gpudoctor.environment.workspace import Workspace

    if not (_settings_file(python).exists() or files_directory(python).exists()):
        return
    with transaction.exclusive_access(Workspace(Path(python.prefix or ""))):
        _remove_settings(python)
        hook.remove_hook_if_unused(Path(python.site_packages or ""))


def _remove_settings(python: Python) -> None:
    from gpudoctor.system import storage

    settings_file = _settings_file(python)
    settings_file.unlink(missing_ok=True)
    # Python would take old bytecode for a new file of the same size that is written within the same second.
    for bytecode in settings_file.parent.glob("__pycache__/tuned.*"):
        bytecode.unlink()
    storage.remove_tree(files_directory(python))


def _driver_stamps(backend: str | None) -> dict[str, str]:
    stamps = {}
    for pattern in (*_DRIVER_FILES.get(backend or "", ()), *_WINDOWS_DRIVERS):
        for path in glob.glob(os.path.expandvars(pattern)):
            stamps[path] = stamp_of(path)
    return stamps
