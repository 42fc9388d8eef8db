"""A driver is loaded, but this user or this container cannot reach it."""

import re
from collections.abc import Iterator

from gpudoctor.diagnose import remedies
from gpudoctor.diagnose.case import Case
from gpudoctor.model.finding import EVERY_GPU_BACKEND, USER, Cure, Finding
from gpudoctor.model.machine import Backend, DeviceNode, NvidiaState, System
from gpudoctor.plan.fit import runtime_misfit

_GPU_GROUPS = ("render", "video")
"""Any other group on a device file is an administrator's policy."""
_GROUP_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")


def check(case: Case) -> Iterator[Finding]:
    """Yield the reason why the card's device files or driver libraries cannot be opened."""
    system = case.machine.system
    if not _uses_device_files(system):
        return  # `drivers` has checked the libraries
    missing = _needed_nodes(case, "missing")
    denied = _needed_nodes(case, "denied")
    blocks = _blocked_backends(missing + denied)
    nvidia_problem = _nvidia_problem(case)

    if system.container and (missing or (nvidia_problem and not denied)):
        yield _not_in_container(case, missing, blocks)
    elif denied or nvidia_problem == "denied":
        yield _permission_denied(case, denied, blocks)
    elif nvidia_problem == "no-library" and not system.l4t:
        yield Finding(
            "nvidia-libraries-missing",
            "runtime-missing",
            "error",
            title="The NVIDIA module is loaded, but its CUDA library is not installed",
            evidence=("libcuda.so.1 cannot be loaded",),
            fix=remedies.nvidia_driver("Install it with the rest of the driver", case),
            blocks=("cuda",),
        )
    elif missing or _module_is_not_loaded(case):
        yield Finding(
            "device-node-missing",
            "driver-missing",
            "error",
            title=f"The driver of {case.card.name} cannot be reached",
            evidence=_absence(missing) or (f"NVML: {case.machine.nvidia.detail}",),
            fix="In a sandbox (Flatpak, Snap, LXC), give it the GPU. Otherwise reboot, and read `sudo dmesg`.",
            blocks=blocks,
        )


def _uses_device_files(system: System) -> bool:
    if system.os == "wsl":
        return bool(system.container)
    return system.os == "linux"


def _nvidia_problem(case: Case) -> NvidiaState | None:
    """Return why the card's NVIDIA driver cannot be reached, or None if it can or the card is not NVIDIA's."""
    nvidia = case.machine.nvidia
    if case.card.vendor != "nvidia":
        return None
    if nvidia.libcuda is False and nvidia.state != "denied":
        return "no-library"
    if nvidia.state == "ok":
        return None
    return nvidia.state


def _module_is_not_loaded(case: Case) -> bool:
    return case.card.vendor == "nvidia" and case.machine.nvidia.state == "not-loaded"


def _needed_nodes(case: Case, state: str) -> list[DeviceNode]:
    """Return the device files that the card needs and that are in the given state."""
    machine = case.machine
    paths = []
    if case.card.vendor == "nvidia":
        # The driver creates its nodes on first use, so their absence says nothing while NVML answers.
        if machine.nvidia.state != "ok":
            paths.append("/dev/nvidiactl")
        paths.append("/dev/nvmap")  # a Jetson's
    else:
        paths.append(case.card.render_node or "")
        if case.backend == "rocm" and machine.amd.kfd and runtime_misfit(case.card, machine) is None:
            paths.append("/dev/kfd")
    nodes = map(machine.node, paths)
    return [node for node in nodes if node and node.state == state]


def _blocked_backends(unusable: list[DeviceNode]) -> tuple[Backend, ...]:
    if len(unusable) == 1 and unusable[0].path == "/dev/kfd":
        return ("rocm",)
    return EVERY_GPU_BACKEND


def _absence(missing: list[DeviceNode]) -> tuple[str, ...]:
    return tuple(f"{node.path} does not exist" for node in missing)


def _not_in_container(case: Case, missing: list[DeviceNode], blocks: tuple[Backend, ...]) -> Finding:
    return Finding(
        "container-without-gpu",
        "device-not-in-container",
        "error",
        title=f"This container was started without {case.card.name}",
        evidence=_absence(missing) or ("the driver's libraries are not mounted, or cannot open the GPU",),
        fix=f"Start the container with {_container_flags(case)}.",
        blocks=blocks,
    )


def _container_flags(case: Case) -> str:
    card = case.card
    if case.machine.system.l4t or card.arch_source == "device-tree":
        return "--runtime nvidia"
    if card.vendor == "nvidia" and case.machine.nvidia.state == "ok":
        return "-e NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    if card.vendor == "nvidia":
        return (
            "--gpus all (Docker) or --device nvidia.com/gpu=all (Podman), "
            "with the NVIDIA Container Toolkit on the host"
        )
    if card.vendor == "amd" and case.backend == "rocm":
        return "--device /dev/kfd --device /dev/dri"
    return "--device /dev/dri"


def _permission_denied(case: Case, denied: list[DeviceNode], blocks: tuple[Backend, ...]) -> Finding:
    with_group = [node for node in denied if node.gid]
    code = "device-permission-denied"
    cure = None
    if not with_group:
        fix = "Ask an administrator for access to the device files. On a cluster, request a GPU for the job."
    elif case.machine.system.container:
        flags = " ".join(dict.fromkeys(f"--group-add {node.gid}" for node in with_group))
        fix = f"Start the container with {flags} (rootless Podman: --group-add keep-groups)."
    elif all(node.joined for node in with_group):
        code = "group-needs-login"
        fix = "You are in the group already, but you logged in before you were added: log out and in again."
    else:
        fix, cure = _join_groups(with_group)
    evidence = tuple(map(_ownership, denied))
    return Finding(
        code,
        "device-permission",
        "error",
        title=f"You do not have permission to open {case.card.name}",
        evidence=evidence or (f"NVML: {case.machine.nvidia.detail}",),
        fix=fix,
        blocks=blocks,
        cure=cure,
    )


def _join_groups(nodes: list[DeviceNode]) -> tuple[str, Cure | None]:
    """Return the advice to join the nodes' groups, and an automatic fix if they are the usual GPU groups."""
    names = dict.fromkeys(map(_group_argument, nodes))
    groups = ",".join(names)
    fix = f'Run `sudo usermod -aG {groups} "{USER}"`, then log out and in again.'
    if set(names).issubset(_GPU_GROUPS):
        return fix, Cure((("usermod", "-aG", groups, USER),))
    return fix, None


def _group_argument(node: DeviceNode) -> str:
    """Return the group's name, or its number if a shell or usermod could read the name as something else."""
    if node.group and _GROUP_NAME.fullmatch(node.group):
        return node.group
    return str(node.gid)


def _ownership(node: DeviceNode) -> str:
    if node.gid is None:
        return f"{node.path} is in a folder that you cannot open"
    return f"{node.path} belongs to group {node.group or node.gid}"
