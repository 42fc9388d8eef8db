"""Compares the bridge with the CPU on torch's own samples for each operator.

Run it with the Python of an environment that has the bridge, numpy and expecttest:

    python tests/bridge/operator_sweep.py [--samples N] [--dtypes float16,int8] [--operators exp,add]

It prints one line for each difference, and exits with status 1 if there is any. A difference is a result outside
the type's own tolerance, an error where the CPU has a result, or a result where the CPU has an error.
"""

import argparse
import functools
import itertools
import sys
import warnings
from collections import Counter

import torch
import torchvulkan
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = "float32,float64,float16,bfloat16,complex64,complex128,int64,int32,int16,int8,uint8,bool"
HALF_DTYPES = (torch.float16, torch.bfloat16)
GRADIENT_DTYPES = (torch.float64, torch.bfloat16)
WRITING_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.bool)
# Vulkan allows float32 functions a larger error than the CPU's: 2**-11 for a sine.
FLOAT32_TOLERANCE = {"rtol": 2e-3, "atol": 2e-3}

# These results are random or uninitialised, so only their shapes and types are compared.
ARBITRARY = {
    "bernoulli", "cauchy", "empty", "empty_like", "empty_permuted", "empty_strided", "exponential",
    "geometric", "log_normal", "multinomial", "new_empty", "new_empty_strided", "nn.functional.alpha_dropout",
    "nn.functional.dropout", "nn.functional.dropout2d", "nn.functional.dropout3d",
    "nn.functional.feature_alpha_dropout", "nn.functional.fractional_max_pool2d",
    "nn.functional.fractional_max_pool3d", "nn.functional.rrelu", "normal", "pca_lowrank", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "resize_", "resize_as_", "svd_lowrank", "uniform",
}  # fmt: skip
# In float32 the GPU may choose other signs for vectors, or another order for eigenvalues.
NOT_UNIQUE_IN_FLOAT32 = {"linalg.eig", "linalg.eigh", "linalg.eigvals", "linalg.svd", "svd"}
# Equal values may come in any order, so only the values are compared, and not their indices.
TIES = {"kthvalue", "median", "mode", "msort", "nanmedian", "sort", "topk"}
# On a batch of two, this gradient is zero but for the rounding of 16-bit statistics, so float64 alone checks it.
ILL_CONDITIONED_GRADIENTS = {"_batch_norm_with_update"}
# For a 16-bit input these return their mean and deviation in float32, as on CUDA. The CPU rounds them.
FLOAT32_STATISTICS = {"native_layer_norm"}
# torch refuses `out=` for these on any backend that is not built in, with an error that says so.
WITHOUT_OUT = {"mode"}
# These samples reach outside their tensor, into storage that a copy does not have.
SKIPPED = {"as_strided.partial_views"}


def convert(value, device, widen=False):
    """Return a copy of a sample's argument for a device. `widen` turns the 16-bit formats into float64."""
    if isinstance(value, torch.Tensor):
        dtype = torch.float64 if widen and value.dtype in HALF_DTYPES else value.dtype
        return value.detach().to(device, dtype, copy=True).requires_grad_(value.requires_grad)
    if widen and isinstance(value, torch.dtype) and value in HALF_DTYPES:
        return torch.float64
    return value


def call(function, arguments, device, widen=False):
    """Return the results of a sample on a device, followed by any gradients, as one list."""
    args, kwargs = tree_map(lambda value: convert(value, device, widen), arguments, is_leaf=is_size)
    if function is torch.tensor_split and isinstance(args[1], torch.Tensor):
        args = (args[0], args[1].cpu(), *args[2:])  # CUDA too wants the positions on the CPU.
    if "device" in kwargs:
        kwargs["device"] = device
    results = tree_leaves(function(*args, **kwargs))
    outputs = [result for result in results if isinstance(result, torch.Tensor) and result.requires_grad]
    inputs = [arg for arg in tree_leaves(args) if isinstance(arg, torch.Tensor) and arg.requires_grad]
    if outputs and inputs:
        weights = [make_weights(output) for output in outputs]
        results += torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    return [to_host(result) for result in results]


def is_size(value):
    return isinstance(value, torch.Size)


def make_weights(output):
    """Return uneven weights for an output's gradient, which every format holds exactly."""
    weights = (torch.arange(output.numel()) % 5 + 1) / 4
    return weights.reshape(output.shape).to(output.dtype).to(output.device)


def to_host(result):
    if not isinstance(result, torch.Tensor):
        return result
    return result.detach().cpu().to_dense()


