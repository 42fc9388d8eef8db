"""Changes an environment by a journalled list of renames, so that any interruption can be rolled back."""

import contextlib
import hashlib
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.environment import later_work, moves
from gpudoctor.environment.workspace import DIRECTORY_NAME, BusyError, Workspace, file_in_use_error
from gpudoctor.model.record import Record
from gpudoctor.system import storage
from gpudoctor.system.storage import files_below

_NAMES_SHOWN = 12


class Journal(Record):
    """One change to an environment. Every path is relative to the environment."""

    title: str
    backup: str
    outgoing: tuple[str, ...]
    """The entries that move from the environment to `backup`, first."""
    incoming: dict[str, str]
    """The entries that then move to the environment, each from the directory named."""
    new_folders: tuple[str, ...]
    digests: dict[str, str] = {}
    """What each incoming entry looked like, to tell later whether someone has changed it."""
    old_digests: dict[str, str] = {}
    earlier: tuple["Journal", ...] = ()
    """The changes that the same command made before this one, oldest first. `undo` takes them back too."""


@contextlib.contextmanager
def exclusive_access(workspace: Workspace) -> Iterator[str | None]:
    """Lock an environment, and roll back any change that was interrupted. All recovery starts here.

    Yields a notice for the user if there was such a change. Raises BusyError if the lock is taken.
    """
    with workspace.locked():
        moves.finish_interrupted_move(workspace)
        notice = _recover(workspace)
        if notice:
            tidy(workspace)
        yield notice


def recover_if_idle(workspace: Workspace) -> str | None:
    """Recover an environment before reading it, and return the notice. A running install is left alone."""
    if not workspace.journal.exists():
        return None
    try:
        with exclusive_access(workspace) as notice:
            return notice
    except BusyError:
        return None


def commit(
    workspace: Workspace,
    source: Path,
    entries: Iterable[str],
    title: str,
    verify: Callable[[], None],
    continues: bool = False,
) -> None:
    """Replace `entries` by those in `source`, removing the ones that it lacks. All of it happens, or none.

    `verify` runs when everything is in place, and may raise to have it all rolled back.
    A change that `continues` the last one is undone with it.
    """
    earlier = last_changes(workspace) if continues else ()
    journal = plan_change(workspace.prefix, dict.fromkeys(entries, source), title, earlier)
    apply_change(workspace, journal, verify)


def tidy(workspace: Workspace) -> None:
    """Delete the stage, and every backup that neither a journal nor `undo` needs."""
    if workspace.journal.exists():
        return
    needed = {workspace.prefix / change.backup for change in last_changes(workspace)}
    for directory in _stage_and_backups(workspace):
        if directory not in needed:
            storage.remove_tree(directory)
    # Windows keeps every hard link of a library that is loaded. A later call deletes what is renamed here.
    with contextlib.suppress(OSError):
        if workspace.stage.exists():
            workspace.stage.rename(workspace.folder / _unique_name("backup"))


def delete_backups(workspace: Workspace) -> None:
    """Free the space that `undo` needs. The caller holds the lock."""
    workspace.last_change.unlink(missing_ok=True)
    tidy(workspace)


def backup_bytes(workspace: Workspace) -> int:
    """Return the size of the backups, and of a stage that a killed install left."""
    total = 0
    for directory in _stage_and_backups(workspace):
        for _, status in files_below(directory):
            total += status.st_size
    return total


def plan_change(
    prefix: Path, sources: Mapping[str, Path], title: str, earlier: tuple[Journal, ...]
) -> Journal:
    """Return the journal of a change that takes each entry from its source, or removes it if that lacks it."""
    incoming = {}
    digests = {}
    old_digests = {}
    new_directories: set[str] = set()
    for entry, source in sorted(sources.items()):
        if os.path.lexists(prefix / entry):
            old_digests[entry] = _digest(prefix / entry)
        if os.path.lexists(source / entry):
            incoming[entry] = str(source.relative_to(prefix))
            digests[entry] = _digest(source / entry)
            new_directories.update(_missing_parents(prefix, entry))
    return Journal(
        title=title,
        backup=f"{DIRECTORY_NAME}/{_unique_name('backup')}",
        outgoing=tuple(old_digests),
        incoming=incoming,
        new_folders=tuple(sorted(new_directories, reverse=True)),
        digests=digests,
        old_digests=old_digests,
        earlier=earlier,
    )


