"""What a run finds. These records are its JSON and its saved file, so fields are only added, with defaults."""

from collections.abc import Iterator
from typing import Literal

from gpudoctor.catalog.peaks import Positive
from gpudoctor.model.record import Record

WORKLOADS = ("linear", "mlp", "cnn", "transformer")
FORMATS = ("fp32", "fp16", "bf16")
TASKS = (*WORKLOADS, *FORMATS, "transfer", "bandwidth", "sweep", "memory")
"""In the order that they run. Filling the memory comes last, as the likeliest to crash a driver."""

TaskOutcome = Literal[
    "passed", "unsupported", "wrong-results", "out-of-memory", "crashed", "hung", "failed", "skipped"
]
CORRECT_OUTCOMES = ("passed", "unsupported")
DeviceKind = Literal["gpu", "software", "cpu"]


class StepTiming(Record):
    """How long a repeated step takes."""

    first_ms: float
    median_ms: Positive
    spread_ms: float
    """The interquartile range."""
    steps: int


class TaskResult(Record):
    """How one task ended. The measurements that it made before a failure are kept."""

    name: str
    outcome: TaskOutcome
    correct: bool
    detail: str = ""
    fallbacks: tuple[str, ...] = ()
    """The operations that the backend ran on the CPU."""


class WorkloadResult(TaskResult):
    """A model's training, or one size of all-reduce. The errors are relative to the reference run."""

    error: float | None = None
    gradient_error: float | None = None
    device: StepTiming | None = None
    cpu: StepTiming | None = None
    speedup: float | None = None


class MatmulResult(TaskResult):
    """Matrix products in one number format."""

    size: int | None = None
    error: float | None = None
    tflops: Positive | None = None
    peak_share: float | None = None


class TransferResult(TaskResult):
    """The cost of launching an operation, and of copying to and from the device."""

    launch_us: Positive | None = None
    cpu_launch_us: Positive | None = None
    readback_us: Positive | None = None
    to_device_gb_s: Positive | None = None
    from_device_gb_s: Positive | None = None


class BandwidthResult(TaskResult):
    """The speed of a copy within the device."""

    gb_s: Positive | None = None
    peak_share: float | None = None


class MemoryResult(TaskResult):
    """How much memory the device has, and how much of it was written and read back."""

    total_bytes: int | None = None
    free_bytes: int | None = None
    usable_bytes: int | None = None
    """The driver's figure for what is free, or what it granted before it `refused` more."""
    checked_bytes: int | None = None
    refused: bool = False


class SweepPoint(Record):
    """One size of model and batch, timed on the device and on the CPU."""

    width: int
    batch: int
    parameters: int
    device_ms: Positive
    cpu_ms: Positive

    @property
    def speedup(self) -> float:
        return self.cpu_ms / self.device_ms


class SweepResult(TaskResult):
    """One model at growing sizes."""

    points: tuple[SweepPoint, ...] = ()
    """By the work of a step, the least first."""
    crossover: SweepPoint | None = None
    """The device wins here and at every later point."""
    stopped: Literal["time", "memory"] | None = None


class StressIncident(Record):
    """A failure, `seconds` into a stress test."""

    seconds: float
    outcome: TaskOutcome
    detail: str


class StressResult(TaskResult):
    """A stress test. Its outcome is that of the first incident."""

    seconds: float = 0
    rounds: int = 0
    incidents: tuple[StressIncident, ...] = ()
    slowdown: float | None = None
    """The time of the same work near the end, over that at the start."""


class PcieLink(Record):
    """The narrowest PCIe link between a card and the processor."""

    lanes: int
    gt_s: float
    card_lanes: int


class DeviceHint(Record):
    """A likely reason why a device is slower than it could be."""

    code: str
    text: str


class DeviceResult(Record):
    """One device's task results, and the conclusions from them."""

    index: int
    name: str
    kind: DeviceKind
    correct: bool = True
    workloads: tuple[WorkloadResult, ...] = ()
    matmul: tuple[MatmulResult, ...] = ()
    precision: str | None = None
    """The format to train in."""
    transfer: TransferResult | None = None
    bandwidth: BandwidthResult | None = None
    sweep: SweepResult | None = None
    memory: MemoryResult | None = None
    stress: StressResult | None = None
    link: PcieLink | None = None
    peak_sources: tuple[str, ...] = ()
    hints: tuple[DeviceHint, ...] = ()
    verdict: tuple[str, ...] = ()

    def results(self) -> Iterator[TaskResult]:
        """Return the result of every task that this device was given."""
        others = (self.transfer, self.bandwidth, self.sweep, self.memory, self.stress)
        return filter(None, (*self.workloads, *self.matmul, *others))


class ProcessGroup(Record):
    """The ranks of a `--distributed` run."""

    library: str
    processes: int
    nodes: int
    bus_gb_s: dict[str, float] = {}
    """By workload: what each rank's link carried, which compares across numbers of ranks."""


class BenchRun(Record):
    """A whole run. `device` and `workloads` are the first device's; `correct` covers all devices."""

    backend: str
    device: str
    correct: bool
    workloads: tuple[WorkloadResult, ...]
    torch: str | None = None
    notes: tuple[str, ...] = ()
    framework: str = "torch"
    version: str = ""
    driver: str = ""
    date: str = ""
    quick: bool = False
    devices: tuple[DeviceResult, ...] = ()
    distributed: ProcessGroup | None = None
    summary: tuple[str, ...] = ()
