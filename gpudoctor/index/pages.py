"""Parses an index's page for a package, in either form of the simple repository API: JSON or HTML."""

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

import msgspec

from gpudoctor.model.record import Record
from gpudoctor.text import decode

_SIGNS_OF_A_PORTAL = re.compile(
    r"<form\b|http-equiv=.?refresh|location(?:\.href)? *=|location\.replace", re.IGNORECASE
)
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_WORDS_OF_AN_INDEX = re.compile(r"links for|(?<!z-)index")  # z-index is a word of style sheets
_TAG = re.compile(r"<[^<>]*>")
_EXAMINED_BYTES = 1 << 18


class PageLink(Record):
    """A file that a page lists, with what the page says of it."""

    url: str
    size: int | None = None
    sha256: str | None = None


class _JsonFile(Record):
    url: str
    size: int | None = None
    hashes: dict[str, str | None] | None = None
    yanked: bool | str | None = None


class _JsonPage(Record):
    files: list[_JsonFile]


class _AnchorParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        href = attributes.get("href")
        if tag == "a" and href and "data-yanked" not in attributes:
            self.targets.append(href)


def parse_json_page(content: bytes, page_url: str) -> list[PageLink]:
    """Return the files that are not yanked. Raises ValueError if this is not such a page."""
    try:
        page = msgspec.json.decode(content, type=_JsonPage, strict=False)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    links = []
    for file in page.files:
        if not file.yanked:
            hashes = file.hashes or {}
            links.append(
                PageLink(_absolute(file.url, page_url), file.size, _valid_sha256(hashes.get("sha256")))
            )
    return links


def parse_html_page(content: bytes, page_url: str) -> list[PageLink]:
    """Return the files that are not yanked. Raises ValueError for a malformed link."""
    parser = _AnchorParser()
    parser.feed(decode(content))
    links = []
    for target in parser.targets:
        url, _, fragment = _absolute(target, page_url).partition("#")
        digest = fragment.lower().partition("sha256=")[2].partition("&")[0]
        links.append(PageLink(url, sha256=_valid_sha256(digest)))
    return links


def is_sign_in_page(content: bytes, package: str) -> bool:
    """Return whether a page that lists no file is a network's own, as in a hotel, instead of an index's.

    An index's empty page has no text, or names the package, or at least says that it lists links.
    """
    html = decode(content[:_EXAMINED_BYTES])
    if _SIGNS_OF_A_PORTAL.search(html):
        return True
    text = _TAG.sub("", html).strip().lower().replace("_", "-")
    is_about_an_index = package in text or _WORDS_OF_AN_INDEX.search(text)
    return bool(text) and not is_about_an_index


def _absolute(url: str, page_url: str) -> str:
    """Return a link's whole URL. PyPI's are whole already, and `urljoin` would take most of a page's time."""
    if url.startswith("https://"):
        return url
    return urljoin(page_url, url)


def _valid_sha256(digest: str | None) -> str | None:
    if digest and _SHA256.fullmatch(digest):
        return digest.lower()
    return None
