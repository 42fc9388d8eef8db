"""The indexes as `db verify` sees them: which wheels each holds, for which platforms and Pythons."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from gpudoctor.index.client import File, IndexClient, Source
from gpudoctor.index.remote_wheel import open_wheel
from gpudoctor.index.session import FetchError, NotFoundError
from gpudoctor.index.settings import PYPI, Settings
from gpudoctor.index.wheel_contents import Contents, read_contents, read_requirements
from gpudoctor.model.versions import numbers

T = TypeVar("T")

_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_PLATFORM_TAGS = {
    "linux": "(many)?linux.*_{cpu}",
    "wsl": "(many)?linux.*_{cpu}",
    "windows": "win_{windows}",
    "macos": "macosx_.*_({apple}|universal2)",
}


class IndexReader:
    """Reads indexes' pages and wheels, each once. Raises FetchError for whatever it cannot find out."""

    def __init__(self, settings: Settings, timeout: float | None = None) -> None:
        self._settings = settings
        self._client = IndexClient(settings, timeout)
        self._contents: dict[str, Contents] = {}
        self._requirements: dict[str, list[Requirement]] = {}

    def wheels(self, index: str, package: str) -> list[File]:
        """Return a package's wheels on an index."""
        return [file for file in self.files(index, package) if file.tags]

    def files(self, index: str, package: str, expected: bool = False) -> list[File]:
        """Return a package's files on an index.

        Only a 404 proves that an `expected` package is absent. A 403 or an empty page may come from a
        firewall or a login page.
        """
        source = self._source(index)
        package = canonicalize_name(package)
        try:
            files = self._client.list_files(source, package)
        except NotFoundError as error:
            if expected and error.status != 404:
                raise
            return []
        if expected and not files and not source.local:
            raise FetchError(f"its page for {package} lists no files")
        return files

    def contents(self, file: File) -> Contents:
        """Return the build that a wheel holds."""
        return self._read_wheel(file, read_contents, self._contents)

    def requirements(self, file: File) -> list[Requirement]:
        """Return what a wheel requires."""
        return self._read_wheel(file, read_requirements, self._requirements)

    def _source(self, index: str) -> Source:
        url = self._settings.mirrored(index)
        if url == PYPI:  # use the mirror of PyPI that pip or uv is set to use
            url = self._settings.mirrored(self._settings.index or PYPI)
        return Source(url)

    def _read_wheel(self, file: File, read: Callable[[ZipFile], T], cache: dict[str, T]) -> T:
        if file.url not in cache:
            with open_wheel(self._client.session, file.url) as wheel:
                cache[file.url] = read(wheel)
        return cache[file.url]


def for_platform(files: Iterable[File], platform: str) -> list[File]:
    """Return the wheels that install on a platform such as `linux-x86_64`."""
    os, _, cpu = platform.partition("-")
    if cpu == "aarch64":
        pattern = _PLATFORM_TAGS[os].format(cpu=cpu, windows="arm64", apple="arm64")
    else:
        pattern = _PLATFORM_TAGS[os].format(cpu=cpu, windows="amd64", apple=cpu)

    def fits(file: File) -> bool:
        return any(re.fullmatch(f"any|{pattern}", tag.platform) for tag in _tags([file]))

    return list(filter(fits, files))


def missing_pythons(files: Iterable[File], pythons: Iterable[str]) -> list[str]:
    """Return those of the Pythons that none of the wheels supports."""
    tags = set(_tags(files))
    missing = []
    for python in pythons:
        if not any(_supports(tag, numbers(python)[1]) for tag in tags):
            missing.append(python)
    return missing


def named_pythons(files: Iterable[File]) -> list[str]:
    """Return the Pythons that have a wheel of their own, as opposed to one for any Python."""
    minors = set()
    for tag in _tags(files):
        match = re.fullmatch(r"cp3(\d+)", tag.interpreter)
        if match and tag.abi != "abi3" and _supports(tag, int(match[1])):
            minors.add(int(match[1]))
    return [f"3.{minor}" for minor in sorted(minors)]


def required_glibc(files: Iterable[File]) -> str | None:
    """Return the oldest glibc that takes every one of these wheels, or None if their names do not say."""
    floors = []
    for file in files:
        versions = list(filter(None, map(_glibc_of, _tags([file]))))
        if versions:
            floors.append(min(versions, key=numbers))
    return max(floors, key=numbers, default=None)


def _glibc_of(tag: Tag) -> str | None:
    match = re.match(r"manylinux_(\d+)_(\d+)", tag.platform)
    if match:
        return f"{match[1]}.{match[2]}"
    return _OLD_MANYLINUX.get(tag.platform.partition("_")[0])


def _tags(files: Iterable[File]) -> Iterator[Tag]:
    for file in files:
        yield from file.tags or ()


def _supports(tag: Tag, minor: int) -> bool:
    """Tell whether a wheel runs on Python 3.`minor`. One for a free-threaded Python does not."""
    match = re.fullmatch(r"(cp|py)3(\d*)", tag.interpreter)
    if not match:
        return False
    implementation, tag_minor = match.groups()
    if implementation == "py" or tag.abi == "abi3":
        return int(tag_minor or 0) <= minor
    return tag_minor == str(minor) and not tag.abi.endswith("t")
