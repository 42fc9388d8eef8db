"""Proves llama-cpp-python: checks that its ggml sees the card, and multiplies matrices on it correctly.

The proof calls ggml directly instead of running a model. A model would have to be downloaded, and llama.cpp
would silently run on the CPU whatever the card cannot do.
"""

from __future__ import annotations

import ctypes
import glob
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from .channel import Failure, report_errors, send
from .proving import check_stage, flatten, import_framework, reject_software_device

# The values of ggml_backend_dev_type. Before late 2025, 2 meant an accelerator such as BLAS.
# No such accelerator has a name that starts with one of the prefixes below.
_CPU = 0
_DISCRETE_GPU = 1
_INTEGRATED_GPU = 2

_DEVICE_NAME_PREFIXES = {
    "cuda": ("CUDA",),
    "rocm": ("ROCm", "HIP"),
    "vulkan": ("Vulkan",),
    "mps": ("Metal", "MTL"),
    "xpu": ("SYCL",),
}
_GGML_TYPES = {"float32": 0, "float16": 1, "8-bit": 8}
_TOKEN_COUNTS = (1, 32)
"""Generating one token and reading a prompt use different kernels."""
_WEIGHT_ROWS = 64
_COLUMNS = 256


class _GgmlInitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class _Ggml:
    """Calls the C functions of the ggml that llama.cpp has loaded."""

    def __init__(self, llama_library: str) -> None:
        self._libraries = [ctypes.CDLL(llama_library)]
        # On Windows, a library does not export the symbols of the libraries that it loads.
        directory = glob.escape(os.path.dirname(llama_library))
        for pattern in ("*ggml.dll", "*ggml-base.dll"):
            for path in glob.glob(os.path.join(directory, pattern)):
                self._libraries.append(ctypes.CDLL(path))

    def call(self, name: str, result_type: Any, *arguments: Any) -> Any:
        """Call a function from the first library that has it. The arguments must be ctypes values."""
        prototype = ctypes.CFUNCTYPE(result_type, *map(type, arguments))
        for library in self._libraries:
            try:
                function = prototype((name, library))
            except AttributeError:
                continue
            return function(*arguments)
        raise Failure(f"this ggml has no {name}")

    def call_for_pointer(self, name: str, *arguments: Any) -> c_void_p:
        """Call a function that returns a pointer, and raise Failure if the pointer is null."""
        address = self.call(name, c_void_p, *arguments)
        if not address:
            raise Failure(f"{name} failed")
        return c_void_p(address)


def main(job: dict[str, Any]) -> None:
    """Import llama-cpp-python, open the device, and multiply on it if the job asks for that."""
    with report_errors():
        llama = import_framework("llama_cpp", job)

        send(stage="opening the device")
        llama.llama_backend_init()
        ggml = _Ggml(llama.llama_cpp._lib._name)
        device, name = _open_device(ggml, job["backend"])
        send(device=name)

        if job["train"]:
            _check_products(ggml, device, name)
        send(outcome="passed")


def _open_device(ggml: _Ggml, backend: str) -> tuple[c_void_p, str]:
    """Return the device that llama.cpp would use, and its name."""
    device = _find_device(ggml, backend)
    name = ggml.call("ggml_backend_dev_description", c_char_p, device).decode(errors="replace")
    reject_software_device(name)
    if backend == "cpu":
        return device, "the CPU"
    return device, name


def _find_device(ggml: _Ggml, backend: str) -> c_void_p:
    """Return the backend's first device. Like llama.cpp, prefer a discrete card to an integrated one."""
    count = ggml.call("ggml_backend_dev_count", c_size_t)
    devices = [ggml.call_for_pointer("ggml_backend_dev_get", c_size_t(index)) for index in range(count)]
    wanted_types = (_CPU,) if backend == "cpu" else (_DISCRETE_GPU, _INTEGRATED_GPU)
    prefixes = _DEVICE_NAME_PREFIXES.get(backend, "")
    for wanted_type in wanted_types:
        for device in devices:
            name = ggml.call("ggml_backend_dev_name", c_char_p, device).decode()
            device_type = ggml.call("ggml_backend_dev_type", c_int, device)
            if device_type == wanted_type and name.startswith(prefixes):
                return device
    raise Failure(f"llama.cpp finds no {backend} device")


