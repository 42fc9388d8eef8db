"""Checks that what depends on a proven build, or lives beside it, still works."""

import functools
from collections.abc import Callable
from pathlib import Path

from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.environment.receipt import current_receipts
from gpudoctor.install.context import InstallContext
from gpudoctor.install.stage import StagedBuild
from gpudoctor.model.events import AttemptError
from gpudoctor.proof import Verdict, prove, try_imports

_Test = Callable[[Path], Verdict]
"""Something to run in an interpreter."""


def check_side_effects(staged: StagedBuild, context: InstallContext) -> None:
    """Raise AttemptError if the staged build breaks something. What was broken before does not count."""
    resolution = staged.resolution
    _check_front_ends(staged, context)
    if staged.candidate.build.package in resolution.replaced:
        _check_extensions(staged, context)
    if resolution.replaced or resolution.removed or resolution.overwritten:
        _check_other_frameworks(staged, context)


def _check_front_ends(staged: StagedBuild, context: InstallContext) -> None:
    candidate = staged.candidate
    for front_end in candidate.front_ends:
        context.reporter.step(f"Proving: {front_end.name} on {candidate.framework}")
        verdict = prove(
            staged.clone.python,
            candidate.backend,
            {},
            payload=front_end.payload,
            provider=candidate.framework,
            timeout=context.options.timeout,
        )
        if verdict.outcome != "passed":
            raise AttemptError(verdict.outcome, f"with {front_end.name}, {verdict.detail}", verdict.log)


def _check_extensions(staged: StagedBuild, context: InstallContext) -> None:
    """Import the framework's compiled dependants, which can break beside a new build whatever they declare."""
    resolution = staged.resolution
    framework = staged.candidate.build.framework
    to_be_compiled = [choice.name for choice in staged.candidate.addons if choice.action == "compile"]
    part_of_the_install = {*resolution.added, *resolution.uv_request.pinned_sources, *to_be_compiled}
    for name, distribution in staged.clone.distributions().items():
        if name in part_of_the_install or not any(distribution.requires("", framework.packages)):
            continue
        modules = distribution.compiled_modules
        if modules:
            test = _import_test(context, framework.module, *modules)
            _require_no_regression(f"{name} {distribution.version}", "import", test, staged, context)


def _check_other_frameworks(staged: StagedBuild, context: InstallContext) -> None:
    """Prove the other frameworks again. One that was never proved is only imported: it might hang the card."""
    python = context.target.machine.python
    receipts = current_receipts(python)
    for name, installed in python.installed.items():
        if name == staged.candidate.framework:
            continue
        framework = frameworks_by_name(context.catalog)[name].framework
        title = f"{installed.package} {installed.version}"
        receipt = receipts.get(name)
        if receipt is None or receipt.proof is None:
            _require_no_regression(title, "import", _import_test(context, framework.module), staged, context)
            continue
        route = context.catalog.routes.get(receipt.candidate.get("route", ""))
        proof = functools.partial(
            prove,
            backend=receipt.backend,
            accept={},
            payload=framework.payload,
            provider=route.provider if route else "",
            timeout=context.options.timeout,
        )
        _require_no_regression(title, "pass its proof", proof, staged, context)


def _import_test(context: InstallContext, *modules: str) -> _Test:
    return functools.partial(try_imports, modules=modules, timeout=context.options.timeout)


def _require_no_regression(
    title: str, action: str, test: _Test, staged: StagedBuild, context: InstallContext
) -> None:
    """Raise AttemptError if a test fails in the clone, and passes in the environment as it is."""
    context.reporter.step(f"Checking that {title} can still {action}")
    after = test(staged.clone.python)
    if after.outcome == "passed":
        return
    before = test(context.target.interpreter)
    if before.outcome == "passed":
        raise AttemptError("conflict", f"{title} would no longer {action}: {after.detail}", after.log)
