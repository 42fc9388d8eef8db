"""The record of proofs on this machine, kept so that one that froze or crashed it is not run again."""

import datetime

import msgspec

from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.events import Outcome
from gpudoctor.model.machine import Backend, Machine
from gpudoctor.model.record import Record
from gpudoctor.system import storage
from gpudoctor.system.host import boot_id

_ENTRIES_KEPT = 40


class HistoryEntry(Record):
    """One proof."""

    name: str
    backend: Backend
    build: str
    """The exact build, and the variables that it ran with."""
    machine: str
    boot: str
    date: str
    outcome: Outcome | None = None
    """None while the proof runs, and for ever if it never came back."""
    detail: str = ""
    log: str = ""


class _HistoryFile(Record):
    attempts: tuple[HistoryEntry, ...]


def fingerprint(machine: Machine) -> str:
    """Return what a verdict depends on besides the build: the cards, the kernel and the drivers."""
    drivers = [machine.nvidia.driver, machine.amd.module, *(d.driver for d in machine.vulkan.devices)]
    drivers += [machine.system.macos, *(gpu.driver_version for gpu in machine.gpus)]
    cards = sorted({gpu.pci_id or gpu.name for gpu in machine.gpus})
    return "; ".join([*cards, machine.system.kernel or "", *sorted(set(filter(None, drivers)))])


def read_history(workspace: Workspace) -> list[HistoryEntry]:
    """Return the proofs on record, oldest first."""
    stored = storage.load(workspace.attempts, _HistoryFile)
    return list(stored.attempts) if stored else []


class History:
    """Reads and extends the record of proofs, for the machine as it is now."""

    def __init__(self, workspace: Workspace, machine: Machine) -> None:
        self._workspace = workspace
        self._machine = fingerprint(machine)
        self._entries = read_history(workspace)

    def objection(self, build: str) -> str | None:
        """Return why a build should not be tried again, going by its last proof, or None."""
        last = self._last_proof(build)
        if last is None:
            return None
        if last.outcome is None and last.boot != boot_id():
            return f"this machine froze or lost power while it was being proven on {last.date}"
        if last.outcome in ("crashed", "hung"):
            return f"it {last.outcome} here on {last.date}: {last.detail}"
        return None

    def begin(self, name: str, backend: Backend, build: str) -> None:
        """Record that a proof starts. It is saved at once, because a frozen machine writes nothing afterwards."""
        self._entries.append(
            HistoryEntry(name, backend, build, self._machine, boot_id(), datetime.date.today().isoformat())
        )
        self._save()

    def finish(self, outcome: Outcome, detail: str, log: str) -> None:
        """Record how the proof that was begun last has ended."""
        self._entries[-1] = msgspec.structs.replace(
            self._entries[-1], outcome=outcome, detail=detail, log=log
        )
        self._save()

    def abandon(self) -> None:
        """Forget the proof that was begun last: the user interrupted it, which says nothing of the build."""
        self._entries.pop()
        self._save()

    def _last_proof(self, build: str) -> HistoryEntry | None:
        for entry in reversed(self._entries):
            if entry.build == build and entry.machine == self._machine:
                return entry
        return None

    def _save(self) -> None:
        storage.save(self._workspace.attempts, _HistoryFile(tuple(self._entries[-_ENTRIES_KEPT:])))
