"""Runs a payload in a watched child of the user's Python, and says how it ended."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gpudoctor.catalog import gfx
from gpudoctor.model.capability import CAPABILITY_LABELS, Capability
from gpudoctor.model.events import DEFAULT_TIMEOUT_S, Outcome
from gpudoctor.model.machine import Backend, Gpu, Startup
from gpudoctor.model.record import Record
from gpudoctor.payloads.channel import GPU_IS_BUSY
from gpudoctor.system import process
from gpudoctor.system.host import user_environment

_LAUNCHER = Path(__file__).parent / "payloads" / "launch.py"
_FORCING_TF32 = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
_LOG_CHARACTERS = 4000
_OUTPUT_CHARACTERS = 1_000_000
_EXIT_TIMEOUT_S = 10.0
"""How long Python may take to exit after a proof. ROCm on Windows can hang there, after correct work."""
_PAYLOAD_WITH_CAPABILITIES = "proof"
_NOTICEABLE_SLOWDOWN = 1.1
"""A smaller difference is within the noise of one short measurement."""

# Receipts keep a proof's summary, and `describe_slowness` finds these words in it again.
_SLOWER = "times slower than the CPU at a large matrix product"
_WHILE_BUSY = ", measured while the machine was busy"


class BuildDevice(Record):
    """A GPU, as the build under test lists it."""

    index: int
    name: str
    traits: dict[str, str]
    """Those of `arch`, `bus` and `device` that the build reports, in the form of `card_traits`."""
    intended: bool


class Verdict(Record):
    """How a payload ended."""

    outcome: Outcome
    detail: str = ""
    stage: str = ""
    device: str | None = None
    log: str = ""
    """The end of `output`, short enough to store."""
    unkillable: bool = False
    """The child is stuck in the driver, and only a reboot will free it."""
    messages: tuple[dict[str, Any], ...] = ()
    output: str = ""
    """All that the child printed, up to its last million characters."""
    devices: tuple[BuildDevice, ...] = ()
    """The build's own devices. They are listed only if device 0 is not the intended card."""
    capabilities: dict[str, Capability] = {}


def says_gpu_is_busy(verdict: Verdict) -> bool:
    """Return whether a proof failed with an error that means a full card, or one that another process holds."""
    return verdict.outcome == "failed" and GPU_IS_BUSY.search(verdict.detail) is not None


def card_traits(gpus: Sequence[Gpu], startup: Startup | None) -> dict[str, list[str]]:
    """Return the values with which device 0 may describe itself, for each trait that all the cards have."""
    device_is_named = "GPUDOCTOR_VULKAN_DEVICE" in os.environ and startup and startup.bridge
    if device_is_named:
        return {}
    values: dict[str, list[str]] = {}
    for gpu in gpus:
        for trait, value in _traits_of(gpu).items():
            values.setdefault(trait, []).append(value)
    traits = {trait: found for trait, found in values.items() if len(found) == len(gpus)}
    if startup and "arch" in traits:
        traits["arch"] += _override_targets(startup)
    return traits


def _override_targets(startup: Startup) -> list[str]:
    """Return the targets that the hook's overrides make a card report in place of its own."""
    targets = []
    for overrides in startup.guards.values():
        for override in overrides:
            targets.append(gfx.from_override(override) or "")
    return targets


def _traits_of(gpu: Gpu) -> dict[str, str]:
    traits = {}
    if gpu.arch and gpu.arch_source in ("kfd", "nvml", "hip"):
        traits["arch"] = gpu.arch
    if gpu.slot:
        traits["bus"] = gpu.slot.split(":")[1]
    if gpu.pci_id:
        traits["device"] = gpu.pci_id.partition(":")[2]
    if gpu.name and gpu.driver_version:  # DirectML reports nothing else
        traits["name"] = gpu.name
    return traits


