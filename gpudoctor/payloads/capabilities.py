"""Tests the optional features of a torch build, after the proof itself has passed.

Each test is announced before it starts. If it kills or hangs the process, gpudoctor blames that feature
alone, and tests the remaining ones in a new process.
"""

from __future__ import annotations

import importlib
import importlib.util
import math
import os
import re
import subprocess
import sysconfig
import traceback
from typing import Any, Callable, Sequence

import torch

from .channel import GPU_IS_BUSY, MAX_DETAIL_LENGTH, Failure, describe_error, send
from .compare import TOLERANCE, relative_error, to_list
from .proving import count_bridge_fallbacks
from .transformer import causal_mask, plain_attention

_HALF_TOLERANCES = {"float16": 0.01, "bfloat16": 0.04}
"""Several times the error of a healthy kernel. float16 keeps 11 bits of a number, and bfloat16 keeps 8."""
_BACKENDS_WITH_TRITON = ("cuda", "rocm", "xpu")
_FIRST_RELEASE_WITH_FUSED_ATTENTION = {"cuda": (2, 0), "rocm": (2, 0), "cpu": (2, 1), "xpu": (2, 7)}
"""Earlier releases, and other backends, ignore the switch that forbids unfused attention."""
_NO_FUSED_KERNEL = re.compile(r"No available kernel|No viable backend")
_NOT_OFFERED = re.compile(r"not (yet )?(implemented|supported)|unsupported", re.IGNORECASE)
_ATTENTION_SHAPE = (1, 2, 160, 64)
"""Batch, heads, tokens and head size. The tokens fill more than one of a kernel's tiles, and part of the next."""


def check_capabilities(names: Sequence[str], backend: str, device: Any) -> None:
    """Test each named capability, and send its status."""
    tests = _CapabilityTests(backend, device).by_name()
    for name in names:
        send(stage=name.replace("_", " "), capability=name)
        try:
            status, detail = tests[name]()
            _launch_kernel(device)  # A kernel that failed to launch may only be reported at the next launch.
        except Failure as failure:
            status, detail = failure.outcome, str(failure)
        except Exception as error:
            traceback.print_exc()
            status, detail = _status_of(error), describe_error(error)[:MAX_DETAIL_LENGTH]
        send(capability=name, status=status, reason=detail)
        if status != "works" and not _still_computes(device):
            return


def _status_of(error: Exception) -> str:
    if GPU_IS_BUSY.search(str(error)):
        return "untested"
    if isinstance(error, NotImplementedError) or _NOT_OFFERED.search(str(error)):
        return "absent"
    return "failed"


def _launch_kernel(device: Any) -> None:
    to_list(torch.randn(2).to(device) * 2)


def _still_computes(device: Any) -> bool:
    """Return whether the device is usable. After some errors, every later call in the process fails too."""
    try:
        _launch_kernel(device)
    except Exception:
        return False
    return True


