"""Libraries on the loader's path that are loaded in place of the driver's or the wheel's."""

import re
from collections.abc import Iterator

from gpudoctor.catalog.schema import Library
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.diagnose import shell
from gpudoctor.diagnose.case import INSTALL, Case
from gpudoctor.diagnose.variables import set_in
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import InstalledTorch, Machine, Nvidia, PathLibrary, Python
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers, within


class _ShadowingCopy(Record):
    """A library on the path that may be older than the wheel's."""

    copy: PathLibrary
    evidence: str
    breaks_torch: bool


def driver(case: Case) -> Iterator[Finding]:
    """Yield a finding if a libcuda on the path hides NVIDIA's own."""
    copy = _libcuda(case)
    if copy is None or case.backend != "cuda" or case.card.driver not in (None, "nvidia"):
        return
    problem = _libcuda_problem(copy, case.machine.nvidia)
    if problem is None:
        return
    code = "zluda-on-path" if copy.zluda else "driver-library-shadowed"
    yield Finding(
        code,
        "library-shadowing",
        "error",
        title=f"A libcuda on {copy.variable} hides the driver's",
        evidence=(f"the one in {copy.folder} {problem}", *set_in(case.machine, copy.variable)),
        fix=_removal_advice(copy, case.machine),
        blocks=("cuda",),
    )


def _libcuda(case: Case) -> PathLibrary | None:
    if case.machine.described:
        for directory in case.variables.get("LD_LIBRARY_PATH", "").split(":"):
            if "zluda" in directory.lower():
                return PathLibrary("libcuda", directory, zluda=True)
        return None
    return next((copy for copy in case.machine.libraries if copy.name == "libcuda"), None)


def _libcuda_problem(copy: PathLibrary, nvidia: Nvidia) -> str | None:
    if copy.zluda:
        return "is ZLUDA's, which is for other vendors' cards"
    if copy.folder.rstrip("/").endswith("/stubs"):
        return "is the toolkit's stub, which is only for linking"
    version = numbers(copy.version)
    is_driver_version = len(version) > 1 and version > (100,)
    if is_driver_version and version < numbers(nvidia.module or "") and nvidia.state != "mismatch":
        return f"belongs to driver {copy.version}; the loaded one is {nvidia.module}"
    if nvidia.libcuda is False:
        return "cannot be loaded"
    return None


def _removal_advice(copy: PathLibrary, machine: Machine) -> str:
    variable = shell.quote(copy.variable, machine)
    return f"Remove {copy.folder} from {copy.variable}; `env -u {variable} python ...` tries that once."


def check(case: Case) -> Iterator[Finding]:
    """Yield findings about ZLUDA, and about libraries that hide those of torch's wheels."""
    copy = _libcuda(case)
    torch = case.machine.python.torch
    if copy and copy.zluda and case.card.vendor != "nvidia":
        alternative = f"`{INSTALL}` installs a build that needs none."
        if torch and torch.backend == case.backend:
            alternative = "This torch does not need it."
        yield Finding(
            "zluda-on-path",
            "library-shadowing",
            "warning",
            title=f"ZLUDA is on {copy.variable}, and does not list torch as supported",
            evidence=(f"its libcuda is in {copy.folder}", *set_in(case.machine, copy.variable)),
            fix=f"Remove it from {copy.variable}. {alternative}",
        )
    if torch:
        yield from _shadowed(case, torch)


def _shadowed(case: Case, torch: InstalledTorch) -> Iterator[Finding]:
    suspects = list(_shadowing_copies(case, torch))
    if not suspects:
        return
    worst = max(suspects, key=lambda suspect: suspect.breaks_torch)
    copy = worst.copy
    versions = [suspect.evidence for suspect in suspects if suspect.copy.folder == copy.folder]
    yield Finding(
        "library-shadowed",
        "library-shadowing",
        "error" if worst.breaks_torch else "warning",
        title=f"{copy.name} in {copy.folder} hides the one that torch {torch.version} brings",
        evidence=(*versions, *set_in(case.machine, copy.variable)),
        fix=_removal_advice(copy, case.machine),
    )


def _shadowing_copies(case: Case, torch: InstalledTorch) -> Iterator[_ShadowingCopy]:
    python = case.machine.python
    watched = {entry.name: entry for entry in case.catalog.db.library if entry.backend == torch.backend}
    for copy in case.machine.libraries:
        library = watched.get(copy.name)
        if library is None or not _is_loaded_instead(copy, library, torch, python):
            continue
        wheel_version = _wheel_version(copy, library, torch, python)
        if wheel_version is None:
            continue
        version = _copy_version(copy)
        if len(version) < 2:
            if library.breaks_torch is not None:
                evidence = f"{copy.name} is of unknown version; the wheel's is {wheel_version}"
                yield _ShadowingCopy(copy, evidence, breaks_torch=False)
        elif version[:2] < numbers(wheel_version)[:2]:
            evidence = f"{copy.name} is {'.'.join(map(str, version))}; the wheel's is {wheel_version}"
            breaks_torch = library.breaks_torch is not None and within(torch.version, library.breaks_torch)
            yield _ShadowingCopy(copy, evidence, breaks_torch)


def _is_loaded_instead(copy: PathLibrary, library: Library, torch: InstalledTorch, python: Python) -> bool:
    in_environment = python.prefix and copy.folder.startswith(f"{python.prefix}/")
    if in_environment and "site-packages" in copy.folder:
        return False
    return not torch.own_libraries_first or library.indirect or copy.variable == "LD_PRELOAD"


def _wheel_version(copy: PathLibrary, library: Library, torch: InstalledTorch, python: Python) -> str | None:
    """Return the version of the library that torch's wheels bring, if the copy could replace it."""
    versions = []
    for name, version in python.packages.items():
        if matches_any(name, [library.package or ""]):
            versions.append(version)
    # A torch that conda or the distribution built has no suffix, and means to use the system's libraries.
    from_wheel = re.search(r"\+(cu\d|rocm\d)", torch.version)
    if not versions and from_wheel and torch.runtime:
        numbering = library.numbered_as_runtime
        if numbering is not None and within(torch.runtime, numbering):
            versions.append(torch.runtime)
    # Another major version has another file name, and is never loaded in its place.
    for version in versions:
        if numbers(version)[:1] == numbers(copy.version)[:1]:
            return version
    return None


def _copy_version(copy: PathLibrary) -> tuple[int, ...]:
    """Return the copy's version, completed from a directory name such as `cuda-12.1` or `rocm-6.1.2`."""
    version = numbers(copy.version)
    if len(version) >= 2:
        return version
    directory = copy.folder.rpartition("/lib")[0].rpartition("/")[2]
    if numbers(directory)[:1] == version:
        return numbers(directory)
    return version


def cuda_versions(case: Case) -> Iterator[Finding]:
    """Yield a notice that the CUDA versions need not match.

    It is given only where a toolkit is installed, since that is what makes people doubt a working machine.
    """
    nvidia = case.machine.nvidia
    torch = case.machine.python.torch
    if not (torch and torch.backend == "cuda" and torch.runtime and nvidia.cuda and nvidia.toolkit):
        return
    if numbers(nvidia.cuda)[:2] == numbers(nvidia.toolkit)[:2] == numbers(torch.runtime)[:2]:
        return
    title = (
        f"CUDA {nvidia.cuda} is the driver's, {nvidia.toolkit} the toolkit's and {torch.runtime} torch's own; "
        "they need not match"
    )
    yield Finding("cuda-versions-differ", "cuda-versions", "info", title)
