"""Redirects seeds, generator states and `torch.Generator` from CUDA to Vulkan."""

from __future__ import annotations

from typing import Any, Sequence

import torch
import torchvulkan

from . import devices
from .patching import redirect_class, replace


class Generator(torch.Generator):
    """A generator on the GPU, which accepts and reports a CUDA device."""

    def __new__(cls, device: Any) -> Any:
        return super().__new__(cls, devices.to_vulkan(device))

    @property
    def device(self) -> Any:
        return devices.to_cuda(super().device)

    def __reduce__(self) -> tuple[Any, ...]:
        state = super().__reduce__()[2]
        return torch.Generator, (self.device,), state


def _is_for_gpu(device: Any = "cpu") -> bool:
    return devices.to_vulkan(device) is not device


def _default_generator(device: Any = None) -> Any:
    return torchvulkan._default_generator(devices.vulkan_index(device))


class _DefaultGenerators(Sequence[Any]):
    """Replaces `torch.cuda.default_generators`, without loading the driver at import."""

    def __len__(self) -> int:
        return devices.count()

    def __getitem__(self, index: Any) -> Any:
        generators = tuple(map(_default_generator, range(len(self))))
        return generators[index]


def manual_seed(seed: int) -> None:
    if devices.count():
        _default_generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    torchvulkan.manual_seed_all(seed)


def seed() -> None:
    if devices.count():
        _default_generator().seed()


def seed_all() -> None:
    if devices.count():
        manual_seed_all(_default_generator().seed())


def initial_seed() -> Any:
    return _default_generator().initial_seed()


def get_rng_state(device: Any = "cuda") -> Any:
    return _default_generator(device).get_state()


def set_rng_state(new_state: Any, device: Any = "cuda") -> None:
    _default_generator(device).set_state(new_state.contiguous())


def install() -> None:
    """Patch `torch.Generator` and the functions of `torch.cuda.random`."""
    redirect_class("Generator", Generator, _is_for_gpu)
    replace(
        [torch.cuda, torch.cuda.random],
        {
            "default_generators": _DefaultGenerators(),
            "_get_generator": _default_generator,
            "manual_seed": manual_seed,
            "manual_seed_all": manual_seed_all,
            "seed": seed,
            "seed_all": seed_all,
            "initial_seed": initial_seed,
            "get_rng_state": get_rng_state,
            "set_rng_state": set_rng_state,
            "device_count": devices.count,
        },
    )
