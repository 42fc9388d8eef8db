"""Opens a wheel on an index as a zip file, downloading only the members that are read."""

import contextlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterator

from remotezip import PartialBuffer, RemoteZip, RemoteZipError

from gpudoctor.index.session import FetchError, HttpSession
from gpudoctor.index.settings import local_path

_MAX_BYTES = 96 << 20
"""For one wheel. torch's directory and the library with its architectures come to about 12 MiB."""
_ZIP_ERRORS = (zipfile.BadZipFile, RemoteZipError, zlib.error, EOFError, OSError, RuntimeError, ValueError)


@contextlib.contextmanager
def open_wheel(session: HttpSession, url: str) -> Iterator[zipfile.ZipFile]:
    """Open a local or a remote wheel. Opening it and reading from it both raise FetchError."""
    path = local_path(url)
    try:
        wheel = zipfile.ZipFile(path) if path else RemoteZip(url, session=session, fetcher=_RangeFetcher)
        with wheel:
            yield wheel
    except _ZIP_ERRORS as error:
        raise FetchError(f"it is not a valid zip file ({error})") from None


class _RangeFetcher:
    """Serves remotezip's range requests. Its own fetcher has no size limit, and accepts any range."""

    def __init__(self, url: str, session: HttpSession, **_options: object) -> None:
        self._url = url
        self._session = session
        self._requested_bytes = 0

    def fetch(self, data_range: tuple[int, int | None], stream: bool = False) -> PartialBuffer:
        """Return the bytes from the first position to the last. Without a last, the first counts from the end."""
        start, end = data_range
        if end is None:
            # PyPI's servers have at times refused a range counted from the end, so ask for the size first.
            _, size = self._request(0, -start)
            start = max(size + start, 0)
            end = size - 1
        if not 0 <= start <= end:
            raise zipfile.BadZipFile("an offset lies outside the file")
        content, _ = self._request(start, end - start + 1)
        return PartialBuffer(io.BytesIO(content), start, len(content), stream=False)

    def _request(self, start: int, count: int) -> tuple[bytes, int]:
        """Return up to `count` bytes, and the size of the whole file."""
        self._requested_bytes += count
        if self._requested_bytes > _MAX_BYTES:
            raise FetchError(f"it would take more than {_MAX_BYTES >> 20} MiB to read")
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-{start + count - 1}"}
        reply = self._session.fetch(self._url, count, headers)
        if reply.status == 200:
            if start or len(reply.content) > count:
                raise FetchError("the server does not support partial downloads")
            return reply.content, len(reply.content)

        last = start + len(reply.content) - 1
        match = re.fullmatch(rf"bytes {start}-{last}/(\d+)", reply.headers.get("Content-Range", ""))
        if not match:
            raise FetchError("the server sent another part of the file than was asked for")
        return reply.content, int(match[1])
