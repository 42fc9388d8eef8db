"""Splits the output that srun, pdsh, clush or Ansible collected from many nodes into each node's reports."""

import json
import re
from typing import Any

from gpudoctor.model.record import Record
from gpudoctor.report.pasted import MARKER, Document, find_documents, find_in_value
from gpudoctor.text import strip_escapes

_LABEL = re.compile(r" *(?P<node>[\w.@-]+):(?: |$)")
_SRUN_LINE_BYTES = 1024
"""srun breaks longer lines, and labels each piece."""
_LAUNCHERS = re.compile(r"srun|slurmstepd|clush|pdsh@.*")
_ANSIBLE = re.compile(
    r"^(?:(?P<adhoc>[^\s|]+) \| (?:CHANGED|SUCCESS|FAILED|UNREACHABLE)!?(?: \| rc=-?\d+)?(?: >>| =>|:| \| \(stdout\))"
    r"|(?:ok|changed|fatal|failed): \[(?P<play>[^\]\s]+)[^\]\n]*\](?:: (?:FAILED|UNREACHABLE)!)? =>)",
    re.MULTILINE,
)
_SAMPLED_LINES = 50
_MIN_LABELLED_SHARE = 0.8


class NodeOutput(Record):
    """What one node printed."""

    node: str | None
    """None if the text does not name it."""
    documents: list[Document]
    text: str


def split_by_node(text: str) -> list[NodeOutput]:
    """Split collected output by node. Any other text is the output of one unnamed node."""
    if "\x1b" in text:
        text = strip_escapes(text)
    for split in (_split_ansible_json, _split_ansible_text, _split_labelled_lines):
        outputs = split(text)
        if any(output.documents for output in outputs):
            return outputs
    return [NodeOutput(None, find_documents(text), text)]


def failure_reason(text: str) -> str:
    """Return why a node gave no report, as far as its output tells."""
    reason = text.strip().rpartition("\n")[2]
    for key in ("stderr", "msg", "message"):
        found = re.search(rf'\b{key}"?: ["\']?((?:[^"\\\n]|\\.){{2,300}})', text)
        if found:
            reason = found[1]
            break
    return reason.strip(" '")[:200]


def _split_ansible_json(text: str) -> list[NodeOutput]:
    """Read the output of the `json` callback: one document, with each task's results by host."""
    start = re.search(r'^\{\s*"(?:custom_stats|plays)"', text, re.MULTILINE)
    if not start:
        return []
    results_by_host: dict[str, list[Any]] = {}
    try:
        document, _ = json.JSONDecoder().raw_decode(text, start.start())
        for play in document["plays"]:
            for task in play["tasks"]:
                for host, result in task["hosts"].items():
                    results_by_host.setdefault(host, []).append(result)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return []
    outputs = []
    for host, results in results_by_host.items():
        outputs.append(NodeOutput(host, find_in_value(results)[:1], json.dumps(results[-1])))
    return outputs


def _split_ansible_text(text: str) -> list[NodeOutput]:
    headers = list(_ANSIBLE.finditer(text))
    ends = [header.start() for header in headers[1:]]
    ends.append(len(text))
    bodies: dict[str, str] = {}
    for header, end in zip(headers, ends, strict=False):
        host = header["adhoc"] or header["play"]
        body = text[header.end() : end].strip()
        if header[0].endswith("(stdout)"):  # --one-line
            body = re.sub(r"(?<!\\)\\n", "\n", body)
        if MARKER not in bodies.get(host, ""):
            bodies[host] = body
    outputs = []
    for host, body in bodies.items():
        outputs.append(NodeOutput(host, find_documents(body)[:1], body))
    return outputs


def _split_labelled_lines(text: str) -> list[NodeOutput]:
    """Read lines that start with a task's number or a node's name, in any order."""
    all_lines = list(filter(None, text.split("\n")))
    if not _are_mostly_labelled(all_lines):
        return []
    lines_by_label: dict[str, list[str]] = {}
    for line in all_lines:
        found = _LABEL.match(line)
        if found:
            lines_by_label.setdefault(found["node"], []).append(line[found.end() :])

    outputs = []
    for label, lines in lines_by_label.items():
        if _LAUNCHERS.fullmatch(label):
            outputs += _launcher_errors(label, lines)
        elif label.isdecimal():
            body = _join_srun_lines(lines)
            outputs.append(NodeOutput(f"task{label}", find_documents(body), body))
        else:
            body = "\n".join(lines) + "\n"
            outputs.append(NodeOutput(label, find_documents(body), body))
    return outputs


def _are_mostly_labelled(lines: list[str]) -> bool:
    sample = lines[:: len(lines) // _SAMPLED_LINES + 1]
    labelled = list(filter(_LABEL.match, sample))
    return len(labelled) >= _MIN_LABELLED_SHARE * len(sample)


def _launcher_errors(launcher: str, lines: list[str]) -> list[NodeOutput]:
    return [NodeOutput(launcher, [], line) for line in lines if re.search("error|exited", line)]


def _join_srun_lines(lines: list[str]) -> str:
    pieces = []
    for line in lines:
        pieces.append(line)
        if len(line.encode()) != _SRUN_LINE_BYTES:
            pieces.append("\n")
    return "".join(pieces)
