"""The machine's other GPUs: one that takes the card's place, one that the build fails on, one left idle."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.catalog.builds import BuildTargets
from gpudoctor.diagnose import cudnn, drivers
from gpudoctor.diagnose.case import INSTALL, Case
from gpudoctor.diagnose.variables import set_in, unset_command
from gpudoctor.model.finding import REINSTALL, Finding
from gpudoctor.model.machine import Gpu, Machine
from gpudoctor.model.versions import numbers
from gpudoctor.plan.cards import has_native_build
from gpudoctor.plan.fit import Misfit, fit


def first_device(case: Case) -> Iterator[Finding]:
    """Yield a finding if ROCm's device 0 is an iGPU, though there is a discrete card."""
    machine = case.machine
    if not (case.kernels and case.kernels.backend == "rocm"):
        return
    selection = case.visible("amd")
    discrete = _discrete_amd_card(machine)
    if not (discrete and selection and selection.gpus and selection.gpus[0].integrated):
        return
    first = selection.gpus[0]
    evidence = [f"device 0 is {first.arch}"]
    for name, value in selection.variables.items():
        evidence.append(f"{name}={value}")
    evidence += set_in(machine, *selection.variables)
    if selection.variables:
        fix = f"Run {unset_command(machine, *selection.variables)}, then `{INSTALL}`."
    else:
        fix = (
            f"Set HIP_VISIBLE_DEVICES={discrete.indices[0]}, or let `{INSTALL}` do that for this environment."
        )
    # Someone who picks an iGPU that works may mean it.
    deliberate = len(selection.gpus) == 1 and replace(case, card=first).served
    yield Finding(
        "igpu-is-device-0",
        "igpu-selected",
        "warning" if deliberate else "error",
        title=f"torch uses the integrated {first.name}, not {discrete.name}",
        evidence=tuple(evidence),
        fix=fix,
        cure=REINSTALL,
    )


def _discrete_amd_card(machine: Machine) -> Gpu | None:
    for gpu in machine.gpus:
        if gpu.vendor == "amd" and gpu.indices and not gpu.integrated:
            return gpu
    return None


def unserved(case: Case) -> Iterator[Finding]:
    """Yield a finding if the build cannot use a visible card, beside a device 0 that it can."""
    kernels = case.kernels
    selection = case.visible(case.card.vendor)
    if not (kernels and selection and kernels.backend == case.backend and case.backend in ("cuda", "rocm")):
        return
    working_archs = set()
    failing = []
    for gpu in _one_of_each_arch(selection.gpus, case.card):
        result = fit(kernels, gpu, case.machine, case.catalog)
        if isinstance(result, Misfit):
            failing.append((gpu, result))
        else:
            working_archs.add(gpu.arch)
    if failing and case.card.arch in working_archs:
        other, misfit = failing[0]
        working = [gpu for gpu in selection.gpus if gpu.arch in working_archs]
        yield _unserved_card(case, kernels, other, misfit, working)


def _one_of_each_arch(gpus: Sequence[Gpu], card: Gpu) -> list[Gpu]:
    by_arch = {gpu.arch: gpu for gpu in gpus if gpu is card or not gpu.integrated}
    by_arch[card.arch] = card
    return list(by_arch.values())


def _unserved_card(
    case: Case, kernels: BuildTargets, other: Gpu, misfit: Misfit, working: list[Gpu]
) -> Finding:
    indices: list[str] = []
    for gpu in working:
        indices += map(str, gpu.indices)
    variable = "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES"
    if case.card.vendor == "amd":
        variable = "HIP_VISIBLE_DEVICES"
    evidence = [misfit.reason]
    # cuDNN looks at every visible card, and refuses to start if one is too old.
    fatal = cudnn.is_dropped(other, case.catalog) and _has_newer_cudnn(case, kernels)
    if fatal:
        evidence.append("While it is visible, cuDNN refuses to start on any card.")
    return Finding(
        "other-gpu-unserved",
        "arch-not-in-build",
        "error" if fatal else "warning",
        title=f"torch {kernels.release} cannot use {other.name}, which is visible too",
        evidence=tuple(evidence),
        fix=(
            f"Hide it with {variable}={','.join(indices)}, or let `{INSTALL}` do that for this environment. "
            "With --upgrade, it looks for a build that supports both."
        ),
        cure=REINSTALL,
    )


def _has_newer_cudnn(case: Case, kernels: BuildTargets) -> bool:
    if numbers(kernels.runtime or "") >= (13,):
        return True
    return cudnn.newer_release(case.machine.python, kernels.runtime, case.catalog) is not None


def idle(case: Case) -> Iterator[Finding]:
    """Yield each discrete card that lacks its driver, or is of another vendor than the iGPU that torch uses."""
    card = case.card
    card_in_use = case.served or (case.kernels is not None and case.kernels.backend == "vulkan")
    for other in _other_discrete_cards(case):
        other_case = replace(case, card=other, native=True, kernels=None)
        fault = next(drivers.check(other_case), None)
        if fault is None:
            if card.integrated and case.served and other.vendor != card.vendor:
                yield Finding(
                    "discrete-gpu-idle",
                    "igpu-selected",
                    "warning",
                    title=f"torch trains on the integrated {card.name}, not on {other.name}",
                    evidence=(f"it is a {case.backend} build",),
                    fix=INSTALL,
                    cure=REINSTALL,
                )
        elif card.integrated and not card_in_use:  # the other is the card that the user means
            yield replace(fault, blocks=())
        elif _could_train(other, case):
            yield replace(fault, severity="warning", blocks=())


def _other_discrete_cards(case: Case) -> list[Gpu]:
    """Return one card for each model and driver, other than the case's own."""
    cards = {}
    for gpu in case.machine.gpus:
        if not gpu.integrated and gpu.vendor != "other":
            cards[gpu.pci_id, gpu.driver] = gpu
    cards.pop((case.card.pci_id, case.card.driver), None)
    return list(cards.values())


def _could_train(gpu: Gpu, case: Case) -> bool:
    """Return False if a virtual machine or another job has the card, or it can only drive a screen."""
    withheld = gpu.driver in ("vfio-pci", "nvidia") or case.machine.system.container
    return not withheld and has_native_build(gpu, case.machine, case.catalog)
