"""A stand-in for torch, small enough to put in a generated wheel. It does no arithmetic.

It answers the proof's calls with fixed numbers, and misbehaves as `version.behaviour` says. Like ROCm, it
dies if the target that the card poses as is not among its own. STAND_IN_BUSES lists the PCI buses of several
devices, such as `0a,03`.

It is strict: it offers only what the proof uses, and any other attribute or argument is an error.
tests/payloads/test_stand_in_torch.py checks every public name against real torch. It runs on Python 3.8.
"""

import atexit
import ctypes
import os
import sys
import time
import types

from . import version

__version__ = version.__version__
float64 = "torch.float64"
float32 = "torch.float32"
float16 = "torch.float16"
bfloat16 = "torch.bfloat16"

if version.behaviour == "segfault":
    os.kill(os.getpid(), 11)
if version.behaviour == "breaks-when-moved" and "stage" not in __file__:
    raise ImportError("a path was baked in")

_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu", "privateuseone")
_DTYPES = (float64, float32, float16, bfloat16)
_state = types.SimpleNamespace(steps=0, math_attention=True, fused_attention={"flash", "efficient", "cudnn"})


def _namespace(**members):
    """Return an object with these attributes, on which setting any other attribute fails."""
    namespace = type("Namespace", (), {"__slots__": tuple(members)})()
    for name, value in members.items():
        setattr(namespace, name, value)
    return namespace


def _hang():
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        print(f"hanging as {os.getpid()}", file=log)
    time.sleep(600)


if version.behaviour == "hang-at-exit":
    atexit.register(time.sleep, 600)


def _misbehave(feature):
    """Act on a behaviour such as `crash-bfloat16` or `hang-fused`. Return True for `wrong-` that feature."""
    if version.behaviour == f"crash-{feature}":
        os.kill(os.getpid(), 11)
    if version.behaviour == f"hang-{feature}":
        _hang()
    if version.behaviour == f"fail-{feature}":
        raise RuntimeError("HIP error: invalid argument")
    if version.behaviour == f"full-{feature}":
        raise RuntimeError("vkAllocateMemory: VK_ERROR_OUT_OF_DEVICE_MEMORY")
    return version.behaviour == f"wrong-{feature}"


class Tensor:
    """Remembers only its dtype, whether it is on the device that the proof tests, and whether it is wrong."""

    __slots__ = ("_dtype", "_is_tested", "_is_wrong")

    def __init__(self, is_tested=False, dtype=float32, is_wrong=False):
        self._is_tested = is_tested
        self._dtype = dtype
        self._is_wrong = is_wrong

    def to(self, target):
        if target in _DTYPES:
            return Tensor(self._is_tested, target)
        if target.partition(":")[0] not in _DEVICE_TYPES:
            raise RuntimeError(f"Invalid device string: {target!r}")
        if version.behaviour == "hang":
            _hang()
        return Tensor(True, self._dtype, _misbehave(self._dtype.partition(".")[2]))

    @property
    def dtype(self):
        return self._dtype

    def __matmul__(self, other):
        uses_hipblaslt = self._is_tested and os.environ.get("TORCH_BLAS_PREFER_HIPBLASLT") != "0"
        if uses_hipblaslt and version.behaviour == "no-hipblaslt":
            raise RuntimeError("CUDA error: HIPBLAS_STATUS_NOT_SUPPORTED when calling `hipblasLtMatmul`")
        return _combine(self, other)

    def __add__(self, other):
        return _combine(self, other)

    def __mul__(self, number):
        if not isinstance(number, (int, float)):
            raise TypeError("The stand-in multiplies only by a number")
        return self

    def size(self, dim):
        return 1

    def reshape(self, *shape):
        return self

    def transpose(self, dim0, dim1):
        return self

    def triu(self, diagonal):
        return self

    def softmax(self, dim):
        return self

    def requires_grad_(self):
        return self

    def detach(self):
        return self

    def cpu(self):
        return self

    def flatten(self):
        return self

    def sum(self):
        return self

    def backward(self, gradient=None):
        if gradient is not None:
            _combine(self, gradient)

    @property
    def grad(self):
        return self

    def numpy(self):
        return self.tolist()

    def tolist(self):
        if self._is_wrong or (self._is_tested and version.behaviour == "wrong"):
            return [1.0, 2.1]
        if self._is_tested and version.behaviour == "nan":
            return [1.0, float("nan")]
        return [1.0, 2.0]

    def item(self):
        """Return a loss that falls with each step of the optimizer."""
        return 1 / (1 + _state.steps)


def _combine(first, *others):
    """Return the result of an operation on tensors, which must be in the same place."""
    if any(other._is_tested != first._is_tested for other in others):
        raise RuntimeError("Expected all tensors to be on the same device")
    is_wrong = any(tensor._is_wrong for tensor in (first, *others))
    return Tensor(first._is_tested, first._dtype, is_wrong)


def manual_seed(seed):
    _state.steps = 0


def randn(*size):
    return Tensor()


def randint(high, size):
    return Tensor()


def full(size, fill_value):
    return Tensor()


def bmm(input, mat2):
    uses_triton = input._is_tested and os.environ.get("TORCH_DISABLE_NATIVE_JIT") != "1"
    if uses_triton and version.behaviour == "no-compiler":
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")
    return _combine(input, mat2)


def tensor(data):
    return Tensor()


def from_numpy(ndarray):
    return Tensor()


class _Layer:
    __slots__ = ()


