"""The commit step: moves a staged build, with its receipt and pip guard, into the environment."""

import functools
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.environment import transaction
from gpudoctor.environment.receipt import Receipt, receipt_path
from gpudoctor.install.context import InstallContext
from gpudoctor.install.pip_guard import write_pip_guard
from gpudoctor.install.receipt import make_receipt
from gpudoctor.install.verify import ProvenBuild
from gpudoctor.model.events import AttemptError
from gpudoctor.model.fallback import PassedOver
from gpudoctor.model.request import Request
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.proof import prove
from gpudoctor.system import storage


def commit(
    proven: ProvenBuild,
    request: Request,
    passed_over: tuple[PassedOver, ...],
    context: InstallContext,
    continues: bool,
) -> Receipt:
    """Replace the environment's changed entries by the clone's, and return the receipt.

    Raises AttemptError, with the environment as it was, if the build does not import in its final place.
    """
    staged = proven.staged
    candidate = staged.candidate
    clone = staged.clone
    target = context.target
    receipt = make_receipt(staged.resolution, request, clone.distributions(), target.machine, proven.proof)
    receipt = replace(receipt, passed_over=passed_over, fixes=proven.fixes, package_verdicts=proven.packages)
    if proven.verdict:
        receipt = replace(receipt, capabilities=proven.verdict.capabilities)
    clone.write(str(receipt_path(Path(), candidate.framework)), storage.encode(receipt))
    outdated_files = write_pip_guard(clone, staged.resolution.available, receipt, context)

    context.reporter.step("Moving it into place")
    check = functools.partial(_import_in_place, candidate, context)
    entries = clone.changed_entries() | outdated_files
    transaction.commit(target.workspace, clone.root, entries, candidate.build.title, check, continues)
    return receipt


def _import_in_place(candidate: CandidateBuild, context: InstallContext) -> None:
    if not context.options.verify:
        return
    context.reporter.step(f"Importing {candidate.framework} in its final place")
    verdict = prove(
        context.target.interpreter,
        candidate.backend,
        {},
        payload=candidate.build.framework.payload,
        provider=candidate.build.route.provider,
        train=False,
        timeout=context.options.timeout,
    )
    if verdict.outcome != "passed":
        raise AttemptError(verdict.outcome, f"once in place, {verdict.detail}", verdict.log)
