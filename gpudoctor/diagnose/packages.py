"""Packages that do not match their framework, or each other."""

import re
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import FrameworkInfo, frameworks_by_name
from gpudoctor.catalog.schema import Extension, Series
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.diagnose import overlaps, shell
from gpudoctor.diagnose.build import known_frameworks
from gpudoctor.diagnose.case import INSTALL
from gpudoctor.model.finding import REINSTALL, Cure, Finding
from gpudoctor.model.machine import BuiltFor, InstalledFramework, InstalledTorch, Machine, Python
from gpudoctor.model.versions import numbers, satisfies, series, within
from gpudoctor.plan.cards import choose_cards

_MOST_RUNTIMES_LISTED = 4


def check(machine: Machine, catalog: Catalog) -> Iterator[Finding]:
    """Yield the installed packages that overwrite each other or were built for another version."""
    python = machine.python
    yield from overlaps.check(machine, catalog)
    if python.torch:
        yield from _companions(machine, python.torch, catalog)
    for name, installed in known_frameworks(python, catalog).items():
        info = frameworks_by_name(catalog)[name]
        yield from _parts(info, installed, python)
        yield from _numpy(info, installed, python)
    if python.torch:
        yield from _extensions(machine, python.torch, catalog)
        yield from _triton(machine, python.torch, catalog)


def _series_of(info: FrameworkInfo, version: str) -> Series | None:
    for entry in info.series:
        if series(entry.releases[0][info.name]) == series(version):
            return entry
    return None


def _parts(info: FrameworkInfo, installed: InstalledFramework, python: Python) -> Iterator[Finding]:
    """Yield the packages that must have the framework's own version, and do not."""
    if not info.framework.in_step:
        return
    for name, version in python.packages.items():
        if (
            matches_any(name, info.framework.in_step)
            and numbers(version)[:3] != numbers(installed.version)[:3]
        ):
            yield Finding(
                "framework-parts-mismatch",
                "package-mismatch",
                "error",
                title=f"{name} {version} was not built for {installed.package} {installed.version}",
                evidence=("they are released together",),
                fix=f"gpudoctor install {info.name}",
                cure=Cure(framework=info.name),
            )


def _numpy(info: FrameworkInfo, installed: InstalledFramework, python: Python) -> Iterator[Finding]:
    numpy = python.packages.get("numpy")
    release = _series_of(info, installed.version)
    if numpy and release and not within(numpy, release.numpy):
        yield Finding(
            "numpy-too-new",
            "package-mismatch",
            "error",
            title=f"{installed.package} {installed.version} cannot use NumPy {numpy}",
            evidence=(f"it needs numpy{release.numpy}",),
            fix=f"Run `pip install 'numpy{release.numpy}'`, or `gpudoctor install {info.name}`.",
            cure=Cure(framework=info.name),
        )


def _meets(version: str, pin: str) -> bool:
    try:
        return satisfies(version, SpecifierSet(pin))
    except InvalidSpecifier:
        return True


def _is_release(version: str) -> bool:
    """Return False for nightlies and vendors' source builds, which pair their packages as they like."""
    return re.fullmatch(r"[\d.]+(\+.*)?", version) is not None


def _differ_in_backend(version: str, other: str) -> bool:
    """Compare the local versions: `cu126` and `cu128` work together, but not with `cu130` or `cpu`."""
    backend = re.compile(r"\+(cu\d\d|rocm|cpu|xpu)")
    first = backend.search(version)
    second = backend.search(other)
    return first is not None and second is not None and first[1] != second[1]


def _companions(machine: Machine, torch: InstalledTorch, catalog: Catalog) -> Iterator[Finding]:
    python = machine.python
    info = frameworks_by_name(catalog)["torch"]
    for name in dict.fromkeys([*info.companions, *python.torch_pins]):
        if name not in python.packages:
            continue
        evidence = _companion_problem(name, python, torch, info)
        if evidence:
            yield _mismatch(name, evidence, machine, torch, catalog)
        elif torch.backend == "rocm":
            yield from _missing_kernels(name, machine, catalog)


def _missing_kernels(name: str, machine: Machine, catalog: Catalog) -> Iterator[Finding]:
    """Yield a finding if one of AMD's companions was installed without the package that holds its GPU code."""
    packages = machine.python.packages
    templates = catalog.db.per_device.packages
    suffix = packages[name].partition("+")[2]
    is_self_built = bool(suffix) and not suffix.startswith("rocm")
    if name not in templates or is_self_built:
        return
    for card in choose_cards(machine, catalog, "rocm"):
        for_torch = [template.format(arch=card.arch) for template in templates["torch"]]
        needed = [template.format(arch=card.arch) for template in templates[name]]
        missing = [package for package in needed if package not in packages]
        if missing and all(package in packages for package in for_torch):
            yield Finding(
                "companion-without-kernels",
                "arch-not-in-build",
                "error",
                title=f"{name} {packages[name]} has no GPU code for {card.name}",
                evidence=(f"that code is in {missing[0]}, which is not installed",),
                fix=INSTALL,
                cure=REINSTALL,
            )
            return


