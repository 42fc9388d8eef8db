"""The one rule that says whether a build runs on a GPU. `plan` and `diagnose` both use it."""

import functools
import re

from gpudoctor.catalog import Catalog, gfx
from gpudoctor.catalog.builds import BuildTargets
from gpudoctor.catalog.schema import Override, Quirk, Route, Vendor
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.machine import Gpu, Machine, Os
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers, within


class Misfit(Record):
    """Why a build cannot be used."""

    cause: str
    reason: str


class Fit(Record):
    """How a build runs on a GPU."""

    override: Override | None = None
    """The override without which it does not run."""
    quirks: tuple[Quirk, ...] = ()
    guessed: bool = False
    """The database does not know the card."""


def fit(build: BuildTargets, gpu: Gpu, machine: Machine, catalog: Catalog) -> Fit | Misfit:
    """Return how a build runs on a GPU of this machine, or the first reason why it does not."""
    vendor = _required_vendor(build, gpu, machine, catalog)
    if vendor and vendor.name != gpu.vendor:
        return Misfit("wrong-vendor-build", f"It is for {vendor.title} GPUs.")

    quirks = quirks_of(build, gpu.arch, machine, catalog)
    has_its_own_code = build.self_built and (build.targets is None or gpu.arch in build.targets)
    for quirk in quirks:
        is_disproved = quirk.cause == "arch-not-in-build" and has_its_own_code
        if quirk.effect == "reject" and not is_disproved:
            return Misfit(quirk.cause, quirk.text)
    if not vendor:
        return _vulkan_build_misfit(build, gpu, machine, catalog) or Fit(quirks=quirks)

    override = None
    if not _has_code(build, gpu, catalog):
        override = _usable_override(build, gpu, catalog)
        if override is None:
            return Misfit("arch-not-in-build", f"It has no code for {arch_title(gpu, catalog)}.")
    misfit = _driver_misfit(build, machine, catalog) or _system_misfit(build, gpu, machine)
    return misfit or Fit(override, quirks, guessed=catalog.arch(gpu.arch) is None)


def quirks_of(build: BuildTargets, arch: str | None, machine: Machine, catalog: Catalog) -> tuple[Quirk, ...]:
    """Return the known problems of a build on this machine. Without an architecture, those of any device."""
    quirks = []
    for quirk in _quirks_of_line(build.framework, build.line, arch, catalog):
        if not quirk_matches(quirk, build, arch, machine.system.os):
            continue
        if _system_is_affected(quirk, machine) and _has_the_other_card(quirk, arch, machine):
            quirks.append(quirk)
    return tuple(quirks)


@functools.lru_cache(maxsize=1024)
def _quirks_of_line(framework: str, line: str | None, arch: str | None, catalog: Catalog) -> list[Quirk]:
    """Return the few quirks that may match any release of a line, so that each build need not try them all."""
    quirks = []
    for quirk in catalog.db.quirk:
        is_for_the_line = matches_any(framework, quirk.frameworks) and matches_any(line, quirk.lines)
        if is_for_the_line and matches_any(arch, quirk.archs):
            quirks.append(quirk)
    return quirks


def quirk_matches(quirk: Quirk, build: BuildTargets, arch: str | None, os: Os) -> bool:
    """Return whether a quirk is about this build, architecture and system, whatever the system's versions."""
    return (
        quirk.backend in (None, build.backend)
        and matches_any(build.framework, quirk.frameworks)
        and matches_any(arch, quirk.archs)
        and matches_any(build.line, quirk.lines)
        and within(build.release, quirk.release)
        and (not quirk.runtimes or within(build.runtime or "", quirk.runtimes))
        and (not quirk.os or os in quirk.os)
    )


def overrides_for(gpu: Gpu, line: str | None, catalog: Catalog) -> list[Override]:
    """Return the safe overrides of a card, on one line of builds or on any."""
    overrides = []
    for override in catalog.db.override:
        if gpu.arch in override.archs and (line is None or matches_any(line, override.lines)):
            overrides.append(override)
    return overrides


def arch_title(gpu: Gpu, catalog: Catalog) -> str:
    """Return the name that messages use for a card's architecture."""
    arch = catalog.arch(gpu.arch)
    if arch and not is_target_name(arch.name):
        return arch.generation
    return gpu.arch or "this unlisted GPU"


