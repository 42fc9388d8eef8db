"""Which GPUs a runtime shows, given the variables that filter them.

The rules for AMD's variables are those of the real ROCr and HIP, which `tests/real_runtimes` compares them with.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from gpudoctor.model.machine import Gpu
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers
from gpudoctor.payloads.hiding import CUDA, HIP, ROCR, set_by_hook

FILTERS: dict[str, tuple[tuple[str, ...], ...]] = {
    "amd": ((ROCR,), (HIP, CUDA)),
    "nvidia": ((CUDA,),),
}
"""By vendor, the filters in the order that they apply. Within one, the first variable that is set counts."""

_ANY_NUMBER = re.compile(r"\s*[0-9]{1,8}\s*")
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,7}")
"""HIP takes no space and no leading zero."""


class VisibleGpus(Record):
    """The GPUs that a vendor's runtime shows to a script."""

    gpus: tuple[Gpu, ...]
    """Device 0 first."""
    variables: dict[str, str]
    """The variables that filtered them. Where the start-up hook translated one of the user's, that one."""

    @property
    def switched_off(self) -> bool:
        """Whether someone hid every GPU on purpose, to run on the CPU."""
        return any(value.strip() in ("", "-1") for value in self.variables.values())

    @property
    def asks_for_first_gpu(self) -> bool:
        """Whether the only filter is the CUDA_VISIBLE_DEVICES=0 of many READMEs, which means no card in particular."""
        return self.variables == {CUDA: "0"}

    def starts_with_one_of(self, cards: Collection[Gpu]) -> bool:
        """Return whether device 0 is one of these cards."""
        return bool(self.gpus) and self.gpus[0] in cards


def visible_gpus(
    vendor: str, gpus: Sequence[Gpu], variables: Mapping[str, str], skipped: Collection[str] = ()
) -> VisibleGpus | None:
    """Return the GPUs that a vendor's runtime shows, or None if it lists no card even without a filter.

    `skipped` is the architectures that this release of ROCm leaves out, after ROCr's filter and before HIP's.
    """
    devices = unfiltered_devices(vendor, gpus)
    if all(gpu.arch in skipped for gpu in devices):
        return None
    if vendor == "nvidia" and variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        devices.sort(key=lambda gpu: numbers(gpu.arch or ""), reverse=True)  # CUDA puts the fastest first

    applied = {}
    for names in FILTERS.get(vendor, ()):
        for name in names:
            if name in variables:
                applied[name] = variables[name]
                devices = _apply_filter(devices, vendor, name, variables[name])
                break
        devices = [gpu for gpu in devices if gpu.arch not in skipped]
    if CUDA in variables and HIP in applied and HIP in set_by_hook(variables):
        applied = {CUDA: variables[CUDA]}
    return VisibleGpus(tuple(dict.fromkeys(devices)), applied)


def unfiltered_devices(vendor: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return a vendor's cards in its runtime's order. A partitioned card appears once for each partition."""
    numbered = []
    for gpu in gpus:
        if gpu.vendor == vendor:
            for index in gpu.indices:
                numbered.append((index, gpu))
    numbered.sort(key=lambda pair: pair[0])
    return [gpu for _, gpu in numbered]


def _apply_filter(devices: list[Gpu], vendor: str, name: str, value: str) -> list[Gpu]:
    """Return the devices that a list names. Runtimes read it up to the first entry that names none."""
    positions: list[int] = []
    for entry in value.split(","):
        if vendor == "nvidia":
            position = _position_for_cuda(devices, entry)
        elif name == ROCR:
            position = _position_for_rocr(devices, entry)
        else:
            position = _position_for_hip(devices, entry)
        is_repeated = position in positions
        if position is None or position >= len(devices) or (is_repeated and name == ROCR):
            break
        if not is_repeated:
            positions.append(position)
    return [devices[position] for position in positions]


def _position_for_cuda(devices: list[Gpu], entry: str) -> int | None:
    if _ANY_NUMBER.fullmatch(entry):
        return int(entry)
    if entry.strip().startswith("MIG-"):
        return 0
    return next(iter(_named_by_uuid(devices, entry.strip())), None)


def _position_for_rocr(devices: list[Gpu], entry: str) -> int | None:
    if _ANY_NUMBER.fullmatch(entry):
        return int(entry)
    named = _named_by_uuid(devices, entry.strip())
    different_uuids = {devices[position].uuid for position in named}
    if len(different_uuids) != 1:  # ROCr refuses the beginning of a UUID if several cards share it
        return None
    return named[0]


def _position_for_hip(devices: list[Gpu], entry: str) -> int | None:
    if _PLAIN_NUMBER.fullmatch(entry):
        return int(entry)
    digits = entry.removeprefix("GPU-")
    if digits != digits.lower():
        return None
    return next(iter(_named_by_uuid(devices, entry)), None)


def _named_by_uuid(devices: list[Gpu], entry: str) -> list[int]:
    """Return the positions of the devices whose UUIDs begin with an entry, or may do so."""
    if not entry.startswith("GPU-"):
        return []
    positions = []
    for position, gpu in enumerate(devices):
        is_unknown = not gpu.uuid and gpu.kfd_node is None  # a card for which the kernel lists none has none
        if is_unknown or (gpu.uuid or "").lower().startswith(entry.lower()):
            positions.append(position)
    return positions
