"""Finds the known messages in each section of a log, and gathers the facts that bear on each."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose import diagnose, packages
from gpudoctor.explain.conditions import Context
from gpudoctor.explain.log import TRACEBACK, Log
from gpudoctor.explain.match import Sighting, sightings
from gpudoctor.explain.ranking import Message
from gpudoctor.explain.sections import Section, Sections
from gpudoctor.explain.site import site_of
from gpudoctor.explain.subject import framework_of, program_of
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import DEFAULT_FRAMEWORK, Machine
from gpudoctor.plan.variables import script_variables

_FEW_LINES = 3


def messages(log: Log, sections: Sections, machine: Machine, catalog: Catalog) -> Iterator[Message]:
    """Yield the log's known messages."""
    errors = catalog.errors
    diagnoses: dict[str, list[Finding]] = {}
    for section, sighting in _sightings(log, sections, catalog):
        part = sections.logs[section]
        site = site_of(part, sighting.position)
        program = program_of(site, log, machine.python, errors)
        if program and errors.program[program].standalone:
            framework = program
        elif program and errors.program[program].framework:
            framework = errors.program[program].framework
        else:
            nearest_first = (Log(site.text), Log(" ".join(site.packages)), part, log)
            framework = framework_of(nearest_first, machine.python, errors)

        its_machine = _without_other_frameworks(machine, framework)
        if framework not in diagnoses:
            diagnoses[framework] = _evidence_of_check(its_machine, catalog, framework)
        variables = script_variables(its_machine, its_machine.python.startup)
        context = Context(log, replace(its_machine, variables=variables), catalog, framework, site, program)
        yield Message(sighting, section, part.quote(sighting.position), context, diagnoses[framework])


def errors_of(machine: Machine, catalog: Catalog, framework: str | None = None) -> list[Finding]:
    """Return the errors that `check` finds on a machine."""
    findings = diagnose(machine, catalog, framework=framework)
    return [finding for finding in findings if finding.severity == "error"]


def _evidence_of_check(machine: Machine, catalog: Catalog, framework: str) -> list[Finding]:
    """Return `check`'s errors, and the conflicts of packages that it folds under them: a message can be about one."""
    findings = errors_of(machine, catalog, framework)
    for conflict in packages.check(machine, catalog):
        is_about_the_framework = conflict.cure is not None and conflict.cure.framework == framework
        if conflict.severity == "error" or is_about_the_framework:
            findings.append(replace(conflict, severity="error"))
    return findings


def _sightings(log: Log, sections: Sections, catalog: Catalog) -> Iterator[tuple[Section, Sighting]]:
    """Yield each section's sightings. Guesses count only in the lines that are likely to hold an error."""
    final = sections.logs.get(Section.FINAL)
    has_traceback = final is not None and TRACEBACK in final.text
    something_is_wrong = len(log.lines) <= _FEW_LINES
    for section, part in sections.logs.items():
        guess = section is Section.FINAL or not has_traceback
        seen = list(sightings(part, catalog.errors, guess))
        for sighting in seen:
            something_is_wrong |= not sighting.by_words and sighting.signature.strength > 0
        for sighting in seen:
            if section is not Section.CHATTER or not sighting.by_words or something_is_wrong:
                yield section, sighting


def _without_other_frameworks(machine: Machine, framework: str) -> Machine:
    """What is wrong with one framework does not explain another's error."""
    python = machine.python
    frameworks = {name: build for name, build in python.frameworks.items() if name == framework}
    python = replace(python, frameworks=frameworks)
    if framework != DEFAULT_FRAMEWORK:
        python = replace(python, torch=None)
    return replace(machine, python=python)
