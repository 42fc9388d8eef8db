"""The description of one machine: frozen, JSON-serialisable, and all that `diagnose` and `plan` see.

Reports embed it, so fields are only ever added, each with a default. None means unknown, and what is
unknown is not a fault.
"""

from typing import Literal

from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.capability import Capability
from gpudoctor.model.fallback import PassedOver
from gpudoctor.model.guard import GuardFault
from gpudoctor.model.record import Record

Backend = Literal["cuda", "rocm", "xpu", "mps", "directml", "vulkan", "cpu"]

DEFAULT_FRAMEWORK = "torch"
"""What is meant where no framework is named. Its fields and files carry no framework's name."""


class InstalledTorch(Record):
    """The installed torch build, as its files describe it."""

    version: str
    """As torch reports it, with the build: `2.14.1+cu130`, where PyPI's metadata says `2.14.1`."""
    backend: Backend
    runtime: str | None = None
    targets: tuple[str, ...] | None = None
    """The architectures that its own files hold code for."""
    requires: dict[str, str] = {}
    """Its pins on packages that other distributions can overwrite: `{"triton": "==3.1.0"}`."""
    executable_stack: tuple[str, ...] = ()
    """Its libraries that ask for one."""
    own_libraries_first: bool | None = None
    """It searches its own directories before LD_LIBRARY_PATH (DT_RPATH, not DT_RUNPATH)."""
    conda_owned: bool = False


class BuiltFor(Record):
    """What a compiled extension's own files say that it needs."""

    torch: str | None = None
    runtimes: tuple[str, ...] = ()
    """As precisely as they tell: `cuda 12.4`, `cuda 12` or `rocm`."""


class LastInstall(Record):
    """The part of an environment's receipt that shows drift."""

    date: str
    backend: Backend
    packages: dict[str, str]
    proven_on: tuple[str, ...] = ()
    """The cards, kernel and drivers of the proof; empty if it was skipped."""
    capabilities: dict[str, Capability] = {}
    passed_over: tuple[PassedOver, ...] = ()
    package_verdicts: dict[str, PackageVerdict] = {}


class Startup(Record):
    """What the start-up hook does in an environment. See `payloads/hook.py`."""

    defaults: dict[str, str] = {}
    masks: dict[str, str] = {}
    guards: dict[str, tuple[str, ...]] = {}
    yields: dict[str, tuple[str, ...]] = {}
    """For each default that hides cards, the variables through which the user chooses cards instead."""
    bridge: bool = False
    """Whether `torch.cuda` is answered by Vulkan."""
    card: str | None = None
    slots: dict[str, str] = {}
    """The PCI ID in each slot of the cards that the variables are meant for."""
    build: str = ""
    """The dist-info directory of the build that all this is meant for."""
    preload: tuple[str, ...] = ()
    """Patterns of libraries in site-packages to load before the framework."""
    switches: tuple[str, ...] = ()
    """The names of the changes to make to torch once it has been imported, such as `cudnn-off`."""
    card_order: tuple[str, ...] = ()
    """Where some AMD cards are hidden, the PCI IDs of all of them, as ROCm numbered them at the install."""


class TunedSetting(Record):
    """A setting that `gpudoctor tune` has kept, with the gain that it measured."""

    name: str
    value: str
    speedup: float | None
    detail: str
    status: Literal["applied", "overridden", "lapsed"]
    """`overridden`: a variable of the user's decides. `lapsed`: the build, the card or the driver has changed."""


class InstalledFramework(Record):
    """A framework, as far as its distributions' names and files tell."""

    package: str
    version: str
    backend: Backend
    runtime: str | None = None
    startup: Startup | None = None
    last_install: LastInstall | None = None


