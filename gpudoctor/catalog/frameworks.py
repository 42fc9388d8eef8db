"""One framework's share of the database: its packages, releases and routes."""

import functools
from typing import TYPE_CHECKING

from gpudoctor.catalog.schema import Framework, Route, Series
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.record import Record

if TYPE_CHECKING:
    from gpudoctor.catalog import Catalog


class FrameworkInfo(Record):
    """A framework with its releases and routes."""

    framework: Framework
    series: tuple[Series, ...]
    """Oldest first."""
    routes: tuple[Route, ...]
    """Best first."""

    @property
    def name(self) -> str:
        return self.framework.name

    @property
    def releases(self) -> list[dict[str, str]]:
        """For each release, oldest first, the versions of the framework and of its companions."""
        return [release for series in self.series for release in series.releases]

    @property
    def companions(self) -> list[str]:
        """The packages that are compiled against it and released with it."""
        return [name for name in self.series[-1].releases[0] if name != self.name]

    @property
    def members(self) -> tuple[str, ...]:
        """Its own distributions and its companions."""
        return (*self.framework.packages, *self.companions)

    def key_of(self, package: str) -> str | None:
        """Return a distribution's key in a release. All the framework's own go by the framework's name."""
        if package in self.framework.packages:
            return self.name
        if package in self.companions:
            return package
        return None

    def is_plugin(self, package: str) -> bool:
        """Return whether a distribution belongs to one build of the framework, and leaves with it."""
        return matches_any(package, (*self.framework.plugins, *self.framework.in_step))


@functools.cache
def frameworks_by_name(catalog: "Catalog") -> dict[str, FrameworkInfo]:
    """Return the frameworks, in the order in which they are installed together."""
    frameworks = {}
    for framework in catalog.db.framework:
        series = tuple(entry for entry in catalog.db.series if entry.framework == framework.name)
        routes = tuple(route for route in catalog.db.route if route.framework == framework.name)
        frameworks[framework.name] = FrameworkInfo(framework, series, routes)
    return frameworks


def framework_of_package(package: str, catalog: "Catalog") -> FrameworkInfo | None:
    """Return the framework that a distribution is a build or a companion of."""
    for info in frameworks_by_name(catalog).values():
        if info.key_of(package):
            return info
    return None
