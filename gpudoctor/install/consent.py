"""What the user is asked during an install, and what is skipped when the answer is no."""

from collections.abc import Sequence
from typing import cast

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.builds import installed_targets
from gpudoctor.environment.history import History
from gpudoctor.install.context import InstallContext
from gpudoctor.install.job import Job
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Candidate, Outcome, Proposal, Question
from gpudoctor.plan import RouteCandidates
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.plan.fit import Fit, fit
from gpudoctor.resolve.available import build_key
from gpudoctor.resolve.resolution import Resolution


class SkippedError(Exception):
    """A route is not tried: the user does not want it, or it has crashed on this machine before."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause
        self.reason = reason


class Consent:
    """Asks the questions of one framework's install, and remembers the answers."""

    def __init__(self, job: Job, context: InstallContext) -> None:
        self._job = job
        self._context = context
        self._ask = context.reporter.confirm
        self._agreed_to_install = False
        self._last_proposed: Candidate | None = None
        self._may_mask = dict.fromkeys(_masked_already(job), True)
        self._build_to_keep = _installed_build_that_fits(job, context.catalog)
        self.cpu_was_skipped = False

    def allowed_builds(self, route: RouteCandidates) -> RouteCandidates:
        """Return the builds of a route that the user allows. Raises SkippedError if there is none."""
        best = route[0]
        self._confirm_risk(best)
        self._confirm_cpu(best)
        self._confirm_step_down(best)
        self._ask_about_masks(best)
        allowed = []
        for candidate in route:
            masks_are_allowed = all(self._may_mask.get(mask) for mask in candidate.startup.masks.items())
            risk_is_allowed = best.risk or not candidate.risk
            if masks_are_allowed and risk_is_allowed:
                allowed.append(candidate)
        if not allowed:
            variables = " and ".join(best.startup.masks)
            raise SkippedError("variable-in-the-way", f"it cannot work with {variables} as set")
        return tuple(allowed)

    def confirm(self, resolution: Resolution, later: Sequence[CandidateBuild]) -> None:
        """Show a resolved build, and ask whether to try it. Raises SkippedError if it is not to be tried.

        One yes covers all the routes; only changes to other packages are asked about again. `later` are the
        builds that are tried if this one fails.
        """
        self._skip_if_it_failed_before(resolution)
        candidate = cast(Candidate, resolution.as_json())
        if candidate == self._last_proposed:  # its download is tried again
            return
        self._last_proposed = candidate
        fallbacks = tuple(other.build.title for other in later if other.gpus and not other.risk)
        self._context.reporter.proposal(Proposal(candidate, resolution.replaced, fallbacks))
        if not self._agreed_to_install:
            if not self._ask(Question("install", "Go ahead?")):
                raise GpuDoctorError("Cancelled. Nothing was changed.")
            self._agreed_to_install = True
        elif resolution.collateral:
            names = " and ".join(resolution.collateral)
            if not self._ask(Question("collateral", f"This build also upgrades {names}. Go ahead?")):
                raise SkippedError("conflict", f"it would upgrade {names}")

    def accepts_lesser_build(self, problem: str) -> bool:
        """Ask whether to go on to a worse build, although nothing speaks against the better one itself."""
        return self._ask(Question("lesser", f"{problem} Install the next best build for now?"))

    def note_failure(self, candidate: CandidateBuild, outcome: Outcome) -> None:
        """Note that a build failed. If the installed one failed its proof, replacing it loses nothing."""
        was_run = outcome not in ("unavailable", "conflict")
        if was_run and candidate.build.is_installed(self._job.machine.python):
            self._build_to_keep = None

    def _confirm_risk(self, candidate: CandidateBuild) -> None:
        if not candidate.risk:
            return
        question = Question("risk", f"{candidate.build.title} may work, but {candidate.risk}. Try it?")
        if not self._ask(question):
            raise SkippedError("risky", f"{candidate.risk} (--allow-resets tries it)")

    def _confirm_cpu(self, candidate: CandidateBuild) -> None:
        if candidate.backend != "cpu" or not self._job.wants_a_gpu:
            return
        text = f"No build runs on the GPU. Install {candidate.framework} for the CPU alone?"
        if not self._ask(Question("cpu", text)):
            self.cpu_was_skipped = True
            raise SkippedError("cpu-not-wanted", "it would leave the GPU unused")

    def _confirm_step_down(self, candidate: CandidateBuild) -> None:
        """Ask before a generic build replaces a vendor's, so that an index's outage does not cost that."""
        build = candidate.build
        is_generic = not build.targets and not build.route.cmake
        if not (self._build_to_keep and is_generic):
            return
        text = (
            f"{self._build_to_keep} is installed and should run on this GPU. Replace it with {build.title}?"
        )
        if not self._ask(Question("step-down", text)):
            self.cpu_was_skipped |= candidate.backend == "cpu"
            reason = f"it would replace {self._build_to_keep} (--backend {candidate.backend} does that)"
            raise SkippedError("step-down", reason)

    def _ask_about_masks(self, candidate: CandidateBuild) -> None:
        title = candidate.build.title
        for name, value in candidate.startup.masks.items():
            if (name, value) not in self._may_mask:
                text = f"{name}={value!r} is set, and would break {title}. Ignore it inside this environment?"
                self._may_mask[name, value] = self._ask(Question("mask", text))

    def _skip_if_it_failed_before(self, resolution: Resolution) -> None:
        candidate = resolution.candidate
        if self._context.options.retry or candidate.backend == "cpu":
            return
        target = self._context.target
        objection = History(target.workspace, target.machine).objection(build_key(resolution.available))
        if objection:
            self.note_failure(candidate, "crashed")
            raise SkippedError("failed-before", f"{objection} (--retry tries it again)")


def _masked_already(job: Job) -> list[tuple[str, str]]:
    """Return the variables, with their values, that an earlier install was allowed to mask."""
    installed = job.machine.python.installed.get(job.request.framework)
    if installed is None or installed.startup is None:
        return []
    return list(installed.startup.masks.items())


def _installed_build_that_fits(job: Job, catalog: Catalog) -> str | None:
    """Return the name of the installed build, if it is a vendor's and has code for the card."""
    machine = job.machine
    installed = machine.python.installed.get(job.request.framework)
    if installed is None or job.request.backend or not job.plan.cards:
        return None
    is_a_vendors = any(vendor.backend == installed.backend for vendor in catalog.db.vendor)
    if not is_a_vendors:
        return None
    targets = installed_targets(job.request.framework, machine.python, machine.system, catalog)
    if not isinstance(fit(targets, job.plan.cards[0], machine, catalog), Fit):
        return None
    return f"{installed.package} {installed.version}"
