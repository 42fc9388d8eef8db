"""Reads what a release requires from its wheel's metadata, without downloading the wheel."""

import contextlib

from gpudoctor.index import wheel_contents
from gpudoctor.index.client import File
from gpudoctor.index.remote_wheel import open_wheel
from gpudoctor.index.session import FetchError, HttpSession
from gpudoctor.index.settings import local_path
from gpudoctor.index.sources import Sources
from gpudoctor.text import decode

_MAX_BYTES = 4 << 20


def read_release_metadata(sources: Sources, package: str, version: str) -> str | None:
    """Return the text of a release's METADATA file, or None if no source has a wheel that can be read."""
    for place in sources.reachable:
        for file in sources.files(place, package, version):
            if file.tags:
                with contextlib.suppress(FetchError):
                    return _read_metadata(sources.client.session, file)
    return None


def _read_metadata(session: HttpSession, file: File) -> str:
    if not local_path(file.url):
        with contextlib.suppress(FetchError):  # not every index serves the file by itself (PEP 658)
            text = decode(session.fetch(f"{file.url}.metadata", _MAX_BYTES, {}).content)
            if text.startswith("Metadata-Version:"):
                return text
    with open_wheel(session, file.url) as wheel:
        text = wheel_contents.read_metadata(wheel, _MAX_BYTES)
    if not text:
        raise FetchError("it has no metadata")
    return text
