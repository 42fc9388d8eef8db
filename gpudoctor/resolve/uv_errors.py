"""Reads uv's output when it fails."""

import errno
import re
import sys

from packaging.utils import canonicalize_name

from gpudoctor.text import hide_secrets

UNNAMED_PROJECT = "the project"
SEE_THE_LOG = "-v shows its log"

_LOG_CHARACTERS = 4000
_COMPLAINT_CHARACTERS = 300
_SOMETHING_MISSING = re.compile(r"no version|not found|no (usable )?wheels|only .* available")
_FAILED_BUILD = re.compile(
    r"(?:Failed to (?:download and )?build `([^`]+)`|error: The build backend).*?\[std(?:out|err)\]",
    re.DOTALL,
)
"""uv does not name a directory whose setup.py fails before it has told its name."""
_COMPLAINT = re.compile(
    r"CMake Error[^\n]*:\n((?: +\S[^\n]*\n)+)|^([^\n]*[Ee]rror(?: [A-Z]+\d+)?: [^\n]*)", re.MULTILINE
)
_REFUSAL = re.compile(r"\[stderr\]\n((?: *\S[^\n]*\n){1,3}?)(?:(?<=\.\n)| *\n|$)")
"""A short first sentence, as a setup.py prints when it exits with a message."""
NOT_COMPILED = "did not compile"
NOT_FETCHED = "could not be fetched"
"""What follows a package's name in the one line that describes its failure."""
_FAILED_PACKAGE = re.compile(
    rf"Failed to (?:download and build|download|build|read) `([^`\s]+)|^(\S+)(?: @ \S+)? {NOT_COMPILED}"
)
_NAME = re.compile(r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?")
_CACHE_FAILURE = re.compile(r"initialize cache|(?:write to|read from) the \w+ cache|Failed to extract")
_FULL = "is on a disk that is full"
_READ_ONLY = "is read-only"
_STORAGE_PROBLEMS = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: "is over your disk quota",
    errno.EROFS: _READ_ONLY,
    errno.EACCES: "may not be written to by this user",
    errno.ENOTDIR: "cannot be made, because a part of its path is a file",
}
_WINDOWS_STORAGE_PROBLEMS = {19: _READ_ONLY, 39: _FULL, 112: _FULL}


class UvError(Exception):
    """uv failed. The message is its error on one line, and `log` the end of its output."""

    def __init__(self, output: str) -> None:
        text = hide_secrets(output)
        self.output = text
        self.build_failure = _describe_build_failure(text)
        start = max(text.find("error: "), 0)
        self.log = text[start:].strip()[-_LOG_CHARACTERS:]
        without_hint = self.log.partition("hint:")[0]
        without_labels = re.sub(r"^error: |\s+cause(?=:)", "", without_hint)
        super().__init__(" ".join(without_labels.split()))

    @property
    def needs_pkg_resources(self) -> bool:
        """Whether an old setup.py failed for lack of the module that setuptools 82 has dropped."""
        return bool(self.build_failure) and "No module named 'pkg_resources'" in self.output

    @property
    def is_conflict(self) -> bool:
        """Whether uv blames bounds that exclude each other, rather than something that it could not find."""
        return "No solution found" in self.log and not _SOMETHING_MISSING.search(self.log)


def failed_package(text: str) -> str | None:
    """Return the package that could not be fetched or built, or its URL if it has no name yet."""
    failed = _FAILED_PACKAGE.search(text)
    if failed is None:
        return None
    subject = failed[1] or failed[2]
    name = _NAME.match(subject)
    if "://" in subject or name is None:
        return subject
    return canonicalize_name(name[0])


def packages_named_in(text: str) -> set[str]:
    """Return every word of a message that could be a package's name."""
    return set(map(canonicalize_name, _NAME.findall(text)))


def storage_problem(output: str) -> str | None:
    """Return what was wrong with a directory that uv wrote to, as the end of a sentence about it."""
    if _FAILED_BUILD.search(output):  # the words are a compiler's, not uv's
        return None
    problems = _WINDOWS_STORAGE_PROBLEMS if sys.platform == "win32" else _STORAGE_PROBLEMS
    for number, problem in problems.items():
        if f"(os error {number})" in output:
            return problem
    return None


def mentions_the_cache(output: str) -> bool:
    """Return whether uv failed at a step that writes to its cache alone."""
    return _CACHE_FAILURE.search(output) is not None


def _describe_build_failure(text: str) -> str | None:
    """Return one line on a package that did not compile. A build prints pages; the first error is the cause."""
    failed = _FAILED_BUILD.search(text)
    if not failed:
        return None
    package = failed[1] or UNNAMED_PROJECT
    printed = text[failed.end() :].partition("\nhint:")[0]
    complaint = _COMPLAINT.search(printed)
    refusal = _REFUSAL.search(text[failed.start() :])
    if complaint:
        message = complaint[1] or complaint[2]
    elif refusal and "warning" not in refusal[1].lower():
        message = refusal[1]
    else:
        return f"{package} {NOT_COMPILED}: {SEE_THE_LOG}"
    message = " ".join(message.split()).rstrip(".")
    message = re.sub(r"^(?:/|[A-Z]:)\S*[/\\]", "", message)  # the directory is in uv's cache, and long
    return f"{package} {NOT_COMPILED}: {message[:_COMPLAINT_CHARACTERS]}"
