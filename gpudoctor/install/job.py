"""Plans an install: for each framework, the target, the sources, the builds, and any fault in their way."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.diagnose.preflight import preflight_findings
from gpudoctor.index.settings import Settings, read_settings
from gpudoctor.install import conda_builds
from gpudoctor.install.application import (
    note_other_pythons,
    project_bounds,
    pythons_against_the_recipe,
    read_application,
    with_recipe,
)
from gpudoctor.install.arguments import Arguments, sort_arguments
from gpudoctor.install.request import (
    loosen_soft_limits,
    make_requests,
    with_file_options,
    with_local_constraints,
    with_requirements,
)
from gpudoctor.install.requirements import Requirements
from gpudoctor.install.system_python import require_changeable
from gpudoctor.install.target import avoid_system_python, location_of
from gpudoctor.install.unlisted import with_unlisted_builds
from gpudoctor.model.application import ApplicationProblem
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Reporter
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Machine
from gpudoctor.model.record import Record
from gpudoctor.model.request import Options, Request
from gpudoctor.plan import BuildPlan, plan
from gpudoctor.plan.addons import named_packages, planned_choices, unusable_addons, with_addons
from gpudoctor.plan.shared_runtime import align_runtimes
from gpudoctor.system.host import user_environment

_REASONS_SHOWN = 4
_LIBRARIES_NAMED = 3


class Job(Record):
    """The planned install of one framework."""

    machine: Machine
    request: Request
    settings: Settings
    plan: BuildPlan
    location: Path
    """The environment's directory, which may not exist yet."""
    findings: tuple[Finding, ...]
    faults: tuple[Finding, ...]
    """The findings that stop the install, because no wheel can fix them."""
    conda_package: str | None = None
    """The framework's distribution, if conda installed it."""

    @property
    def wants_a_gpu(self) -> bool:
        return bool(self.machine.gpus) and self.request.backend != "cpu"

    def rejection_reasons(self) -> list[str]:
        """Return the first few reasons for ruling builds out, without those that go without saying."""
        reasons = []
        if self.request.nightly and not self.plan.routes:
            reasons.append("The vendors' indexes gave no nightly build for this machine.")
        for rejection in sorted(self.plan.rejected, key=lambda each: each.cause != "version-excluded"):
            is_obvious = not self.request.backend and rejection.cause in ("wrong-vendor-build", "no-gpu")
            if not is_obvious and rejection.reason not in reasons:
                reasons.append(rejection.reason)
        return reasons[:_REASONS_SHOWN]


def prepare(
    machine: Machine,
    packages: Sequence[str],
    options: Options,
    reporter: Reporter,
    catalog: Catalog,
    *,
    foreign: bool = False,
) -> list[Job]:
    """Return a job for each framework that the user asks for. It changes nothing.

    A plan for a `foreign` machine owes nothing to this one's environment or settings.
    """
    if foreign:
        settings = settings_for(None, options)
        variables = machine.variables
    else:
        if not options.system:
            machine = replace(machine, python=avoid_system_python(machine.python, catalog))
        settings = settings_for(machine.python.prefix, options)
        variables = user_environment()
    packages, options = with_recipe(packages, options, machine, reporter, catalog)
    arguments = sort_arguments(packages, catalog)
    requirements = read_application(arguments, options, machine, catalog)
    if options.requirements and requirements == Requirements():
        reporter.note(
            f"No package is listed in {' or '.join(map(str, options.requirements))} for this machine."
        )
    requirements.unsupported_pythons.extend(pythons_against_the_recipe(machine))
    if not foreign and _leaves_the_version_open(arguments, options):
        requirements.limits.extend(project_bounds(machine, options, reporter, catalog))
    requests = make_requests(arguments.frameworks, requirements, options, machine.python, variables, catalog)
    if options.system and not foreign:
        require_changeable(machine, [request.framework for request in requests], catalog)
    return plan_jobs(machine, requests, requirements, settings, reporter, catalog, foreign=foreign)


def _leaves_the_version_open(arguments: Arguments, options: Options) -> bool:
    """Tell whether the user names no version, and no application that could name one."""
    names_a_version = options.nightly or any(Requirement(word).specifier for word in arguments.frameworks)
    names_a_project = options.requirements or options.editable or arguments.files or arguments.application
    return not (names_a_version or names_a_project)


def settings_for(prefix: str | None, options: Options) -> Settings:
    """Read pip's and uv's settings for an environment, and add the options' sources."""
    find_links = tuple(map(str, options.find_links))
    return read_settings(prefix, find_links, tuple(options.mirrors), options.offline)


def plan_jobs(
    machine: Machine,
    requests: Sequence[Request],
    requirements: Requirements,
    settings: Settings,
    reporter: Reporter,
    catalog: Catalog,
    *,
    foreign: bool = False,
) -> list[Job]:
    """Return the jobs that install some frameworks together with an application's requirements."""
    if not foreign:
        requests = [with_local_constraints(each, machine.python, settings, catalog) for each in requests]
    if requirements.left_out:
        left_out = _listed_briefly(requirements.left_out)
        reporter.note(
            f"Leaving out what is tied to one GPU build, because gpudoctor chooses the build: {left_out}."
        )
    if requirements.not_on_pypi:
        reporter.note(
            "Leaving out these conda packages, whose names on PyPI are not known: "
            f"{', '.join(requirements.not_on_pypi)}. "
            "If one is a Python package, add its name on PyPI to this command."
        )
    note_other_pythons(requirements, machine.python.version, reporter)
    requests = with_requirements(requests, requirements, catalog)
    requests = _with_named_addons(requests, requirements, machine, catalog)
    settings = with_file_options(settings, requirements.options)
    if requirements.overrides:
        settings = replace(settings, uv=settings.uv | {"override-dependencies": requirements.overrides})
    if not foreign:
        requests = [with_unlisted_builds(machine, each, settings, reporter, catalog) for each in requests]
    return make_jobs(machine, requests, settings, reporter, catalog)