class Python(Record):
    """An interpreter, and what is installed in its environment."""

    version: str
    kind: Literal["venv", "conda", "system", "new"] = "new"
    """`new`: there is no environment yet, and this interpreter would make one."""
    executable: str | None = None
    prefix: str | None = None
    site_packages: str | None = None
    implementation: str = "cpython"
    abi_flags: str = ""
    packages: dict[str, str] = {}
    torch: InstalledTorch | None = None
    torch_pins: dict[str, str] = {}
    """What torch's companions require of it: `{"torchvision": "==2.5.1"}`."""
    startup: Startup | None = None
    extensions: dict[str, BuiltFor] = {}
    damaged: dict[str, Literal["missing", "overwritten"]] = {}
    """The distributions whose libraries are not as their RECORD says."""
    externally_managed: bool = False
    writable: bool | None = None
    last_install: LastInstall | None = None
    cpu: str | None = None
    """What the interpreter was built for. Under emulation it differs from the system's."""
    frameworks: dict[str, InstalledFramework] = {}
    """Those other than torch, of which more is known."""
    front_ends: dict[str, str] = {}
    """The framework that the start-up hook chooses for each: `{"keras": "jax"}`."""
    on_path: bool = False
    """No environment was named, active or present, and this is what `python` runs."""
    guard_fault: GuardFault | None = None
    """What is wrong with the guard that keeps pip from replacing a build."""
    tuned: tuple[TunedSetting, ...] = ()

    @property
    def installed(self) -> dict[str, InstalledFramework]:
        """Return every installed framework, torch included, by name."""
        torch = self.torch
        if torch is None:
            return self.frameworks
        as_framework = InstalledFramework(
            DEFAULT_FRAMEWORK, torch.version, torch.backend, torch.runtime, self.startup, self.last_install
        )
        return {DEFAULT_FRAMEWORK: as_framework, **self.frameworks}


Os = Literal["linux", "windows", "wsl", "macos"]
SYSTEM_TITLES = {"linux": "Linux", "windows": "Windows", "wsl": "WSL", "macos": "macOS"}
NvidiaState = Literal["ok", "no-library", "not-loaded", "mismatch", "denied", "unresponsive"]
ProbeStatus = Literal["ok", "absent", "failed", "crashed", "timed-out"]

UNKNOWN_MODEL = "unknown-model"
"""The `arch_source` of a card that the user described by a name that tells only its vendor."""


class Gpu(Record):
    """One graphics card or integrated GPU."""

    name: str
    vendor: str
    """`amd`, `nvidia`, `intel`, `apple` or `other`."""
    pci_id: str | None = None
    arch: str | None = None
    """The name of its architecture in the database: `gfx1031`, `sm_61`, `dg2`."""
    arch_source: str | None = None
    integrated: bool = False
    memory_mib: int | None = None
    slot: str | None = None
    driver: str | None = None
    """The bound kernel driver; empty if there is none. On Windows, a working one has no name here."""
    indices: tuple[int, ...] = ()
    """Its positions in the vendor's runtime before any variable filters it; several if it is partitioned."""
    uuid: str | None = None
    render_node: str | None = None
    kfd_node: int | None = None
    """Its number in the kernel's compute topology, which HSA_OVERRIDE_GFX_VERSION_<n> goes by."""
    mes_firmware: int | None = None
    atomics_refused: bool = False
    """The kernel's log says that its slot has no PCIe atomics."""
    driver_version: str | None = None
    """Of its Windows driver, in the vendor's own numbering where that is known: `560.94`, `26.8.1`."""
    driver_edition: Literal["Adrenalin", "PRO"] | None = None
    """Set if `driver_version` is AMD's number for the release."""
    problem: int | None = None
    """The code that Windows' Device Manager shows for it."""
    shared_memory_mib: int | None = None
    """How much of the computer's memory amdgpu lets an integrated GPU use (GTT)."""

    @property
    def usable_memory_mib(self) -> int | None:
        """The most that a framework can allocate. An APU computes in the larger of its two kinds of memory."""
        return max(self.memory_mib or 0, self.shared_memory_mib or 0) or None


class DeviceNode(Record):
    """A device file that a GPU needs, and whether this user may open it."""

    path: str
    state: Literal["ok", "missing", "denied"]
    group: str | None = None
    gid: int | None = None
    joined: bool = False
    """The user is in that group, but logged in before being added."""


class System(Record):
    """The operating system."""

    os: Os = "linux"
    cpu: str = "x86_64"
    """The processor that wheels must be built for."""
    title: str | None = None
    families: tuple[str, ...] = ()
    """The distribution's ID, then those that it derives from."""
    kernel: str | None = None
    glibc: str | None = None
    musl: bool = False
    macos: str | None = None
    l4t: str | None = None
    """The release of Linux for Tegra, on a Jetson."""
    container: str | None = None
    secure_boot: bool | None = None
    blacklisted: dict[str, str] = {}
    """The GPU drivers that are told not to load, and where."""
    windows: int | None = None
    """The build number of Windows, which under WSL is the host's."""
    long_paths: bool | None = None
    visual_cpp: bool | None = None
    """Whether Microsoft's C++ runtime is installed."""
    release: str | None = None
    """The distribution's own number for its release: `13`, `24.04`."""


