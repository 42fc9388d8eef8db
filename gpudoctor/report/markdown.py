"""Renders a Report. All that came from the machine goes in code blocks, where it can only be text."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from gpudoctor.catalog import Catalog
from gpudoctor.report import embedding, sections
from gpudoctor.report.model import Report
from gpudoctor.report.pasted import MARKER
from gpudoctor.text import strip_escapes

GITHUB_LIMIT = 65_536
_MAX_LENGTH = GITHUB_LIMIT - 3_500
"""What is left is for the user's own words."""
_MAX_CONTENT_LENGTH = _MAX_LENGTH - 2_000
"""Without the headings, fences and notes."""
_RESERVED_FOR_SECTIONS = 18_000
"""The embedded machine cannot take this from the sections that people read."""
_COLUMNS = 80
_LONGEST_LINE = 1_500


def render(report: Report, catalog: Catalog) -> str:
    """Return the report as Markdown that fits in a GitHub issue."""
    lines_by_title = {}
    lengths = []
    for title, texts in _sections(report, catalog).items():
        lines_by_title[title] = _escape(texts)
        lengths.append(sum(map(_length, lines_by_title[title])))

    reserved = min(sum(lengths), _RESERVED_FOR_SECTIONS)
    embedded, note = embedding.embed(report, catalog, _MAX_CONTENT_LENGTH - reserved)
    section_limit = _section_limit(lengths, _MAX_CONTENT_LENGTH - len(embedded))

    parts = _header(report)
    for title, lines in lines_by_title.items():
        if not lines:
            continue
        block = _code_block(_truncate(lines, section_limit))
        if title in ("overview", "findings"):
            parts.append(block)
        else:
            parts.append(_collapsed(title, block))
    machine = f"{textwrap.fill(note, _COLUMNS)}\n\n{_code_block([embedded], 'json')}".lstrip()
    parts.append(_collapsed("Machine, for <code>gpudoctor check --from</code>", machine))
    return "\n\n".join(parts) + "\n"


def _header(report: Report) -> list[str]:
    parts = [
        f"### gpudoctor {report.gpudoctor} report",
        textwrap.fill(f"**Verdict:** {sections.verdict(report)}.", _COLUMNS, break_on_hyphens=False),
    ]
    if not report.redacted:
        parts.append("**Not redacted:** this report shows names, paths and addresses.")
    return parts


def _sections(report: Report, catalog: Catalog) -> dict[str, Iterable[str]]:
    attempts: list[str] = []
    for heading, log in sections.attempts(report):
        attempts.extend(_wrap([heading], 2))
        attempts.extend(log)
    return {
        "overview": _wrap(sections.overview(report, catalog), 10),
        "findings": _wrap(sections.findings(report), 4),
        "Output of the import": sections.import_logs(report),
        "Install attempts": attempts,
        "Last bench": _wrap(sections.bench(report), 4),
        "Environment, as collect_env labels it": _wrap(sections.environment(report), 4),
        "Devices, Vulkan and permissions": _wrap(sections.devices(report.machine), 4),
        "Variables": sections.variables(report),
        "Packages": sections.packages(report),
        "CPU": _wrap(sections.cpu(report), 4),
    }


def _wrap(lines: Iterable[str], indent: int) -> Iterator[str]:
    """Wrap long lines, because browsers do not wrap code blocks. Logs are left as they are."""
    wrapper = textwrap.TextWrapper(
        _COLUMNS, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
    for line in lines:
        text = strip_escapes(line)[: 2 * _LONGEST_LINE]
        yield from wrapper.wrap(text) or [""]


def _escape(texts: Iterable[str]) -> list[str]:
    """Return lines that cannot close a fence or a `<details>`, nor pass for the embedded machine."""
    lines: list[str] = []
    for text in texts:
        safe = strip_escapes(text)
        safe = re.sub(r"`{3,}", lambda backticks: "'" * len(backticks[0]), safe)
        safe = safe.replace(MARKER, "gpudoctor-report")
        safe = re.sub(r"(?i)<(?=/?(?:details|summary))", "< ", safe)
        lines.extend(map(_shorten, safe.split("\n")))
    return lines


def _shorten(line: str) -> str:
    if len(line) <= _LONGEST_LINE:
        return line
    return f"{line[:_LONGEST_LINE]}..."


def _length(line: str) -> int:
    """Return a line's length at worst: in bytes, and with CRLF, as a browser submits it."""
    return len(line.encode()) + 2


def _section_limit(lengths: list[int], available: int) -> int:
    """Return the most that one section may take. Short sections leave what they do not need to the long ones."""
    sections_left = len(lengths)
    for length in sorted(lengths):
        if length * sections_left > available:
            return available // sections_left
        available -= length
        sections_left -= 1
    return max(lengths)


def _truncate(lines: list[str], available: int) -> list[str]:
    for index, line in enumerate(lines):
        available -= _length(line)
        if available < 0:
            return [*lines[:index], f"[{len(lines) - index} more lines: `gpudoctor report --json` has them]"]
    return lines


def _code_block(lines: list[str], language: str = "text") -> str:
    return "\n".join([f"```{language}", *lines, "```"])


def _collapsed(title: str, content: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{content}\n\n</details>"
