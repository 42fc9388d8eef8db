"""Asks the Vulkan loader for its devices, their drivers and their features."""

from __future__ import annotations

import gc
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KINDS = {1: "integrated", 2: "discrete", 3: "virtual", 4: "cpu"}


def format_version(version: int) -> str:
    """Return a packed Vulkan version as `1.3.275`."""
    return f"{version >> 22 & 0x7F}.{version >> 12 & 0x3FF}.{version & 0xFFF}"


def describe(vk: Any, device: Any, loader: int) -> dict[str, Any]:
    """Return the fields of a `VulkanDevice`. `loader` is the loader's packed version."""
    properties = vk.vkGetPhysicalDeviceProperties(device)
    memory = vk.vkGetPhysicalDeviceMemoryProperties(device)
    heaps = [memory.memoryHeaps[index] for index in range(memory.memoryHeapCount)]
    local_sizes = [heap.size for heap in heaps if heap.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT]
    # An older loader lacks the functions of the driver's newer versions. The patch number does not matter.
    usable_api = min(properties.apiVersion, loader | 0xFFF)
    features = {"shaderInt64": vk.vkGetPhysicalDeviceFeatures(device).shaderInt64}
    driver = ""
    if usable_api >= vk.VK_MAKE_VERSION(1, 2, 0):
        driver_properties = vk.VkPhysicalDeviceDriverProperties()
        vk.vkGetPhysicalDeviceProperties2(device, vk.VkPhysicalDeviceProperties2(pNext=driver_properties))
        name_and_info = (
            vk.ffi.string(driver_properties.driverName) + b" " + vk.ffi.string(driver_properties.driverInfo)
        )
        driver = name_and_info.decode(errors="replace").strip()
        address = vk.VkPhysicalDeviceBufferDeviceAddressFeatures()
        vk.vkGetPhysicalDeviceFeatures2(device, vk.VkPhysicalDeviceFeatures2(pNext=address))
        features["bufferDeviceAddress"] = address.bufferDeviceAddress
    if usable_api >= vk.VK_MAKE_VERSION(1, 3, 0):
        barriers = vk.VkPhysicalDeviceSynchronization2Features()
        vk.vkGetPhysicalDeviceFeatures2(device, vk.VkPhysicalDeviceFeatures2(pNext=barriers))
        features["synchronization2"] = barriers.synchronization2
    return {
        "name": properties.deviceName,
        "pci_id": f"{properties.vendorID:04x}:{properties.deviceID:04x}",
        "kind": KINDS.get(properties.deviceType, "other"),
        "api": format_version(properties.apiVersion),
        "driver": driver,
        "features": sorted(name for name, present in features.items() if present),
        "memory_mib": max(local_sizes, default=0) >> 20 or None,
    }


def ask() -> dict[str, Any]:
    """Return the fields of a `Vulkan`."""
    try:
        import vulkan as vk
    except OSError:  # its message speaks of the SDK, but it is the loader that is missing
        return {"status": "absent"}
    loader = vk.vkEnumerateInstanceVersion()
    application = vk.VkApplicationInfo(pApplicationName="gpudoctor", apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
    try:
        instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
        devices = vk.vkEnumeratePhysicalDevices(instance)
    except (vk.VkErrorIncompatibleDriver, vk.VkErrorInitializationFailed):  # no driver, or no hardware for it
        devices = []
    described = [describe(vk, device, loader) for device in devices]
    return {"status": "ok", "loader": format_version(loader), "devices": described}


if __name__ == "__main__":
    gc.disable()  # the bindings make many objects and no garbage
    os.write(1, f"\n@gpudoctor {ask()!r}\n".encode())
    os._exit(0)
