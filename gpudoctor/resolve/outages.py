"""Tells a server's failure from a build that does not exist, and from an index that this network cannot reach."""

import re
from collections.abc import Iterable, Mapping

from gpudoctor.index.client import Source
from gpudoctor.index.sources import BrokenDownload, Sources
from gpudoctor.model.events import AttemptError
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.reasons import reason_for
from gpudoctor.resolve.uv_errors import UvError

_TRANSFER_FAILED = re.compile(
    r"Failed to (?:download `|fetch|extract archive|unzip wheel)|Hash mismatch|HTTP status server error"
)
_NOT_THE_SERVERS_FAULT = re.compile(r"Network connectivity is disabled|network was disabled|401 Unauthorized")
_SERVER_FAILED = re.compile(r"HTTP (?:408|429|5\d\d)|the connection broke")
"""The causes with which a server fails after it was reached. No connection at all can be this network's rule."""
_FAILED_PACKAGE = re.compile(r"Failed to (?:download|read|download and build) `([\w.-]+)")
_FAILED_FILE = re.compile(r"/(\w[\w.]*)-\d[^/\s]*\.(?:whl|tar\.gz)")


class OutageError(AttemptError):
    """A server answered with an error, or a download broke. The build may well exist, and work."""

    def __init__(
        self, candidate: CandidateBuild, detail: str, log: str = "", source: Source | None = None
    ) -> None:
        """`source` is where the file that failed came from, if another source could supply it."""
        super().__init__("unavailable", detail, log)
        self.candidate = candidate
        self.source = source

    def mark_source_broken(self, sources: Sources) -> bool:
        """Leave the source out from now on. Return whether that is new, so that another may be found."""
        if self.source is None or self.source in sources.broken:
            return False
        sources.broken[self.source] = BrokenDownload(self.candidate.build.title, self.detail)
        return True


def transfer_outage(
    error: UvError, candidate: CandidateBuild, pinned_sources: Mapping[str, Source]
) -> OutageError | None:
    """Return the outage that a failure of uv stands for, or None if it failed for another reason."""
    if error.build_failure or _NOT_THE_SERVERS_FAULT.search(error.log):
        return None
    if not _TRANSFER_FAILED.search(error.log):
        return None
    source = None
    named = _FAILED_PACKAGE.search(error.log) or _FAILED_FILE.search(error.log)
    if named:
        source = pinned_sources.get(named[1].replace("_", "-").lower())
    return OutageError(candidate, reason_for(error).text, error.log, source)


def index_outage(candidate: CandidateBuild, places: Iterable[Source], sources: Sources) -> OutageError | None:
    """Return the build's broken download, or else the server error of one of these places, or None."""
    if sources.outages_accepted:
        return None
    for download in sources.broken.values():
        if download.build == candidate.build.title:
            return OutageError(candidate, download.detail)
    failure = server_failure(places, sources)
    if failure:
        return OutageError(candidate, f"{failure}, and no other source has this build")
    return None


def server_failure(places: Iterable[Source], sources: Sources) -> str | None:
    """Describe the first of these places that was reached and has answered with an error."""
    for place in places:
        cause = sources.client.unreachable.get(place, "")
        if _SERVER_FAILED.fullmatch(cause):
            return f"{place} keeps failing ({cause})"
    return None
