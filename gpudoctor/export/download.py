"""Finds every file that an offline install may need, and downloads them into a wheelhouse."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpudoctor.catalog import Catalog
from gpudoctor.export.routes import allowed_routes
from gpudoctor.export.wheelhouse import Wheelhouse, open_wheelhouse
from gpudoctor.index.archives import build_requirements
from gpudoctor.index.client import Wheel, file_name
from gpudoctor.index.download import total_size
from gpudoctor.index.settings import PYPI
from gpudoctor.install.job import Job
from gpudoctor.install.resolving import contact_sources
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError, Reporter
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers
from gpudoctor.plan import RouteCandidates
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.available import has_no_suffix, is_out_of_reach
from gpudoctor.resolve.cross_platform import EmptyEnvironment, libraries_of, resolve_on_any
from gpudoctor.resolve.outages import OutageError
from gpudoctor.resolve.resolution import Resolution


class Bundle(Record):
    """One route's build, and every file that installing it takes."""

    candidate: CandidateBuild
    job: Job
    wheels: tuple[Wheel, ...] = ()
    addon_archives: tuple[Wheel, ...] = ()
    """The source of add-ons. They are compiled against the build, with tools that are among its `wheels`."""
    indexes: dict[str, str] = {}
    """The index of each package that is the vendor's."""
    libraries: tuple[str, ...] = ()
    environment: EmptyEnvironment | None = None
    problem: str | None = None
    """Why the build is not available."""
    is_outage: bool = False
    """A server has failed, so the build may well exist."""
    is_stand_in: bool = False
    """It is PyPI's CUDA build, in place of the CPU's."""

    @property
    def files(self) -> tuple[Wheel, ...]:
        return (*self.wheels, *self.addon_archives)


