"""Replaces parts of torch in ways that keep the rest of torch working."""

from __future__ import annotations

import functools
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Callable, Mapping

import torch

Function = Callable[..., Any]


def replace(namespaces: list[Any], replacements: Mapping[str, Any]) -> None:
    """Set each name wherever it exists: torch exports most functions from two or three modules."""
    for namespace in namespaces:
        for name, replacement in replacements.items():
            if hasattr(namespace, name):
                setattr(namespace, name, replacement)


def alias(function: Function) -> Function:
    """Return a new object that calls `function`. TorchDynamo fails if two of torch's functions are one object."""

    @functools.wraps(function)
    def aliased(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return aliased


def wrap(owner: Any, name: str, wrapper: Function) -> None:
    """Turn calls of a function or method into `wrapper(original, *args, **kwargs)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


class _WrappedBuiltin:
    """Replaces one of torch's C functions.

    Unlike a Python function it does not bind when stored on a class. It also equals the original, which
    is what `__torch_function__` handlers receive and look up in tables keyed by, say, `torch.zeros`.
    """

    def __init__(self, module: Any, name: str, wrapper: Function) -> None:
        self.__wrapped__ = getattr(module, name)
        self.__name__ = name
        self.__qualname__ = name
        self.__module__ = module.__name__
        self.__doc__ = self.__wrapped__.__doc__
        self._wrapper = wrapper

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(self.__wrapped__, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def wrap_builtin(module: Any, name: str, wrapper: Function) -> None:
    """Do what `wrap` does, for a C function, which TorchScript recognises by identity."""
    operator = torch.jit._builtins._find_builtin(getattr(module, name))
    builtin = _WrappedBuiltin(module, name, wrapper)
    if operator:
        torch.jit._builtins._register_builtin(builtin, operator)
    setattr(module, name, builtin)


def redirect_class(name: str, substitute: type, use_substitute: Callable[..., bool]) -> None:
    """Make `torch.<name>(...)` build a `substitute` when `use_substitute` accepts the arguments.

    Both kinds of object then count as instances, and subclasses are left alone.
    """
    original: Any = getattr(torch, name)

    class RedirectingType(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not public_class:
                return super().__call__(*args, **kwargs)
            if use_substitute(*args, **kwargs):
                return substitute(*args, **kwargs)
            return original(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return issubclass(type(instance), cls)

        def __subclasscheck__(cls, subclass: type) -> bool:
            if cls is public_class:
                return issubclass(subclass, (original, substitute))
            return type.__subclasscheck__(cls, subclass)

    public_class = RedirectingType(name, (original,), {"__module__": "torch", "__doc__": original.__doc__})
    setattr(torch, name, public_class)


class _PatchingFinder:
    """An import finder that patches one module as soon as it has been imported."""

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self._name = name
        self._patch = patch

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Return the watched module's spec, with a loader that also patches it."""
        if name != self._name:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.loader is not None:
            wrap(spec.loader, "exec_module", self._execute_and_patch)
        return spec

    def _execute_and_patch(self, original: Function, module: Any) -> None:
        original(module)
        self._patch(module)


def patch_on_import(name: str, patch: Callable[[Any], None]) -> None:
    """Patch a module that is slow to import, or may be absent, once a script has imported it."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _PatchingFinder(name, patch))
