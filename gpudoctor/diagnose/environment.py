"""Faults that hold whatever the card: a Python that does not start, a locked environment, a full disk."""

from collections.abc import Iterator

from gpudoctor.diagnose import systems
from gpudoctor.diagnose.case import INSTALL
from gpudoctor.model.finding import EVERY_GPU_BACKEND, Finding
from gpudoctor.model.machine import Machine
from gpudoctor.text import format_size

_FULL_MIB = 16
_ROOM_TO_INSTALL_MIB = 4096


def failed_probes(machine: Machine) -> Iterator[Finding]:
    """Yield what keeps the Python or the cards from being examined or used at all."""
    yield from systems.before_the_card(machine)
    for probe in machine.probes:
        if probe.status in ("ok", "absent"):
            continue
        evidence = (f"{probe.status}: {probe.detail}",)
        if probe.name == "python":
            yield Finding(
                "python-unusable",
                "python-unsupported",
                "error",
                title=f"{machine.python.executable} does not start as a Python",
                evidence=evidence,
                fix="Run it yourself to see why, or name another with --python.",
                blocks=(*EVERY_GPU_BACKEND, "cpu"),
            )
        elif probe.name == "python-on-path":
            yield Finding(
                "torch-outside-an-environment",
                "other-python",
                "warning",
                title="The Python on your PATH did not answer, so its packages were not examined",
                evidence=evidence,
                fix="Run `python` yourself to see why, or name another with --python.",
            )
        elif probe.name == "pci" or (probe.name == "devices" and not machine.gpus):
            yield Finding(
                "pci-unreadable",
                "driver-unresponsive",
                "error",
                title="The system did not say which GPUs there are",
                evidence=evidence,
                fix="Reboot; a driver is probably stuck. `--backend cpu` installs without a GPU.",
                blocks=EVERY_GPU_BACKEND,
            )


def no_gpu(machine: Machine) -> Finding:
    """Return the finding for a machine without a GPU, with advice if its host may have one."""
    system = machine.system
    fix = ""
    if system.os == "wsl" and system.container:
        fix = "Start the container with --gpus all, or with --device /dev/dxg -v /usr/lib/wsl:/usr/lib/wsl."
    elif system.os == "wsl":
        fix = "If the computer has one, update its Windows driver; never install a Linux driver in WSL."
    elif system.container:
        fix = "If the host has one, start the container with --gpus all, or --device /dev/kfd --device /dev/dri."
    return Finding("no-gpu", "no-gpu", "info", "No GPU was found", fix=fix)


def locks(machine: Machine) -> Iterator[Finding]:
    """Yield what stands in the way of an install. It is no fault of an environment that needs none."""
    python = machine.python
    is_outside_an_environment = python.kind == "system" or python.on_path
    is_protected = python.externally_managed and not machine.system.container
    if is_outside_an_environment and not is_protected:
        yield Finding(
            "python-needs-system-flag",
            "other-python",
            "info",
            title=f"An install changes {python.executable} only if you add --system",
            fix=f"`{INSTALL} --system` changes this Python. Without --system it makes a new environment in ./.venv.",
        )
    elif python.externally_managed:
        yield Finding(
            "python-externally-managed",
            "environment-locked",
            "info",
            title=f"{python.executable} belongs to the system, and pip will not install into it",
            fix=f"`{INSTALL}` makes a virtual environment in ./.venv.",
        )
    elif python.writable is False and python.kind != "system":
        yield Finding(
            "environment-read-only",
            "environment-locked",
            "warning",
            title=f"You do not have permission to write to {python.prefix}",
            fix="Make an environment of your own with `python3 -m venv DIR`, and pass --python DIR.",
        )


def disks(machine: Machine, installing: bool) -> Iterator[Finding]:
    """Yield the disks that are full, or that lack the room for an install that is needed."""
    for disk in machine.disks:
        full = disk.free_mib < _FULL_MIB
        too_small = installing and disk.free_mib < _ROOM_TO_INSTALL_MIB
        free = format_size(disk.free_mib << 20)
        if disk.role == "temporary" and (full or too_small):
            fix = "Free some space, or run `mkdir -p ~/tmp && export TMPDIR=~/tmp`."
            if machine.system.os == "windows":
                fix = "Free some space, or point TEMP and TMP at another disk."
            yield Finding(
                "temporary-folder-full",
                "disk-space",
                "error" if full else "warning",
                title=f"The temporary folder {disk.path} has {free} free",
                evidence=("pip unpacks wheels there, and ROCm and Triton compile kernels there",),
                fix=fix,
            )
        elif too_small:
            yield Finding(
                "environment-disk-full",
                "disk-space",
                "warning",
                title=f"The environment's disk has {free} free, and a GPU build of torch takes several GiB",
                fix="Free some space, or make the environment on a larger disk and pass it with --python.",
            )
