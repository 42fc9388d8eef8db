"""The install of one framework: resolve, stage, prove and commit each route in turn, until one works."""

from msgspec.structs import replace

from gpudoctor.environment.receipt import Receipt
from gpudoctor.install.addons import AddonConsent
from gpudoctor.install.commit import commit
from gpudoctor.install.conda_builds import how_to_replace, require_untouched
from gpudoctor.install.consent import Consent, SkippedError
from gpudoctor.install.context import InstallContext
from gpudoctor.install.job import Job
from gpudoctor.install.resolving import cpu_build_resolves, open_uv, resolve_route
from gpudoctor.install.route_queue import RouteQueue
from gpudoctor.install.stage import stage
from gpudoctor.install.system_check import check_system
from gpudoctor.install.verify import GpuUnavailableError, verify
from gpudoctor.install.verify_packages import finish_packages
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError
from gpudoctor.resolve.resolver import Resolver


def install_framework(
    job: Job, context: InstallContext, continues: bool = False, has_fallback: bool = False
) -> Receipt:
    """Install the first of a job's builds that passes its proof, and return its receipt.

    A build that fails leaves the environment as it was. `continues` says that the same command has just
    installed another framework, so that `undo` takes both back. `has_fallback` says that the last route is
    installed and proven already; then NothingBetterError is raised if the others are out of reach.
    """
    target = context.target
    log = context.log
    consent = Consent(job, context)
    with target.locked(), open_uv(job, context.reporter) as uv:
        target.download_python_if_needed(uv)
        objection = AddonConsent(context).objection
        resolver = Resolver(target.machine.python, job.request, uv, context.catalog, objection)
        routes = RouteQueue(job, consent, uv.sources, context, has_fallback)
        for route in routes:
            candidate = route[0]
            try:
                resolution = resolve_route(consent.allowed_builds(route), resolver, job, context)
                candidate = resolution.candidate
                require_untouched(resolution, target.machine.python)
                check_system(resolution, context)
                consent.confirm(resolution, routes.remaining)
                target.create_if_needed(uv)
                with stage(resolution, uv, context) as staged:
                    proven = verify(staged, context)
                    proven = replace(proven, packages=finish_packages(staged, job.request, uv, context))
                    passed_over = routes.passed_over(route, resolution)
                    receipt = commit(proven, job.request, passed_over, context, continues)
            except SkippedError as skipped:
                routes.note_skip(candidate, skipped)
            except AttemptError as error:
                routes.note_failure(route, candidate, error)
            except GpuUnavailableError as error:
                log.record_attempt(candidate, error.verdict.outcome, error.verdict.detail)
                raise
            else:
                log.record_attempt(candidate, "passed", proven.proof or "installed without a proof")
                return receipt
        cpu_would_help = consent.cpu_was_skipped and cpu_build_resolves(job, uv, context)
    raise _nothing_installed(job, cpu_would_help, context)


def _nothing_installed(job: Job, cpu_would_help: bool, context: InstallContext) -> GpuDoctorError:
    framework = job.request.framework
    hint = "`gpudoctor report` gathers the details."
    if cpu_would_help:
        hint += f" For {framework} without the GPU, add --backend cpu."
    if job.conda_package:
        hint += f" conda installed {job.conda_package}, so no other build was tried. "
        hint += how_to_replace(framework, job.conda_package, context.catalog)
    return GpuDoctorError(
        f"No build of {framework} could be installed. The environment's packages are unchanged.", hint
    )
