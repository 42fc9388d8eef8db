"""Finds the packages that would be compiled because they have no wheel for the target, as old pins often do."""

import re
from collections.abc import Mapping, Sequence

from gpudoctor.index.client import File
from gpudoctor.index.sources import Sources
from gpudoctor.resolve.uv import UvRequest


def find_source_builds(added: Mapping[str, str], request: UvRequest, sources: Sources) -> tuple[str, ...]:
    """Return a sentence on each of an application's packages whose release has wheels, but none for the target."""
    if not request.application:
        return ()
    sentences = []
    for name, version in added.items():
        if not version or name in request.pinned_sources or name in request.application_sources:
            continue
        wheels = _wheels_if_none_fits(name, version, sources)
        if any(map(_is_compiled, wheels)):
            sentences.append(_describe(f"{name} {version}", wheels, sources))
    return tuple(sentences)


def _wheels_if_none_fits(name: str, version: str, sources: Sources) -> list[File]:
    """Return all the wheels of a release, or an empty list if one of them fits the target."""
    wheels = []
    for place in sources.reachable:
        listed = [file for file in sources.client.files(place, name, version) if file.tags]
        if any(map(sources.is_usable, listed)):
            return []
        wheels += listed
    return wheels


def _is_compiled(wheel: File) -> bool:
    return any(tag.platform != "any" for tag in wheel.tags or ())


def _describe(release: str, wheels: Sequence[File], sources: Sources) -> str:
    python = newest_python_of(wheels, sources)
    if python is None:
        return f"{release} has no wheel for this system, so it is built from source, which may fail."
    return (
        f"{release} has no wheel for this Python, so it is built from source, which may fail. "
        f"Its newest wheel is for Python {python}."
    )


def newest_python_of(files: Sequence[File], sources: Sources) -> str | None:
    """Return the newest Python that one of these files is a wheel for, on the target's platform."""
    platforms = {tag.platform for tag in sources.tags}
    minors = []
    for file in files:
        for tag in file.tags or ():
            python = re.fullmatch(r"cp3(\d+)", tag.interpreter)
            if python and tag.platform in platforms:
                minors.append(int(python[1]))
    return f"3.{max(minors)}" if minors else None