def _missing_parents(prefix: Path, entry: str) -> list[str]:
    return [str(parent) for parent in Path(entry).parents if not (prefix / parent).exists()]


def apply_change(workspace: Workspace, journal: Journal, verify: Callable[[], None]) -> None:
    """Carry out a planned change, or roll it back if a step or `verify` raises."""
    prefix = workspace.prefix
    # Or a power cut soon after the install would leave empty files under the new names.
    storage.sync_trees(prefix / source / entry for entry, source in journal.incoming.items())
    storage.save(workspace.journal, journal)
    try:
        for entry in journal.outgoing:
            moves.move(workspace, prefix / entry, prefix / journal.backup / entry)
        for entry, source in journal.incoming.items():
            moves.move(workspace, prefix / source / entry, prefix / entry)
        verify()
        for directory in {(prefix / entry).parent for entry in entries_of(journal)}:
            storage.sync_directory(directory)
    except BaseException as error:
        _roll_back(workspace, journal)
        if sys.platform == "win32" and isinstance(error, PermissionError):
            raise file_in_use_error(prefix, f"{error.filename} cannot be moved: {error.strerror}") from error
        raise
    # With this rename the change counts.
    storage.rename_with_retry(os.replace, workspace.journal, workspace.last_change)
    storage.sync_directory(workspace.folder)


def _recover(workspace: Workspace) -> str | None:
    """Settle an interrupted change, if there is one, and return what became of it.

    It is rolled back, except for what the packages that were installed since then need.
    """
    journal = storage.load(workspace.journal, Journal)
    if journal is None:
        return None
    prefix = workspace.prefix
    interrupted = f"An earlier {'install' if journal.title else 'undo'} was interrupted"
    reversal = later_work.plan_reversal(_as_past_change(workspace, journal))
    old_ones_are_out = all(os.path.lexists(prefix / journal.backup / entry) for entry in journal.outgoing)
    must_go_forward = bool(reversal.obstacles or reversal.needed_entries)

    if reversal.unexplained or (must_go_forward and not old_ones_are_out):
        # Someone has repaired it by hand. Putting the old files back would mix them with the repair.
        kept = workspace.folder / Path(journal.backup).name.replace("backup", "interrupted")
        about_backup = ""
        if (prefix / journal.backup).exists():
            moves.move(workspace, prefix / journal.backup, kept)
            about_backup = f" The files that it had removed are in {kept}."
        workspace.journal.unlink()
        changed = entry_names(list(reversal.unexplained or reversal.later))
        return (
            f"{interrupted}, and {changed} changed afterwards, so {prefix} has been left as it is, which may be "
            f"incomplete.{about_backup} `gpudoctor check --deep` tests what is there."
        )
    if reversal.obstacles:
        _move_in_the_rest(workspace, journal, journal.incoming.keys() - reversal.foreign_entries)
        storage.rename_with_retry(os.replace, workspace.journal, workspace.last_change)
        return (
            f"{interrupted}. It has been completed in {prefix} and not undone, because "
            f"{reversal.obstacles[0]}. `gpudoctor check --deep` tests it."
        )
    _move_in_the_rest(workspace, journal, reversal.needed_entries)
    _roll_back(workspace, _without(journal, reversal.kept_entries))
    notice = f"{interrupted}. {prefix} has been restored to what it was before"
    if reversal.later:
        notice += f", apart from what was installed since: {entry_names(list(reversal.later))}"
    if reversal.kept:
        notice += f". Kept: {later_work.describe_kept(reversal.kept)}"
    return f"{notice}."


