"""Puts root causes first, and folds under each the findings that follow from it."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpudoctor.model.finding import Finding

_SEVERITIES = ("error", "warning", "info")
_USELESS_BUILD = (
    "companion-mismatch", "extension-mismatch", "triton-mismatch", "numpy-too-new", "cudnn-too-new",
    "library-shadowed", "executable-stack", "build-replaced", "card-changed", "build-is-fallback",
)  # fmt: skip
_CARD_OUT_OF_REACH = (
    "container-without-gpu", "device-permission-denied", "group-needs-login", "device-node-missing",
    "gpu-passed-through", "kernel-driver-missing", "kernel-predates-card", "nvidia-version-mismatch",
    "vulkan-drivers-hidden", "windows-driver-missing", "windows-device-stopped",
)  # fmt: skip
_EXPLAINS = {
    "torch-cpu-build": _USELESS_BUILD,
    "torch-wrong-vendor-build": _USELESS_BUILD,
    "torch-arch-not-in-build": _USELESS_BUILD,
    "torch-known-bad-build": _USELESS_BUILD,
    "torch-driver-too-old": (*_USELESS_BUILD, "driver-changed"),
    **dict.fromkeys(_CARD_OUT_OF_REACH, ("torch-runtime-missing", "torch-driver-too-old", "driver-changed")),
    **dict.fromkeys(("python-under-rosetta", "python-wrong-architecture"), ("python-has-no-wheels",)),
    "override-malformed": ("override-missing",),
    "override-wrong-target": ("override-missing",),
    "companion-mismatch": ("companion-mismatch", "build-replaced"),
    "packages-overlap": ("triton-mismatch",),
}
"""By code: the findings that follow from it, or that do not matter until it is fixed."""


def rank(findings: Iterable[Finding]) -> list[Finding]:
    """Sort the findings by severity, drop repeats, and fold each under the one that explains it.

    Within a severity they keep their order, which is that of the layers, from the hardware up.
    """
    kept: list[Finding] = []
    for finding in sorted(findings, key=_precedence):
        if any(other.title == finding.title for other in kept):
            continue
        for position, other in enumerate(kept):
            if _explains(other, finding):
                kept[position] = replace(other, consequences=(*other.consequences, finding.title))
                break
        else:
            kept.append(finding)
    return kept


def has_error(findings: Iterable[Finding]) -> bool:
    """Return whether any of the findings is an error."""
    return any(finding.severity == "error" for finding in findings)


def _precedence(finding: Finding) -> tuple[int, bool]:
    # Within its severity, an overlap of a framework's variants comes first.
    # While two variants of a framework share its files, nothing else that is seen of it can be trusted.
    variants_clash = finding.code == "packages-overlap" and finding.cure is not None
    return _SEVERITIES.index(finding.severity), not variants_clash


def _explains(cause: Finding, effect: Finding) -> bool:
    if effect.cause == "proof-failed":
        return cause.severity == "error"
    return effect.code in _EXPLAINS.get(cause.code, ())
