"""The routes that an export or a download may use."""

from collections.abc import Callable

from gpudoctor.catalog import Catalog
from gpudoctor.install.job import Job
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.plan import RouteCandidates
from gpudoctor.plan.pythons import better_python


def allowed_routes(
    job: Job, allow_resets: bool, note: Callable[[str], None], catalog: Catalog, in_image: bool = False
) -> list[RouteCandidates]:
    """Return the routes that are allowed, best first. A container's image has no system ROCm.

    Raises an error if there is none, or if they would leave a GPU unused without being asked to.
    """
    routes = []
    for route in job.plan.routes:
        if route[0].build.origin == "installed":  # no index is known to have it
            continue
        candidates = tuple(candidate for candidate in route if allow_resets or not candidate.risk)
        if candidates and not (in_image and candidates[0].build.route.system_rocm):
            routes.append(candidates)
    advice = _python_advice(job, catalog)
    if not routes or (routes[0][0].backend == "cpu" and job.wants_a_gpu):
        raise _no_route_error(job, advice)
    if advice:
        note(advice)
    return routes


def _python_advice(job: Job, catalog: Catalog) -> str | None:
    better = better_python(job.machine, job.request, job.plan, catalog)
    if better is None:
        return None
    return f"--python-version {better.versions[0]} would allow {better.candidate.build.title}."


def _no_route_error(job: Job, advice: str | None) -> GpuDoctorError:
    hints = [advice] if advice else []
    risky = [candidate for candidate in job.plan.candidates if candidate.risk]
    if risky:
        hints.append(f"--allow-resets takes {risky[0].build.title}, though {risky[0].risk}.")
    if any(candidate.backend == "cpu" for candidate in job.plan.candidates):
        hints.append("--backend cpu uses the CPU instead.")
    hints.append("`gpudoctor install --dry-run` lists all that was ruled out.")
    headline = f"No build of {job.request.framework} fits"
    if job.wants_a_gpu:
        headline += " this GPU"
    return GpuDoctorError(" ".join([f"{headline}.", *job.rejection_reasons()]), " ".join(hints))