def _as_past_change(workspace: Workspace, journal: Journal) -> later_work.PastChange:
    """Return where the entries of an interrupted change are now, and which ones someone else has written."""
    prefix = workspace.prefix
    before = {}
    for entry in journal.outgoing:
        backup = prefix / journal.backup / entry
        before[entry] = backup if os.path.lexists(backup) else prefix / entry
    after = {}
    for entry, source in journal.incoming.items():
        origin = prefix / source / entry
        after[entry] = origin if os.path.lexists(origin) else prefix / entry
    modified = set()
    for entry in entries_of(journal):
        known_states = (None, journal.digests.get(entry), journal.old_digests.get(entry))
        if digest_if_present(prefix / entry) not in known_states:
            modified.add(entry)
    time_ns = workspace.journal.stat().st_mtime_ns
    return later_work.PastChange(prefix, before, after, frozenset(modified), time_ns)


def _move_in_the_rest(workspace: Workspace, journal: Journal, entries: Iterable[str]) -> None:
    """Bring in those of these entries that an interrupted change had not reached."""
    prefix = workspace.prefix
    for entry in sorted(journal.incoming.keys() & set(entries)):
        origin = prefix / journal.incoming[entry] / entry
        if os.path.lexists(origin) and not os.path.lexists(prefix / entry):
            moves.move(workspace, origin, prefix / entry)


def _without(journal: Journal, entries: frozenset[str]) -> Journal:
    outgoing = tuple(entry for entry in journal.outgoing if entry not in entries)
    incoming = {entry: source for entry, source in journal.incoming.items() if entry not in entries}
    return replace(journal, outgoing=outgoing, incoming=incoming)


def _roll_back(workspace: Workspace, journal: Journal) -> None:
    """Reverse a change. Each step looks at where the entry is now, so this may be interrupted and run again."""
    moves.finish_interrupted_move(workspace)
    prefix = workspace.prefix
    backup = prefix / journal.backup
    for entry in reversed(journal.incoming):
        origin = prefix / journal.incoming[entry] / entry
        has_moved = os.path.lexists(prefix / entry) and not os.path.lexists(origin)
        old_one_is_in_place = entry in journal.outgoing and not os.path.lexists(backup / entry)
        if has_moved and not old_one_is_in_place:
            moves.move(workspace, prefix / entry, origin)
    for entry in reversed(journal.outgoing):
        if not os.path.lexists(backup / entry):
            continue
        if os.path.lexists(prefix / entry):  # a copy of it, put there since the interruption
            moves.move(workspace, prefix / entry, workspace.folder / _unique_name("displaced") / entry)
        moves.move(workspace, backup / entry, prefix / entry)
    remove_empty_directories(prefix, journal.new_folders)
    workspace.journal.unlink()


def last_changes(workspace: Workspace) -> tuple[Journal, ...]:
    """Return what the last install did, oldest first."""
    last = storage.load(workspace.last_change, Journal)
    if last is None or not last.title:  # an undo has no title
        return ()
    return (*last.earlier, replace(last, earlier=()))


def entries_of(journal: Journal) -> list[str]:
    return sorted({*journal.outgoing, *journal.incoming})


def _stage_and_backups(workspace: Workspace) -> list[Path]:
    return [workspace.stage, *workspace.folder.glob("backup-*")]


def _unique_name(kind: str) -> str:
    return f"{kind}-{uuid.uuid4().hex[:8]}"


def entry_names(entries: list[str]) -> str:
    """Return the first few entries' names, for a message."""
    names = ", ".join(Path(entry).name for entry in entries[:_NAMES_SHOWN])
    if len(entries) > _NAMES_SHOWN:
        names += " and more"
    return names


def _digest(path: Path) -> str:
    listing = [(name, status.st_size, status.st_mtime_ns) for name, status in files_below(path)]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]


def digest_if_present(path: Path) -> str | None:
    return _digest(path) if os.path.lexists(path) else None


def remove_empty_directories(prefix: Path, directories: Iterable[str]) -> None:
    for directory in directories:
        with contextlib.suppress(OSError):  # it has been put to other use
            (prefix / directory).rmdir()
