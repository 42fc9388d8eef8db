"""How one build looks in a dry run and in the install's proposal."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from gpudoctor.cli import views
from gpudoctor.cli.output import Rows
from gpudoctor.model.application import Downgrade
from gpudoctor.text import format_quantity, format_size

_PACKAGES_NAMED = 6
_PACKAGES_IN_A_HEADLINE = 2
_LABEL_WIDTH = len("  fallback  ")
_EXTRAS = re.compile(r"\[.*?\]")

_EVIDENCE = {
    "documented": "This is based on its makers' own documents.",
    "reported": "This is based on other people's reports.",
    "inferred": "This follows from other facts; nobody is known to have tried it.",
    "guess": "This is a guess, based on similar cards.",
}
"""Each confidence of the database, in ordinary words."""


def subject(entry: Mapping[str, Any], application_name: str | None = None) -> str:
    """Return what an install is of: the application, if there is one, and the build."""
    packages = _application_packages(entry)
    if not packages:
        return str(entry["name"])
    if application_name:
        return f"{application_name} with {entry['name']}"
    return f"{_first_few(packages, _PACKAGES_IN_A_HEADLINE)} with {entry['name']}"


def application_versions(entry: Mapping[str, Any], application_name: str | None = None) -> str:
    """Return the first few of the application's packages, or nothing if `subject` has named them all."""
    packages = _application_packages(entry)
    if len(packages) <= _PACKAGES_IN_A_HEADLINE and not application_name:
        return ""
    return _first_few(packages, _PACKAGES_NAMED)


def downgrade_sentences(entry: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each package that a candidate takes in an older release than its newest."""
    downgrades = msgspec.convert(entry.get("downgrades", []), list[Downgrade])
    return list(map(str, downgrades))


def lay_out(
    entry: Mapping[str, Any],
    in_detail: bool,
    more_rows: Sequence[tuple[str, str]] = (),
    application_name: str | None = None,
) -> Rows:
    """Lay out a candidate as the JSON interface gives it, resolved or not. `more_rows` come last."""
    rows = []
    if entry.get("problem"):
        rows.append(("problem", entry["problem"]))
    if "changes" in entry:
        rows.append(("size", _describe_size(entry["changes"], entry["download_bytes"])))
    elif not entry.get("problem"):
        rows.append(("size", "not known, because no download server was asked"))
    rows += _package_rows(entry, in_detail, application_name)
    rows += _source_rows(entry)
    rows.append(("why", _describe_reasons(entry)))
    if entry["risk"]:
        rows.append(("risk", f"{entry['risk']}. It is tried only if you agree."))
    if entry["env"]:
        rows.append(("sets", " ".join(f"{name}={value}" for name, value in entry["env"].items())))
    if entry["masks"]:
        rows.append(("ignores", " ".join(f"{name}={value!r}" for name, value in entry["masks"].items())))
    rows += more_rows
    return views.labelled(((f"  {label}", text) for label, text in rows), width=_LABEL_WIDTH)


def _describe_reasons(entry: Mapping[str, Any]) -> str:
    sentences = list(entry["reasons"])
    if entry["backend"] != "cpu":
        sentences.append(_EVIDENCE[entry["confidence"]])
    return " ".join(sentences)


def _package_rows(
    entry: Mapping[str, Any], in_detail: bool, application_name: str | None
) -> list[tuple[str, str]]:
    rows = []
    if in_detail:
        rows.append(("packages", " ".join(entry["requirements"])))
    else:
        pinned = [_EXTRAS.sub("", line) for line in entry["requirements"] if "==" in line]
        rows.append(("versions", _first_few(pinned, _PACKAGES_NAMED)))
    rows.append(("with", application_versions(entry, application_name)))
    for sentence in downgrade_sentences(entry):
        rows.append(("older", sentence))
    for sentence in entry.get("source_builds", ()):
        rows.append(("compiles", sentence))
    rows += _addon_rows(entry.get("addons", ()))
    return [(label, text) for label, text in rows if text]


def _source_rows(entry: Mapping[str, Any]) -> list[tuple[str, str]]:
    sources = [entry.get("source", entry["index_url"]), *entry.get("indexes", {}).values()]
    distinct = dict.fromkeys(filter(None, sources))
    if not distinct:
        return []
    return [("from", "\n".join(distinct))]


def _addon_rows(choices: Iterable[Mapping[str, Any]]) -> list[tuple[str, str]]:
    """Return a row for each add-on that is not simply taken from the user's own index."""
    rows = []
    for choice in choices:
        if choice["action"] in ("left-out", "not-installed"):
            rows.append(("without", f"{choice['name']} is left out: {choice['detail']}"))
        elif choice["detail"]:
            rows.append(("add-on", f"{choice['name']}: {choice['detail']}"))
    return rows


def _application_packages(entry: Mapping[str, Any]) -> list[str]:
    return [f"{name} {version}".strip() for name, version in entry.get("application", {}).items()]


def _first_few(names: Sequence[str], limit: int) -> str:
    shown = ", ".join(names[:limit])
    if len(names) > limit:
        shown += f" and {len(names) - limit} more"
    return shown


def _describe_size(changes: Mapping[str, str | None], download_bytes: int | None) -> str:
    count = sum(version is not None for version in changes.values())
    if not count:
        return "every package is there already"
    packages = format_quantity(count, "package")
    if download_bytes is None:
        return f"{packages}, a download of unknown size"
    if download_bytes == 0:
        return f"{packages}, all from local files"
    return f"{packages}, {format_size(download_bytes)} to download"
