"""`gpudoctor clean`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from gpudoctor.cli import options, output
from gpudoctor.cli.commands.undo import existing_workspace
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Question
from gpudoctor.text import format_size

if TYPE_CHECKING:
    from gpudoctor.run.cache import CachedEnvironment


def clean(python: options.Python = None, yes: options.Yes = False, as_json: options.Json = False) -> None:
    """Free the space that the backup for `undo` and the environments of `run` take."""
    from gpudoctor.cli.views.progress import Terminal

    workspace = existing_workspace(python)
    terminal = Terminal(yes)
    answers: list[bool] = []

    def confirm(question: str) -> bool:
        answers.append(terminal.confirm(Question("clean", question)))
        return answers[-1]

    freed = 0
    if workspace:
        freed = _clean_backups(workspace, confirm)
    environments = _clean_cache(confirm)
    if answers and not any(answers):
        raise GpuDoctorError("Cancelled. Nothing was changed.")
    deleted_sizes = [entry["bytes"] for entry in environments if entry["deleted"]]
    freed += sum(deleted_sizes)
    if output.emit({"freed_bytes": freed, "environments": environments}):
        return
    if freed or deleted_sizes:
        output.print_stdout(f"Deleted {format_size(freed)}. `uv cache clean` frees the downloads too.")
    else:
        output.print_stdout("There is nothing to clean.")


def _clean_backups(workspace: Workspace, confirm: Callable[[str], bool]) -> int:
    """Delete the backups if the user agrees, and return the bytes freed."""
    from gpudoctor.environment import transaction

    with transaction.exclusive_access(workspace):
        size = transaction.backup_bytes(workspace)
        question = f"Delete {format_size(size)} of backups in {workspace.folder}? `undo` needs them."
        if size == 0 or not confirm(question):
            return 0
        transaction.delete_backups(workspace)
        return size


def _clean_cache(confirm: Callable[[str], bool]) -> list[dict[str, Any]]:
    """Delete the idle environments of `run` if the user agrees, and return all of them as JSON."""
    from gpudoctor.run.cache import Cache

    cache = Cache()
    entries = cache.entries()
    _list_environments(entries, cache.environments)
    idle = [entry for entry in entries if not entry.in_use]
    size = format_size(sum(entry.bytes for entry in idle))
    deleted = []
    if idle and confirm(f"Delete {size} of environments? `run` builds them again."):
        for entry in idle:
            if cache.remove(Path(entry.path)):
                deleted.append(entry)
    if deleted:
        cache.forget_fast_paths()
    return [asdict(entry) | {"deleted": entry in deleted} for entry in entries]


def _list_environments(entries: list["CachedEnvironment"], directory: Path) -> None:
    if entries:
        output.print_stderr(f"`gpudoctor run` keeps these in {directory}:")
    for entry in entries:
        description = "unfinished"
        if entry.build:
            description = f"{entry.build}, made for {entry.program}"
        if entry.in_use:
            description += " (in use, so it stays)"
        output.print_stderr(f"  {Path(entry.path).name}  {format_size(entry.bytes):>8}  {description}")
