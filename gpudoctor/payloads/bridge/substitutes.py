"""Runs an operator on copies of its tensors, such as wider ones or ones on the CPU."""

from __future__ import annotations

from typing import Any, Sequence

from .kernels import Operator, find_tensors, map_tensors
from .patching import Function

# Batch normalisation updates these, although its schema does not say so.
_RUNNING_STATISTICS = ("running_mean", "running_var")


class Substitution:
    """The arguments of one call, with copies in place of the tensors.

    `copy_input` makes the copy of a tensor that the operator only reads, `copy_changed` of one that it also
    changes, and `copy_output` of an `out=` tensor. Each may return the tensor itself.
    """

    def __init__(
        self,
        operator: Operator,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        copy_input: Function,
        copy_changed: Function,
        copy_output: Function,
    ) -> None:
        self.args: list[Any] = []
        self.kwargs: dict[str, Any] = {}
        self._written: list[tuple[Any, Any]] = []
        for parameter, value in operator.bind(args, kwargs):
            if _is_written(operator, parameter):
                copy = map_tensors(copy_output if parameter.is_out else copy_changed, value)
                self._written += zip(find_tensors([value]), find_tensors([copy]))
            else:
                copy = map_tensors(copy_input, value)
            if parameter.kwarg_only:
                self.kwargs[parameter.name] = copy
            else:
                self.args.append(copy)

    def finish(self, result: Any, write_back: Function, convert_result: Function) -> Any:
        """Call `write_back(original, copy)` for each tensor that the operator changed, and return the result.

        A changed tensor in the result becomes its original again, and `convert_result` converts any other.
        """
        originals = {}
        for original, copy in self._written:
            originals[id(copy)] = original
            if copy is not original:
                write_back(original, copy)

        def restore(tensor: Any) -> Any:
            if id(tensor) in originals:
                return originals[id(tensor)]
            return convert_result(tensor)

        return map_tensors(restore, result)


def _is_written(operator: Operator, parameter: Any) -> bool:
    if parameter.is_write:
        return True
    return parameter.name in _RUNNING_STATISTICS and "backward" not in operator.family


def copy_result(original: Any, copy: Any) -> None:
    """Give a tensor the shape and the values of its copy."""
    if original.shape != copy.shape:
        original.resize_(copy.shape)
    original.copy_(copy)
