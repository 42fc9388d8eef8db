"""Finds the releases that the indexes have and the database lacks, and writes their entries as an overlay."""

import contextlib
import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpudoctor.catalog import Catalog, builds
from gpudoctor.catalog.builds import Build
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.catalog.schema import Line, Series, Span
from gpudoctor.catalog.tables import FORMAT, Tables
from gpudoctor.db.verify.claims import BuildClaim, runs_desktop_code
from gpudoctor.db.verify.listing import IndexReader, for_platform, named_pythons, required_glibc
from gpudoctor.index.client import File
from gpudoctor.index.session import FetchError
from gpudoctor.index.settings import PYPI
from gpudoctor.index.wheel_contents import Contents
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers, satisfies, series, within

_COMPANIONS_TRIED = 8


class Addition(Record):
    """One new release on one line and platform."""

    framework: str
    release: str
    line: str
    platform: str
    index: str
    series: Tables | None
    """None if the database knows the release."""
    entry: Tables | None
    """The line with its new span. None if a span covers the release as soon as it is known."""

    def as_json(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in ("framework", "release", "line", "platform", "index")}


def find_additions(
    claims: Sequence[BuildClaim],
    catalog: Catalog,
    reader: IndexReader,
    today: datetime.date,
    open_wheels: bool,
) -> list[Addition]:
    """Return the releases on the claims' indexes that are newer than those that the database has there."""
    finders = {}
    for name in frameworks_by_name(catalog):
        finders[name] = _ReleaseFinder(name, catalog, reader, today, open_wheels)
    found: dict[tuple[str, str, str], Addition] = {}
    answered = []
    for claim in _newest_claims(claims):
        with contextlib.suppress(FetchError):  # the checks have reported it
            for addition in finders[claim.build.framework.name].releases_after(claim):
                found.setdefault((addition.release, addition.line, claim.platform), addition)
            answered.append(claim)

    def is_partial(addition: Addition) -> bool:
        """Tell whether only some of PyPI's variants got this patch. Listing it would falsify the others' spans."""
        for claim in answered:
            line = claim.build.line
            all_on_pypi = addition.index == claim.index == line.index == PYPI
            is_variant = all_on_pypi and claim.build.framework.name == addition.framework
            lacks_it = (addition.release, line.name, claim.platform) not in found
            if is_variant and lacks_it and _covers(line.span, addition.release, claim.platform):
                return True
        return False

    return [addition for addition in found.values() if not is_partial(addition)]


def _newest_claims(claims: Sequence[BuildClaim]) -> list[BuildClaim]:
    """Return the newest claim for each index, platform and line."""
    newest = {}
    for claim in sorted(claims, key=lambda claim: numbers(claim.build.release)):
        build = claim.build
        # A pinned add-on, such as torchvulkan, decides its line's releases; a nightly has none.
        is_pinned = build.line.vendor_requires or any("==" in text for text in build.span.requires)
        is_nightly = build.is_nightly
        if is_pinned or is_nightly:
            continue
        # PyPI has one torch for a platform, which in time moves from line to line.
        name = build.line.name if claim.index == build.line.index else build.package
        newest[claim.index, claim.platform, name] = claim
    # A new series takes its Pythons from the first of these that has it.
    return sorted(newest.values(), key=lambda claim: (claim.index != PYPI, claim.platform != "linux-x86_64"))


def _covers(spans: Iterable[Span], release: str, platform: str) -> bool:
    return any(platform in span.platforms and within(release, span.release) for span in spans)


def as_overlay(additions: Iterable[Addition]) -> str:
    """Return the text of an overlay with these additions, or nothing if there are none."""
    sources = {}
    series_blocks = []
    entries_by_line: dict[str, list[Tables]] = {}
    ordered = sorted(additions, key=lambda addition: (addition.framework, numbers(addition.release)))
    if not ordered:
        return ""
    for addition in ordered:
        if addition.index != PYPI:
            sources[_source_key(addition.index)] = addition.index
        if addition.series:
            series_blocks.append(_toml_table("[[series]]", addition.series))
        if addition.entry:
            entries_by_line.setdefault(addition.line, []).append(addition.entry)

    blocks = [f"format = {FORMAT}"]
    if sources:
        blocks.append(_toml_table("[sources]", sources))
    blocks += dict.fromkeys(series_blocks)
    for entries in entries_by_line.values():
        line_fields = dict(entries[0])
        del line_fields["span"]
        blocks.append(_toml_table("[[line]]", line_fields))
        for entry in entries:
            blocks.append(_toml_table("[[line.span]]", entry["span"], indent="  "))
    return "\n\n".join(blocks) + "\n"


