"""The HTTP session that every request goes through: proxy, certificates, time-outs and retries."""

import contextlib
import functools
import ssl
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3.exceptions import InvalidHeader, MaxRetryError
from urllib3.util import Retry

from gpudoctor import __version__
from gpudoctor.index.settings import Settings
from gpudoctor.model.record import Record
from gpudoctor.text.urls import with_socks_version

_TIMEOUTS_S = (5, 15)
"""To connect, and between bytes. Short, because a firewall that drops packets must not cost minutes."""
_RETRIED_STATUSES = frozenset([408, 429, *range(500, 600)]) - {511}
_NOT_FOUND_STATUSES = (403, 404)
"""Indexes on S3 answer 403 for a package that they do not have."""
_SIGN_IN_REQUIRED = 511
SIGN_IN_PAGE = "a sign-in page answered instead; sign in to this network in a browser, then try again"
_BACKOFF_FACTOR_S = 0.25
_MAX_RETRY_AFTER_S = 10
_MAX_FETCH_S = 120
_CHUNK_BYTES = 1 << 16


class FetchError(Exception):
    """A request failed. The message is the cause in a few words, and never holds a login.

    It is not an OSError, which callers would take for a full disk or a damaged file.
    """

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


class NotFoundError(FetchError):
    """The server answered that it does not have the page or file."""


class NetworkError(FetchError):
    """The network or the server failed, even after retries. The page or file may well exist."""


class BrokenTransferError(NetworkError):
    """The answer stopped part way through its body."""


class Reply(Record):
    """A response that has been read."""

    status: int
    content: bytes
    headers: Mapping[str, str]
    url: str
    """After any redirects."""
    location: str | None
    """The target of a redirect that was not followed."""


class HttpSession:
    """Sends requests with the user's pip and uv settings. Threads may share it."""

    def __init__(self, settings: Settings, timeout: float | None = None) -> None:
        self._settings = settings
        self._timeout = timeout or _TIMEOUTS_S
        # requests' sessions are not thread-safe, and a truststore context allows one handshake at a time.
        self._per_thread = threading.local()

    def open(
        self, method: str, url: str, headers: Mapping[str, str], follow_redirects: bool = True
    ) -> requests.Response:
        """Send a request, and return the response with its body unread. Raises FetchError."""
        if not hasattr(self._per_thread, "session"):
            self._per_thread.session = _RequestsSession(self._settings)
        session: requests.Session = self._per_thread.session

        # Passed with each request, because the environment's variables override a session's own values.
        proxies = None
        if self._settings.proxy:
            proxies = {"http": self._settings.proxy, "https": self._settings.proxy}
        try:
            response = session.request(
                method,
                url,
                headers=headers,
                allow_redirects=follow_redirects,
                stream=True,
                timeout=self._timeout,
                verify=self._settings.cert or True,
                cert=self._settings.client_cert,
                proxies=proxies,
            )
        except ValueError:
            raise FetchError("its address is malformed") from None
        except OSError as error:
            raise NetworkError(_describe(error)) from None

        if not response.ok:
            response.close()
            raise _status_error(response.status_code)
        return response

    def fetch(
        self, url: str, max_bytes: int, headers: Mapping[str, str], follow_redirects: bool = True
    ) -> Reply:
        """Read a page or a small file, stopping one byte past `max_bytes`. Raises FetchError."""
        retry = transfer_retry()
        while True:
            try:
                with self.open("GET", url, headers, follow_redirects) as response:
                    return _read_reply(response, url, max_bytes)
            except BrokenTransferError as error:
                retry = back_off(retry, error)


def iter_body(response: requests.Response) -> Iterator[bytes]:
    """Yield a response's body in chunks. Raises BrokenTransferError."""
    try:
        yield from response.iter_content(_CHUNK_BYTES)
    except requests.RequestException as error:
        raise BrokenTransferError(_describe(error)) from None


def transfer_retry() -> Retry:
    """Return the retry policy for a body that breaks off. The adapters' own policy ends with the headers."""
    return _BriefRetry(total=2, backoff_factor=_BACKOFF_FACTOR_S)


def back_off(retry: Retry, error: FetchError) -> Retry:
    """Wait before the next try and return the remaining retries, or raise `error` if there are none."""
    try:
        remaining = retry.increment()
    except MaxRetryError:
        raise error from None
    remaining.sleep()
    return remaining


def _read_reply(response: requests.Response, url: str, max_bytes: int) -> Reply:
    content = bytearray()
    deadline = time.monotonic() + _MAX_FETCH_S
    for chunk in iter_body(response):
        content += chunk
        if len(content) > max_bytes:
            break
        if time.monotonic() > deadline:
            raise NetworkError("it did not answer in time")

    if response.history:  # only then, because the response's URL may have lost the login
        url = response.url
    location = None
    if response.is_redirect:
        location = response.headers["Location"]
    return Reply(response.status_code, bytes(content[: max_bytes + 1]), response.headers, url, location)