def describe_difference(actual, expected, **tolerance):
    """Return how two results differ, or None."""
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    except (AssertionError, TypeError) as error:
        if not isinstance(expected, torch.Tensor) and repr(actual) == repr(expected):
            return None
        return " ".join(str(error).split())
    return None


def compare_values(actual, expected, compute_exact):
    """Return how one result differs from the CPU's, or None."""
    dtype = getattr(expected, "dtype", None)
    if dtype in (torch.float32, torch.complex64):
        return describe_difference(actual, expected, **FLOAT32_TOLERANCE)
    difference = describe_difference(actual, expected)
    if (
        difference is None
        or dtype not in HALF_DTYPES
        or actual.dtype != dtype
        or actual.shape != expected.shape
    ):
        return difference
    # The CPU rounds in between too, so a result is also right if it is about as near to the exact one.
    exact = compute_exact().double()
    exact = torch.where(exact.to(dtype).isinf(), exact.to(dtype), exact)  # It is too large for the format.
    finite = exact.isfinite() & expected.isfinite()
    cpu_error = torch.where(finite, expected - exact, 0).abs().max().item()
    precision = torch.finfo(dtype).eps
    if describe_difference(actual.double(), exact, rtol=2 * precision, atol=2 * cpu_error + 1e-5) is None:
        return None
    return difference


def compare_sample(name, function, arguments):
    """Return how the GPU differs from the CPU on one sample, or None."""
    try:
        expected = call(function, arguments, "cpu")
    except Exception:
        return None  # The CPU has no answer to compare with. Invalid input has a sweep of its own.
    try:
        actual = call(function, arguments, "cuda")
    except Exception as error:
        return f"raises {error!r}"
    if len(actual) != len(expected):
        return f"{len(actual)} results in place of {len(expected)}"

    is_single = getattr(arguments[0][0], "dtype", None) == torch.float32
    is_random = name in ARBITRARY or arguments[1].get("dropout_p") or "multi_head_attention" in name
    for position in range(len(expected)):
        pair = (actual[position], expected[position])
        if is_random or (name in NOT_UNIQUE_IN_FLOAT32 and is_single) or (name in TIES and position > 0):
            pair = tree_map(blank, pair)
        if name in FLOAT32_STATISTICS and position in (1, 2):
            pair = (pair[0].to(pair[1].dtype), pair[1])
        compute_exact = functools.partial(call_exactly, function, arguments, position)
        difference = compare_values(*pair, compute_exact)
        if difference:
            return f"result {position}: {difference}"
    return None


def call_exactly(function, arguments, position):
    return call(function, arguments, "cpu", widen=True)[position]


def blank(result):
    return torch.zeros_like(result) if isinstance(result, torch.Tensor) else result


