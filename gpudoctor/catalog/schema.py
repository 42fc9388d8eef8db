"""The shape of `compat_db`. docs/data.md explains each table to people who edit it."""

import datetime
from typing import Annotated, Literal

import msgspec

from gpudoctor.model.adjustment import Switch
from gpudoctor.model.capability import CapabilityName
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Backend, Os
from gpudoctor.model.record import Record

Confidence = Literal["documented", "reported", "inferred", "guess"]
CONFIDENCE_ORDER: tuple[Confidence, ...] = ("documented", "reported", "inferred", "guess")
PciRange = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{4}(-[0-9a-f]{4})?$")]
Platform = Annotated[str, msgspec.Meta(pattern=r"^(linux|windows|wsl|macos)-(x86_64|aarch64)$")]

Payload = Annotated[str, msgspec.Meta(pattern=r"^proof(_[a-z_]+)?\Z")]
Identifier = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z][A-Za-z0-9_]*\Z")]
Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z][a-z0-9-]*\Z")]
InSitePackages = Annotated[str, msgspec.Meta(pattern=r"^(?!.*\.\.)\w[\w*./-]*\Z")]


class Entry(Record, forbid_unknown_fields=True):
    """A table of the database. An unknown key is an error, so that a typo cannot drop a fact."""


class Claim(Entry):
    """The evidence for an entry."""

    sources: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    checked: datetime.date
    confidence: Confidence


class Vendor(Entry):
    """A maker of GPUs, and the backend of its own builds."""

    name: str
    title: str
    pci: str
    classes: tuple[str, ...]
    drivers: tuple[str, ...]
    backend: Backend
    newer_driver: str | None = None


class Arch(Entry):
    """A GPU architecture, and how its cards are recognised."""

    name: str
    vendor: str
    generation: str
    claim: Claim
    pci: tuple[PciRange, ...] = ()
    gc: tuple[str, ...] = ()
    soc: tuple[str, ...] = ()
    products: tuple[str, ...] = ()
    integrated: bool = False
    own_code: bool = False
    """Code for other capabilities of the same major does not run on it."""
    last_driver: str | None = None
    prefer: Backend | None = None


class Override(Entry):
    """Architectures that can run another's code, through HSA_OVERRIDE_GFX_VERSION."""

    archs: tuple[str, ...]
    runs_as: str
    claim: Claim
    lines: tuple[str, ...] = ("*",)
    customary: bool = False
    risk: str | None = None


class CudaFloor(Entry):
    """The oldest NVIDIA drivers that run a major version of CUDA."""

    major: int
    linux: str
    windows: str
    claim: Claim


class Sign(Entry):
    """How an installed build is recognised: all that is given must hold."""

    backend: Backend
    package: str | None = None
    file: InSitePackages | None = None
    text: str | None = None
    """A regular expression to find in the file. Its group, if it has one, is the runtime."""
    runtime: str | None = None


class Framework(Entry):
    """A framework that gpudoctor installs, and how its builds are recognised and proved."""

    name: Name
    module: Identifier
    payload: Payload
    packages: tuple[Name, ...]
    """The distributions that provide the module. An environment can hold only one."""
    other_packages: tuple[str, ...] = ()
    """Patterns for further distributions that provide the module. They are recognised, but never installed."""
    aliases: tuple[str, ...] = ()
    conda: Name | None = None
    """conda's name for it, if that differs."""
    plugins: tuple[str, ...] = ()
    """Distributions that belong to one build, and leave with it."""
    in_step: tuple[str, ...] = ()
    """Distributions that must have the framework's own version."""
    incidental: tuple[str, ...] = ()
    """Those of `packages` that programs of other frameworks bring along for work on the CPU."""
    sign: tuple[Sign, ...] = ()
    """The first that holds gives the backend; with none it is the CPU."""
    no_route: str = ""
    """What to add when no build reaches a card."""
    trains: bool = True
    """False if it only runs models, so that `bench` has nothing to time."""


class FrontEnd(Entry):
    """A library that runs on one of several frameworks, which a variable chooses."""

    name: Identifier
    variable: Annotated[str, msgspec.Meta(pattern=r"^[A-Z]+_BACKEND\Z")]
    payload: Payload
    frameworks: tuple[str, ...]
    """The preferred one first."""
    default: str = ""
    """The one that it takes by itself, and so the one that an application which has it was written for."""
    unusable_routes: tuple[str, ...] = ()
    """Those whose device it does not find."""


