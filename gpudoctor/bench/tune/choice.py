"""Chooses the settings to try on a card, and the advice on what `tune` leaves to the user."""

import re
from collections.abc import Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet

from gpudoctor.bench.capabilities import working_16_bit_dtypes
from gpudoctor.bench.target import BenchTarget
from gpudoctor.catalog.performance import Setting, read_tune_data
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.diagnose import case_of, shared_memory
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Gpu

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.+)", re.ASCII)
_READ_BEFORE_THE_HOOK = re.compile(r"(LD_|DYLD_|PYTHON|MALLOC_|GLIBC_|GPUDOCTOR_).*|PATH", re.IGNORECASE)
_CHANGES_PRECISION = re.compile(r"TF32|REDUCED_PRECISION|FPMATH|MATH_MODE", re.IGNORECASE)


def parse_setting(text: str) -> Setting:
    """Return the setting in a value of --try. Raises UsageError."""
    match = _ASSIGNMENT.fullmatch(text)
    if match is None:
        raise UsageError("--try takes NAME=VALUE.", "For example: --try MIOPEN_FIND_MODE=FAST")
    name, value = match.groups()
    if _READ_BEFORE_THE_HOOK.fullmatch(name):
        raise UsageError(
            f"tune cannot keep {name}, which is read before the start-up hook runs.",
            "Set it in your shell, and compare with `gpudoctor bench`.",
        )
    return Setting(name=name, value=value, text="You named it with --try.", claim=None)


def training_card(target: BenchTarget) -> Gpu | None:
    """Return the card that the installed torch trains on."""
    case = case_of(target.machine, target.catalog)
    if case is None or target.backend == "cpu":
        return None
    return case.card


def listed_settings(target: BenchTarget) -> list[Setting]:
    """Return the settings that the data lists for this card, build and system."""
    machine = target.machine
    card = training_card(target)
    if card is None or machine.python.torch is None:
        return []
    release = machine.python.torch.version.partition("+")[0]
    peers = [gpu for gpu in machine.gpus if gpu.vendor == card.vendor and not gpu.integrated]

    settings = []
    for setting in read_tune_data(target.catalog.directory / "bench").setting:
        suits_card = target.backend in setting.backends and matches_any(card.arch, setting.archs)
        suits_system = not setting.os or machine.system.os in setting.os
        suits_release = SpecifierSet(setting.release).contains(release, prereleases=True)
        has_enough_cards = setting.goal != "all-reduce" or len(peers) > 1
        if suits_card and suits_system and suits_release and has_enough_cards:
            settings.append(setting)
    return settings


def find_obstacle(
    setting: Setting, target: BenchTarget, user_variables: Mapping[str, str], has_script: bool
) -> str:
    """Return why a setting is not tried, or nothing."""
    startup = target.machine.python.startup
    for name in (setting.name, *setting.yields_to):
        if name in user_variables:
            return f"Not tried: you have set {name}, and your value stays."
        if startup and (name in startup.defaults or name in startup.guards or name in startup.masks):
            return f"Not tried: the build was proven with its own value of {name}."
    if _CHANGES_PRECISION.search(setting.name):
        return "Not tried: it changes the precision, which tune leaves to you."
    needs_script = setting.tunable_op or setting.goal == "memory"
    if needs_script and not has_script:
        return "Not tried: its gain depends on your own model, so name a script."
    return ""


def advice(target: BenchTarget, kept: Sequence[str]) -> Iterator[str]:
    """Yield what may help, but changes a script's numbers or the system. `kept` names the kept variables."""
    card = training_card(target)
    if card is None:
        return
    machine = target.machine
    if working_16_bit_dtypes(machine):
        yield (
            "Training in 16 bits can gain more than any setting, but it changes the numbers, so tune leaves it to you. "
            "`gpudoctor bench` measures that gain on this card."
        )
    for finding in shared_memory.check(machine, card):
        yield f"{finding.title}. {finding.fix}"
    if target.backend == "cuda" and machine.system.os == "windows":
        yield (
            "When the card is full, NVIDIA's driver uses the computer's memory, which is much slower. To get an error "
            'instead, set "CUDA - Sysmem Fallback Policy" to "Prefer No Sysmem Fallback" in its control panel.'
        )
    if "NCCL_P2P_DISABLE" in kept:
        yield "Peer-to-peer copies are faulty here. The IOMMU is a common cause: try the kernel option iommu=pt."
