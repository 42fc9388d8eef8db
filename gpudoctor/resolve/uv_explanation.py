"""Reads the facts out of uv's explanation of why a request has no solution. uv has no other format for them."""

import re
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from gpudoctor.model.record import Record
from gpudoctor.resolve.uv import PROJECT_NAME

Obstacle = Literal["python", "no-wheel", "unknown", "unreadable", "offline", "yanked", "no-release"]

_BOUND = r"(?:===?|[<>!~]=|[<>])[\w.*+!]*[\w*]"
_TERM = rf"[a-zA-Z0-9][\w.-]*(?:{_BOUND}(?:[,|]{_BOUND})*)?"
_LIST = re.compile(r"(?:one of|all of):((?:\s*\n +[\w.-]+[<>=!~]\S+(?=\s*\n))+)")
_NEED = re.compile(
    rf"(?:(?:you|your project) requires?|({_TERM}) (?:depends? on|requires?(?= Python))) "
    rf"({_TERM})(?: and ({_TERM})(?=,|\.?$))?"
)
_OBSTACLES: dict[Obstacle, str] = {
    "no-wheel": rf"({_TERM}) ha(?:s|ve) no (?:usable wheels|wheels with|available distrib|source distrib)",
    "unknown": rf"({_TERM}) was not found in the (?:package registry|provided)",
    "unreadable": rf"({_TERM}) (?:ha(?:s|ve) (?:an )?in(?:valid|consistent)|do(?:es)? not include)",
    "offline": rf"({_TERM}) (?:was not found in the cache|needs? to be downloaded)",
    "yanked": rf"({_TERM}) (?:was|were) yanked",
    "no-release": rf"(?:no versions? of|only(?: the following versions of)?) ({_TERM})",
}


class Releases(Record):
    """Some releases of one package: those in any of `ranges`, or all if there is none."""

    name: str
    ranges: tuple[str, ...] = ()

    def __str__(self) -> str:
        # uv writes `<2.dev0` for the `<2` that a package has stated.
        return self.name + " or ".join(self.ranges).replace(".dev0", "")

    @property
    def label(self) -> str:
        """The same, but with one release written as `numpy 2.4.0`."""
        return re.sub(r"^([\w.-]+)===?([^,* ]+)$", r"\1 \2", str(self))

    @property
    def bounds(self) -> list[Version]:
        """The versions at the ends of the ranges."""
        versions = []
        for text in re.findall(r"[<>=~]([\w.+!]*\w)", " ".join(self.ranges)):
            try:
                versions.append(Version(text))
            except InvalidVersion:
                continue
        return versions

    def overlaps(self, other: "Releases") -> bool:
        """Tell whether a version can be in both. If one can, so can a bound or the version just above it."""
        probes = ["0"]
        for version in (*self.bounds, *other.bounds):
            probes += [str(version), f"{version.base_version}.0.0.0.1"]
        return any(self.contains(probe) and other.contains(probe) for probe in probes)

    def contains(self, version: str) -> bool:
        """Tell whether a version is among these."""
        try:
            return any(SpecifierSet(each).contains(version, prereleases=True) for each in self.ranges or [""])
        except InvalidSpecifier:  # uv allows more than the standard, such as `>1.0+local`
            return True


class Need(Record):
    """One package's requirement of another."""

    parent: Releases | None
    """None for the request itself."""
    child: Releases


class Unusable(Record):
    """Releases that cannot be used, whatever else is installed."""

    releases: Releases
    obstacle: Obstacle
    python: Releases | None = None
    """For the obstacle "python", the versions that they need."""


class Explanation(Record):
    """The facts in the order in which uv states them. The later ones sum the earlier ones up."""

    needs: list[Need] = []
    unusable: list[Unusable] = []


def read_explanation(output: str) -> Explanation:
    """Return the facts in uv's output. What is worded in an unknown way is left out."""
    explanation = Explanation()
    for sentence in re.split(r"\b(?:And because|Because) ", _as_plain_terms(output))[1:]:
        premises, _, conclusion = sentence.partition(" we can conclude that ")
        _add_needs(explanation, premises.rstrip(", "), with_requests=not premises.startswith("we know from"))
        _add_needs(
            explanation, conclusion.strip(), with_requests=False
        )  # only derived, so nobody has asked for it
        for obstacle, pattern in _OBSTACLES.items():
            for term in re.findall(pattern, premises):
                explanation.unusable.append(Unusable(_releases(term), obstacle))
    return explanation


def _as_plain_terms(output: str) -> str:
    """Return the explanation on one line, with each set of releases as one word, and no markers or extras."""

    def as_one_term(listed: re.Match[str]) -> str:
        terms = list(map(_releases, listed[1].split()))
        return terms[0].name + "|".join(term.ranges[0] for term in terms if term.ranges)

    text = output.partition("\nhint:")[0] + "\n"
    text = re.sub(r"(?<=\w)(?:\[[\w,.-]+\]|\{[^{}]*\})+", "", text)
    text = _LIST.sub(as_one_term, text)
    return " ".join(text.replace("all versions of ", "").split())


def _add_needs(explanation: Explanation, text: str, with_requests: bool) -> None:
    for subject, *objects in _NEED.findall(text):
        parent = None if subject in ("", PROJECT_NAME) else _releases(subject)
        for child in map(_releases, filter(None, objects)):
            if parent and child.name == "Python":
                explanation.unusable.append(Unusable(parent, "python", child))
            elif parent is None and with_requests:
                explanation.needs.append(Need(None, child))
            elif parent and parent.name != child.name:  # an extra depends on its own package
                explanation.needs.append(Need(parent, child))


def _releases(term: str) -> Releases:
    name = re.split(r"[<>=!~]", term)[0]
    ranges = term.removeprefix(name).split("|")
    return Releases(name.rstrip("."), tuple(filter(None, ranges)))
