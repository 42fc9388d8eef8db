"""Runs code written for CUDA on a Vulkan device, through torchvulkan.

Tensors live on torchvulkan's ``vulkan`` device. Python code sees ``cuda`` instead: the few functions
that accept a device translate it on the way in, and ``Tensor.device`` translates it on the way out.
In float32, most operators go straight to their kernels, so the bridge costs a training step next to
nothing. It needs no per-thread set-up.
"""

from __future__ import annotations

import importlib

from .notices import print_once

_PATCH_MODULES = (
    "tensors",
    "factories",
    "runtime",
    "memory",
    "rng",
    "streams",
    "legacy_types",
    "accelerator",
    "precision",
    "checkpoints",
    "training",
    "adam",
    "operators",
    "bounds",
    "validation",
    "corrections",
    "sparse",
    "formats",
    "fallbacks",
    "cuda_only",
)

_active = False


def activate(card: str | None) -> None:
    """Present Vulkan devices as CUDA devices, with the one whose PCI ID is `card` first.

    torch must be imported already. The Vulkan driver is not loaded until a script asks for a device.
    """
    global _active
    if _active:
        return
    _active = True
    try:
        # When the script began with `import torchvulkan`, that module is still waiting for torch and
        # is empty. Its extension still loads, and no `install` function reads its attributes.
        importlib.import_module("torchvulkan._C")
    except (ImportError, OSError, RuntimeError) as error:
        print_once(
            f"torchvulkan does not load ({error}), so PyTorch has only the CPU. Run `gpudoctor check`."
        )
        return

    from . import devices  # This imports torchvulkan, so it must come after the check above.

    devices.set_preferred_card(card)
    for name in _PATCH_MODULES:
        importlib.import_module(f".{name}", __name__).install()