class Series(Entry):
    """One minor release of a framework."""

    releases: tuple[dict[str, str], ...]
    """For each patch release, the versions of the framework and of its companions."""
    python: str
    glibc: str
    claim: Claim
    numpy: str = ""
    framework: str = DEFAULT_FRAMEWORK


class Route(Entry):
    """A way to a GPU. Routes fail independently, so a plan holds each at most once."""

    name: str
    backend: Backend
    title: str
    why: str
    framework: str = DEFAULT_FRAMEWORK
    usage: str = ""
    """How a script reaches the GPU."""
    provider: str = ""
    """The framework's own name for the route, which the proof insists on."""
    per_device: bool = False
    """Its packages hold the code of one architecture each, chosen by extras."""
    takes_overrides: bool = False
    """Though it is per device, it refuses cards that it does not list, so they need an override."""
    newer_cards: bool = False
    """It is worth a try on a card that is newer than the database."""
    any_build_runs: bool = False
    """It only needs torch's CPU code, which every build has."""
    vulkan_api: str | None = None
    vulkan_features: tuple[str, ...] = ()
    opencl: bool = False
    """It reaches Intel's cards through OpenCL, and does without Level Zero."""
    system_rocm: str | None = None
    """The versions of ROCm that the system must have."""
    cmake: tuple[Annotated[str, msgspec.Meta(pattern=r"^GGML_[A-Z]+\Z")], ...] = ()
    """It is built from source, with these options on, and only on request."""


class Span(Entry):
    """The releases on a line that share their platforms and architectures."""

    platforms: tuple[Platform, ...]
    claim: Claim
    release: str = ""
    targets: tuple[str, ...] = ()
    """Architectures, or `@name` for one of `target_sets`."""
    pypi: dict[Platform, str] = {}
    """By platform, the releases for which PyPI's untagged wheel is this very build."""
    python: str | None = None
    glibc: str | None = None
    local: str | None = None
    companions: dict[str, str] = {}
    requires: tuple[str, ...] = ()
    vendor_packages: tuple[str, ...] = ()


class Line(Entry):
    """The builds on one index against one runtime."""

    name: str
    route: str
    index: str
    span: tuple[Span, ...]
    local: str | None = None
    """The `+suffix` of its versions, if not its name. Empty for none; `*` is a wildcard."""
    runtime: str | None = None
    matched_driver: str | None = None
    vendor_packages: tuple[str, ...] = ()
    """What must come from the vendor. `{arch}` stands for each of the cards' targets."""
    package: str | None = None
    """The distribution, if it does not have the framework's name."""
    extras: tuple[Name, ...] = ()
    from_pypi: bool = False
    """The framework itself is PyPI's, and the index holds only what is added to it."""
    vendor_requires: tuple[str, ...] = ()
    """What the framework needs of the vendor without declaring it. `{release}` and `{devices}` are filled in."""
    other_indexes: dict[str, tuple[str, ...]] = {}
    """The vendor's packages that are not on `index`, by the index that has them."""
    preload: tuple[str, ...] = ()
    """Names of `preload_sets`."""


class Nightly(Entry):
    """Where a vendor publishes nightly builds of the lines whose indexes start with `stable_index`."""

    stable_index: str
    index: str
    """What takes the place of that start."""
    claim: Claim
    vendor_packages: tuple[str, ...] = ()
    """What a nightly CUDA build takes from that index, while a release takes it from PyPI."""


class PerDevice(Entry):
    """The packages behind the `device-ARCH` extras."""

    packages: dict[str, tuple[str, ...]]
    families: dict[str, tuple[str, ...]]
    claim: Claim


class Quirk(Entry):
    """A known problem. It applies where all of its conditions hold."""

    text: str
    effect: Literal["reject", "avoid", "note"]
    claim: Claim
    cause: str = "known-bad-build"
    backend: Backend | None = None
    archs: tuple[str, ...] = ("*",)
    beside: tuple[str, ...] = ()
    """Architectures, one of which another card that the vendor's runtime opens must have."""
    lines: tuple[str, ...] = ("*",)
    runtimes: str = ""
    """A bound on the version of CUDA or ROCm that the build is made for."""
    frameworks: tuple[str, ...] = (DEFAULT_FRAMEWORK,)
    release: str = ""
    os: tuple[Os, ...] = ()
    system: dict[Literal["glibc", "macos", "l4t"], str] = {}
    fixed_in_kernels: tuple[str, ...] = ()
    env: dict[str, str] = {}
    numpy: str = ""
    requires: tuple[str, ...] = ()