def prove(
    python: Path,
    backend: Backend,
    accept: dict[str, list[str]],
    *,
    payload: str = "proof",
    provider: str = "",
    imports: Sequence[str] = (),
    train: bool = True,
    own: bool = False,
    bytecode: bool = False,
    capabilities: bool = False,
    timeout: float = DEFAULT_TIMEOUT_S,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Verdict:
    """Train on the device. Without `train`, only import the framework and open the device.

    With `own`, the framework that gets imported must be the one in this Python's site-packages. With
    `bytecode`, what it imports from there is compiled for later runs. With `capabilities`, torch's optional
    features are tested afterwards; whatever they do, the outcome stays that of the training.
    """
    job = {
        "backend": backend,
        "provider": provider,
        "accept": accept,
        "imports": list(imports),
        "train": train,
        "own": own,
        "bytecode": bytecode,
        "capabilities": [],
    }

    def run(**changes: object) -> Verdict:
        return run_payload(python, payload, job | changes, timeout, on_stage, may_hang_at_exit=True)

    if capabilities and payload == _PAYLOAD_WITH_CAPABILITIES:
        return _prove_with_capabilities(run)
    return run()


def _prove_with_capabilities(run: Callable[..., Verdict]) -> Verdict:
    """Run the proof and the capabilities' tests in one child, and start another whenever a test ends one."""
    first = run(capabilities=list(CAPABILITY_LABELS))
    found = _read_capabilities(first)
    if not found or first.unkillable:
        return first

    if first.outcome == "passed":
        verdict = first
    elif _was_testing_a_capability(first):
        verdict = replace(first, outcome="passed", detail=_summary(first.messages))
    else:
        # Python crashed at exit. That fails the build only if it also happens without the optional features.
        verdict = run()
    if verdict.outcome != "passed":
        return verdict

    while remaining := [name for name in CAPABILITY_LABELS if name not in found]:
        later = run(capabilities=remaining, train=False)
        if later.unkillable:
            return later
        not_reached = dict.fromkeys(remaining, Capability("untested", later.detail))
        found |= _read_capabilities(later) or not_reached
    return replace(verdict, capabilities=found)


def _read_capabilities(verdict: Verdict) -> dict[str, Capability]:
    """Return each capability whose test began. One that sent no status gets the outcome of its process."""
    unfinished = Capability("failed", verdict.detail)
    if verdict.outcome == "crashed" or verdict.outcome == "hung":
        unfinished = Capability(verdict.outcome, verdict.detail)
    found = {}
    for message in verdict.messages:
        if "capability" in message and "status" in message:
            found[message["capability"]] = Capability(message["status"], message["reason"])
        elif "capability" in message:
            found[message["capability"]] = unfinished
    return found


def _was_testing_a_capability(verdict: Verdict) -> bool:
    return "capability" in verdict.messages[-1]


def try_imports(python: Path, modules: Sequence[str], timeout: float) -> Verdict:
    """Import the modules in a child, and return how that ended."""
    job = {"imports": list(modules)}
    return run_payload(python, "imports", job, timeout, lambda stage: None, may_hang_at_exit=True)


def run_payload(
    python: Path,
    payload: str,
    job: dict[str, Any],
    timeout: float,
    on_stage: Callable[[str], None],
    *,
    may_hang_at_exit: bool = False,
    variables: Mapping[str, str] | None = None,
    directory: Path | None = None,
) -> Verdict:
    """Run a payload in a child of the given Python, and return how it ended.

    The child gets the user's variables and the environment's start-up hook, as any script does. It writes
    nothing into the environment. With `may_hang_at_exit`, a child that has sent its outcome is killed if it
    does not exit soon, and that outcome stands. `variables` override the child's own, and `directory` is its
    working directory in place of a temporary one.
    """
    environment = {name: value for name, value in user_environment().items() if name not in _FORCING_TF32}
    environment["TORCHVULKAN_STRICT"] = "1"  # work that falls back to the CPU proves nothing
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    environment.update(variables or {})

    def on_message(message: dict[str, Any]) -> None:
        if "stage" in message:
            on_stage(str(message["stage"]))

    def timeout_after(message: dict[str, Any]) -> float:
        if may_hang_at_exit and "outcome" in message:
            return min(timeout, _EXIT_TIMEOUT_S)
        return timeout

    # A crash may leave a core dump in the working directory.
    with tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True) as scratch:
        done = process.run(
            [python, _LAUNCHER, payload, json.dumps(job)],
            timeout=timeout,
            env=environment,
            cwd=directory or Path(scratch),
            on_message=on_message,
            kept_characters=_OUTPUT_CHARACTERS,
            timeout_after=timeout_after,
        )

    reported = merge_messages(done.messages)
    stage = str(reported.get("stage", "starting Python"))
    outcome, detail = _outcome(done, reported, stage, timeout)
    hung_at_exit = outcome == "hung" and reported.get("outcome") == "passed"
    if hung_at_exit and may_hang_at_exit and done.code is not None:
        outcome = "passed"
        detail = _summary(done.messages, "Python hung at exit, after the work was done")
    devices = [message["build_device"] for message in done.messages if "build_device" in message]
    lines = [line for line in done.output.splitlines() if line.strip()]
    return Verdict(
        outcome,
        detail,
        stage,
        device=reported.get("device"),
        log="\n".join(lines)[-_LOG_CHARACTERS:],
        unkillable=done.code is None,
        messages=done.messages,
        output=done.output,
        devices=msgspec.convert(devices, tuple[BuildDevice, ...]),
    )


