"""Opens torch's device for a backend, and checks that it is the intended card."""

from __future__ import annotations

import contextlib
import importlib
import re
import warnings
from typing import Any

import torch

from .channel import Failure, first_line, send

_DEVICE_TYPES = {"cuda": "cuda", "rocm": "cuda", "vulkan": "cuda", "xpu": "xpu"}
"""torch's name for each backend. Vulkan is `cuda`, through the bridge, just as it is in the user's scripts."""


def open_device(backend: str, accept: dict[str, list[str]]) -> tuple[Any, str]:
    """Return the backend's device 0 and its name, or raise Failure.

    `accept` maps a trait of the device (`arch`, `bus`, `device` or `name`) to the values that it may have.
    """
    if backend == "cpu":
        return "cpu", "CPU"
    if backend == "directml":
        return _open_directml(accept.get("name", []))
    if backend == "mps":
        if not torch.backends.mps.is_available():
            raise Failure("torch cannot use Metal here")
        return "mps", "Apple GPU"

    device_type = _DEVICE_TYPES[backend]
    device_module = getattr(torch, device_type)
    _require_available(device_module)
    properties = device_module.get_device_properties(0)
    mismatch = _first_mismatch(_read_traits(backend, properties), accept)
    if mismatch is not None:
        _send_devices(backend, device_module, accept)
        raise Failure(f"device 0 is {properties.name} ({mismatch}), not the intended card")
    return device_type, properties.name


def _first_mismatch(traits: dict[str, str], accept: dict[str, list[str]]) -> str | None:
    """Return the value of the first trait that is not accepted, or None if the device is an intended one."""
    for trait, value in traits.items():
        accepted = accept.get(trait)
        if accepted and value not in accepted:
            return value
    return None


def _send_devices(backend: str, device_module: Any, accept: dict[str, list[str]]) -> None:
    """Send each device as this build numbers it. A wheel's runtime may number them unlike the driver's."""
    for index in range(device_module.device_count()):
        try:
            properties = device_module.get_device_properties(index)
        except RuntimeError:
            continue
        traits = _read_traits(backend, properties)
        intended = _first_mismatch(traits, accept) is None
        send(build_device={"index": index, "name": properties.name, "traits": traits, "intended": intended})


def disable_tf32(backend: str) -> None:
    """Make torch compute float32 in full precision.

    TF32 keeps ten bits of the mantissa, so a healthy card would fail the comparison with the CPU.
    """
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    if backend == "xpu":
        with contextlib.suppress(AttributeError):  # Older releases do not have this setting.
            torch.backends.mkldnn.allow_tf32 = False


def _require_available(device_module: Any) -> None:
    """Raise Failure if torch sees no GPU. torch gives the reason only as a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if device_module.is_available():
            return
    reason = "is_available() is false"
    if caught:
        reason = first_line(str(caught[-1].message))
    raise Failure(f"torch sees no GPU: {reason}")


def _read_traits(backend: str, properties: Any) -> dict[str, str]:
    """Return the traits that this release of torch reports for a device. Older releases report fewer."""
    traits = {}
    if backend == "cuda":
        traits["arch"] = f"sm_{properties.major}{properties.minor}"
    if backend == "rocm" and hasattr(properties, "gcnArchName"):
        traits["arch"] = properties.gcnArchName.partition(":")[0]
    if backend in ("cuda", "rocm") and hasattr(properties, "pci_bus_id"):
        traits["bus"] = f"{properties.pci_bus_id:02x}"
    if backend in ("vulkan", "xpu") and hasattr(properties, "device_id"):
        traits["device"] = f"{properties.device_id:04x}"
    return traits


def _open_directml(intended_names: list[str]) -> tuple[Any, str]:
    """Return the intended adapter, and a name for it that also says how a script selects it.

    DirectML's default adapter can be the integrated GPU, or Microsoft's software one.
    """
    directml = importlib.import_module("torch_directml")
    names = [directml.device_name(index).strip("\0 ") for index in range(directml.device_count())]
    matching = [index for index, name in enumerate(names) if _is_intended_adapter(name, intended_names)]
    if not matching:
        listed = " and ".join(names) or "no adapter"
        wanted = intended_names[0] if intended_names else "a DirectX 12 GPU"
        raise Failure(f"DirectML lists {listed}, not {wanted}")

    default = directml.default_device()
    if default in matching:
        index = default
        call = "torch_directml.device()"
    else:
        index = matching[0]
        call = f"torch_directml.device({index})"
    return directml.device(index), f"{names[index]}, as {call}"


def _is_intended_adapter(name: str, intended_names: list[str]) -> bool:
    """Return whether an adapter has one of the names. With no names, any hardware adapter will do."""
    if name.startswith("Microsoft Basic"):
        return False
    if not intended_names:
        return True
    return _normalize_name(name) in map(_normalize_name, intended_names)


def _normalize_name(name: str) -> str:
    """Remove case, punctuation, trademark signs and a leading NVIDIA from a card's name."""
    return re.sub(r"\((r|tm)\)|^nvidia|[^a-z0-9]", "", name.lower())
