"""Makes one small real call to an add-on on the device, and compares the result with the CPU's.

Importing proves little: most of these packages import with a missing or mismatched library, and fail only at
their first call. Each proof has a process to itself, so that no package's libraries hide another's fault.
"""

from __future__ import annotations

import importlib
import math
import os
import sys
import tempfile
import wave
from typing import Any, Callable

from .channel import Failure, report_errors, send
from .compare import TOLERANCE, relative_error

_TORCH_DEVICES = {"cuda": "cuda", "rocm": "cuda", "xpu": "xpu", "mps": "mps"}
"""No add-on has kernels for Vulkan or DirectML, so beside those it is proved on the CPU."""
_HALF_TOLERANCE = 0.01
_INT8_TOLERANCE = 0.05
_NF4_TOLERANCE = 0.2
"""The widest gap between two of NF4's 16 values is 0.3 of the largest, so rounding moves a number by half that."""


def main(job: dict[str, Any]) -> None:
    """Import the job's modules, and run its proof if it names one."""
    with report_errors():
        backend = job["backend"]
        if job["proof"]:
            send(stage=f"calling {job['proof']}")
            status, detail = PROOFS[job["proof"]](backend)
        else:
            for name in job["imports"]:
                send(stage=f"importing {name}")
                importlib.import_module(name)
            status, detail = "imports", ""
        send(outcome="passed", status=status, reason=detail)


def _open_torch(backend: str) -> tuple[Any, str]:
    """Return torch, with repeatable random numbers and without TF32, and the device to prove on."""
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = False
    return torch, _TORCH_DEVICES.get(backend, "cpu")


def _passed(backend: str, device: str) -> tuple[str, str]:
    if device == "cpu" and backend != "cpu":
        return "cpu-only", "this build of it cannot use the GPU"
    return "works", ""


def _require_close(subject: str, actual: Any, expected: Any, tolerance: float = TOLERANCE) -> None:
    """Raise Failure unless two arrays or tensors, on any device, hold nearly the same numbers."""
    error = relative_error(actual.flatten().tolist(), expected.flatten().tolist())
    if not math.isfinite(error):
        raise Failure(f"{subject} gives NaN, infinity or the wrong shape", "wrong-results")
    if error > tolerance:
        raise Failure(f"{subject} differs from the CPU's result by {error:.1%}", "wrong-results")


def _prove_attention(backend: str, attend: Callable[..., Any], tolerance: float) -> tuple[str, str]:
    """Compare a kernel that takes (batch, tokens, heads, head size) with attention written out."""
    torch, device = _open_torch(backend)
    inputs = [torch.randn(1, 128, 2, 64).half() for _ in range(3)]
    query, key, value = (tensor.double().transpose(1, 2) for tensor in inputs)
    weights = (query @ key.transpose(2, 3) / math.sqrt(64)).softmax(-1)
    expected = (weights @ value).transpose(1, 2)
    actual = attend(*(tensor.to(device) for tensor in inputs))
    _require_close("its attention", actual, expected, tolerance)
    return _passed(backend, device)


def _prove_xformers(backend: str) -> tuple[str, str]:
    operators = importlib.import_module("xformers.ops")
    return _prove_attention(backend, operators.memory_efficient_attention, _HALF_TOLERANCE)


def _prove_flash_attn(backend: str) -> tuple[str, str]:
    return _prove_attention(backend, importlib.import_module("flash_attn").flash_attn_func, _HALF_TOLERANCE)


def _prove_sageattention(backend: str) -> tuple[str, str]:
    sageattn = importlib.import_module("sageattention").sageattn

    def attend(query: Any, key: Any, value: Any) -> Any:
        return sageattn(query, key, value, tensor_layout="NHD")

    return _prove_attention(
        backend, attend, 3 * _INT8_TOLERANCE
    )  # Version 2 keeps the values in 8-bit floats.


def _prove_bitsandbytes(backend: str) -> tuple[str, str]:
    """Quantize to NF4 and back. On NVIDIA and AMD cards, also take one step of an 8-bit optimizer."""
    torch, device = _open_torch(backend)
    bitsandbytes = importlib.import_module("bitsandbytes")
    weights = torch.randn(64, 64)
    packed, state = bitsandbytes.functional.quantize_4bit(weights.to(device), quant_type="nf4")
    restored = bitsandbytes.functional.dequantize_4bit(packed, state)
    _require_close("4-bit quantization", restored, weights, _NF4_TOLERANCE)
    if device == "cuda":
        _compare_adamw(torch, device, bitsandbytes.optim.AdamW8bit, "AdamW8bit")
    return _passed(backend, device)


