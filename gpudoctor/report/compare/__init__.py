"""What differs between reports: two of them, or the outliers of a cluster."""

from collections.abc import Iterable, Sequence

from gpudoctor.catalog import Catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.report.compare.sources import DamagedReport, NamedReport, read_all
from gpudoctor.report.compare.traits import FlatReport, Flattener

_FIRST = (
    "findings", "import", "bench", "gpus", "nvidia", "amd", "intel", "nodes", "variables", "libraries",
    "python.torch", "python.frameworks", "system", "vulkan",
)  # fmt: skip
"""The likeliest causes of a difference in behaviour come first."""
_LAST = ("python.packages", "conda", "tools", "cpu")
_MAX_PROBLEMS_IN_ERROR = 20


class Variant(Record):
    """One value of a field, and the reports that have it."""

    value: str | None
    """None where the field is absent."""
    reports: tuple[str, ...]


class Difference(Record):
    """A field that has more than one value."""

    field: str
    values: tuple[Variant, ...]
    """The commonest first."""


class Outlier(Record):
    """Reports that differ from the majority in the same way."""

    reports: tuple[str, ...]
    fields: dict[str, str | None]


class ReportComparison(Record):
    """The result of `gpudoctor compare`. Its fields are keys of the JSON."""

    reports: tuple[str, ...]
    differences: tuple[Difference, ...]
    odd: tuple[Outlier, ...]
    """The rarest first."""
    damaged: tuple[DamagedReport, ...]


_Group = tuple[FlatReport, list[str]]
"""Reports that are alike, and their names."""


def compare_files(arguments: Sequence[str], catalog: Catalog) -> ReportComparison:
    """Compare the reports in files and directories. Raise UsageError if fewer than two can be read."""
    result = compare(read_all(arguments), catalog)
    if len(result.reports) >= 2:
        return result
    found = "only one" if result.reports else "none"
    lines = [f"Comparing takes two reports, and {found} could be read."]
    for damaged in result.damaged[:_MAX_PROBLEMS_IN_ERROR]:
        lines.append(f"{damaged.name}: {damaged.problem}")
    raise UsageError("\n".join(lines), "Save one on each machine with `gpudoctor report > NAME.md`.")


def compare(sources: Iterable[NamedReport | DamagedReport], catalog: Catalog) -> ReportComparison:
    """Find the fields in which reports differ, and the reports that differ from the majority."""
    flattener = Flattener(catalog)
    positions: dict[str, int] = {}
    damaged = []
    # Most nodes of a cluster are alike, so the fields are compared once for each group of equal nodes.
    groups: dict[object, _Group] = {}
    for source in sources:
        if isinstance(source, DamagedReport):
            damaged.append(source)
            continue
        try:
            flat = flattener.flatten(source.report)
        except (LookupError, ValueError, ArithmeticError) as error:  # one node must not cost the other 999
            damaged.append(
                DamagedReport(
                    source.name, f"Its description of the machine is not valid: {type(error).__name__}."
                )
            )
            continue
        positions[source.name] = len(positions)
        key = (tuple(flat.traits.items()), flat.missing_sections)
        _, names = groups.setdefault(key, (flat, []))
        names.append(source.name)

    differences = _differences(list(groups.values()), positions)
    return ReportComparison(tuple(positions), differences, _outliers(differences), tuple(damaged))


def has_usual_value(difference: Difference) -> bool:
    """Return False if nearly every report has a value of its own, or no value is commoner than the rest."""
    sizes = [len(variant.reports) for variant in difference.values]
    return sizes[0] > sizes[-1] and 4 * sizes[0] >= sum(sizes)


def _differences(groups: list[_Group], positions: dict[str, int]) -> tuple[Difference, ...]:
    fields: set[str] = set()
    for flat, _ in groups:
        fields.update(flat.traits)
    differences = []
    for field in sorted(fields, key=_field_order):
        names_by_value: dict[str | None, list[str]] = {}
        for flat, names in groups:
            if flat.knows(field):
                names_by_value.setdefault(flat.traits.get(field), []).extend(names)
        if len(names_by_value) > 1:
            differences.append(Difference(field, _variants(names_by_value, positions)))
    return tuple(differences)


def _variants(names_by_value: dict[str | None, list[str]], positions: dict[str, int]) -> tuple[Variant, ...]:
    variants = []
    for value, names in names_by_value.items():
        in_given_order = sorted(names, key=positions.__getitem__)
        variants.append(Variant(value, tuple(in_given_order)))
    variants.sort(key=lambda variant: len(variant.reports), reverse=True)
    return tuple(variants)


def _field_order(field: str) -> tuple[int, str]:
    for rank, section in enumerate(_FIRST, start=-len(_FIRST)):
        if field.startswith(f"{section}."):
            return rank, field
    for rank, section in enumerate(_LAST, start=1):
        if field.startswith(f"{section}."):
            return rank, field
    return 0, field


def _outliers(differences: Iterable[Difference]) -> tuple[Outlier, ...]:
    fields_by_reports: dict[tuple[str, ...], dict[str, str | None]] = {}
    for difference in filter(has_usual_value, differences):
        usual, *others = difference.values
        for variant in others:
            if len(variant.reports) < len(usual.reports):
                fields_by_reports.setdefault(variant.reports, {})[difference.field] = variant.value
    rarest_first = sorted(fields_by_reports, key=len)
    return tuple(Outlier(names, fields_by_reports[names]) for names in rarest_first)
