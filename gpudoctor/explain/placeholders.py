"""The facts that advice can name: `{NAME}` or `{NAME:ARGUMENT}`. Each is None where it is not known.

Whatever comes from the log is a plain name or version, so that it cannot add to a command.
"""

import re
from collections.abc import Callable

from packaging.utils import canonicalize_name

from gpudoctor.catalog import gfx
from gpudoctor.catalog.builds import pythons_within
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.diagnose import case_of, remedies, shell
from gpudoctor.diagnose.variables import unset_command
from gpudoctor.explain.conditions import Context
from gpudoctor.explain.situations import main_cards
from gpudoctor.model.machine import UNKNOWN_MODEL
from gpudoctor.model.request import Request
from gpudoctor.model.versions import numbers, series
from gpudoctor.plan import plan
from gpudoctor.plan.fit import overrides_for

_PLACEHOLDER = re.compile(r"\{([a-z-]+)(?::([^{}]*))?\}")
_PIN = re.compile(r"\b([a-z][a-z-]{1,30})==(\d{1,3}\.[\d.]{1,9})", re.ASCII)
_PLAIN_VERSION = re.compile(r"[\w.+]{1,80}", re.ASCII)


def fill(template: str, context: Context) -> str | None:
    """Return the text with its placeholders filled, or None if one of their facts is not known."""
    values = {}
    for found in _PLACEHOLDER.finditer(template):
        value = _FACTS[found[1]](context, found[2] or "")
        if value is None:
            return None
        values[found[0]] = value
    template = template.replace("FRAMEWORK", shell.quote(context.framework, context.machine))
    return _PLACEHOLDER.sub(lambda found: values[found[0]], template)


def check_spelling(template: str) -> None:
    """Raise ValueError if the text has a placeholder of no known kind."""
    for found in _PLACEHOLDER.finditer(template):
        if found[1] not in _FACTS:
            raise ValueError(f"unknown placeholder `{found[0]}`")


def _set(context: Context, assignment: str) -> str | None:
    name, _, value = assignment.partition("=")
    if context.machine.system.os == "windows":
        return f'`$env:{name}="{value}"` in PowerShell'
    return f"`export {assignment}`"


def _unset(context: Context, names: str) -> str | None:
    return unset_command(context.machine, *names.split())


def _version(context: Context, package: str) -> str | None:
    version = context.versions.get(package or _culprit(context, "") or "", "")
    return version if _PLAIN_VERSION.fullmatch(version) else None


def _series(context: Context, package: str) -> str | None:
    return series(context.versions.get(package, "")) or None


def _with_version(context: Context, package: str | None) -> str | None:
    """Return a package's name, followed by its version if that is known."""
    if package is None:
        return None
    version = _version(context, package)
    return f"{package} {version}" if version else package


def _culprit(context: Context, _argument: str) -> str | None:
    """The package at fault: the known program, or else the one whose compiled file the message names."""
    if context.program:
        return context.program
    package = _distribution(context.site.compiled_package, context)
    return None if package == "torch" else package


def _wanted(context: Context, _argument: str) -> str | None:
    return _distribution(context.site.wanted_module, context)


def _importer(context: Context, _argument: str) -> str | None:
    for module in context.site.packages:
        if module != context.site.wanted_module:
            return _distribution(module, context)
    return None


def _distribution(module: str | None, context: Context) -> str | None:
    if module is None:
        return None
    _, distributions = context.catalog.imports.lookup(module)
    return distributions[0] if distributions else canonicalize_name(module).strip("-")


def _named(context: Context, role: str) -> str | None:
    """A package with its version. The argument is a package, or `culprit`, `wanted` or `importer`."""
    if role in ("culprit", "wanted", "importer"):
        return _with_version(context, _FACTS[role](context, ""))
    return _with_version(context, role)


def _installed(context: Context, role: str) -> str | None:
    """Like `named`, but only if the package is known to be installed."""
    named = _named(context, role)
    return named if named and " " in named else None


def _partner(context: Context, package: str) -> str | None:
    """The requirement for the release of a package that goes with the installed torch."""
    package = package or context.program or ""
    torch = context.versions.get("torch", "")
    requirement = None
    program = context.catalog.errors.program.get(package)
    if program and series(torch) in program.for_torch:
        requirement = package + program.for_torch[series(torch)]
    for release in frameworks_by_name(context.catalog)["torch"].releases:
        if package in release and numbers(release["torch"]) == numbers(torch)[:3]:
            requirement = f"{package}=={release[package]}"
    return requirement


