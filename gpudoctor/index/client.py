"""Lists the files on package indexes and in directories of wheels, with their sizes and hashes."""

import os
import re
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag
from packaging.utils import (
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

from gpudoctor.index.pages import PageLink, is_sign_in_page, parse_html_page, parse_json_page
from gpudoctor.index.session import SIGN_IN_PAGE, FetchError, HttpSession, NetworkError, NotFoundError
from gpudoctor.index.settings import Settings, local_path
from gpudoctor.model.record import Record

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_MAX_PAGE_BYTES = 256 << 20
_UNAUTHORIZED = 401
_NOT_A_PAGE = "its answer is not a list of packages"


class Source(Record):
    """A place that has packages: an index, a page of links, or a directory."""

    url: str
    flat: bool = False
    """One page or directory of files, as opposed to an index with a page for each package."""

    @property
    def local(self) -> bool:
        return self.url.startswith("file:")

    @property
    def bare_url(self) -> str:
        """The URL without its login."""
        return re.sub(r"(?<=://)[^/]*@", "", self.url)

    def page_url(self, package: str) -> str:
        """Return the URL of the page that lists a package's files."""
        if self.flat:
            return self.url
        return f"{self.url.rstrip('/')}/{package}/"

    def __str__(self) -> str:
        return str(local_path(self.url) or self.bare_url.partition("?")[0])


class File(Record):
    """A wheel or a source archive that a source lists."""

    package: str
    version: Version
    tags: frozenset[Tag] | None
    """None for a source archive."""
    url: str
    size: int | None = None


class Wheel(Record):
    """A file chosen for download: a wheel, or a source archive where there is none."""

    file: File
    source: Source
    sha256: str | None
    """As its index states it."""


class IndexClient:
    """Reads each page once, and remembers the sources that failed."""

    def __init__(self, settings: Settings, timeout: float | None = None) -> None:
        self.settings = settings
        self.session = HttpSession(settings, timeout)
        self.unreachable: dict[Source, str] = {}
        """The sources that could not be read, each with the cause."""
        self.locked: set[Source] = set()
        """The indexes that asked for a login."""
        self._dead_hosts: dict[str, NetworkError] = {}
        self._pages: dict[str, list[PageLink] | FetchError] = {}
        self._files: dict[str, File | None] = {}
        """What each link's URL names. A page can have ten thousand, so they are parsed only as needed."""
        self._hashes: dict[str, str] = {}

    def files(self, source: Source, package: str, version: str = "") -> list[File]:
        """Return a package's files. A source that cannot be read has none, and is noted in `unreachable`."""
        try:
            return self.list_files(source, package, version)
        except FetchError:
            return []

    def list_files(self, source: Source, package: str, version: str = "") -> list[File]:
        """Return a package's files, or those of one version, or raise the reason why its page cannot be read.

        Raises NotFoundError if the index does not have the package, NetworkError if the network or the
        server failed, and FetchError for anything else.
        """
        page_url = source.page_url(package)
        if page_url not in self._pages:
            try:
                self._pages[page_url] = self._read_page(source, page_url)
            except FetchError as error:
                self._note_failure(source, error)
                self._pages[page_url] = error
        page = self._pages[page_url]
        if isinstance(page, FetchError):
            raise page.with_traceback(None)
        if version:
            # A file's name may spell its version in another way, so all are read if this finds none.
            likely = [link for link in page if f"-{version.partition('+')[0]}" in link.url]
            return self._files_among(likely, package, version) or self._files_among(page, package, version)
        return self._files_among(page, package)

    def sha256(self, url: str) -> str | None:
        """Return the hash that an index stated for a listed file, if any."""
        return self._hashes.get(url)

    def size(self, file: File) -> int | None:
        """Return a file's size in bytes, or None if the server does not say."""
        path = local_path(file.url)
        if path:
            return path.stat().st_size if path.is_file() else None
        if file.size is not None:
            return file.size
        try:
            with self.session.open("HEAD", file.url, {}) as response:
                return int(response.headers["Content-Length"])
        except (FetchError, KeyError, ValueError):
            return None

    def _note_failure(self, source: Source, error: FetchError) -> None:
        is_index = not source.flat
        if is_index and error.status == _UNAUTHORIZED:
            # Not unreachable: uv may know a login that we do not, from a keyring.
            self.locked.add(source)
            return
        lacks_the_package = is_index and isinstance(error, NotFoundError)
        if not lacks_the_package:
            self.unreachable[source] = str(error)

    def _files_among(self, links: list[PageLink], package: str, version: str = "") -> list[File]:
        files = []
        for link in links:
            if link.url not in self._files:
                self._files[link.url] = _parse_link(link)
            if link.sha256:
                self._hashes[link.url] = link.sha256
            file = self._files[link.url]
            if file and file.package == package and (not version or str(file.version) == version):
                files.append(file)
        return files

    def _read_page(self, source: Source, page_url: str) -> list[PageLink]:
        try:
            return _local_links(source, page_url) if source.local else self._remote_links(source, page_url)
        except ValueError:
            raise FetchError(_NOT_A_PAGE) from None

    def _remote_links(self, source: Source, page_url: str) -> list[PageLink]:
        if self.settings.offline:
            raise FetchError("--offline")
        host = urlsplit(page_url).netloc
        if host in self._dead_hosts:
            raise self._dead_hosts[host]
        try:
            reply = self.session.fetch(page_url, _MAX_PAGE_BYTES, {"Accept": _ACCEPT})
        except NetworkError as error:
            if error.status is None:  # no answer at all, so its other pages would time out too
                self._dead_hosts[host] = error
            raise
        if len(reply.content) > _MAX_PAGE_BYTES:
            raise FetchError(_NOT_A_PAGE)
        if "json" in reply.headers.get("Content-Type", ""):
            return parse_json_page(reply.content, reply.url)
        links = parse_html_page(reply.content, reply.url)
        if not source.flat and not any(map(_parse_link, links)):
            package = page_url.rstrip("/").rpartition("/")[2]
            if is_sign_in_page(reply.content, package):
                raise NetworkError(SIGN_IN_PAGE)
        return links


def file_name(url: str) -> str:
    """Return the name of the file that a URL points to."""
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _local_links(source: Source, page_url: str) -> list[PageLink]:
    path = local_path(page_url)
    root = local_path(source.url)
    if not (path and root and os.path.exists(root)):
        raise FetchError("it does not exist")
    try:
        if not source.flat:
            path /= "index.html"
        elif path.is_dir():
            return [PageLink(entry.as_uri()) for entry in path.iterdir()]
        return parse_html_page(path.read_bytes(), page_url)
    except OSError:
        return []


def _parse_link(link: PageLink) -> File | None:
    """Return the file that a link names, or None if it is neither a wheel nor a source archive."""
    try:
        name = file_name(link.url)
        if name.endswith(".whl"):
            package, version, _, tags = parse_wheel_filename(name)
            return File(package, version, tags, link.url, link.size)
        package, version = parse_sdist_filename(name)
        return File(package, version, None, link.url, link.size)
    except ValueError:  # a malformed URL, name or version
        return None
