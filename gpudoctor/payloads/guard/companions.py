"""Steers pip to the torchvision or torchaudio that was compiled for the installed torch.

PyPI's would install beside any torch of the right release, and then fail to import.
"""

from __future__ import annotations

import functools
import importlib
import os
from pathlib import Path
from typing import Any, Iterator

from . import builds, report_failure, say


class CompanionFinder:
    """Narrows what pip finds for a companion. It looks in other places only when pip asks for that package."""

    def __init__(self, guarded: list[dict[str, Any]], pins: dict[str, str]) -> None:
        self.wanted: dict[str, str] = {}
        self.chosen: dict[str, str] = {}
        """The version to which each companion's files were narrowed."""
        self._build_of: dict[str, dict[str, Any]] = {}
        self._found: dict[str, list[Any]] = {}
        self._unmatched: set[str] = set()
        for build in guarded:
            for name, version in build["companions"].items():
                if name not in pins:
                    self.wanted[name] = version
                    self._build_of[name] = build

    def attach(self, finder: Any) -> None:
        """Take over the search for the companions from pip's `PackageFinder`."""
        finder.find_all_candidates = functools.partial(self._find_all, finder, finder.find_all_candidates)

    def explain(self, installed: set[str]) -> None:
        """Say where each companion among the packages that pip took came from."""
        for name in sorted(installed & self._found.keys()):
            package = self._build_of[name]["package"]
            if name in self._unmatched:
                say(
                    f"warning: {name} {self.wanted[name]}, which matches your {package}, was not found, so pip took "
                    f"another build. That may fail to import. `gpudoctor install {name}` installs a matching pair."
                )
            else:
                say(f"pip was given {name} {self.chosen[name]}, which matches your {package}.")

    def _find_all(self, finder: Any, find_all_candidates: Any, project_name: str) -> Any:
        candidates = find_all_candidates(project_name)
        if project_name not in self.wanted:
            return candidates
        if project_name not in self._found:
            try:
                self._found[project_name] = self._narrow(project_name, candidates, finder)
            except Exception as error:
                report_failure(error)
                del self.wanted[project_name]
                return candidates
        return self._found[project_name]

    def _narrow(self, name: str, candidates: list[Any], finder: Any) -> list[Any]:
        """Return the matching build's files, or else those of the same release, or else all."""
        wanted = self.wanted[name]
        for found in self._search(name, candidates, finder):
            matching = _with_version(found, wanted) or _same_series_and_build(found, wanted)
            if matching:
                self.chosen[name] = str(max(each.version for each in matching))
                return matching
        self._unmatched.add(name)
        release = wanted.partition("+")[0]
        same_release = _with_version(candidates, release)
        if same_release:
            self.chosen[name] = release
        return same_release or candidates

    def _search(self, name: str, candidates: list[Any], finder: Any) -> Iterator[list[Any]]:
        """Yield the files in each place: pip's own sources, the install's directories, then its pages."""
        yield candidates
        build = self._build_of[name]
        link_class = importlib.import_module("pip._internal.models.link").Link
        evaluator = finder.make_link_evaluator(name)
        for directory in build["directories"]:
            path = Path(os.path.normpath(os.path.join(builds.SITE_PACKAGES, directory)))
            links = [link_class(file.as_uri()) for file in path.glob("*.whl")]
            yield finder.evaluate_links(evaluator, links)
        may_use_the_network = bool(finder.index_urls)  # --no-index leaves none
        if may_use_the_network:
            for page in build["pages"].get(name, ()):
                link = link_class(page)
                if finder._link_collector.session.is_secure_origin(link):
                    yield finder.process_project_url(link, evaluator)


def _with_version(candidates: list[Any], version: str) -> list[Any]:
    return [each for each in candidates if str(each.version) == version]


def _same_series_and_build(candidates: list[Any], version: str) -> list[Any]:
    release, _, suffix = version.partition("+")
    series = release.rpartition(".")[0] + "."
    return [
        each for each in candidates if each.version.local == suffix and str(each.version).startswith(series)
    ]