def _companion_problem(name: str, python: Python, torch: InstalledTorch, info: FrameworkInfo) -> str | None:
    version = python.packages[name]
    pin = python.torch_pins.get(name)
    if pin:
        metadata_version = python.packages.get("torch", torch.version)
        if not (_meets(torch.version, pin) or _meets(metadata_version, pin)):
            return f"it requires torch{pin}"
    else:
        expected = _expected_instead(name, version, torch, info)
        if expected:
            return f"the release for this torch is {expected}"
    if name in info.companions and _differ_in_backend(version, torch.version):
        return f"it is a {version.partition('+')[2]} build"
    return None


def _expected_instead(name: str, version: str, torch: InstalledTorch, info: FrameworkInfo) -> str | None:
    """Return the companion's release for this torch, if the installed one is another."""
    release = _series_of(info, torch.version)
    if not (release and _is_release(version) and _is_release(torch.version)):
        return None
    expected = release.releases[0].get(name)
    if not expected or series(version) == series(expected):
        return None
    newest_known = info.series[-1].releases[-1].get(name, "")
    if numbers(version) >= numbers(expected) and series(expected) == series(newest_known):
        return None  # it is newer than the database
    return expected


def _mismatch(
    name: str, evidence: str, machine: Machine, torch: InstalledTorch, catalog: Catalog, fatal: bool = True
) -> Finding:
    title = f"{name} {machine.python.packages.get(name, '')} was not built for torch {torch.version}"
    if name in frameworks_by_name(catalog)["torch"].companions:
        return Finding(
            "companion-mismatch", "package-mismatch", "error", title, (evidence,), INSTALL, cure=REINSTALL
        )
    uninstall = f"pip uninstall {shell.quote(name, machine)}"
    return Finding(
        "extension-mismatch",
        "package-mismatch",
        "error" if fatal else "warning",
        title=title,
        evidence=(evidence,),
        fix=f"Install the build of {name} that matches this torch, or run `{uninstall}`.",
    )


def _extensions(machine: Machine, torch: InstalledTorch, catalog: Catalog) -> Iterator[Finding]:
    python = machine.python
    for extension in catalog.db.extension:
        built = python.extensions.get(extension.name)
        if built is None:
            continue
        evidence = _extension_problem(extension, python.packages.get(extension.name, ""), built, torch)
        if evidence:
            yield _mismatch(extension.name, evidence, machine, torch, catalog, extension.breaks_import)


def _extension_problem(
    extension: Extension, version: str, built: BuiltFor, torch: InstalledTorch
) -> str | None:
    tied_to_torch = extension.tied_to_torch is not None and within(version, extension.tied_to_torch)
    if built.torch and tied_to_torch and series(built.torch) != series(torch.version):
        return f"it was compiled against torch {built.torch}"
    if not built.runtimes or torch.backend not in ("cuda", "rocm"):
        return None
    tied_to_minor = extension.tied_to_minor is not None and within(version, extension.tied_to_minor)
    for runtime in built.runtimes:
        if _is_runtime_of(torch, runtime, tied_to_minor):
            return None
    listed = ", ".join(built.runtimes)
    if len(built.runtimes) > _MOST_RUNTIMES_LISTED:
        listed = f"{len(built.runtimes)} runtimes, {built.runtimes[0]} to {built.runtimes[-1]}"
    return f"it has code for {listed}; torch has {torch.backend} {torch.runtime}"


def _is_runtime_of(torch: InstalledTorch, runtime: str, tied_to_minor: bool) -> bool:
    if not runtime.startswith(torch.backend):
        return False
    if torch.backend == "rocm":
        return True  # a build's own numbers do not give ROCm's minor version, nor from 10 on its major one
    own = numbers(runtime)
    wanted = numbers(torch.runtime or "")
    compared = min(len(own), len(wanted), 2 if tied_to_minor else 1)
    return own[:compared] == wanted[:compared]


def _triton(machine: Machine, torch: InstalledTorch, catalog: Catalog) -> Iterator[Finding]:
    packages = machine.python.packages
    names = next(group.packages for group in catalog.db.overlap if "triton" in group.packages)
    present = [name for name in names if name in packages]
    wanted = [name for name in torch.requires if name in names]
    if not wanted or len(present) != 1 or torch.backend not in ("cuda", "rocm", "xpu"):
        return
    name = present[0]
    if name in wanted and _meets(packages[name], torch.requires[name]):
        return
    requirement = wanted[0] + torch.requires[wanted[0]]
    argument = shell.quote(requirement, machine)
    yield Finding(
        "triton-mismatch",
        "package-mismatch",
        "warning",
        title=f"torch.compile may fail: {name} {packages[name]} is not the Triton of torch {torch.version}",
        evidence=(f"it requires {requirement}",),
        fix=f"Run `pip uninstall {name}`, then install {argument} from the index that torch came from.",
    )