class _CapabilityTests:
    """Each test returns a status and its reason, or raises Failure for wrong numbers."""

    def __init__(self, backend: str, device: Any) -> None:
        self._backend = backend
        self._device = device

    def by_name(self) -> dict[str, Callable[[], tuple[str, str]]]:
        return {
            "float16": lambda: self._test_half_precision("float16"),
            "bfloat16": lambda: self._test_half_precision("bfloat16"),
            "fused_attention": self._test_fused_attention,
            "triton": self._test_triton,
        }

    def _test_half_precision(self, dtype_name: str) -> tuple[str, str]:
        """Run a matrix product and a convolution, forward and backward."""
        if self._backend == "directml" and dtype_name == "bfloat16":
            return "absent", "DirectML has no bfloat16"  # It aborts the process instead of raising an error.

        fallbacks_before = count_bridge_fallbacks()
        functional = torch.nn.functional
        self._compare("matrix product", dtype_name, functional.linear, [(48, 64), (40, 64)], (48, 40))
        self._compare(
            "convolution", dtype_name, functional.conv2d, [(1, 8, 8, 8), (8, 8, 3, 3)], (1, 8, 6, 6)
        )
        if count_bridge_fallbacks() != fallbacks_before:  # The bridge is from an earlier release.
            return "absent", f"{dtype_name} runs on the CPU; `gpudoctor install torch` updates the bridge"
        return "works", ""

    def _test_fused_attention(self) -> tuple[str, str]:
        """Forbid torch's unfused attention, and test the kernels that it then chooses for a script."""
        if self._backend == "vulkan":
            return "absent", "torchvulkan computes attention from separate operations"
        first_release = _FIRST_RELEASE_WITH_FUSED_ATTENTION.get(self._backend)
        if first_release is None:
            return "untested", "torch cannot be made to use it on this backend"
        if _torch_release() < first_release:
            return "absent", f"it needs torch {first_release[0]}.{first_release[1]}"
        switches = torch.backends.cuda  # Despite the name, they hold for every device.
        if not switches.flash_sdp_enabled() and not switches.mem_efficient_sdp_enabled():
            return "switched-off", "torch's fused attention kernels are disabled"
        dtype_names = ["float16", "bfloat16"]
        if self._backend == "cpu":
            dtype_names = ["float32"]

        kernel_ran = False
        switches.enable_math_sdp(False)
        try:
            for dtype_name in dtype_names:
                # Flash attention takes no mask, so a mask selects another kernel.
                for pass_mask in (False, True):
                    kernel_ran |= self._try_fused_kernel(dtype_name, pass_mask)
        finally:
            switches.enable_math_sdp(True)
        if not kernel_ran:
            return "absent", "torch has no fused kernel that it will use on this device"
        return "works", ""

    def _try_fused_kernel(self, dtype_name: str, pass_mask: bool) -> bool:
        """Compare fused attention with plain attention. Return False if torch has no kernel for this case."""
        attention = torch.nn.functional.scaled_dot_product_attention
        mask = causal_mask(_ATTENTION_SHAPE[2])

        def fused(query: Any, key: Any, value: Any) -> Any:
            if pass_mask:
                return attention(query, key, value, attn_mask=mask.to(query.dtype).to(self._device))
            return attention(query, key, value, is_causal=True)

        def plain(query: Any, key: Any, value: Any) -> Any:
            return plain_attention(query, key, value, mask.to(torch.float64))

        try:
            self._compare("attention", dtype_name, fused, [_ATTENTION_SHAPE] * 3, _ATTENTION_SHAPE, plain)
        except RuntimeError as error:
            if _NO_FUSED_KERNEL.search(str(error)):
                return False
            raise
        return True

    def _test_triton(self) -> tuple[str, str]:
        """Compile and run one kernel. torch.compile needs the same compiler, headers and driver calls."""
        if self._backend not in _BACKENDS_WITH_TRITON:
            return "absent", "Triton does not compile for this backend"
        if importlib.util.find_spec("triton") is None:
            return "absent", "Triton is not installed"
        if self._backend == "cuda" and torch.cuda.get_device_properties(0).major < 7:
            return "absent", "Triton needs compute capability 7.0"
        if os.environ.get("TORCHDYNAMO_DISABLE") == "1":
            return "switched-off", "TORCHDYNAMO_DISABLE=1 is set"

        rows = 8
        try:
            kernel = importlib.import_module(f"{__package__}.triton_kernel")
            source = torch.randn(rows, kernel.COLUMNS)
            result = (source * 0).to(self._device)
            kernel.softmax_rows[(rows,)](source.to(self._device), result)
        except Exception as error:
            return "absent", _explain_triton_error(error)
        _require_close("a Triton kernel", result, source.to(torch.float64).softmax(-1), TOLERANCE)
        return "works", ""

    def _compare(
        self,
        operation: str,
        dtype_name: str,
        function: Callable[..., Any],
        input_shapes: Sequence[tuple[int, ...]],
        output_shape: tuple[int, ...],
        reference: Callable[..., Any] | None = None,
    ) -> None:
        """Raise Failure unless a function's output and gradients on the device match the CPU's in float64.

        The inputs are rounded first, so that both sides start from the same numbers.
        """
        torch.manual_seed(0)
        dtype = getattr(torch, dtype_name)
        inputs = [torch.randn(*shape).to(dtype) for shape in input_shapes]
        gradient = torch.randn(*output_shape).to(dtype)
        actual = _run_forward_and_backward(function, inputs, gradient, self._device)
        expected = _run_forward_and_backward(reference or function, inputs, gradient, torch.float64)
        tolerance = _HALF_TOLERANCES.get(dtype_name, TOLERANCE)
        for actual_tensor, expected_tensor in zip(actual, expected):
            _require_close(f"{operation} in {dtype_name}", actual_tensor, expected_tensor, tolerance)


def _run_forward_and_backward(
    function: Callable[..., Any], inputs: Sequence[Any], gradient: Any, target: Any
) -> list[Any]:
    """Return the function's output, followed by the gradient of each input."""
    leaves = [tensor.to(target).detach().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    output.backward(gradient.to(target))
    return [output, *(leaf.grad for leaf in leaves)]


def _require_close(subject: str, actual: Any, expected: Any, tolerance: float) -> None:
    error = relative_error(to_list(actual), to_list(expected))
    if not math.isfinite(error):
        raise Failure(f"{subject} gives NaN or infinity", "wrong-results")
    if error > tolerance:
        raise Failure(f"{subject} differs from the CPU's float64 by {error:.1%}", "wrong-results")


def _explain_triton_error(error: Exception) -> str:
    """Return why Triton could not build a kernel. For a missing header, its error only quotes the command."""
    header = os.path.join(sysconfig.get_path("include"), "Python.h")
    if isinstance(error, subprocess.CalledProcessError) and not os.path.exists(header):
        return "Triton needs Python.h, which is in the development package of this Python"
    return describe_error(error)[:MAX_DETAIL_LENGTH]


def _torch_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
