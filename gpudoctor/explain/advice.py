"""Words a finding for the program, the versions and the system at hand."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.explain.conditions import Context
from gpudoctor.explain.log import ends_of
from gpudoctor.explain.placeholders import fill
from gpudoctor.model.finding import Finding

_COMMAND = re.compile(r"`([^`]+)`")
_ALTERNATIVES = re.compile(r"(?<=\.) (?=[A-Z`])|, or (?=let |run |get |take |`)")
_TYPED = re.compile(
    r"^(?:.{0,200}?[$#>%] ?|!)?(?:\S{0,200}python\S{0,9} -m |uv )?((?:gpudoctor|pip)3? install .{1,300}?) *$",
    re.MULTILINE,
)
_INSTALL = "gpudoctor install"
_PORTABLE_PYTHON = "python_embeded"


def advise(finding: Finding, context: Context) -> Finding:
    """Return the finding with the most specific title and fix that the known facts allow."""
    failed = _typed_commands(context.log.text)
    for title, fix in _fitting_advice(finding.code, context):
        commands = _COMMAND.findall(fix)
        if not commands or _normalize(commands[0]) not in failed:
            finding = replace(finding, title=title or finding.title, fix=fix or finding.fix)
            break
    fix = _without_useless_steps(finding.fix, failed, context)
    return replace(finding, fix=fix + _note_on_portable_python(fix, context))


def _fitting_advice(code: str, context: Context) -> Iterator[tuple[str, str]]:
    """Yield the title and the fix of each case whose conditions hold and whose facts are known."""
    for advice in context.catalog.errors.advice:
        if code not in advice.faults or not all(map(context.holds, advice.when)):
            continue
        for case in advice.cases:
            if not all(map(context.holds, case.when)):
                continue
            title = fill(case.title, context)
            fix = fill(case.fix, context)
            if title is not None and fix is not None:
                yield title, fix


def _typed_commands(text: str) -> set[str]:
    """Return the install commands that the log shows being run."""
    return set(map(_normalize, _TYPED.findall(ends_of(text))))


def _normalize(command: str) -> str:
    words = command.replace("pip3 ", "pip ", 1).replace('"', "").replace("'", "").split()
    return " ".join(word for word in words if word not in ("--yes", "-y"))


def _without_useless_steps(fix: str, failed: set[str], context: Context) -> str:
    """Leave out the commands that have just failed, and those that install what the program does not use."""
    program = context.catalog.errors.program.get(context.program or "")
    useless = set(failed)
    if program and program.standalone:
        useless |= {f"{_INSTALL} torch", f"{_INSTALL} {context.framework}"}
    steps = _ALTERNATIVES.split(fix)
    kept = [step for step in steps if not _runs_any(step, useless)]
    if len(kept) == len(steps):
        return fix
    if kept:
        return " ".join(f"{step[0].upper()}{step[1:].rstrip('.')}." for step in kept)
    if program and program.standalone:
        return program.fix
    return (
        "The command that usually fixes this is the one that has just failed. `gpudoctor check --all` looks "
        "for the reason, and `gpudoctor report` writes what others need to help."
    )


def _runs_any(step: str, commands: set[str]) -> bool:
    # A fix that is only a command has no backticks.
    return any(_normalize(command) in commands for command in _COMMAND.findall(step) or [step])


def _note_on_portable_python(fix: str, context: Context) -> str:
    """ComfyUI's portable build has a Python of its own, which a plain `pip` does not change."""
    if _PORTABLE_PYTHON not in context.log.text or _PORTABLE_PYTHON in fix:
        return ""
    python = f"{_PORTABLE_PYTHON}\\python.exe"
    if "`pip " in fix:
        return f" This program has its own Python, so run pip as `{python} -m pip`."
    if _INSTALL in fix:
        separator = "" if fix.endswith(".") else "."
        return f"{separator} This program has its own Python, so add `--python {python}`."
    return ""
