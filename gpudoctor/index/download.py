"""Downloads files: wheels, which are resumed and checked, and database updates, which need https."""

import hashlib
import re
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import msgspec
import requests

from gpudoctor.index.archives import is_intact
from gpudoctor.index.client import IndexClient, Wheel, file_name
from gpudoctor.index.session import (
    BrokenTransferError,
    FetchError,
    HttpSession,
    NetworkError,
    back_off,
    iter_body,
    transfer_retry,
)
from gpudoctor.index.settings import Settings, local_path
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.events import AttemptError
from gpudoctor.text import hide_secrets

ProgressCallback = Callable[[int, int, int], None]
"""Takes the bytes that are new, the bytes so far, and the bytes of the whole file."""

_MAX_REDIRECTS = 10
_UNCOMPRESSED = {"Accept-Encoding": "identity"}
_PARTIAL_CONTENT = 206
_RANGE_NOT_SATISFIABLE = 416


class DownloadNetworkError(AttemptError):
    """A wheel could not be downloaded because the network or the server failed, not because it is absent."""


def sha256_of(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def total_size(wheels: Sequence[Wheel], client: IndexClient) -> int:
    """Return the wheels' total size in bytes, leaving out those whose servers do not say."""
    with ThreadPoolExecutor(8) as pool:
        sizes = pool.map(client.size, [wheel.file for wheel in wheels])
        return sum(filter(None, sizes))


def download_wheel(
    wheel: Wheel, partial: Path, client: IndexClient, progress: ProgressCallback, stop: threading.Event
) -> str:
    """Complete the file `partial`, check it, and return its SHA-256.

    Raises AttemptError. After a failure, `partial` keeps whatever a later run can resume.
    """
    name = file_name(wheel.file.url)
    for _ in range(2):  # what an earlier run left may be part of another file, or damaged
        _complete(wheel, partial, client.session, progress, stop)
        digest = sha256_of(partial)
        if digest == wheel.sha256:
            return digest
        if wheel.sha256 is None and is_intact(partial, name):
            return digest
        partial.unlink()
    if wheel.sha256:
        raise AttemptError(
            "failed", f"{name} from {wheel.source} does not have the hash that its index states"
        )
    raise AttemptError("failed", f"{name} from {wheel.source} is damaged")


def _complete(
    wheel: Wheel, partial: Path, session: HttpSession, progress: ProgressCallback, stop: threading.Event
) -> None:
    original = local_path(wheel.file.url)
    if original:
        if not original.is_file():
            raise AttemptError("unavailable", f"{original} does not exist")
        shutil.copyfile(original, partial)
        return
    try:
        _resume_until_complete(_url_with_login(wheel), partial, session, progress, stop)
    except FetchError as error:
        detail = f"{file_name(wheel.file.url)} could not be fetched: {error}"
        if isinstance(error, NetworkError):
            raise DownloadNetworkError("failed", detail) from None
        raise AttemptError("failed", detail) from None


def _resume_until_complete(
    url: str, partial: Path, session: HttpSession, progress: ProgressCallback, stop: threading.Event
) -> None:
    """Resume after each broken transfer. Only tries that get no further count against the retries."""
    furthest = _size_on_disk(partial)
    retry = transfer_retry()
    while True:
        try:
            _download_rest(url, partial, session, progress, stop)
            return
        except BrokenTransferError as error:
            if _size_on_disk(partial) > furthest:
                furthest = _size_on_disk(partial)
                retry = transfer_retry()
            retry = back_off(retry, error)


def _download_rest(
    url: str, partial: Path, session: HttpSession, progress: ProgressCallback, stop: threading.Event
) -> None:
    """Ask once for what `partial` lacks, and append it."""
    done = _size_on_disk(partial)
    headers = dict(_UNCOMPRESSED)
    if done:
        headers["Range"] = f"bytes={done}-"
    try:
        response = session.open("GET", url, headers)
    except FetchError as error:
        if done and error.status == _RANGE_NOT_SATISFIABLE:
            return  # there is no more
        raise

    with response:
        start, total = _body_range(response)
        if start not in (0, done):
            partial.unlink(missing_ok=True)
            raise BrokenTransferError("the server sent another part of the file than was asked for")
        done = start
        with partial.open("ab" if done else "wb") as file:
            for chunk in iter_body(response):
                done += file.write(chunk)
                file.flush()
                progress(len(chunk), done, max(total, done))
                if stop.is_set():
                    raise FetchError("it was interrupted")
    if done < total:
        raise BrokenTransferError("the connection was lost")


def _body_range(response: requests.Response) -> tuple[int, int]:
    """Return where the body starts in the file (-1 if unknown), and the file's size (0 if unknown)."""
    if response.status_code == _PARTIAL_CONTENT:
        match = re.match(r"bytes (\d+)-\d+/(\d+)?", response.headers.get("Content-Range", ""))
        if not match:
            return -1, 0
        return int(match[1]), int(match[2] or 0)
    # A server without ranges sends the whole file.
    length = response.headers.get("Content-Length", "")
    if length.isdecimal():
        return 0, int(length)
    return 0, 0


def _url_with_login(wheel: Wheel) -> str:
    """Return the wheel's URL with its index's login, which goes to no other host."""
    file = urlsplit(wheel.file.url)
    source = urlsplit(wheel.source.url)
    source_host = source.netloc.rpartition("@")[2]
    if file.scheme == source.scheme and file.netloc == source_host:
        return file._replace(netloc=source.netloc).geturl()
    return wheel.file.url


def _size_on_disk(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def download_over_https(url: str, settings: Settings, max_bytes: int) -> bytes:
    """Return a small file's content, stopping one byte past `max_bytes`.

    This serves database updates, which decide what users install. So every redirect must be to https too,
    and no trusted host is exempt from the certificate check.
    """
    name = hide_secrets(url)
    if not _is_https(url):
        raise UsageError(f"{name} is not an https URL.", "Use https, or download the file and name that.")
    session = HttpSession(msgspec.structs.replace(settings, trusted_hosts=()))
    try:
        return _follow_https_redirects(url, session, max_bytes)
    except FetchError as error:
        raise GpuDoctorError(
            f"Cannot fetch {name}: {error}.", "Nothing was changed. A downloaded file works too."
        ) from error


def _follow_https_redirects(url: str, session: HttpSession, max_bytes: int) -> bytes:
    for _ in range(_MAX_REDIRECTS):
        reply = session.fetch(url, max_bytes, _UNCOMPRESSED, follow_redirects=False)
        if reply.status == 200:
            return reply.content
        if reply.location is None:
            raise FetchError(f"HTTP {reply.status}", reply.status)
        try:
            url = urljoin(url, reply.location)
        except ValueError:
            raise FetchError("its address is malformed") from None
        if not _is_https(url):
            raise FetchError(f"it redirects to {hide_secrets(url)}, which is not https")
    raise FetchError("it redirects too often")


def _is_https(url: str) -> bool:
    return url.lower().startswith("https://")