def _listed_briefly(left_out: Sequence[str]) -> str:
    """Return the names as a list. A lock file has a dozen of NVIDIA's libraries, which are only counted."""
    names = list(dict.fromkeys(left_out))
    libraries = [name for name in names if name.startswith("nvidia-")]
    if len(libraries) > _LIBRARIES_NAMED:
        names = [f"{len(libraries)} nvidia-* packages", *(name for name in names if name not in libraries)]
    return ", ".join(names)


def _with_named_addons(
    requests: Sequence[Request], requirements: Requirements, machine: Machine, catalog: Catalog
) -> list[Request]:
    """Tell each request of the add-ons that the requirements name."""
    origins = dict(requirements.origins)
    # A requirement of `triton` is left out as part of the build, but on Windows no build brings it.
    if machine.system.os == "windows" and "triton" in requirements.left_out:
        origins.setdefault("triton", "the requirements")
    requests = [*requests[:-1], replace(requests[-1], origins=origins)]
    return [with_addons(request, origins, catalog) for request in requests]


def make_jobs(
    machine: Machine,
    requests: Sequence[Request],
    settings: Settings,
    reporter: Reporter,
    catalog: Catalog,
    location: Path | None = None,
) -> list[Job]:
    """Return the jobs for complete requests, with builds that can share one environment."""
    loosened = [loosen_soft_limits(machine, request, reporter, catalog) for request in requests]
    aligned = align_runtimes(machine, loosened, catalog)
    return [make_job(machine, request, settings, catalog, location) for request in aligned]


def make_job(
    machine: Machine,
    request: Request,
    settings: Settings,
    catalog: Catalog,
    location: Path | None = None,
) -> Job:
    """Rank the builds for one request, and find the faults of the machine that stand in their way."""
    build_plan = plan(machine, request, catalog)
    findings = tuple(preflight_findings(machine, request, build_plan, catalog))
    backend = request.backend
    if build_plan.candidates:
        backend = build_plan.candidates[0].backend
    has_no_gpu_route = not request.backend and backend in ("cpu", None)
    faults = []
    for finding in findings:
        if backend in finding.blocks or (finding.blocks and has_no_gpu_route):
            faults.append(finding)
    location = location or location_of(machine.python)
    conda_package = conda_builds.conda_package(request.framework, machine.python, catalog)
    if conda_package and not machine.described:
        build_plan = conda_builds.without_replacements(build_plan)
    return Job(machine, request, settings, build_plan, location, findings, tuple(faults), conda_package)


def as_if_installed_in_turn(jobs: Sequence[Job], catalog: Catalog) -> list[Job]:
    """Return jobs that count on the frameworks before them, for a plan that installs nothing.

    The application comes with the last framework, and would otherwise bring PyPI's build of the others.
    """
    *earlier, last = jobs
    if not (earlier and last.request.application):
        return list(jobs)
    provided: list[str] = []
    routes = last.plan.routes
    for job in earlier:
        provided += frameworks_by_name(catalog)[job.request.framework].members
        torch = job.plan.best if job.request.framework == DEFAULT_FRAMEWORK else None
        if torch and torch.addon_host:
            choices = planned_choices(last.request, torch.addon_host, catalog)
            routes = tuple(
                tuple(replace(each, addon_host=torch.addon_host, addons=choices) for each in route)
                for route in routes
            )
    request = replace(last.request, provided=tuple(provided))
    return [*earlier, replace(last, request=request, plan=replace(last.plan, routes=routes))]


def check_preconditions(job: Job, catalog: Catalog) -> None:
    """Raise an error if the job cannot succeed, whatever is downloaded."""
    if job.faults:
        raise GpuDoctorError(
            f"Installing a package cannot fix this: {job.faults[0].title}. Nothing was downloaded.",
            "Apply the fix above, then run this again.",
        )
    problem = application_problem(job, catalog)
    if problem:
        raise problem.as_error()
    framework = job.request.framework
    if not job.plan.routes:
        if job.conda_package:
            raise conda_builds.refusal(framework, job.conda_package, catalog)
        raise GpuDoctorError(
            " ".join([f"No build of {framework} fits.", *job.rejection_reasons()]),
            "--dry-run lists every build that was ruled out.",
        )


def application_problem(job: Job, catalog: Catalog) -> ApplicationProblem | None:
    """Return why no build can serve: a named application such as vllm cannot work here, or does not resolve."""
    hosts = [candidate.addon_host for route in job.plan.routes for candidate in route if candidate.addon_host]
    named = named_packages(job.request, catalog)
    for choice in unusable_addons(job.request, hosts, catalog):
        addon = catalog.addons.find(choice.name)
        if addon and addon.is_application and addon.name in named:
            reason = choice.detail.removesuffix(f" {addon.instead}")
            message = f"{addon.name} cannot work on this machine: {reason} Nothing was downloaded."
            return ApplicationProblem(message, addon.instead)
    return job.request.resolved.problem