def is_target_name(arch: str | None) -> bool:
    """Return whether an architecture's name is one that compilers and error messages use."""
    return (arch or "").startswith(("gfx", "sm_"))


def vulkan_misfit(gpu: Gpu, machine: Machine, route: Route) -> Misfit | None:
    """Return why a card's Vulkan driver does not meet a route's needs, if it is known not to."""
    status = machine.vulkan.status
    if status is None:
        return None
    if status == "absent":
        loader = "vulkan-1.dll" if machine.system.os == "windows" else "libvulkan.so.1"
        return Misfit("runtime-missing", f"The Vulkan loader ({loader}) is not installed.")
    if status != "ok":
        return Misfit("driver-unresponsive", f"The Vulkan driver did not answer ({status}).")
    device = machine.vulkan_device(gpu)
    if device is None:
        return Misfit("runtime-missing", "No Vulkan driver lists this GPU.")
    if numbers(device.api) < numbers(route.vulkan_api or ""):
        return Misfit("driver-too-old", f"It needs Vulkan {route.vulkan_api}; the driver has {device.api}.")
    loader_api = machine.vulkan.loader
    if loader_api and numbers(loader_api) < numbers(route.vulkan_api or ""):
        return Misfit("driver-too-old", f"It needs Vulkan {route.vulkan_api}; the loader has {loader_api}.")
    missing = [feature for feature in route.vulkan_features if feature not in device.features]
    if missing:
        return Misfit("platform-unsupported", f"The Vulkan driver lacks {' and '.join(missing)}.")
    return None


def runtime_misfit(gpu: Gpu, machine: Machine) -> Misfit | None:
    """Return what keeps all of its vendor's builds from a card, though the card's driver is loaded."""
    node = machine.node(gpu.render_node)
    if node is None or node.state != "ok":
        return None  # nothing is known about a card that cannot be opened
    if gpu.driver == "amdgpu" and not gpu.indices:
        return Misfit("kernel-or-firmware", "The kernel's compute interface (KFD) does not list this GPU.")
    if gpu.vendor == "intel" and machine.intel.level_zero in ("no-loader", "no-driver"):
        return Misfit("runtime-missing", "Intel's compute runtime (Level Zero) is not installed.")
    return None


def _required_vendor(build: BuildTargets, gpu: Gpu, machine: Machine, catalog: Catalog) -> Vendor | None:
    """Return the vendor whose cards a build is compiled for, or None if it runs on any vendor's."""
    if build.backend == "mps" and gpu.vendor == "amd" and machine.system.os == "macos":
        return None  # Metal also drives an Intel Mac's Radeon, with no code of the card's own
    return catalog.vendors_by_backend.get(build.backend)


def _vulkan_build_misfit(build: BuildTargets, gpu: Gpu, machine: Machine, catalog: Catalog) -> Misfit | None:
    if build.backend != "vulkan":
        return None
    if build.route:
        return vulkan_misfit(gpu, machine, build.route)
    # An installed build that the database lacks is held to its framework's Vulkan route.
    for route in catalog.db.route:
        if route.framework == build.framework and route.backend == "vulkan":
            return vulkan_misfit(gpu, machine, route)
    return None


def _usable_override(build: BuildTargets, gpu: Gpu, catalog: Catalog) -> Override | None:
    if build.route and build.route.per_device and not build.route.takes_overrides:
        return None  # AMD regards the override as a debugging aid, and its per-device wheels are not meant for one
    for override in overrides_for(gpu, build.line, catalog):
        if override.runs_as in (build.targets or ()):
            return override
    return None


def _system_misfit(build: BuildTargets, gpu: Gpu, machine: Machine) -> Misfit | None:
    route = build.route
    if route and route.opencl:
        return None
    if route and route.system_rocm and not machine.described:
        rocm = machine.amd.rocm
        if not within(rocm or "", route.system_rocm):
            wanted = route.system_rocm.strip("=.*")
            reason = f"It needs ROCm {wanted} in the system, which has {rocm or 'none'}."
            return Misfit("runtime-missing", reason)
    return runtime_misfit(gpu, machine)


