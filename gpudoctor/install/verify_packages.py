"""Proves the application's packages beside a proven build. Their failures never count against the build."""

from msgspec.structs import replace

from gpudoctor.environment.dependencies import needed_by
from gpudoctor.environment.distributions import installed_in
from gpudoctor.install.addons import compile_addons
from gpudoctor.install.context import InstallContext
from gpudoctor.install.package_proofs import (
    PackageTest,
    is_local_project,
    prove_package,
    prove_packages,
    tests_for,
)
from gpudoctor.install.stage import StagedBuild
from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.request import Request
from gpudoctor.plan.addons import brings_packages, named_packages
from gpudoctor.resolve.uv import Uv


def finish_packages(
    staged: StagedBuild, request: Request, uv: Uv, context: InstallContext
) -> dict[str, PackageVerdict]:
    """Compile what has to be compiled, and return a verdict on each add-on and each package that the user named.

    Raises GpuDoctorError if a package that works in the environment would stop working.
    """
    if not brings_packages(request):
        return {}
    failed_builds = compile_addons(staged, uv, context)
    verdicts = _prove(staged, request, context)
    for choice in staged.candidate.addons:
        if choice.action == "left-out" or choice.action == "not-installed":
            verdicts.setdefault(choice.name, PackageVerdict(choice.action, choice.detail))
    verdicts |= failed_builds

    named = named_packages(request, context.catalog)
    for name, verdict in verdicts.items():
        verdicts[name] = replace(verdict, named=name in named)
        if verdict.is_faulty:
            context.reporter.note(f"{name} does not work: {verdict.detail}")
    return verdicts


def _prove(staged: StagedBuild, request: Request, context: InstallContext) -> dict[str, PackageVerdict]:
    installed = staged.clone.distributions()
    added = [name for name in staged.resolution.added if name in installed]
    chosen = [choice.package or choice.name for choice in staged.candidate.addons]
    projects = [name for name in added if is_local_project(installed[name])]
    tests = tests_for(
        [*chosen, *needed_by(request.application, installed), *added],
        [*named_packages(request, context.catalog), *projects],
        installed,
        context.catalog,
    )
    if not context.options.verify:
        return {
            test.name: PackageVerdict("untested", "proofs are switched off", test.version) for test in tests
        }

    host = staged.candidate.addon_host
    verdicts = prove_packages(
        staged.clone.python,
        host.backend if host else staged.candidate.backend,
        tests,
        context.options.timeout,
        lambda name: context.reporter.step(f"Proving: {name}"),
    )
    for test in tests:
        if verdicts[test.name].is_faulty:
            _refuse_regression(test, verdicts[test.name], context)
    return verdicts


def _refuse_regression(test: PackageTest, verdict: PackageVerdict, context: InstallContext) -> None:
    """Stop the install if a package that fails in the clone works in the environment as it is."""
    python = context.target.machine.python
    addon = context.catalog.addons.find(test.name)
    names = addon.names if addon else (test.name,)
    may_have_hung_the_gpu = verdict.status == "hung"
    if not installed_in(python).keys() & set(names):
        return
    if not may_have_hung_the_gpu:
        context.reporter.step(f"Checking whether {test.name} works as it is")
        backend = python.torch.backend if python.torch else "cpu"
        if prove_package(context.target.interpreter, backend, test, context.options.timeout).is_faulty:
            return
    raise GpuDoctorError(
        f"{test.name} is installed, and would not work after this install: {verdict.detail}. Nothing was changed.",
        f"Uninstall {test.name} first, or install into a new environment with --python DIR.",
    )
