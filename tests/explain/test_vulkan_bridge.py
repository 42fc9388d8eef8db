"""Messages of the Vulkan bridge and of torchvulkan. The expected findings are model-labelled."""

import pytest

from gpudoctor.explain import explain
from gpudoctor.payloads.bridge.selection import VulkanAdapter, select

LLVMPIPE = VulkanAdapter(0, "llvmpipe", "10005:0000")
RADEON = VulkanAdapter(1, "AMD Radeon RX 580", "1002:67df")


def no_gpu_error(adapters, **variables):
    """Return the bridge's notice, and the error that a script then gets."""
    notice = select(adapters, None, variables).notice
    return f"gpudoctor: {notice}\nRuntimeError: No CUDA GPUs are available: {notice}"


MESSAGES = {
    "vulkan-driver-missing": no_gpu_error([LLVMPIPE]),
    "vulkan-device-not-matched": no_gpu_error([RADEON], GPUDOCTOR_VULKAN_DEVICE="arc"),
    "gpus-hidden": no_gpu_error([RADEON], CUDA_VISIBLE_DEVICES="2"),
    "vulkan-runs-on-cpu": "gpudoctor: these operations ran on the CPU, which is slower:\n 3 x aten::exp in float64",
    "vulkan-strict-mode": "RuntimeError: TORCHVULKAN_STRICT is set, and this operation needs the CPU: aten::exp",
    "vulkan-is-not-cuda": "RuntimeError: NCCL needs real CUDA, and gpudoctor runs this GPU through Vulkan.",
    "vulkan-lacks-feature": "RuntimeError: torchvulkan [ERROR]: nested tensors are not supported.",
    "vulkan-too-old": "UserWarning: Vulkan device 'R9' only supports Vulkan 1.2 (1.3 or newer is required)",
    "vulkan-bridge-damaged": "gpudoctor: torchvulkan does not load (bad file), so PyTorch has only the CPU.",
    "gpu-memory-full": "torch.OutOfMemoryError: torchvulkan [ERROR]: Out of memory on AMD Radeon RX 580",
    "gpu-used-after-fork": "RuntimeError: torchvulkan [ERROR]: Cannot use Vulkan in a forked subprocess",
    "vulkan-device-lost": "RuntimeError: torchvulkan [ERROR]: Wait for fence failed with VkResult -4",
    "vulkan-index-out-of-range": "IndexError: embedding index 50257 is out of bounds for size 50257",
    "vulkan-ignores-speed-up": "gpudoctor: torch.compile cannot generate Vulkan code, so the model runs uncompiled.",
}


@pytest.mark.parametrize("code", MESSAGES)
def test_the_first_finding(code, catalog, machine_of):
    assert explain(MESSAGES[code], machine_of(["RX 580"]), catalog)[0].code == code
