"""Asks uv what a request would install, without asking the indexes the same again and again.

An application is resolved once for each build and each add-on. Many mirrors allow no caching, so each time uv
would fetch the pages and the metadata of hundreds of packages.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.index.client import Source
from gpudoctor.resolve.uv import Uv, UvRequest
from gpudoctor.resolve.uv_errors import UvError

_Release = tuple[str, str, Source | None]
"""A package, its version, and the source that it is tied to."""


class DryRuns:
    """Takes an answer from uv's cache only if the indexes have given each of its releases during this command."""

    def __init__(self, uv: Uv, application: Mapping[str, str]) -> None:
        """`application` has the versions that resolving the application alone has just given."""
        self._uv = uv
        self._has_application = bool(application)
        self._confirmed: set[_Release] = {(name, version, None) for name, version in application.items()}
        self._builds_asked: list[UvRequest] = []

    def would_install(self, python: Path, request: UvRequest) -> dict[str, str]:
        """Return the version of each package that the request would add or replace. Raises UvError."""
        if self._has_application and request.application and not self._uv.sources.settings.offline:
            with contextlib.suppress(UvError):  # only the indexes can tell that something does not exist
                self._ask_about_the_build(python, request)
                added = self._uv.would_install(python, request, from_cache=True)
                if all(self._is_confirmed(release) for release in _releases(added, request)):
                    return added
        return self._ask_the_indexes(python, request)

    def _ask_about_the_build(self, python: Path, request: UvRequest) -> None:
        build = replace(request, application=(), application_sources={}, constraints=(), excluded=())
        if build not in self._builds_asked:
            self._builds_asked.append(build)
            bounded = replace(build, constraints=request.constraints, excluded=request.excluded)
            self._ask_the_indexes(python, bounded)

    def _ask_the_indexes(self, python: Path, request: UvRequest) -> dict[str, str]:
        added = self._uv.would_install(python, request)
        self._confirmed.update(_releases(added, request))
        return added

    def _is_confirmed(self, release: _Release) -> bool:
        name, _, source = release
        comes_from_a_url = (name, "", source) in self._confirmed
        return comes_from_a_url or release in self._confirmed


def _releases(added: Mapping[str, str], request: UvRequest) -> list[_Release]:
    return [(name, version, request.pinned_sources.get(name)) for name, version in added.items()]
