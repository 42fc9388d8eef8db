"""The three spellings of an AMD target: `gfx90a`, `9.0.10` (the override) and `90010` (the kernel)."""

import re


def from_parts(major: int, minor: int, step: int) -> str:
    """Return the name of the target with this version."""
    return f"gfx{major}{minor:x}{step:x}"


def from_kernel(number: int) -> str:
    """Return the name of the target that the kernel's `gfx_target_version` stands for."""
    return from_parts(number // 10000, number // 100 % 100, number % 100)


def parts(name: str) -> tuple[int, int, int] | None:
    """Return a target's major, minor and stepping, or None if the name is not an AMD target's."""
    match = re.fullmatch(r"gfx(\d{1,2})([0-9a-f])([0-9a-f])", name)
    if not match:
        return None
    return int(match[1]), int(match[2], 16), int(match[3], 16)


def to_override(name: str) -> str:
    """Return the value of HSA_OVERRIDE_GFX_VERSION that names a target."""
    return ".".join(map(str, parts(name) or ()))


def from_override(value: str) -> str | None:
    """Return the target that a value of HSA_OVERRIDE_GFX_VERSION names, or None if the runtime would refuse it."""
    match = re.fullmatch(r"\s*(\d{1,3})\.(\d{1,3})\.(\d{1,3})", value, re.ASCII)
    if not match:
        return None
    return from_parts(int(match[1]), int(match[2]), int(match[3]))