class Downloader:
    """One `gpudoctor download`: first `find` for each framework, then `fill`."""

    def __init__(
        self, environments: Sequence[EmptyEnvironment], reporter: Reporter, catalog: Catalog
    ) -> None:
        self._environments = environments
        self._sources = environments[0].sources
        for environment in environments:  # a server that fails does so for every platform
            environment.sources.broken = self._sources.broken
        self._reporter = reporter
        self._catalog = catalog
        self._bundles: list[Bundle] = []
        self.builds: list[dict[str, Any]] = []
        """The state of each build, as `--json` gives it."""
        self.failed: list[str] = []
        """The names of the builds that were found, but could not be downloaded."""

    def find(self, job: Job, allow_resets: bool) -> None:
        """Find what each of a framework's routes needs. Only metadata is downloaded."""
        routes = allowed_routes(job, allow_resets, self._reporter.note, self._catalog)
        contact_sources(self._sources, [route[0] for route in routes], job.request, self._reporter)
        bundles = [self._find_bundle(route, job) for route in routes]
        self._bundles += bundles
        self.builds += map(self._as_json, bundles)

    def require_usable_build(self, job: Job) -> None:
        """Raise an error if nothing was found for a framework, or only a CPU build where a GPU is wanted.

        A server's failure is no reason to take a worse build, so that is an error too.
        """
        framework = job.request.framework
        self._raise_if_better_build_had_outage(framework)
        backends = set()
        for bundle in self._bundles:
            if bundle.candidate.framework == framework and not bundle.problem:
                backends.add(bundle.candidate.backend)
        if backends - {"cpu"} or (backends and not job.wants_a_gpu):
            return
        wanted = f"{framework} for the GPU" if job.wants_a_gpu else framework
        hint = "Check the network, or name a mirror with --mirror."
        if backends:
            hint += " --backend cpu uses the CPU instead."
        raise GpuDoctorError(f"No build of {wanted} is available. Nothing was downloaded.", hint)

    def _raise_if_better_build_had_outage(self, framework: str) -> None:
        for bundle in self._bundles:
            if bundle.candidate.framework != framework:
                continue
            if not bundle.problem:
                return
            if bundle.is_outage:
                raise GpuDoctorError(
                    f"{bundle.candidate.build.title} could not be found, because a server or the connection "
                    "failed. Nothing was downloaded.",
                    "Run this again later, name another source with --mirror, or choose another build with --backend.",
                )

    def total_bytes(self) -> int:
        """Return the size of all the files, each counted once."""
        wheels: set[Wheel] = set()
        for bundle in self._bundles:
            wheels.update(bundle.files)
        return total_size(list(wheels), self._sources.client)

    def fill(self, directory: Path) -> int:
        """Download all that was found, and return the bytes fetched. One build's failure stops no other."""
        with open_wheelhouse(directory, self._sources.client, self._reporter.download) as wheelhouse:
            for bundle, state in zip(self._bundles, self.builds, strict=True):
                if bundle.problem:
                    continue
                try:
                    paths = self._download_from_any_source(bundle, wheelhouse)
                except AttemptError as error:
                    state["problem"] = error.detail
                    self.failed.append(state["name"])
                    self._reporter.note(f"failed: {state['name']}: {error.detail}")
                else:
                    state["ready"] = True
                    state["files"] = [path.relative_to(directory).as_posix() for path in paths]
            self._download_pip(wheelhouse)
        return wheelhouse.fetched_bytes

    def _find_bundle(self, route: RouteCandidates, job: Job) -> Bundle:
        self._reporter.step(f"Looking for {route[0].build.title}")
        libraries = self._shared_libraries(route[0])
        try:
            environment, resolution = self._resolve_from_any_source(route, job, libraries)
            wheels = environment.wheels_of(resolution, self._reporter.note)
            archives = environment.archives_to_compile(resolution)
        except AttemptError as error:
            return Bundle(route[0], job, problem=error.detail, is_outage=isinstance(error, OutageError))
        candidate = resolution.candidate
        for choice in candidate.addons:
            if choice.is_missing:
                self._reporter.note(f"{candidate.build.title} comes without {choice.name}: {choice.detail}")
        if candidate.build != route[0].build and is_out_of_reach(route[0], self._sources):
            self._reporter.note(
                f"{candidate.build.title} is used instead of {route[0].build.title}, whose index cannot be reached."
            )
        indexes = {}
        for name in resolution.uv_request.pinned_sources:
            if candidate.index_of(name) != PYPI:
                indexes[name] = candidate.index_of(name)
        libraries = libraries_of(resolution.added, self._catalog)
        is_stand_in = resolution.available.stand_in
        return Bundle(
            candidate,
            job,
            tuple(wheels),
            tuple(archives),
            indexes,
            libraries,
            environment,
            is_stand_in=is_stand_in,
        )

    def _resolve_from_any_source(
        self, route: RouteCandidates, job: Job, libraries: Sequence[str]
    ) -> tuple[EmptyEnvironment, Resolution]:
        """Resolve a route, leaving out each source that fails to deliver, as an install would."""
        while True:
            try:
                return resolve_on_any(self._environments, route, job.request, libraries)
            except OutageError as error:
                if not self._give_up_source(error):
                    raise

    def _give_up_source(self, error: OutageError) -> bool:
        """Leave out the source that has failed. Return whether that is new, so that another may be found."""
        is_new = error.mark_source_broken(self._sources)
        if is_new:
            self._reporter.note(f"A download from {error.source} failed. Looking for the same build again.")
        return is_new

    def _download_from_any_source(self, bundle: Bundle, wheelhouse: Wheelhouse) -> list[Path]:
        """Fetch a build's files. If its source lists it but does not deliver it, take the same build elsewhere."""
        try:
            return self._download(bundle, wheelhouse)
        except AttemptError as error:
            of_the_build = {pin.name for pin in bundle.candidate.pins}
            failed = [wheel for wheel in wheelhouse.failed if wheel.file.package in of_the_build]
            if not failed:
                raise
            self._give_up_source(OutageError(bundle.candidate, error.detail, source=failed[0].source))
            other = self._find_bundle((bundle.candidate,), bundle.job)
            if other.problem or other.is_stand_in or failed[0] in other.wheels:
                raise
        return self._download_from_any_source(other, wheelhouse)

    def _shared_libraries(self, candidate: CandidateBuild) -> tuple[str, ...]:
        """Return the GPU libraries of an earlier framework's build on the same runtime."""
        runtime = candidate.build.shared_runtime
        for bundle in self._bundles:
            if runtime and bundle.candidate.build.shared_runtime == runtime and not bundle.problem:
                return bundle.libraries
        return ()

    def _as_json(self, bundle: Bundle) -> dict[str, Any]:
        return {
            "name": bundle.candidate.build.title,
            "framework": bundle.candidate.framework,
            "backend": bundle.candidate.backend,
            "files": [file_name(wheel.file.url) for wheel in bundle.files],
            "bytes": total_size(bundle.files, self._sources.client),
            "ready": False,
            "problem": bundle.problem,
        }

    def _download(self, bundle: Bundle, wheelhouse: Wheelhouse) -> list[Path]:
        """Fetch a build's files. A source archive is built where it is installed, so its tools come along."""
        self._reporter.step(f"Downloading {bundle.candidate.build.title}")
        paths = wheelhouse.add(bundle.wheels, self._ambiguous_packages(bundle, wheelhouse))
        tool_paths = []
        for wheel, path in zip(bundle.wheels, paths, strict=True):
            if wheel.file.tags is not None or bundle.environment is None:
                continue
            tools = build_requirements(path)
            if tools:
                tool_paths += wheelhouse.add(bundle.environment.wheels_for(tools))
        return paths + tool_paths + wheelhouse.add(bundle.addon_archives)

    def _ambiguous_packages(self, bundle: Bundle, wheelhouse: Wheelhouse) -> dict[str, str]:
        """Return the index of each vendor's package that could be taken for another build's, such as `triton`.

        The framework goes with them, since an install looks for the rest where it found that.
        """
        from_general_indexes = set()
        for other in self._bundles:
            from_general_indexes |= {wheel.file.package for wheel in other.wheels} - other.indexes.keys()
        names = set()
        for wheel in bundle.wheels:
            name = wheel.file.package
            if name in bundle.indexes and (
                name in from_general_indexes or wheelhouse.has_other_file_named_like(wheel)
            ):
                names.add(name)
        if names or has_no_suffix(bundle.candidate.build):
            names.update(pin.name for pin in bundle.candidate.pins)
        return {name: url for name, url in bundle.indexes.items() if name in names}

    def _download_pip(self, wheelhouse: Wheelhouse) -> None:
        """Add what a new environment starts with. It can do without, so a failure here is no error."""
        environment = self._environments[0]
        packages = ["pip"]
        if numbers(environment.python.version) < (3, 12):
            packages += ["setuptools", "wheel"]
        try:
            wheels = environment.wheels_for(packages)
        except AttemptError:
            return
        try:
            wheelhouse.add(wheels)
        except AttemptError as error:
            self._reporter.note(f"Leaving out pip, which a new environment does not need: {error.detail}.")