def _check_products(ggml: _Ggml, device: c_void_p, device_name: str) -> None:
    """Start ggml on the device, and check a matrix product for each precision and number of tokens."""
    address = ggml.call("ggml_backend_dev_init", c_void_p, device, c_char_p())
    if not address:
        raise Failure(f"ggml cannot start {device_name}")
    backend = c_void_p(address)
    for precision in _GGML_TYPES:
        for tokens in _TOKEN_COUNTS:
            _check_product(ggml, backend, precision, tokens)
    ggml.call("ggml_backend_free", None, backend)


def _check_product(ggml: _Ggml, backend: c_void_p, precision: str, tokens: int) -> None:
    weights = _random_matrix(_WEIGHT_ROWS)
    inputs = _random_matrix(tokens)
    check_stage(
        f"{precision} matrix product",
        reference=lambda: flatten(inputs @ weights.T),
        device=lambda: _multiply(ggml, backend, precision, weights=weights, inputs=inputs),
    )


def _random_matrix(rows: int) -> Any:
    """Return a matrix of -1, 0 and 1. The float types hold these exactly, and 8-bit blocks within 1e-3."""
    import numpy

    generator = numpy.random.RandomState(rows)
    return generator.randint(-1, 2, (rows, _COLUMNS)).astype("float64")


def _multiply(ggml: _Ggml, backend: c_void_p, precision: str, *, weights: Any, inputs: Any) -> list[float]:
    """Compute `inputs @ weights.T` on the device, with the weights stored in `precision`."""
    import numpy

    context = ggml.call_for_pointer("ggml_init", _GgmlInitParams(mem_size=1 << 20, no_alloc=True))
    weight_tensor = _create_tensor(ggml, context, precision, len(weights))
    input_tensor = _create_tensor(ggml, context, "float32", len(inputs))
    product = ggml.call_for_pointer("ggml_mul_mat", context, weight_tensor, input_tensor)
    graph = ggml.call_for_pointer("ggml_new_graph", context)
    ggml.call("ggml_build_forward_expand", None, graph, product)
    buffer = ggml.call_for_pointer("ggml_backend_alloc_ctx_tensors", context, backend)

    weight_bytes = ggml.call("ggml_nbytes", c_size_t, weight_tensor)
    _copy_to_tensor(ggml, weight_tensor, _quantize(ggml, weights, precision, weight_bytes))
    _copy_to_tensor(ggml, input_tensor, inputs.astype("float32"))
    status = ggml.call("ggml_backend_graph_compute", c_int, backend, graph)
    if status:
        raise Failure(f"ggml failed with status {status}")

    result = numpy.zeros((len(inputs), len(weights)), "float32")
    ggml.call(
        "ggml_backend_tensor_get", None, product, _address_of(result), c_size_t(0), c_size_t(result.nbytes)
    )
    ggml.call("ggml_backend_buffer_free", None, buffer)
    ggml.call("ggml_free", None, context)
    return flatten(result)


def _create_tensor(ggml: _Ggml, context: c_void_p, precision: str, rows: int) -> c_void_p:
    ggml_type = c_int(_GGML_TYPES[precision])
    return ggml.call_for_pointer("ggml_new_tensor_2d", context, ggml_type, c_int64(_COLUMNS), c_int64(rows))


def _quantize(ggml: _Ggml, matrix: Any, precision: str, size_bytes: int) -> Any:
    """Return the bytes in which ggml stores a matrix in `precision`."""
    import numpy

    source = matrix.astype("float32")
    packed = numpy.zeros(size_bytes, "uint8")
    ggml.call(
        "ggml_quantize_chunk",
        c_size_t,
        c_int(_GGML_TYPES[precision]),
        _address_of(source),
        _address_of(packed),
        c_int64(0),  # Start at the first element.
        c_int64(len(matrix)),
        c_int64(_COLUMNS),
        c_void_p(),  # There is no importance matrix.
    )
    return packed


def _copy_to_tensor(ggml: _Ggml, tensor: c_void_p, array: Any) -> None:
    ggml.call(
        "ggml_backend_tensor_set", None, tensor, _address_of(array), c_size_t(0), c_size_t(array.nbytes)
    )


def _address_of(array: Any) -> c_void_p:
    return c_void_p(array.ctypes.data)