def _torch_index(context: Context, _argument: str) -> str | None:
    """pip's option for the index that the installed torch came from. Empty for PyPI."""
    build = context.versions.get("torch", "").partition("+")[2]
    if re.fullmatch(r"cu\d{3}|cpu|xpu|rocm[4-6]\.\d(\.\d)?|rocm7\.[0-2]", build):
        return f" --index-url https://download.pytorch.org/whl/{build}"
    return None if build else ""


def _gpu(context: Context, _argument: str) -> str | None:
    cards = main_cards(context.machine)
    return cards[0].name if cards else None


def _arch(context: Context, form: str) -> str | None:
    """The card's architecture: `sm_86`, or as `number` (86) or `dotted` (8.6)."""
    cards = main_cards(context.machine)
    if not cards or not re.fullmatch(r"\w{1,20}", cards[0].arch or ""):
        return None
    arch = cards[0].arch or ""
    digits = arch.removeprefix("sm_")
    forms = {"number": digits, "dotted": f"{digits[:-1]}.{digits[-1:]}"}
    return forms.get(form, arch)


def _override(context: Context, _argument: str) -> str | None:
    for card in main_cards(context.machine):
        for override in overrides_for(card, "", context.catalog):
            return gfx.to_override(override.runs_as)
    return None


def _discrete_index(context: Context, _argument: str) -> str | None:
    """The number of the discrete card, if the runtime is known to list an integrated GPU as well."""
    gpus = context.machine.gpus
    for card in gpus:
        has_sibling = any(other.integrated and other.vendor == card.vendor for other in gpus)
        if not card.integrated and card.indices and has_sibling:
            return str(card.indices[0])
    return None


def _best_build(context: Context, _argument: str) -> str | None:
    """The build that `gpudoctor install` would try first on the card."""
    if not context.machine.gpus or context.framework not in frameworks_by_name(context.catalog):
        return None
    best = plan(context.machine, Request(framework=context.framework), context.catalog).best
    if best is None or not best.gpus or best.gpus[0].arch_source == UNKNOWN_MODEL:
        return None
    if best.build.route.any_build_runs:  # its requirement is a CPU wheel, which would mislead
        return best.build.title
    requirement = best.requirements[0]
    has_just_failed = requirement.endswith(f"=={context.versions.get(context.framework)}")
    return None if has_just_failed else requirement


def _driver_needed(context: Context, _argument: str) -> str | None:
    build = context.machine.python.installed.get(context.framework)
    if build is None or build.backend != "cuda" or not numbers(build.runtime or ""):
        return None
    return context.catalog.minimum_driver(numbers(build.runtime or "")[0], context.machine.system.os)


def _nvidia_driver(context: Context, lead: str) -> str | None:
    """`lead`, and how to install NVIDIA's Linux driver, where the card or the distribution decides that."""
    case = case_of(context.machine, context.catalog, "cuda")
    if case is None or case.card.vendor != "nvidia" or context.machine.system.os != "linux":
        return None
    arch = context.catalog.arch(case.card.arch)
    if arch is None or not (arch.last_driver or context.machine.system.families):
        return None
    return remedies.nvidia_driver(lead, case)


def _requested(context: Context, field: str) -> str | None:
    """The pinned release of a framework that an installer did not find or, as `pythons`, what it has wheels for."""
    pin = _PIN.search(context.site.message)
    if pin is None:
        return None
    for info in frameworks_by_name(context.catalog).values():
        key = info.key_of(pin[1]) or ""
        for entry in info.series:
            if series(entry.releases[0].get(key, "")) == series(pin[2]):
                pythons = pythons_within(entry.python)
                return f"{pythons[0]} to {pythons[-1]}" if field == "pythons" else pin[0]
    return None


def _library(context: Context, field: str) -> str | None:
    """The missing file or, with an argument, its `source`, `wheel` or `debian` package."""
    if not field or context.library is None:
        return context.library
    entry = context.catalog.errors.library_of(context.library)
    if entry is None:
        return None
    return {"source": entry.source, "wheel": entry.wheel, "debian": entry.debian}.get(field)


def _library_path(context: Context, _argument: str) -> str | None:
    return "PATH" if context.machine.system.os == "windows" else "LD_LIBRARY_PATH"


_FACTS: dict[str, Callable[[Context, str], str | None]] = {
    "set": _set,
    "unset": _unset,
    "version": _version,
    "series": _series,
    "named": _named,
    "installed": _installed,
    "culprit": _culprit,
    "wanted": _wanted,
    "importer": _importer,
    "partner": _partner,
    "torch-index": _torch_index,
    "gpu": _gpu,
    "arch": _arch,
    "override": _override,
    "discrete-index": _discrete_index,
    "best-build": _best_build,
    "driver-needed": _driver_needed,
    "nvidia-driver": _nvidia_driver,
    "requested": _requested,
    "library": _library,
    "library-path": _library_path,
}
