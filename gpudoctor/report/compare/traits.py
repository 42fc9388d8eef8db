"""A report as a flat table of what matters. Any field counts unless it is listed here as noise."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import diagnose
from gpudoctor.model.machine import Machine
from gpudoctor.model.record import Record
from gpudoctor.report.model import Embedded

Traits = dict[str, str]

_NOISE = re.compile(
    r"disks|origins|described|(gpus|vulkan\.devices)\.(uuid|luid|slot|render_node|kfd_node|indices|arch_source)"
    r"|nodes\.(path|gid|count)|(nvidia|probes\..*)\.detail|python\.(executable|site_packages)"
    r"|python.*\.startup\.slots|python.*\.last_install\.(date|proven_on)|python\.tuned\.(speedup|detail)"
    r"|cpu\.(BogoMIPS|.*MHz|On-line CPU\(s\) list|NUMA node\d+ CPU\(s\))|tools\.Python platform"
    r"|.*[._](free|used|temperature|uptime)(_\w+)?"
)
"""What differs between healthy nodes or from one hour to the next, or only repeats another field."""

_KEYED_BY_NAME = ("probes", "libraries")
_NAMED_BY_THE_USER = ("python.packages.", "conda.", "variables.")
_DETAIL_SECTIONS = {"system": "tools", "variables": "tuning", "cpu": "cpu", "conda": "conda"}
"""From a report's details to their sections here, where the Machine has taken two of the names."""


class FlatReport(Record):
    """A report's values by their dotted paths."""

    traits: Traits
    missing_sections: frozenset[str]
    """Those that the report did not gather, which is no difference in the machine."""

    def knows(self, field: str) -> bool:
        """Return whether the report says anything about a field, if only that it is absent."""
        section, _, rest = field.partition(".")
        if section in self.missing_sections:
            return False
        if section != "import" or field in self.traits:
            return True
        # An import that died never got to the later facts, which says nothing about them.
        framework = rest.partition(".")[0]
        return self.traits.get(f"import.{framework}.outcome") == "passed"


class Flattener:
    """Flattens reports, and remembers between them which paths are noise."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._noise: dict[str, bool] = {}

    def flatten(self, report: Embedded) -> FlatReport:
        """Return the findings and the fields of a report, without the noise."""
        traits = self._findings(report.machine)
        for name, value in _sections(report).items():
            self._add(name, value, traits)
        return FlatReport(traits, _missing_sections(report))

    def _findings(self, machine: Machine) -> Traits:
        """Diagnose again, so that reports of different ages meet the same database."""
        traits: Traits = {}
        for finding in diagnose(machine, self._catalog):
            if finding.severity != "info" and finding.cause != "disk-space":
                traits[f"findings.{finding.code}"] = finding.severity
        return traits

    def _is_noise(self, path: str) -> bool:
        if path not in self._noise:
            self._noise[path] = not path.startswith(_NAMED_BY_THE_USER) and bool(_NOISE.fullmatch(path))
        return self._noise[path]

    def _add(self, path: str, value: Any, traits: Traits) -> None:
        if value is None or self._is_noise(path):
            return
        if isinstance(value, str):
            # An empty variable hides every GPU, and a card with an empty driver has none.
            if value or path.startswith(("variables.", "gpus.driver")):
                traits[path] = value or "(empty)"
        elif isinstance(value, dict):
            for key, item in value.items():
                self._add(f"{path}.{key}", item, traits)
        elif isinstance(value, list | tuple):
            self._add_list(path, value, traits)
        else:
            traits[path.removesuffix("_mib")] = _scalar(path, value)

    def _add_list(self, path: str, items: Sequence[Any], traits: Traits) -> None:
        if path in _KEYED_BY_NAME:
            for record in reversed(items):  # of two libraries of one name, the first is loaded
                self._add(f"{path}.{record['name']}", {**record, "name": None}, traits)
        elif path == "gpus" or (items and isinstance(items[0], dict)):
            self._add_records(path, items, traits)
        elif items:
            traits[path] = " ".join(map(str, items))

    def _add_records(self, path: str, records: Sequence[dict[str, Any]], traits: Traits) -> None:
        """Add records by field and not by position, so that a card that fell off the bus is one difference."""
        self._add(f"{path}.count", len(records), traits)
        tables = []
        fields: Traits = {}
        for record in records:
            table: Traits = {}
            self._add(path, record, table)
            tables.append(table)
            fields.update(table)
        for field in fields:
            traits[field] = _tally([table.get(field, "none") for table in tables])


def _sections(report: Embedded) -> dict[str, Any]:
    sections: dict[str, Any] = msgspec.to_builtins(report.machine)
    for name, details in report.details.items():
        if name in _DETAIL_SECTIONS:
            sections[_DETAIL_SECTIONS[name]] = details
    sections["import"] = {}
    for result in report.imports or ():
        sections["import"][result.framework] = {"outcome": result.outcome, **result.facts}
    if report.bench:
        sections["bench"] = {"backend": report.bench.backend, "correct": report.bench.correct}
    return sections


def _missing_sections(report: Embedded) -> frozenset[str]:
    missing: set[str] = set()
    if not report.details:
        missing.update(_DETAIL_SECTIONS.values())
    if report.imports is None:
        missing.add("import")
    if report.bench is None:
        missing.add("bench")
    return frozenset(missing)


def _tally(values: list[str]) -> str:
    """Return the one value if all are equal, else a list such as `7 x ok, failed`."""
    counts = Counter(values)
    if len(counts) == 1:
        return values[0]
    parts = []
    for value, count in sorted(counts.items()):
        if count == 1:
            parts.append(value)
        else:
            parts.append(f"{count} x {value}")
    return ", ".join(parts)


def _scalar(path: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if path.endswith("_mib") and isinstance(value, int):
        # Firmware keeps a few MiB more on one card than on the next.
        if value >= 2000:
            return f"{value / 1024:.0f} GiB"
        return f"{value / 1024:.1f} GiB"
    return str(value)