class CapabilityRule(Entry):
    """How to turn one of torch's optional features on or off, or the fact that some cards only emulate it."""

    name: CapabilityName
    effect: Literal["turn-on", "turn-off", "emulated"]
    text: str
    claim: Claim
    backend: Backend | None = None
    archs: tuple[str, ...] = ("*",)
    env: dict[str, str] = {}
    switches: tuple[Switch, ...] = ()


class Remedy(Entry):
    """The commands that install a system component, by distribution family."""

    commands: dict[str, str]
    claim: Claim
    runnable: bool = False
    """It is small enough for `gpudoctor fix` to offer; a kernel driver is not."""


class Library(Entry):
    """A library that wheels bring, and that a copy on LD_LIBRARY_PATH can hide."""

    name: str
    backend: Backend
    claim: Claim
    package: str | None = None
    numbered_as_runtime: str | None = None
    """The versions of CUDA or ROCm whose number it shares, which serves where `package` is not installed."""
    indirect: bool = False
    """Another library loads it, so torch's own search path does not protect it."""
    breaks_torch: str | None = None
    """The releases of torch that are known to fail with an older copy."""


class Extension(Entry):
    """A package with compiled code for one torch. The `tied_*` keys bound the package's own version."""

    name: str
    claim: Claim
    files: str | None = None
    build_record: str | None = None
    tied_to_torch: str | None = None
    tied_to_minor: str | None = None
    """It needs the very minor version of CUDA or ROCm that torch has."""
    breaks_import: bool = True


class Overlap(Entry):
    """Distributions that install the same files, and so overwrite each other."""

    packages: tuple[str, ...]
    claim: Claim
    framework: bool = False
    """These are a framework's builds, the first of them for the CPU."""


class CudnnFloor(Entry):
    """The oldest compute capability that cuDNN supports from some version on."""

    since: str
    capability: int
    older: str
    claim: Claim


class NvidiaModules(Entry):
    """The compute capabilities from which NVIDIA's open kernel modules work, and from which only they do."""

    open_from: int
    only_open_from: int
    claim: Claim


class DriverFloor(Entry):
    """The first branch of NVIDIA's driver that knows a card."""

    archs: tuple[str, ...]
    driver: str
    claim: Claim


class KernelFloor(Entry):
    """The first Linux kernel that supports a card."""

    archs: tuple[str, ...]
    kernel: str
    claim: Claim


class Firmware(Entry):
    """Faulty versions of an AMD GPU's scheduler firmware."""

    archs: tuple[str, ...]
    mes: tuple[int, ...]
    text: str
    claim: Claim


class HipNumbering(Entry):
    """The AMD architectures that every release of ROCm lists. It may skip any other, and renumber the rest."""

    archs: tuple[str, ...]
    dropped: tuple[str, ...]
    """The architectures that no ROCm lists from `dropped_since` on."""
    dropped_since: str
    claim: Claim


class Database(Entry):
    """The tables of the top-level TOML files, merged."""

    sources: dict[str, str]
    vendor: tuple[Vendor, ...]
    display_only: tuple[str, ...]
    arch: tuple[Arch, ...]
    override: tuple[Override, ...]
    cuda_floor: tuple[CudaFloor, ...]
    vendor_only: tuple[str, ...]
    stack_packages: tuple[str, ...]
    runtime_packages: tuple[str, ...]
    framework: tuple[Framework, ...]
    front_end: tuple[FrontEnd, ...]
    preload_sets: dict[str, tuple[InSitePackages, ...]]
    series: tuple[Series, ...]
    route: tuple[Route, ...]
    target_sets: dict[str, tuple[str, ...]]
    per_device: PerDevice
    line: tuple[Line, ...]
    quirk: tuple[Quirk, ...]
    remedy: dict[str, Remedy]
    library: tuple[Library, ...]
    extension: tuple[Extension, ...]
    overlap: tuple[Overlap, ...]
    cudnn_floor: CudnnFloor
    nvidia_modules: NvidiaModules
    driver_floor: tuple[DriverFloor, ...]
    kernel_floor: tuple[KernelFloor, ...]
    firmware: tuple[Firmware, ...]
    capability: tuple[CapabilityRule, ...] = ()
    hip_numbering: HipNumbering | None = None
    nightly: tuple[Nightly, ...] = ()
    other_vendor_hosts: tuple[str, ...] = ()
