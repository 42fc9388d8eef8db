"""A framework that conda installed is never replaced. Its torch can still be proved and kept."""

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.environment.distributions import installed_in
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError
from gpudoctor.model.machine import Python
from gpudoctor.plan import BuildPlan, Rejection
from gpudoctor.resolve.resolution import Resolution


def conda_package(framework: str, python: Python, catalog: Catalog) -> str | None:
    """Return the name of the framework's distribution if conda installed it, else None."""
    installed = installed_in(python)
    for name in frameworks_by_name(catalog)[framework].framework.packages:
        if name in installed and installed[name].conda_owned:
            return name
    return None


def without_replacements(plan: BuildPlan) -> BuildPlan:
    """Return the plan with only the installed build, and with that only if it serves the best backend.

    Otherwise conda's CPU build would quietly train through Vulkan on a card that CUDA serves.
    """
    if plan.best is None:
        return plan
    routes = []
    rejected = list(plan.rejected)
    for route in plan.routes:
        candidate = route[0]
        is_installed = candidate.build.origin == "installed"
        if is_installed and candidate.backend == plan.best.backend:
            routes.append(route)
            continue
        reason = "It would replace a package that conda installed."
        if is_installed:
            reason = f"It is a worse way to use this machine. --backend {candidate.backend} asks for it."
        name = candidate.build.title
        rejected.append(Rejection(name, candidate.backend, "conda-owned", reason, candidate.framework))
    return replace(plan, routes=tuple(routes), rejected=tuple(rejected))


def require_untouched(resolution: Resolution, python: Python) -> None:
    """Raise AttemptError if a resolution would replace a package of conda's, even by the same version."""
    installed = installed_in(python)
    for name in (*resolution.replaced, *resolution.removed):
        if name in installed and installed[name].conda_owned:
            raise AttemptError("conflict", f"it would replace {name}, which conda installed")


def how_to_replace(framework: str, package: str, catalog: Catalog) -> str:
    """Return the advice for someone who needs another build than conda's."""
    conda_name = frameworks_by_name(catalog)[framework].framework.conda or package
    return (
        f"Choose another build with conda, or remove this one with `conda remove {conda_name}` and run this "
        "again, or run `python -m venv DIR` and pass --python DIR."
    )


def refusal(framework: str, package: str, catalog: Catalog) -> GpuDoctorError:
    """Return the error for a request that conda's build cannot serve."""
    return GpuDoctorError(
        f"conda installed this environment's {package}, and replacing it would damage the environment. "
        "gpudoctor keeps only a torch of conda's that suits the card and all that you ask for.",
        f"{how_to_replace(framework, package, catalog)} `gpudoctor check --deep` proves it as it is.",
    )
