"""The line of JSON that a Markdown report carries for programs, in forms that take less and less room."""

import base64
import json
import re
import zlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import diagnose
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Machine
from gpudoctor.report.model import FORMAT, Embedded, Report

_LONGEST_VARIABLE = 2000
_PACKED_NOTE = "Compressed to fit; `gpudoctor report --json` shows it in full."
_SHORTENED_NOTE = f"{_PACKED_NOTE} Long variables are cut, and only the machine is included."
_OMITTED_NOTE = "Too large to include. Attach the output of `gpudoctor report --json` as a file."


def embed(report: Report, catalog: Catalog, max_length: int) -> tuple[str, str]:
    """Return the fullest form that fits, and a note for its reader. It is ASCII, which survives any console."""
    content = _embedded_part(report)
    plain = _json(content)
    if len(plain) <= max_length:
        return plain, ""

    packed = _packed(content)
    if len(packed) <= max_length:
        return packed, _PACKED_NOTE

    shortened = _with_shorter_variables(report.machine)
    packed = _packed(Embedded(FORMAT, shortened, report.gpudoctor))
    if len(packed) <= max_length and _codes(diagnose(shortened, catalog)) == _codes(report.findings):
        return packed, _SHORTENED_NOTE
    return _json({"gpudoctor_report": FORMAT, "omitted": True}), _OMITTED_NOTE


def _embedded_part(report: Report) -> Embedded:
    """Leave out the logs and the bench's details, which no program reads back."""
    imports = report.imports
    if imports:
        imports = tuple(replace(result, log="") for result in imports)
    bench = report.bench
    if bench:
        bench = replace(bench, summary=(), workloads=())
    return Embedded(FORMAT, report.machine, report.gpudoctor, report.details, imports, bench, report.host)


def _codes(findings: Iterable[Finding]) -> list[str]:
    return [finding.code for finding in findings]


def _json(content: object) -> str:
    text = json.dumps(msgspec.to_builtins(content), separators=(",", ":"))
    # So that no part of it is taken for markup or quoting, even where the fence is lost or the line broken.
    return re.sub("[`<>\x7f]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _packed(content: Embedded) -> str:
    packed = base64.b64encode(zlib.compress(_json(content).encode(), 9)).decode()
    return _json({"gpudoctor_report": FORMAT, "packed": packed})


def _with_shorter_variables(machine: Machine) -> Machine:
    """Cut the paths of hundreds of directories that Spack and Nix make. Those with a relevant library stay."""
    library_directories = {library.folder for library in machine.libraries}
    variables = dict(machine.variables)
    for name, value in machine.variables.items():
        if len(value) <= _LONGEST_VARIABLE:
            continue
        kept = [f"{value[:_LONGEST_VARIABLE]}..."]
        for directory in value.split(":"):
            if directory in library_directories or "zluda" in directory.lower():
                kept.append(directory)
        variables[name] = ":".join(kept)
    return replace(machine, variables=variables)
