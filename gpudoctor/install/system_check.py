"""Tests what a build needs of the system, before its gigabytes are downloaded."""

from gpudoctor.catalog.fixes import Fixes, SystemLibrary
from gpudoctor.install.context import InstallContext
from gpudoctor.model.events import AttemptError
from gpudoctor.model.machine import Machine
from gpudoctor.model.record import Record
from gpudoctor.model.versions import within
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.probes.nodes import KFD
from gpudoctor.probes.runner import ProbeError, ask_child
from gpudoctor.resolve.resolution import Resolution


class SystemNotReadyError(AttemptError):
    """A build cannot work until the user changes the system."""

    def __init__(self, problem: str, advice: str, whole_backend: bool) -> None:
        super().__init__("failed", problem)
        self.advice = advice
        self.whole_backend = whole_backend


class _LoaderAnswer(Record):
    missing: tuple[str, ...]
    cuda_error: int
    device_errors: dict[str, str]
    level_zero_cards: tuple[str, ...]


def check_system(resolution: Resolution, context: InstallContext) -> None:
    """Raise SystemNotReadyError if the system lacks a library that the build needs, or the driver refuses work.

    A test that cannot be made, or whose answer is unclear, decides nothing, and leaves the question to the proof.
    """
    machine = context.target.machine
    candidate = resolution.candidate
    if not context.options.verify or resolution.available.is_installed or not machine.python.executable:
        return
    fixes = context.catalog.fixes
    libraries = _needed_libraries(candidate, machine, fixes)
    tests = [*libraries, *_driver_tests(candidate, machine)]
    if not tests:
        return

    context.reporter.step("Testing the driver and the system's libraries")
    try:
        answer = ask_child("ask_loader.py", _LoaderAnswer, (machine.python.executable, "-IS"), tests)
    except ProbeError:
        return
    if answer.missing:
        raise _missing_library_error(libraries[answer.missing[0]], machine)
    _check_driver(answer, candidate, fixes)


def missing_library_in(log: str, context: InstallContext) -> SystemNotReadyError | None:
    """Return the error for a known system library that a failed proof could not load, or None."""
    for library in context.catalog.fixes.system_library:
        if f"{library.file}: cannot open shared object file" in log:
            return _missing_library_error(library, context.target.machine)
    return None


def _needed_libraries(candidate: CandidateBuild, machine: Machine, fixes: Fixes) -> dict[str, SystemLibrary]:
    if machine.system.os not in ("linux", "wsl"):
        return {}
    build = candidate.build
    libraries = {}
    for library in fixes.system_library:
        is_for_runtime = not library.runtimes or within(build.line.runtime or "", library.runtimes)
        if build.route.name in library.routes and is_for_runtime:
            libraries[library.file] = library
    return libraries


def _driver_tests(candidate: CandidateBuild, machine: Machine) -> list[str]:
    """Return the arguments that make `ask_loader.py` test the driver of the build's backend."""
    if candidate.backend == "cuda":
        return ["cuda"]
    first_calls = {"rocm": KFD, "xpu": "level-zero"}
    if machine.system.os != "linux" or candidate.backend not in first_calls or not candidate.gpus:
        return []
    tests = [first_calls[candidate.backend]]
    render_node = candidate.gpus[0].render_node
    if render_node:
        tests.append(render_node)
    return tests


def _check_driver(answer: _LoaderAnswer, candidate: CandidateBuild, fixes: Fixes) -> None:
    if answer.cuda_error:
        problem = f"NVIDIA's driver does not start CUDA (cuInit returns error {answer.cuda_error})"
        advice = fixes.cuda_errors.get(answer.cuda_error, "`sudo dmesg | grep -i nvrm` may give the reason.")
        raise SystemNotReadyError(problem, advice, whole_backend=True)
    for path, error in answer.device_errors.items():
        if error in fixes.device_errors:
            problem = f"{path} cannot be opened ({error})"
            raise SystemNotReadyError(problem, fixes.device_errors[error], whole_backend=True)
    if not answer.level_zero_cards:
        return
    card = candidate.gpus[0]
    if card.pci_id and card.pci_id not in answer.level_zero_cards:
        problem = f"Level Zero lists other cards, but not {card.name}"
        advice = "Upgrade Intel's compute runtime, which is probably older than the card."
        raise SystemNotReadyError(problem, advice, whole_backend=True)


def _missing_library_error(library: SystemLibrary, machine: Machine) -> SystemNotReadyError:
    problem = f"it needs {library.file}, which this system lacks"
    return SystemNotReadyError(problem, _how_to_install(library, machine), whole_backend=False)


def _how_to_install(library: SystemLibrary, machine: Machine) -> str:
    for family in machine.system.families:
        if family in library.commands:
            return f"Install it with `{library.commands[family]}`."
    return f"Install your distribution's package that has {library.file}."