class _Conv2d(_Layer):
    def __init__(self, in_channels, out_channels, kernel_size, stride=1, padding=0, *, bias=True):
        pass


class _BatchNorm2d(_Layer):
    def __init__(self, num_features):
        pass


class _Linear(_Layer):
    def __init__(self, in_features, out_features):
        pass


class _Sequential:
    __slots__ = ("_weight",)

    def __init__(self, *args):
        if not all(isinstance(layer, _Layer) for layer in args):
            raise TypeError("Sequential takes only modules")
        self._weight = Tensor()

    def to(self, target):
        self._weight = self._weight.to(target)
        return self

    def parameters(self):
        return [self._weight]

    def __call__(self, input):
        if input._is_tested and version.behaviour == "no-msvc" and backends.cudnn.enabled:
            print("MIOpen(HIP): fatal error: 'type_traits' file not found", file=sys.stderr)
            raise RuntimeError("miopenStatusUnknownError")
        return _combine(input, self._weight)


def _conv2d(input, weight, *, padding=0):
    return _combine(input, weight)


def _loss(input, target):
    return _combine(input, target)


def _apply_weight(input, weight):
    return _combine(input, weight)


def _layer_norm(input, normalized_shape, weight, bias):
    return _combine(input, weight, bias)


def _attention(query, key, value, attn_mask=None, *, is_causal=False):
    """Use a fused kernel where there is one: on `experimental` builds, only under AOTriton's variable.

    The fused kernels take only half precision, except with the behaviour `wrong-fused-float32`.
    """
    result = _combine(query, key, value, attn_mask or query)
    behaviour = version.behaviour
    is_hidden = (
        "experimental" in behaviour and os.environ.get("TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL") != "1"
    )
    is_fused = bool(_state.fused_attention) and not is_hidden
    if is_fused and behaviour == "wrong-fused-float32":
        result._is_wrong = True
    elif is_fused and query.dtype in (float16, bfloat16):
        result._is_wrong |= _misbehave("fused") or _misbehave("experimental")
    elif not _state.math_attention:
        raise RuntimeError("No available kernel. Aborting execution.")
    result._is_wrong |= _misbehave("attention")
    return result


def _enable_math_attention(enabled):
    _state.math_attention = enabled


def _make_attention_switch(kernel):
    def enable(enabled):
        if enabled:
            _state.fused_attention.add(kernel)
        else:
            _state.fused_attention.discard(kernel)

    return enable


class _Adam:
    __slots__ = ()

    def __init__(self, params, lr):
        pass

    def zero_grad(self):
        return None

    def step(self):
        _state.steps += 1


def _read_target():
    """Return the card's target. The override comes from the C environment, as in the real runtime."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    override = getenv(b"HSA_OVERRIDE_GFX_VERSION")
    if override is None or not version.hip:
        return os.environ["STAND_IN_CARD"]
    return "gfx{}{:x}{:x}".format(*map(int, override.split(b".")))


def _visible_buses():
    """Return the bus of each device that the variables leave visible."""
    buses = os.environ.get("STAND_IN_BUSES", "").split(",")
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if version.hip:
        chosen = os.environ.get("HIP_VISIBLE_DEVICES", chosen)
    if chosen is None or buses == [""]:
        return buses
    return [buses[int(index)] for index in chosen.split(",") if index and int(index) < len(buses)]


def _device_count():
    return len(_visible_buses())


def _get_device_properties(device):
    if os.environ.get("STAND_IN_BUSY"):
        raise RuntimeError("CUDA error: out of memory")
    if version.targets and _read_target() not in version.targets:
        os.kill(os.getpid(), 11)
    capability = os.environ["STAND_IN_CARD"].replace("sm_", "")
    major = int(capability[:-1]) if capability[:-1].isdigit() else 0
    properties = {
        "name": "Stand-in GPU",
        "gcnArchName": _read_target(),
        "major": major,
        "minor": capability[-1],
    }
    bus = _visible_buses()[device]
    if bus:
        properties["pci_bus_id"] = int(bus, 16)
    return _namespace(**properties)


def _is_available():
    return version.behaviour != "no-gpu"


cuda = _namespace(
    is_available=_is_available, device_count=_device_count, get_device_properties=_get_device_properties
)
backends = _namespace(
    cuda=_namespace(
        matmul=_namespace(allow_tf32=False),
        enable_math_sdp=_enable_math_attention,
        flash_sdp_enabled=lambda: "flash" in _state.fused_attention,
        mem_efficient_sdp_enabled=lambda: "efficient" in _state.fused_attention,
        enable_flash_sdp=_make_attention_switch("flash"),
        enable_mem_efficient_sdp=_make_attention_switch("efficient"),
        enable_cudnn_sdp=_make_attention_switch("cudnn"),
    ),
    cudnn=_namespace(allow_tf32=True, enabled=True),
    mps=_namespace(is_available=_is_available),
)
nn = _namespace(
    Sequential=_Sequential,
    Conv2d=_Conv2d,
    BatchNorm2d=_BatchNorm2d,
    Linear=_Linear,
    GELU=_Layer,
    Tanh=_Layer,
    Flatten=_Layer,
    functional=_namespace(
        conv2d=_conv2d,
        linear=_apply_weight,
        embedding=_apply_weight,
        layer_norm=_layer_norm,
        scaled_dot_product_attention=_attention,
        mse_loss=_loss,
        cross_entropy=_loss,
    ),
)
optim = _namespace(Adam=_Adam, AdamW=_Adam)
sys.modules.setdefault("torch.nn", nn)
