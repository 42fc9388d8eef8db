"""What a run measures: which framework, in which Python, on which backend."""

from pathlib import Path
from typing import Any

from gpudoctor.bench.devices import identifiers
from gpudoctor.bench.options import BenchOptions
from gpudoctor.catalog import Catalog
from gpudoctor.catalog.schema import Framework
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.machine import Machine, Python
from gpudoctor.model.record import Record
from gpudoctor.plan.cards import software_device


class BenchTarget(Record):
    """An installed framework, and the machine that it runs on."""

    catalog: Catalog
    machine: Machine
    python: Path
    framework: str
    backend: str | None
    """None where only the framework can tell."""
    cpu_requested: bool = False

    @property
    def gpu_expected(self) -> bool:
        """Whether finding no device is an error. If not, a GPU build then measures the CPU."""
        if self.machine.gpus:
            return True
        return self.backend == "vulkan" and bool(software_device(self.machine))

    def job(self) -> dict[str, Any]:
        """Return the part of a payload's job that says what to run on."""
        integrated = []
        for gpu in self.machine.gpus:
            if gpu.integrated:
                integrated += identifiers(gpu)
        return {
            "framework": self.framework,
            "backend": self.backend,
            "gpu_expected": self.gpu_expected,
            "integrated": integrated,
        }

    def cannot_run(self, detail: str) -> GpuDoctorError:
        """Return the error for a framework that failed before it measured anything."""
        hint = "`gpudoctor check` looks for the cause."
        if self.backend != "cpu":
            hint += " `gpudoctor bench --device cpu` measures the CPU alone."
        return GpuDoctorError(f"{self.framework} cannot run: {detail}", hint)


def choose_target(machine: Machine, catalog: Catalog, options: BenchOptions) -> BenchTarget:
    """Choose the framework that the user named, else the first in the database that is installed."""
    python = machine.python
    if options.framework is None:
        framework = _default_framework(python, catalog)
    else:
        framework = _named_framework(options.framework, catalog)

    if not framework.trains:
        message = f"bench trains models, and {framework.name} only runs them."
        hint = f"`gpudoctor check --deep` proves that it works. bench needs one of: {_trainers(catalog)}."
        if options.framework is None:
            raise GpuDoctorError(message, hint)
        raise UsageError(message, hint)
    if python.executable is None or not _is_installed(framework, python):
        raise GpuDoctorError(
            f"{framework.name} is not installed in {python.prefix or './.venv, which does not exist'}.",
            f"Run `gpudoctor install {framework.name}`, or name an environment with --python.",
        )

    backend = None
    if options.cpu_only:
        backend = "cpu"
    elif framework.name == "torch" and python.torch:
        backend = python.torch.backend
    return BenchTarget(catalog, machine, Path(python.executable), framework.name, backend, options.cpu_only)


def _default_framework(python: Python, catalog: Catalog) -> Framework:
    """Return the first installed framework, preferring those that train; with none, the one to install."""
    frameworks = sorted(catalog.db.framework, key=lambda framework: not framework.trains)
    for framework in frameworks:
        if _is_installed(framework, python):
            return framework
    return frameworks[0]


def _named_framework(name: str, catalog: Catalog) -> Framework:
    for framework in catalog.db.framework:
        if name.strip().lower() in (framework.name, *framework.aliases, *framework.packages):
            return framework
    raise UsageError(f"bench does not know the framework {name!r}.", f"Name one of: {_trainers(catalog)}.")


def _is_installed(framework: Framework, python: Python) -> bool:
    if framework.name == "torch":
        return python.torch is not None
    patterns = (*framework.packages, *framework.other_packages)
    return any(matches_any(package, patterns) for package in python.packages)


def _trainers(catalog: Catalog) -> str:
    """Return the names of the frameworks that train, for a message."""
    return ", ".join(framework.name for framework in catalog.db.framework if framework.trains)