def _compare_adamw(torch: Any, device: str, optimizer_class: Any, name: str) -> None:
    """Compare one step of another AdamW with torch's. bitsandbytes uses 8 bits only from 4096 values on."""
    gradient = torch.rand(8192) + 0.5
    results = []
    for target, make_optimizer in ((device, optimizer_class), ("cpu", torch.optim.AdamW)):
        parameter = torch.nn.Parameter(torch.zeros(8192).to(target))
        parameter.grad = gradient.to(target)
        make_optimizer([parameter], lr=0.1, weight_decay=0.0).step()
        results.append(parameter.detach())
    _require_close(f"a step of {name}", results[0], results[1], _INT8_TOLERANCE)


def _prove_triton(backend: str) -> tuple[str, str]:
    torch, device = _open_torch(backend)
    if device not in ("cuda", "xpu"):
        return "untested", "Triton does not compile for this backend"
    kernel = importlib.import_module(f"{__package__}.triton_kernel")
    source = torch.randn(8, kernel.COLUMNS)
    result = torch.zeros(8, kernel.COLUMNS).to(device)
    kernel.softmax_rows[(8,)](source.to(device), result)
    _require_close("a Triton kernel", result, source.double().softmax(-1))
    return "works", ""


def _prove_torchcodec(backend: str) -> tuple[str, str]:
    """Decode a tenth of a second of a tone. That loads its libraries, torch's and FFmpeg's, and needs no GPU."""
    torch, _ = _open_torch(backend)
    try:
        decoders = importlib.import_module("torchcodec.decoders")
    except (RuntimeError, OSError) as error:
        if "libavutil" in str(error) and "libtorch_cuda" not in str(error) and not _has_ffmpeg():
            raise Failure("it needs FFmpeg's shared libraries, which this system does not have") from None
        raise
    if not hasattr(decoders, "AudioDecoder"):
        return "imports", "this release decodes only video, which the proof does not try"
    tone = (torch.sin(torch.arange(1600) / 10) * 20000).to(torch.int16)
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "tone.wav")
        with wave.open(path, "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(tone.numpy().tobytes())
        with open(path, "rb") as written:
            content = written.read()
    samples = decoders.AudioDecoder(content).get_all_samples().data
    _require_close("decoded audio", samples, tone / 32768)
    return "works", "it decoded audio, which it does on the CPU"


def _has_ffmpeg() -> bool:
    from ctypes.util import find_library

    return find_library("avutil") is not None


def _prove_torchao(backend: str) -> tuple[str, str]:
    """Run a linear layer whose weights it has quantized to 8 bits."""
    torch, device = _open_torch(backend)
    quantization = importlib.import_module("torchao.quantization")
    model = torch.nn.Sequential(torch.nn.Linear(64, 64))
    inputs = torch.randn(32, 64)
    with torch.no_grad():
        expected = model(inputs)
        if hasattr(quantization, "Int8WeightOnlyConfig"):
            configuration = quantization.Int8WeightOnlyConfig()
        else:  # Before 0.9.
            configuration = quantization.int8_weight_only()
        quantization.quantize_(model.to(device), configuration)
        _require_close("an 8-bit linear layer", model(inputs.to(device)), expected, _INT8_TOLERANCE)
    return _passed(backend, device)


def _prove_ctranslate2(backend: str) -> tuple[str, str]:
    """Run a tiny random encoder. It opens cuBLAS only then."""
    # Its programs need not import torch, whose own cuBLAS would hide that it cannot find one.
    sys.modules["torch"] = None  # type: ignore[assignment]
    ctranslate2 = importlib.import_module("ctranslate2")
    from .ctranslate2_model import encode, write_model

    # Its ROCm build calls AMD's cards CUDA devices too.
    sees_the_card = backend in ("cuda", "rocm") and ctranslate2.get_cuda_device_count() > 0
    if backend == "cuda" and not sees_the_card:
        raise Failure("it sees no CUDA device")
    device = "cuda" if sees_the_card else "cpu"
    with tempfile.TemporaryDirectory() as directory:
        write_model(directory)
        expected = encode(directory, "cpu")
        actual = encode(directory, device)
    _require_close("a small encoder", actual, expected, _HALF_TOLERANCE)
    return _passed(backend, device)


def _compare_devices(backend: str, subject: str, compute: Callable[[Any, str], Any]) -> tuple[str, str]:
    """Compare an operator's kernel for the device with its own kernel for the CPU. PyG has none for other GPUs."""
    torch, device = _open_torch(backend)
    if device != "cuda":
        device = "cpu"
    expected = compute(torch, "cpu")
    torch.manual_seed(0)
    _require_close(subject, compute(torch, device), expected)
    return _passed(backend, device)


def _prove_torch_scatter(backend: str) -> tuple[str, str]:
    def compute(torch: Any, device: str) -> Any:
        # `scatter_add` would use torch's own kernel.
        scatter_max = importlib.import_module("torch_scatter").scatter_max
        index = torch.arange(64) % 8
        return scatter_max(torch.randn(64).to(device), index.to(device))[0]

    return _compare_devices(backend, "scatter_max", compute)


def _prove_torch_sparse(backend: str) -> tuple[str, str]:
    def compute(torch: Any, device: str) -> Any:
        sparse_tensor = importlib.import_module("torch_sparse").SparseTensor
        matrix = sparse_tensor.from_dense(torch.randn(16, 16).relu().to(device))
        return matrix.matmul(torch.randn(16, 8).to(device))

    return _compare_devices(backend, "a sparse product", compute)


def _prove_torch_cluster(backend: str) -> tuple[str, str]:
    def compute(torch: Any, device: str) -> Any:
        grid_cluster = importlib.import_module("torch_cluster").grid_cluster
        points = torch.tensor([[0.0, 0.0], [11.0, 9.0], [2.0, 8.0], [2.0, 2.0], [8.0, 3.0]])
        return grid_cluster(points.to(device), torch.tensor([5.0, 5.0]).to(device))

    return _compare_devices(backend, "grid_cluster", compute)


def _prove_torch_spline_conv(backend: str) -> tuple[str, str]:
    def compute(torch: Any, device: str) -> Any:
        spline_basis = importlib.import_module("torch_spline_conv").spline_basis
        kernel_size = torch.tensor([5]).to(device)
        is_open = torch.tensor([1], dtype=torch.uint8).to(device)
        return spline_basis(torch.rand(8, 1).to(device), kernel_size, is_open, 1)[0]

    return _compare_devices(backend, "spline_basis", compute)


def _prove_pyg_lib(backend: str) -> tuple[str, str]:
    def compute(torch: Any, device: str) -> Any:
        segment_matmul = importlib.import_module("pyg_lib.ops").segment_matmul
        boundaries = torch.tensor([0, 5, 8]).to(device)
        return segment_matmul(torch.randn(8, 16).to(device), boundaries, torch.randn(2, 16, 32).to(device))

    return _compare_devices(backend, "segment_matmul", compute)


def _prove_deepspeed(backend: str) -> tuple[str, str]:
    """Take one step of FusedAdam, if that is compiled already. The import alone fails without a toolkit."""
    torch, device = _open_torch(backend)
    importlib.import_module("deepspeed")
    compiled = importlib.import_module("deepspeed.git_version_info").installed_ops
    if device != "cuda" or not compiled.get("fused_adam"):
        return "imports", "its operators are compiled at their first use, which the proof does not start"
    _compare_adamw(torch, device, importlib.import_module("deepspeed.ops.adam").FusedAdam, "FusedAdam")
    return "works", ""


def _prove_cupy(backend: str) -> tuple[str, str]:
    """Compile and run an elementwise kernel and a reduction."""
    cupy = importlib.import_module("cupy")
    numbers = importlib.import_module("numpy").arange(12, dtype="float32").reshape(3, 4)
    _require_close("a sum", (cupy.asarray(numbers) * 2).sum(axis=0), (numbers * 2).sum(axis=0))
    return "works", ""


def _prove_vllm(backend: str) -> tuple[str, str]:
    """Run one of its own kernels. Starting its engine would need a model."""
    torch, device = _open_torch(backend)
    operators = importlib.import_module("vllm._custom_ops")
    if not hasattr(operators, "rms_norm"):
        return "imports", "this release has no rms_norm, the kernel that the proof calls"
    inputs = torch.randn(4, 64)
    result = torch.zeros(4, 64).to(device)
    operators.rms_norm(result, inputs.to(device), torch.ones(64).to(device), 1e-6)
    expected = inputs / (inputs.pow(2).mean(-1, keepdim=True) + 1e-6).sqrt()
    _require_close("its rms_norm", result, expected)
    return _passed(backend, device)


PROOFS: dict[str, Callable[[str], tuple[str, str]]] = {
    "bitsandbytes": _prove_bitsandbytes,
    "ctranslate2": _prove_ctranslate2,
    "cupy": _prove_cupy,
    "deepspeed": _prove_deepspeed,
    "flash_attn": _prove_flash_attn,
    "pyg_lib": _prove_pyg_lib,
    "sageattention": _prove_sageattention,
    "torch_cluster": _prove_torch_cluster,
    "torch_scatter": _prove_torch_scatter,
    "torch_sparse": _prove_torch_sparse,
    "torch_spline_conv": _prove_torch_spline_conv,
    "torchao": _prove_torchao,
    "torchcodec": _prove_torchcodec,
    "triton": _prove_triton,
    "vllm": _prove_vllm,
    "xformers": _prove_xformers,
}
"""Each takes the backend, and returns a status and its reason, or raises."""