def _status_error(status: int) -> FetchError:
    if status == _SIGN_IN_REQUIRED:
        return NetworkError(SIGN_IN_PAGE)
    cause = f"HTTP {status}"
    if status in _NOT_FOUND_STATUSES:
        return NotFoundError(cause, status)
    if status in _RETRIED_STATUSES:
        return NetworkError(cause, status)
    return FetchError(cause, status)


def _describe(error: OSError) -> str:
    """Return the cause in a few words. requests' own message is long, and may hold a login."""
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted, as happens behind a sign-in page or a company's proxy"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy failed"
    if "SOCKS" in str(error) and "NewConnectionError" in str(error):
        return "no connection through the SOCKS proxy"
    if isinstance(error, requests.exceptions.Timeout) or "Read timed out" in str(error):
        return "it did not answer in time"
    if isinstance(error, requests.exceptions.TooManyRedirects):
        return "it redirects too often"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke"
    if not isinstance(error, requests.RequestException):
        return str(error)  # a certificate file that is missing
    if "NameResolution" in str(error):
        return "its address could not be looked up (is the network down?)"
    return "no connection"


class _BriefRetry(Retry):
    """Always waits before a retry, and never for long."""

    def get_backoff_time(self) -> float:
        """Wait before the first retry too, which urllib3 sends at once."""
        return max(super().get_backoff_time(), self.backoff_factor)

    def parse_retry_after(self, retry_after: str) -> float:
        """Cap what the server asks for. urllib3's own `retry_after_max` is lost at the first retry."""
        with contextlib.suppress(InvalidHeader):
            return min(super().parse_retry_after(retry_after), _MAX_RETRY_AFTER_S)
        return 0


def _request_retry() -> Retry:
    return _BriefRetry(
        total=2,
        # Once each, because these may be time-outs.
        connect=1,
        read=1,
        other=0,  # a refused certificate stays refused
        status_forcelist=_RETRIED_STATUSES,
        backoff_factor=_BACKOFF_FACTOR_S,
        raise_on_status=False,
    )


class _SystemTrustAdapter(HTTPAdapter):
    """Trusts the system's certificate authorities, as pip does. A company's own is usually only there.

    requests adds its own bundle, or the user's `cert`, to the same context.
    """

    def __init__(self) -> None:
        import truststore  # loads the system's security libraries

        self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        super().__init__(max_retries=_request_retry())

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, ssl_context=self._context, **kwargs)

    def proxy_manager_for(self, proxy: str, **kwargs: Any) -> Any:
        if proxy.lower().startswith("https:"):
            kwargs["proxy_ssl_context"] = self._context
        return super().proxy_manager_for(proxy, ssl_context=self._context, **kwargs)


class _TrustedHostAdapter(HTTPAdapter):
    """Checks no certificate, for the hosts that pip's or uv's settings exempt."""

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
        kwargs["verify"] = False
        return super().send(request, *args, **kwargs)


class _RequestsSession(requests.Session):
    """Chooses the adapter for each URL, so that a trusted host's exemption does not follow a redirect."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.headers["User-Agent"] = f"gpudoctor/{__version__}"
        self.headers["Connection"] = "close"  # nothing closes a thread's session
        self.mount("http://", HTTPAdapter(max_retries=_request_retry()))
        self._unverified = _TrustedHostAdapter(max_retries=_request_retry())
        self._trusted_hosts = {host.rpartition("://")[2].rstrip("/") for host in settings.trusted_hosts}

    @functools.cached_property
    def _verified(self) -> HTTPAdapter:
        return _SystemTrustAdapter()

    def merge_environment_settings(self, *args: Any, **kwargs: Any) -> Any:
        merged = super().merge_environment_settings(*args, **kwargs)
        merged["proxies"] = _with_socks_versions(merged["proxies"])
        return merged

    def rebuild_proxies(self, *args: Any, **kwargs: Any) -> Any:
        """Return the proxies for the request that follows a redirect. requests reads the variables again."""
        return _with_socks_versions(super().rebuild_proxies(*args, **kwargs))  # type: ignore[no-untyped-call]

    def get_adapter(self, url: str) -> BaseAdapter:
        parts = urlsplit(url)
        if parts.scheme != "https":
            return super().get_adapter(url)
        if self._trusted_hosts & {parts.hostname, f"{parts.hostname}:{parts.port}"}:
            return self._unverified
        return self._verified


def _with_socks_versions(proxies: Mapping[str, str]) -> dict[str, str]:
    return {scheme: with_socks_version(url) for scheme, url in proxies.items()}
