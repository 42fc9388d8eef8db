"""Turns a failure of uv into one line that names the package at fault. uv's own text is logged for --verbose."""

import itertools
import logging
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from packaging.version import Version

from gpudoctor.model.record import Record
from gpudoctor.resolve.uv_errors import NOT_FETCHED, UvError, failed_package
from gpudoctor.resolve.uv_explanation import Explanation, Need, Obstacle, Releases, Unusable, read_explanation

_LOGGER = logging.getLogger(__name__)
_WORDING: dict[Obstacle, str] = {
    "no-wheel": "has no wheel for this machine and Python",
    "unknown": "is on no index",
    "unreadable": "has metadata that cannot be read",
    "offline": "is in no local source",
    "yanked": "has been withdrawn by its authors",
    "no-release": "matches no release",
}
_MINOR_OBSTACLES = ("yanked", "no-release")
"""uv also states these about the gaps between the releases that it has tried."""
_LONGEST_CAUSE = 200


class Reason(Record):
    """Why uv failed."""

    text: str
    """A clause, without a full stop."""
    packages: tuple[str, ...] = ()
    """The package that the text is about, and then those through which it is needed."""
    obstacle: Obstacle | None = None
    releases: Releases | None = None
    """Those that have the obstacle."""
    python: Releases | None = None
    """The versions of Python that they need, if that is the obstacle."""


def reason_for(error: UvError, origins: Mapping[str, str] = {}) -> Reason:
    """Return the cause of a failure. `origins` says who has asked for each of the request's own packages."""
    _LOGGER.debug("uv said:\n%s", error.log)
    package = failed_package(error.output)
    if package:
        return Reason(error.build_failure or _describe_failed_package(package, error), (package,))
    if error.build_failure:
        return Reason(error.build_failure)
    if "No solution found" not in error.output:
        return Reason(str(error).rstrip("."))
    return _describe_conflict(error, origins)


def _describe_conflict(error: UvError, origins: Mapping[str, str]) -> Reason:
    explanation = read_explanation(error.output)
    reason = _clash(explanation, origins) or _unusable_package(explanation)
    if reason:
        return reason
    names = tuple(
        dict.fromkeys(need.child.name for need in reversed(explanation.needs) if need.parent is None)
    )
    return Reason(f"no releases of {' and '.join(names) or 'the packages'} work together", names)


def _describe_failed_package(package: str, error: UvError) -> str:
    """Say why a package or its build tools could not be fetched. The last of uv's causes is the most exact."""
    if "No solution found" in error.output:
        return f"{package} cannot be built, because {_describe_conflict(error, {}).text}"
    chain = error.log.partition("\nhint:")[0]
    causes = re.findall(r"fatal: (.*)", chain)[:1] or re.findall(r"cause: (.*)", chain) or [str(error)]
    cause = re.sub(r" \(os error \d+\)| for url \(\S+\)", "", causes[-1]).rstrip(".: ")
    url = re.search(r"[\w+]+://[^\s`')]+", chain)
    host = urlsplit(url[0]).hostname if url else None
    if host and host not in package:
        return f"{package} {NOT_FETCHED} from {host}: {cause[:_LONGEST_CAUSE]}"
    return f"{package} {NOT_FETCHED}: {cause[:_LONGEST_CAUSE]}"


def _clash(explanation: Explanation, origins: Mapping[str, str]) -> Reason | None:
    """Return two requirements that exclude each other. The last ones cover the most releases."""
    latest_first = explanation.needs[::-1]
    latest_first.sort(key=lambda need: need.parent is not None)  # the user's own requirements first
    for later, earlier in itertools.combinations(latest_first, 2):
        if not _exclude_each_other(earlier, later):
            continue
        if earlier.parent is None:
            return Reason(f"both {earlier.child} and {later.child} are asked for", (earlier.child.name,))
        if later.parent is None:
            other = f"{origins.get(later.child.name, 'this install')} asks for {later.child}"
        elif later.parent == earlier.parent:  # uv counts a constraint among the package's own requirements
            other = f"only {later.child} is allowed here"
        else:
            other = f"{later.parent.label} needs {later.child}"
        packages = _with_dependants(earlier.parent.name, explanation)
        subject = _subject(earlier.parent, packages)
        return Reason(f"{subject} needs {earlier.child}, but {other}", packages)
    return None


def _exclude_each_other(first: Need, second: Need) -> bool:
    if first.child.name != second.child.name:
        return False
    # Two releases of one package are alternatives, so they may well disagree.
    if first.parent and second.parent and first.parent.name == second.parent.name:
        return first.parent == second.parent and not first.child.overlaps(second.child)
    return not first.child.overlaps(second.child)


def _unusable_package(explanation: Explanation) -> Reason | None:
    """Return a package of which no wanted release can be used."""
    if not explanation.unusable:
        return None
    parents = {need.parent.name for need in explanation.needs if need.parent}

    def weight(fact: Unusable) -> tuple[bool, bool, bool, Version]:
        newest = max(fact.releases.bounds, default=Version("0"))
        is_last_in_the_chain = fact.releases.name not in parents
        return is_last_in_the_chain, fact.obstacle not in _MINOR_OBSTACLES, fact.obstacle == "yanked", newest

    fact = max(explanation.unusable, key=weight)
    name = fact.releases.name
    facts = [each for each in explanation.unusable if each.releases.name == name]
    obstacles = {each.obstacle for each in facts if each.obstacle not in _MINOR_OBSTACLES}
    wanted = [need.child for need in explanation.needs if need.child.name == name]
    holds_for_all = bool(wanted) and obstacles <= {fact.obstacle} and name not in parents
    packages = _with_dependants(name, explanation)
    releases = wanted[-1] if holds_for_all else fact.releases
    wording = _WORDING.get(fact.obstacle, "")
    pythons = [each.python for each in facts if each.python and (holds_for_all or each is fact)]
    least = None
    if fact.obstacle == "python":
        least = min(pythons, key=lambda python: python.bounds)
        wording = f"needs {least}"
    return Reason(f"{_subject(releases, packages)} {wording}", packages, fact.obstacle, releases, least)


def _with_dependants(package: str, explanation: Explanation) -> tuple[str, ...]:
    """Return a package, then one that needs it, and so on up to one that the request names."""
    requested = {need.child.name for need in explanation.needs if need.parent is None}
    chain = [package]
    while chain[-1] not in requested:
        parents = [
            need.parent.name for need in explanation.needs if need.parent and need.child.name == chain[-1]
        ]
        new_parents = [name for name in parents if name not in chain]
        if not new_parents:
            break
        chain.append(new_parents[-1])
    return tuple(chain)


def _subject(releases: Releases, packages: tuple[str, ...]) -> str:
    if len(packages) == 1:
        return releases.label
    return f"{releases.label}, which {packages[-1]} needs,"
