"""Takes back the last install from its backups, and keeps what later packages need."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.environment import transaction
from gpudoctor.environment.constraint_files import CONSTRAINTS_FILE, PIP_CONFIGURATION, USER_CONSTRAINTS
from gpudoctor.environment.hook import HOOK_PACKAGE
from gpudoctor.environment.later_work import PastChange, Reversal, plan_reversal
from gpudoctor.environment.transaction import Journal
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record

_PIP_FILES = frozenset((PIP_CONFIGURATION, CONSTRAINTS_FILE, USER_CONSTRAINTS))
_OBSTACLES_SHOWN = 5


class UndoPlan(Record):
    """What `undo` is about to do."""

    title: str
    """What the last install installed."""
    reversal: Reversal
    sources: dict[str, Path]
    """The backup that each entry comes from. An entry that it lacks is removed."""
    changes: tuple[Journal, ...]
    resets_hook: bool
    """The start-up hook has been given settings since the install, and they go with it."""


def plan_undo(workspace: Workspace, force: bool = False) -> UndoPlan:
    """Return how the last install would be taken back. The caller holds the lock.

    Raises GpuDoctorError if that would lose someone's changes or, without `force`, break a later package.
    """
    prefix = workspace.prefix
    changes = transaction.last_changes(workspace)
    if not changes:
        raise GpuDoctorError(f"There is no install to undo in {prefix}.")
    sources = _backup_of_each_entry(prefix, changes)
    change = _as_one_change(workspace, changes, sources)
    left_alone: frozenset[str] = frozenset()
    if change.modified & _PIP_FILES:  # They name each other, so they stay or go together.
        left_alone = _PIP_FILES
        change = replace(change, modified=change.modified - _PIP_FILES)

    reversal = plan_reversal(change, keep_needed=not force)
    if reversal.unexplained:
        names = transaction.entry_names(list(reversal.unexplained))
        raise GpuDoctorError(
            f"These have changed since the install, and undoing it would lose that: {names}.",
            "Nothing was changed. To get another build, run `gpudoctor install NAME==VERSION`.",
        )
    if reversal.obstacles and not force:
        raise GpuDoctorError(
            f"Undoing the install would break other packages. {describe_obstacles(reversal)}.",
            "Nothing was changed. Uninstall the later packages first, or add --force to undo it anyway.",
        )
    left_alone |= reversal.kept_entries
    sources = {entry: backup for entry, backup in sources.items() if entry not in left_alone}
    resets_hook = any(Path(entry).name == HOOK_PACKAGE for entry in change.modified)
    return UndoPlan(_title(changes), reversal, sources, changes, resets_hook)


def undo(workspace: Workspace, plan: UndoPlan) -> None:
    """Carry out a plan as one change of its own. The caller has held the lock since it was made."""
    prefix = workspace.prefix
    journal = transaction.plan_change(prefix, plan.sources, title="", earlier=())
    transaction.apply_change(workspace, journal, verify=lambda: None)
    for change in reversed(plan.changes):
        transaction.remove_empty_directories(prefix, change.new_folders)
    workspace.last_change.unlink()
    transaction.tidy(workspace)


def describe_obstacles(reversal: Reversal) -> str:
    """Return the first few things that an undo would break."""
    text = "; ".join(reversal.obstacles[:_OBSTACLES_SHOWN])
    if len(reversal.obstacles) > _OBSTACLES_SHOWN:
        text += "; and more"
    return text


def _title(changes: Iterable[Journal]) -> str:
    first, *others = [change.title for change in changes]
    if others:
        return f"{first} together with {' and '.join(others)}"
    return first


def _as_one_change(
    workspace: Workspace, changes: tuple[Journal, ...], sources: dict[str, Path]
) -> PastChange:
    prefix = workspace.prefix
    before = {}
    after: dict[str, Path] = {}
    for entry, backup in sources.items():
        if os.path.lexists(backup / entry):
            before[entry] = backup / entry
    for change in changes:
        for entry in change.outgoing:
            after.pop(entry, None)
        for entry in change.incoming:
            after[entry] = prefix / entry
    time_ns = workspace.last_change.stat().st_mtime_ns
    return PastChange(prefix, before, after, _modified_since(prefix, changes), time_ns)


def _backup_of_each_entry(prefix: Path, changes: Iterable[Journal]) -> dict[str, Path]:
    """Return, for each entry, the backup made by the first change that touched it."""
    backups: dict[str, Path] = {}
    for change in changes:
        backup = prefix / change.backup
        if not all(os.path.lexists(backup / entry) for entry in change.outgoing):
            raise GpuDoctorError(
                f"The backup {backup} is incomplete, so nothing was changed.",
                "Run `gpudoctor install` instead, with the framework and version that you want.",
            )
        for entry in transaction.entries_of(change):
            backups.setdefault(entry, backup)
    return backups


def _modified_since(prefix: Path, changes: Iterable[Journal]) -> frozenset[str]:
    """Return the entries that someone else has written, after the changes or between two of them.

    One that has only been deleted is not among them, since nothing of it can be lost.
    """
    expected: dict[str, str | None] = {}  # each entry's digest as the install left it
    modified = set()
    for change in changes:
        for entry in transaction.entries_of(change):
            if entry in expected and expected[entry] != change.old_digests.get(entry):
                modified.add(entry)
            expected[entry] = change.digests.get(entry)
    for entry, digest in expected.items():
        if transaction.digest_if_present(prefix / entry) not in (digest, None):
            modified.add(entry)
    return frozenset(modified)
