"""The sources that an install may use, and the files on them that fit the target Python."""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from packaging import tags

from gpudoctor.index.client import File, IndexClient, Source
from gpudoctor.index.settings import Settings, local_path
from gpudoctor.index.wheelhouse import read_manifest
from gpudoctor.model.machine import Python
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers
from gpudoctor.system.host import wheel_cpu


class BrokenDownload(Record):
    """A file of one build that a source lists, but has failed to deliver."""

    build: str
    detail: str


class Sources:
    """The configured indexes and links, and the vendors' indexes, as one target Python sees them."""

    def __init__(
        self,
        settings: Settings,
        python: Python,
        note: Callable[[str], None],
        client: IndexClient | None = None,
        platforms: Iterable[str] | None = None,
    ) -> None:
        """`platforms` are the tags of the machine that the files are for, if it is not this one."""
        self.settings = settings
        self.client = client or IndexClient(settings)
        self.tags = _supported_tags(python, list(platforms or _native_platforms()))
        """Each with its rank: the lowest is preferred."""
        self.broken: dict[Source, BrokenDownload] = {}
        """The sources whose downloads have failed. They count as empty, so that another source is found."""
        self.outages_accepted = False
        """The user would rather have a worse build than wait for a server."""
        self._note = note
        self._reported_hosts: set[str] = set()
        self._links = [Source(settings.mirrored(url), flat=True) for url in settings.find_links]
        index_urls = (*settings.extra_indexes, settings.index)
        self._indexes = [Source(settings.mirrored(url)) for url in index_urls if url]
        self._vendor_directories = _vendor_directories(self._links)

    def prefetch(self, vendor_urls: list[str]) -> None:
        """Ask every source at once, so that those that are down cost one time-out together."""
        vendors = map(self.vendor, dict.fromkeys(vendor_urls))
        configured = self.configured
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda source: self.client.files(source, "torch"), [*configured, *vendors]))
        for source in configured:
            self._report_if_unreachable(source)

    @property
    def links(self) -> list[Source]:
        """The reachable `--find-links` pages and directories."""
        return [source for source in self._links if source not in self.client.unreachable]

    @property
    def indexes(self) -> list[Source]:
        """The reachable extra indexes, then the main one."""
        return [source for source in self._indexes if source not in self.client.unreachable]

    @property
    def reachable(self) -> list[Source]:
        """The reachable `--find-links` pages, then the reachable indexes."""
        return [*self.links, *self.indexes]

    @property
    def configured(self) -> list[Source]:
        """The `--find-links` pages and the indexes, reachable or not."""
        return [*self._links, *self._indexes]

    @property
    def bypassed(self) -> Source | None:
        """The first index that is down, if a later one could supply public packages under its private names."""
        first_down = None
        for source in self._indexes:
            if source in self.client.unreachable:
                first_down = first_down or source
            elif first_down and not source.local:
                return first_down
        return None

    def vendor(self, url: str) -> Source:
        """Return a vendor's index, or the directory that stands for it in a wheelhouse."""
        return self._vendor_directories.get(url) or Source(self.settings.mirrored(url))

    def files(self, source: Source, package: str, version: str = "") -> list[File]:
        """Return the package's wheels for the target Python, and its source archives, newest first.

        With a `version`, only that release's files are returned.
        """
        if source in self.broken:
            return []
        listed = self.client.files(source, package, version)
        self._report_if_unreachable(source)
        usable = filter(self.is_usable, listed)
        return sorted(usable, key=lambda file: (file.version, file.tags is not None), reverse=True)

    def is_usable(self, file: File) -> bool:
        """Tell whether a file is a source archive, or a wheel for the target Python."""
        return file.tags is None or not self.tags.keys().isdisjoint(file.tags)

    def _report_if_unreachable(self, source: Source) -> None:
        """Tell the user, once for each host."""
        problem = self.client.unreachable.get(source)
        host = urlsplit(source.url).netloc or source.url
        is_expected = self.settings.offline and not source.local
        if problem and not is_expected and host not in self._reported_hosts:
            self._reported_hosts.add(host)
            self._note(f"Cannot reach {source}: {problem}.")


def _vendor_directories(links: list[Source]) -> dict[str, Source]:
    """Map vendors' index URLs to the wheelhouse directories that stand for them. The first wheelhouse wins."""
    directories: dict[str, Source] = {}
    for link in links:
        wheelhouse = local_path(link.url)
        if wheelhouse is None:
            continue
        for index_url, name in read_manifest(wheelhouse).indexes.items():
            if (wheelhouse / name).is_dir():
                directories.setdefault(index_url, Source((wheelhouse / name).as_uri(), flat=True))
    return directories


def _native_platforms() -> list[str]:
    """Return the machine's own platform tags, though gpudoctor itself may run emulated."""
    if sys.platform == "darwin":
        return list(tags.mac_platforms(arch="arm64" if wheel_cpu() == "aarch64" else "x86_64"))
    return ["win_amd64"] if sys.platform == "win32" else list(tags.platform_tags())


def _supported_tags(python: Python, platforms: list[str]) -> dict[tags.Tag, int]:
    version = numbers(python.version)[:2]
    interpreter = "cp{}{}".format(*version)
    supported = [
        *tags.cpython_tags(version, [interpreter + python.abi_flags], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(supported))}