def _has_code(build: BuildTargets, gpu: Gpu, catalog: Catalog) -> bool:
    if build.targets is None or gpu.arch in build.targets:
        return True
    arch = catalog.arch(gpu.arch)
    if build.backend == "cuda":
        if gpu.arch is None:
            return True
        if arch and arch.own_code:
            return False
        return any(_cuda_code_runs_on(target, gpu.arch, catalog) for target in build.targets)
    worth_trying_on_newer_cards = build.route is not None and build.route.newer_cards
    return arch is None and worth_trying_on_newer_cards and _is_newer_than_listed(gpu, catalog)


def _cuda_code_runs_on(target: str, arch: str, catalog: Catalog) -> bool:
    """Machine code runs on later minors of its major; PTX is compiled for any later capability."""
    match = re.fullmatch(r"(sm|compute)_(\d+)", target)
    listed = catalog.arch(target)
    runs_only_on_itself = listed is not None and listed.own_code
    if not match or not numbers(arch) or runs_only_on_itself:
        return target.rstrip("af") == arch
    built_for = int(match[2])
    capability = numbers(arch)[0]
    is_ptx = match[1] == "compute"
    same_major = built_for // 10 == capability // 10
    return built_for <= capability and (is_ptx or same_major)


def _is_newer_than_listed(gpu: Gpu, catalog: Catalog) -> bool:
    """Return whether an unlisted card comes after the listed ones of its family, rather than before them."""
    version = gfx.parts(gpu.arch or "")
    if not version:
        return gpu.driver is not None and gpu.driver == catalog.vendors[gpu.vendor].newer_driver
    family = []
    for arch in catalog.db.arch:
        listed = gfx.parts(arch.name)
        if listed and listed[:2] == version[:2]:
            family.append(listed)
    return version > max(family, default=(11, 0, 0))


def _driver_misfit(build: BuildTargets, machine: Machine, catalog: Catalog) -> Misfit | None:
    runtime = numbers(build.runtime or "")
    if build.backend != "cuda" or not runtime:
        return None
    major = runtime[0]
    nvidia = machine.nvidia
    # A data-centre card's compatibility package lifts this CUDA version above the driver's own.
    if numbers(nvidia.cuda or "") >= (major,):
        return None
    minimum = catalog.minimum_driver(major, machine.system.os)
    driver = numbers(nvidia.driver or "")
    if minimum is not None and driver and not machine.system.l4t:
        if driver < numbers(minimum):
            return Misfit("driver-too-old", f"CUDA {major} needs driver {minimum}; this is {nvidia.driver}.")
    elif nvidia.cuda:
        return Misfit("driver-too-old", f"It needs CUDA {major}; the driver supports {nvidia.cuda}.")
    return None


def _has_the_other_card(quirk: Quirk, arch: str | None, machine: Machine) -> bool:
    """Return whether the runtime opens the second card that a quirk is about, if it is about one."""
    if not quirk.beside:
        return True
    return any(
        gpu.indices and gpu.arch != arch and matches_any(gpu.arch, quirk.beside) for gpu in machine.gpus
    )


def _system_is_affected(quirk: Quirk, machine: Machine) -> bool:
    for component, affected_versions in quirk.system.items():
        version = getattr(machine.system, component)
        if not within(version or "", affected_versions):
            return False
    if not quirk.fixed_in_kernels:
        return True
    kernel = machine.system.kernel
    if kernel is None or machine.amd.module:  # AMD's own module does not go by the kernel's number
        return False
    return not any(_kernel_has_fix(kernel, fixed_in) for fixed_in in quirk.fixed_in_kernels)


def _kernel_has_fix(kernel: str, fixed_in: str) -> bool:
    """`6.18.4` covers all later kernels; `6.17.0-19-generic` only later builds of that Ubuntu kernel."""
    version, _, suffix = kernel.partition("-")
    fixed_version, _, fixed_suffix = fixed_in.partition("-")
    if not fixed_suffix:
        return numbers(version) >= numbers(fixed_version)
    same_flavour = suffix.partition("-")[2] == fixed_suffix.partition("-")[2]
    return version == fixed_version and same_flavour and numbers(suffix) >= numbers(fixed_suffix)
