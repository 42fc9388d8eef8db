"""Proves ONNX Runtime: runs a small model wholly on the intended provider, and compares it with the CPU."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import Any

from .channel import Failure, report_errors, send
from .onnx_model import DENSE_SHAPE, IMAGES_SHAPE, KERNELS_SHAPE, encode_model
from .proving import check_stage, flatten, import_framework, random_arrays

_PROVIDER_OPTIONS = {
    "CUDAExecutionProvider": {"use_tf32": "0"},
    # By default, OpenVINO runs on the CPU.
    "OpenVINOExecutionProvider": {"device_type": "GPU", "precision": "FP32"},
}
_PLUGIN_MODULES = {
    "MIGraphXExecutionProvider": "onnxruntime_ep_migraphx",
    "WebGpuExecutionProvider": "onnxruntime_ep_webgpu",
}


def main(job: dict[str, Any]) -> None:
    """Import ONNX Runtime, load the model on the provider, and run it if the job asks for that."""
    provider = job["provider"]
    with report_errors():
        if "GPUDOCTOR_VULKAN_DEVICE" not in os.environ:
            # WebGPU takes a software adapter if it cannot use the card, and does not say which one it took.
            os.environ.setdefault("VK_LOADER_DRIVERS_DISABLE", "*lvp*,*swiftshader*")
        ort = import_framework("onnxruntime", job)

        send(stage=f"opening {provider}")
        images, kernels, dense = random_arrays(IMAGES_SHAPE, KERNELS_SHAPE, DENSE_SHAPE)
        kernels = kernels / 8
        session = _create_session(ort, provider, encode_model(kernels, dense))
        send(device="the CPU" if job["backend"] == "cpu" else provider)

        if job["train"]:
            check_stage(
                "model's output",
                reference=lambda: _run_with_numpy(images, kernels, dense),
                device=lambda: _run_session(session, images),
            )
        send(outcome="passed")


def _create_session(ort: Any, provider: str, model: bytes) -> Any:
    """Return a session that runs the whole model on the provider, or raise Failure."""
    options = ort.SessionOptions()
    if provider != "CPUExecutionProvider":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options.enable_mem_pattern = False  # DirectML does not support it.

    built_in = ort.get_available_providers()
    if provider in built_in:
        providers = [(provider, _PROVIDER_OPTIONS.get(provider, {}))]
    elif _has_plugin(provider):
        _add_plugin(ort, options, provider)
        providers = None
    else:
        raise Failure(f"this build lacks {provider}; it has {', '.join(built_in)}")

    try:
        session = ort.InferenceSession(model, options, providers=providers, enable_fallback=0)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            raise Failure(f"{provider} did not start, and the model would have run on the CPU") from None
        raise
    session.disable_fallback()
    provider_in_use = session.get_providers()[0]
    if provider_in_use != provider:
        raise Failure(f"the model fell back to {provider_in_use}")
    return session


def _has_plugin(provider: str) -> bool:
    if provider not in _PLUGIN_MODULES:
        return False
    return importlib.util.find_spec(_PLUGIN_MODULES[provider]) is not None


def _add_plugin(ort: Any, options: Any, provider: str) -> None:
    """Register the libraries of a plug-in provider, and add its first device to the session's options."""
    plugin = importlib.import_module(_PLUGIN_MODULES[provider])
    has_several_libraries = hasattr(plugin, "get_library_paths")
    paths = plugin.get_library_paths() if has_several_libraries else [plugin.get_library_path()]
    for path, name in zip(paths, plugin.get_ep_names()):
        ort.register_execution_provider_library(name, path)

    devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
    if not devices:
        raise Failure(f"{provider} finds no device")
    options.add_provider_for_devices(devices[:1], {})


def _run_session(session: Any, images: Any) -> list[float]:
    outputs = session.run(None, {"images": images.astype("float32")})
    return flatten(*outputs)


def _run_with_numpy(images: Any, kernels: Any, dense: Any) -> list[float]:
    """Compute the model's output in float64."""
    import numpy

    windows = numpy.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))
    features = numpy.einsum("ncyxij,kcij->nkyx", windows, kernels)
    return flatten(numpy.tanh(features) @ dense)