def merge_messages(messages: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the last value of each key that the payload sent about itself, and not about a workload."""
    reported: dict[str, Any] = {}
    for message in messages:
        if "workload" not in message:
            reported.update(message)
    return reported


def _outcome(
    done: process.Finished, reported: dict[str, Any], stage: str, timeout: float
) -> tuple[Outcome, str]:
    """Return the outcome and its detail, from what the payload reported and how its process ended."""
    claimed = reported.get("outcome")
    unclean_exit = "it passed, but Python could not exit cleanly"
    if claimed in ("failed", "wrong-results"):
        return reported["outcome"], str(reported.get("detail"))
    if claimed == "passed" and done.timed_out:
        return "hung", unclean_exit
    if claimed == "passed" and done.code:
        return "crashed", unclean_exit
    if done.timed_out:
        return "hung", f"no response for {timeout:g} s ({stage})"
    if done.crashed:
        return "crashed", f"{done.ending} ({stage})"
    if claimed == "passed":
        return "passed", _summary(done.messages)
    return "failed", f"{done.ending} ({stage}) {done.last_line}".strip()


def _summary(messages: Sequence[dict[str, Any]], *caveats: str) -> str:
    """Describe a passed proof: what it did, how exact it was, and any caveats."""
    errors = [message["error"] for message in messages if "check" in message]
    if not errors:
        return "; ".join(caveats)
    reported = merge_messages(messages)
    device = reported["device"]
    work = f"computed on {device}"
    if "first_loss" in reported:
        work = f"trained on {device}: loss {reported['first_loss']:.3f} to {reported['last_loss']:.3f}"
    parts = [f"{work}, within {max(errors):.0e} of the CPU's float64 numbers"]
    if "caveat" in reported:
        parts.append(reported["caveat"])
    slowdown = reported.get("slowdown") or 0
    if slowdown >= _NOTICEABLE_SLOWDOWN:
        speed = f"{slowdown:.1f} {_SLOWER}"
        if reported.get("busy"):
            speed += _WHILE_BUSY
        parts.append(speed)
    return "; but ".join([*parts, *caveats])


def describe_slowness(summary: str) -> str | None:
    """Return a warning if a passed proof's summary says that the card was slower than the CPU, else None."""
    found = re.search(rf"([\d.]+) {_SLOWER}({_WHILE_BUSY})?", summary)
    if not found:
        return None
    warning = f"This GPU was {found[1]} times slower than the CPU, so training on the CPU may be faster."
    if found[2]:
        return f"{warning} The machine was busy, so measure again with `gpudoctor bench` when it is idle."
    return f"{warning} `gpudoctor bench` compares the two."