def spread(samples, limit):
    """Return up to `limit` samples, evenly spaced, and always the last."""
    samples = list(itertools.islice(samples, 200))
    step = max(1, len(samples) // limit)
    return samples[::-step][:limit]


def sweep_dtype(info, dtype, limit):
    """Yield the outcome of each sample in one type."""
    if dtype not in info.supported_dtypes("cpu"):
        return
    with_gradients = dtype in GRADIENT_DTYPES and info.supports_autograd
    with_gradients = with_gradients and dtype in info.supported_backward_dtypes("cpu")
    if info.name in ILL_CONDITIONED_GRADIENTS and dtype in HALF_DTYPES:
        with_gradients = False
    torch.manual_seed(0)
    for sample in spread(info.sample_inputs("cpu", dtype, requires_grad=with_gradients), limit):
        yield compare_sample(info.name, info.op, ((sample.input, *sample.args), sample.kwargs))


def sweep_promotion(info):
    """Yield the outcomes for an operator of two operands, when their types differ."""
    if not isinstance(info, BinaryUfuncInfo):
        return
    mask, whole = torch.tensor([True, False, True]), torch.tensor([7, 2, -3])
    real, small = torch.tensor([0.5, 2.25, -3.0]), torch.tensor([200, 2, 3], dtype=torch.uint8)
    pairs = [(mask, 2), (mask, 0.5), (mask, whole), (mask, real), (whole, 2.5), (whole, real), (real, whole)]
    pairs += [(small, 300), (small, whole), (real.bfloat16(), real), (real.half(), real.bfloat16())]
    pairs += [
        (real.bfloat16(), torch.tensor(0.1)),
        (real, real.double()),
        (whole, torch.tensor(2.5).double()),
    ]
    for pair in pairs:
        difference = compare_sample(info.name, info.op, (pair, {}))
        if (
            difference is None or "without overflow" in difference
        ):  # The CPU wraps 300 around; an error is fine.
            yield None
        else:
            yield f"{pair}: {difference}"
    number = torch.tensor(2.5, dtype=torch.float64)
    for tensor in (mask, whole, real):
        difference = compare_sample(info.name, lambda first: info.op(first, number), ((tensor,), {}))
        yield difference and f"{tensor} with a float64 number on the CPU: {difference}"


def sweep_writing(info, limit):
    """Yield the outcomes of an operator's in-place and `out=` forms, which may have kernels of their own."""
    for dtype in WRITING_DTYPES:
        if dtype not in info.supported_dtypes("cpu"):
            continue
        torch.manual_seed(0)
        for sample in spread(info.sample_inputs("cpu", dtype), limit):
            arguments = ((sample.input, *sample.args), sample.kwargs)
            for form, function in list_writing_forms(info, sample).items():
                difference = compare_sample(info.name, function, arguments)
                yield difference and f"{form} with {dtype}: {difference}"


def list_writing_forms(info, sample):
    """Return the functions that make an operator write into an existing tensor, by name."""
    forms = {}
    if info.inplace_variant and not sample.broadcasts_input:  # An input cannot grow in place.
        forms["in place"] = info.inplace_variant
    if info.supports_out and info.name not in WITHOUT_OUT:
        forms["out="] = functools.partial(call_with_out, info.op, False)
        forms["out= of float32"] = functools.partial(call_with_out, info.op, True)
    return forms


def call_with_out(function, as_float32, /, *args, **kwargs):
    """Return what a function writes into `out`. With `as_float32`, that replaces an integer or bool type."""
    result = function(*args, **kwargs)
    if as_float32 and (result.is_floating_point() or result.is_complex()):
        return None
    out = tree_map(lambda each: torch.ones_like(each, dtype=torch.float32 if as_float32 else None), result)
    function(*args, **kwargs, out=out)
    return out


def sweep_errors(info):
    """Yield the outcome of each invalid input. Any error will do, but not a result."""
    if info.error_inputs_func is None:
        return
    for on_cpu, on_gpu in zip(info.error_inputs("cpu"), info.error_inputs("cuda"), strict=False):
        if "same device" in on_gpu.error_regex:
            continue  # torchvulkan moves a CPU tensor where CUDA refuses it, and the result is right.
        if raises(info.op, on_cpu.sample_input) and not raises(info.op, on_gpu.sample_input):
            yield f"no error for {on_gpu.error_regex!r}: {on_gpu.sample_input.summary()}"
        else:
            yield None


def raises(function, sample):
    try:
        function(sample.input, *sample.args, **sample.kwargs)
    except Exception:
        return True
    return False


def list_sweeps(info, arguments):
    """Yield the name and the outcomes of each sweep that was asked for."""
    for name in arguments.dtypes.split(","):
        if name == "errors":
            yield name, sweep_errors(info)
        elif name == "writing":
            yield name, sweep_writing(info, arguments.samples)
        elif name == "mixed":
            yield name, sweep_promotion(info)
        else:
            yield name, sweep_dtype(info, getattr(torch, name), arguments.samples)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--samples", type=int, default=3, help="the most samples for an operator in each type"
    )
    parser.add_argument(
        "--dtypes", default=f"{DTYPES},mixed,writing,errors", help="types, and `mixed`, `writing` or `errors`"
    )
    parser.add_argument("--operators", help="the names to run, such as exp,nn.functional.gelu")
    parser.add_argument("--start", help="the name to start at, to go on after a crash")
    parser.add_argument("--without-float16", action="store_true", help="act as if the driver lacked float16")
    parser.add_argument("--verbose", action="store_true", help="name each operator on standard error")
    return parser.parse_args()


def select_operators(arguments):
    selected = [info for info in op_db if info.full_name not in SKIPPED]
    if arguments.start:
        selected = list(itertools.dropwhile(lambda info: info.name != arguments.start, selected))
    if arguments.operators:
        selected = [info for info in selected if info.name in arguments.operators.split(",")]
    return selected


def main():
    arguments = parse_arguments()
    if arguments.without_float16:
        torchvulkan._C._amp_supported_dtypes = lambda number: []
    warnings.simplefilter("ignore")
    operators = select_operators(arguments)
    totals = Counter()
    for info in operators:
        if arguments.verbose:
            print(info.full_name, file=sys.stderr, flush=True)
        for name, outcomes in list_sweeps(info, arguments):
            for difference in outcomes:
                totals["samples"] += 1
                if difference:
                    totals["differences"] += 1
                    print(f"{info.full_name} [{name}] {difference[:400]}", flush=True)
    print(f"{len(operators)} operators, {totals['samples']} samples, {totals['differences']} differences")
    sys.exit(1 if totals["differences"] or not totals["samples"] else 0)


if __name__ == "__main__":
    main()
