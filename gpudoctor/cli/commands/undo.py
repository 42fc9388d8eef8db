"""`gpudoctor undo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpudoctor.cli import options, output, views
from gpudoctor.db.load import load_catalog
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Python

if TYPE_CHECKING:
    from gpudoctor.environment.undo import UndoPlan

Force = Annotated[bool, typer.Option("--force", help="Also remove what later packages need.")]


def undo(
    python: options.Python = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
    dry_run: options.DryRun = False,
    force: Force = False,
) -> None:
    """Reverse the last install, and keep what later packages need. Nothing is downloaded."""
    from gpudoctor.environment import transaction
    from gpudoctor.environment import undo as undoing

    target = options.examine(python).python
    workspace = _workspace_of(target)
    if workspace is None:
        raise GpuDoctorError(
            "gpudoctor has installed nothing in this environment.", "Name another with --python."
        )
    with transaction.exclusive_access(workspace):
        plan = undoing.plan_undo(workspace, force)
        _show_plan(plan, to_stdout=dry_run and not as_json)
        if not dry_run:
            # Scripts run this command without --yes, so only a terminal is asked.
            must_ask = output.at_terminal() and not yes
            if must_ask and not output.ask("Undo it?", default=True):
                raise GpuDoctorError("Cancelled. Nothing was changed.")
            undoing.undo(workspace, plan)
            _update_guard(target)
    reversal = plan.reversal
    output.emit(
        {
            "undone": plan.title,
            "environment": str(workspace.prefix),
            "dry_run": dry_run,
            "removed": reversal.removed,
            "restored": reversal.restored,
            "kept": reversal.kept,
            "broken": reversal.obstacles,
        }
    )
    if as_json:
        return
    if dry_run:
        output.print_stdout("This was a dry run, so nothing was changed.", "dim")
    else:
        output.print_stdout(
            f"Undid the install of {plan.title} in {workspace.prefix}. Packages: {len(reversal.removed)} removed, "
            f"{len(reversal.restored)} restored, {len(reversal.kept)} kept."
        )


def existing_workspace(python: str | None) -> Workspace | None:
    """Return the workspace of the environment that `--python` means, if gpudoctor has worked there."""
    return _workspace_of(options.examine(python).python)


def _workspace_of(target: Python) -> Workspace | None:
    if target.prefix is None:
        return None
    workspace = Workspace(Path(target.prefix))
    return workspace if workspace.folder.is_dir() else None


def _show_plan(plan: "UndoPlan", to_stdout: bool) -> None:
    reversal = plan.reversal
    rows = []
    for label, packages in (("  remove", reversal.removed), ("  restore", reversal.restored)):
        if packages:
            rows.append((label, ", ".join(f"{name} {version}" for name, version in packages.items())))
    if plan.resets_hook:
        rows.append(("  remove", "the start-up hook's later settings, such as those of `gpudoctor tune`"))
    rows += [("  keep", f"{name}: {reason}") for name, reason in reversal.kept.items()]
    rows += [("  break", obstacle) for obstacle in reversal.obstacles]
    show = output.print_stdout if to_stdout else output.print_stderr
    show(f"To undo the install of {plan.title}:", "bold")
    show(views.labelled(rows or [("  restore", "only gpudoctor's own files")]))


def _update_guard(target: Python) -> None:
    """Make the pip guard fit the packages that are back. The one from the backup may be of the older kind."""
    from gpudoctor.install import guard_repair
    from gpudoctor.probes import python as python_probe

    catalog = load_catalog()
    restored = python_probe.probe(Path(target.executable or ""), catalog)
    if guard_repair.needs_repair(restored):
        guard_repair.repair_guard(restored, catalog)