def _toml_table(header: str, fields: Tables, indent: str = "") -> str:
    return indent + f"\n{indent}".join([header, *_toml_assignments(fields)])


def _toml_assignments(fields: Tables) -> list[str]:
    return [f"{key} = {_toml_value(value)}" for key, value in fields.items()]


def _toml_value(value: Any) -> str:
    """Return a value on one line, as the database's files write it."""
    if isinstance(value, dict):
        return f"{{ {', '.join(_toml_assignments(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    return str(tomlkit.item(value).as_string())


def _source_key(index: str) -> str:
    if index == PYPI:
        return "pypi"
    parts = urlsplit(index)
    return "index-" + re.sub(r"\W+", "-", parts.netloc + parts.path).strip("-")


def _python_bound(files: Iterable[File]) -> str | None:
    pythons = named_pythons(files)
    if not pythons:
        return None
    return f">={pythons[0]},<3.{numbers(pythons[-1])[1] + 1}"


class _ReleaseFinder:
    """Finds one framework's new releases. `last` is always the newest claim that the database makes there."""

    def __init__(
        self, framework: str, catalog: Catalog, reader: IndexReader, today: datetime.date, open_wheels: bool
    ) -> None:
        self._framework = framework
        self._catalog = catalog
        self._reader = reader
        self._today = today
        self._open_wheels = open_wheels
        self._builds = builds.every_build(catalog)
        self._new_series: dict[str, Tables] = {}

        info = frameworks_by_name(catalog)[framework]
        self._known: dict[tuple[int, ...], tuple[dict[str, str], Series]] = {}
        for entry in info.series:
            for versions in entry.releases:
                self._known[numbers(versions[framework])] = (versions, entry)
        routes = {route.name for route in info.routes}
        self._lines = {line.name: line for line in catalog.db.line if line.route in routes}

    def releases_after(self, last: BuildClaim) -> Iterator[Addition]:
        """Yield the releases that the claim's index has, and the database does not list there."""
        files_by_version: dict[Version, list[File]] = {}
        for file in self._candidate_files(last):
            is_final = file.version.public == file.version.base_version
            if is_final and last.build.has_suffix_of(str(file.version)):
                files_by_version.setdefault(Version(file.version.public), []).append(file)
        on_line = []
        for platform, build in self._builds:
            if platform == last.platform and build.line.name == last.build.line.name:
                on_line.append(build.release)
        for version in sorted(files_by_version):
            if self._is_new(version, on_line, last):
                yield self._addition(str(version), files_by_version[version], last)

    def _candidate_files(self, last: BuildClaim) -> list[File]:
        # JAX's own wheel is for any platform and Python; jaxlib's tell which are served.
        in_step = (name for name in last.build.framework.in_step if "*" not in name)
        listed = self._reader.files(last.index, next(in_step, last.build.package))
        if last.build.route.cmake:
            return [file for file in listed if not file.tags]
        return for_platform(listed, last.platform)

    def _is_new(self, version: Version, on_line: list[str], last: BuildClaim) -> bool:
        if version.release in self._known:  # on PyPI, torch has then moved to another line
            return last.index != PYPI and version.release > max(map(numbers, on_line))
        # A later release, or a later patch of one on this line.
        patches = [numbers(release) for release in on_line if series(release) == series(str(version))]
        return version.release > max(patches, default=numbers(last.build.release))

    def _addition(self, release: str, files: list[File], last: BuildClaim) -> Addition:
        contents = Contents()
        if self._open_wheels and files[0].tags and not last.build.route.per_device:
            with contextlib.suppress(FetchError):
                contents = self._reader.contents(files[0])

        series_entry = None
        if numbers(release) not in self._known:
            if release not in self._new_series:
                self._new_series[release] = self._series_entry(release, files, last)
            series_entry = self._new_series[release]

        line, line_fields = self._line_for(contents, last)
        line_name = line_fields["name"]
        line_entry = None
        if line.name != line_name or not _covers(line.span, release, last.platform):
            line_entry = line_fields | {"span": self._span_entry(release, files, contents, last)}
        return Addition(
            self._framework, release, line_name, last.platform, last.index, series_entry, line_entry
        )

    def _line_for(self, contents: Contents, last: BuildClaim) -> tuple[Line, Tables]:
        """Return the line that a wheel belongs on, or else the nearest, and the keys that name or define it."""
        line = last.build.line
        suffix = contents.suffix
        if last.index == line.index or contents.backend != "cuda" or not suffix or not contents.runtime:
            return line, {"name": line.name}
        if suffix in self._lines:
            return self._lines[suffix], {"name": suffix}
        nearest = self._nearest_cuda_line(contents.runtime)
        url = f"{nearest.index.rpartition('/')[0]}/{suffix}"
        return nearest, {
            "name": suffix,
            "route": nearest.route,
            "index": url,
            "runtime": series(contents.runtime),
        }

    def _nearest_cuda_line(self, runtime: str) -> Line:
        routes = self._catalog.routes
        cuda_lines = [line for line in self._lines.values() if routes[line.route].backend == "cuda"]
        for line in cuda_lines:
            if numbers(line.runtime or "")[:1] == numbers(runtime)[:1]:
                return line
        return cuda_lines[0]

    def _span_entry(self, release: str, files: list[File], contents: Contents, last: BuildClaim) -> Tables:
        previous = last.build.span
        read_targets = self._targets(contents, last.build)
        span: Tables = {"release": f"=={release}", "platforms": [last.platform]}
        if read_targets or previous.targets:
            span["targets"] = read_targets or previous.targets
        if last.index != last.build.line.index:
            span["pypi"] = {last.platform: ""}
        for key, value in (("python", _python_bound(files)), ("glibc", required_glibc(files))):
            if value:
                span[key] = value
        if previous.local is not None:
            span["local"] = previous.local
        if previous.requires:
            span["requires"] = previous.requires
        if previous.vendor_packages:
            span["vendor_packages"] = previous.vendor_packages
        span["claim"] = self._claim_entry(last.index, all_read=bool(read_targets) or not previous.targets)
        return span

    def _targets(self, contents: Contents, previous: Build) -> list[str]:
        """Return the wheel's targets, and those Tegras of the previous build that can run its code."""
        targets = contents.plain_targets
        tegras = []
        for target in previous.targets:
            if target not in targets and runs_desktop_code(target, targets, self._catalog):
                tegras.append(target)
        return targets + tegras

    def _series_entry(self, release: str, files: list[File], last: BuildClaim) -> Tables:
        earlier = [known for known in self._known if known < numbers(release)]
        previous_versions, previous = self._known[max(earlier, default=numbers(last.build.release))]
        versions = {self._framework: release}
        all_read = True
        for name in last.build.companions:
            version = self._companion_version(name, previous_versions[name], release, last)
            versions[name] = version or previous_versions[name]
            if version is None:
                all_read = False

        entry: Tables = {"framework": self._framework, "releases": [versions]}
        is_patch = series(previous_versions[self._framework]) == series(release)
        if is_patch:
            entry["python"] = previous.python
            entry["glibc"] = previous.glibc
            if previous.numpy:
                entry["numpy"] = previous.numpy
        else:
            entry["python"] = _python_bound(files) or previous.python
            entry["glibc"] = required_glibc(files) or previous.glibc
        entry["claim"] = self._claim_entry(last.index, all_read)
        return entry

    def _companion_version(self, name: str, previous: str, release: str, last: BuildClaim) -> str | None:
        """Return the version of a companion that pins this release, or else the newest that accepts it."""
        if not self._open_wheels:
            return None
        pinned_release = last.build.pin(release)
        newest_accepting = None
        with contextlib.suppress(FetchError):
            for version, wheel in self._wheels_since(last.index, name, previous):
                bounds = self._bounds_on(last.build.package, wheel)
                if not all(satisfies(release, bound) or satisfies(pinned_release, bound) for bound in bounds):
                    continue
                if any("==" in str(bound) for bound in bounds):
                    return version
                newest_accepting = version
        return newest_accepting

    def _wheels_since(self, index: str, package: str, oldest: str) -> list[tuple[str, File]]:
        """Return a wheel for each of the first few final versions from `oldest` on."""
        wheels = {}
        for file in self._reader.wheels(index, package):
            if file.version.release >= numbers(oldest) and not file.version.is_prerelease:
                wheels[file.version.public] = file
        return sorted(wheels.items(), key=lambda item: numbers(item[0]))[:_COMPANIONS_TRIED]

    def _bounds_on(self, package: str, wheel: File) -> list[SpecifierSet]:
        requirements = self._reader.requirements(wheel)
        return [each.specifier for each in requirements if each.name == package and not each.marker]

    def _claim_entry(self, index: str, all_read: bool) -> Tables:
        """Return an entry's claim. It is only inferred if something was copied from the release before."""
        confidence = "documented" if all_read else "inferred"
        return {"sources": [_source_key(index)], "checked": self._today, "confidence": confidence}