class Wsl(Record):
    """The Windows Subsystem for Linux, as seen from inside."""

    version: int = 2
    host_cuda: bool = False
    """Windows has put NVIDIA's libraries in /usr/lib/wsl/lib."""
    linux_driver: str | None = None
    """The version of NVIDIA's Linux driver, if it has been installed inside."""
    rocm_bridge: bool = False
    """librocdxg is installed outside any Python environment."""


class Nvidia(Record):
    """NVIDIA's driver and toolkit."""

    state: NvidiaState | None = None
    driver: str | None = None
    cuda: str | None = None
    """The newest CUDA that the driver supports, which is not a toolkit."""
    module: str | None = None
    library: str | None = None
    libcuda: bool | None = None
    toolkit: str | None = None
    detail: str = ""
    open_modules: bool | None = None
    offered: dict[str, str] = {}
    """The version of each driver package that the package manager would install; empty if it has none."""


class Amd(Record):
    """AMD's kernel module and system-wide ROCm."""

    kfd: bool | None = None
    """Whether the kernel's compute interface is there."""
    rocm: str | None = None
    module: str | None = None
    """The version of AMD's own (DKMS) kernel module; the in-tree one has none."""
    pro_files: tuple[str, ...] = ()
    """What there is of the proprietary amdgpu-pro stack."""
    system_memory_mib: int | None = None
    """The computer's own memory, which an integrated GPU shares."""


class Intel(Record):
    """Intel's compute runtime."""

    level_zero: Literal["ok", "no-loader", "no-driver"] | None = None


class VulkanDevice(Record):
    """A device as one Vulkan driver reports it."""

    name: str
    pci_id: str
    kind: Literal["discrete", "integrated", "virtual", "cpu", "other"]
    api: str
    driver: str = ""
    features: tuple[str, ...] = ()
    memory_mib: int | None = None


class Vulkan(Record):
    """The Vulkan loader and its devices."""

    status: ProbeStatus | None = None
    loader: str | None = None
    devices: tuple[VulkanDevice, ...] = ()


class PathLibrary(Record):
    """A library that LD_LIBRARY_PATH or LD_PRELOAD puts ahead of the system's and the wheels'."""

    name: str
    """Without a suffix: `libcudnn`."""
    folder: str
    version: str = ""
    variable: str = "LD_LIBRARY_PATH"
    zluda: bool = False


class Disk(Record):
    """The free space in a directory that an install writes to."""

    role: Literal["temporary", "environment"]
    path: str
    free_mib: int


class ProbeResult(Record):
    """How one probe ended."""

    name: str
    status: ProbeStatus
    detail: str = ""


class Machine(Record):
    """Everything that is known about one machine and one of its Pythons."""

    system: System
    python: Python
    gpus: tuple[Gpu, ...] = ()
    nodes: tuple[DeviceNode, ...] = ()
    nvidia: Nvidia = Nvidia()
    amd: Amd = Amd()
    intel: Intel = Intel()
    vulkan: Vulkan = Vulkan()
    variables: dict[str, str] = {}
    probes: tuple[ProbeResult, ...] = ()
    described: bool = False
    """The user described this machine; nothing was probed."""
    origins: dict[str, tuple[str, ...]] = {}
    """Where each variable gets its value, as `file:line` or a place in Windows' settings."""
    libraries: tuple[PathLibrary, ...] = ()
    disks: tuple[Disk, ...] = ()
    wsl: Wsl | None = None

    def node(self, path: str | None) -> DeviceNode | None:
        """Return the device node with this path, or None."""
        return next((node for node in self.nodes if node.path == path), None)

    def vulkan_device(self, gpu: Gpu) -> VulkanDevice | None:
        """Return the card as Vulkan sees it, through the driver with the most features."""
        matching = [
            device for device in self.vulkan.devices if device.pci_id == gpu.pci_id and device.kind != "cpu"
        ]
        return max(matching, key=lambda device: len(device.features), default=None)


def base_interpreter(python: Python) -> Python:
    """Return an interpreter without its packages: what a venv made from it would be."""
    return Python(
        python.version,
        executable=python.executable,
        implementation=python.implementation,
        abi_flags=python.abi_flags,
        cpu=python.cpu,
    )
