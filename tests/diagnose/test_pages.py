import ast
import inspect
from pathlib import Path

import gpudoctor.diagnose
from gpudoctor.check import deep
from gpudoctor.check.pages import as_markdown, page, pages
from gpudoctor.diagnose import routes
from gpudoctor.plan.fit import fit

SOURCES = [*sorted(Path(gpudoctor.diagnose.__file__).parent.glob("*.py")), Path(deep.__file__)]


def nodes(path):
    return list(ast.walk(ast.parse(path.read_text())))


def strings(node):
    return {n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and isinstance(n.value, str)}


def arguments(path, function, at=0):
    calls = (node for node in nodes(path) if isinstance(node, ast.Call))
    return [call.args[at] for call in calls if getattr(call.func, "id", "") == function and call.args]


def emitted_codes(catalog):
    """Codes are given to Finding directly, through a variable `code`, or by one of two tables."""
    codes = {*routes._CODES.values(), *(code for code, _ in deep._OUTCOMES.values())}
    for path in SOURCES:
        given = [node for node in arguments(path, "Finding") if not isinstance(node, ast.JoinedStr)]
        for node in nodes(path):
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "code":
                given.append(node.value)
        codes |= {text for node in given for text in strings(node) if "-" in text.strip("-")}
    misfits = {text for node in arguments(Path(inspect.getfile(fit)), "Misfit") for text in strings(node)}
    misfits |= {quirk.cause for quirk in catalog.db.quirk if quirk.effect == "reject"}
    return codes | {f"torch-{cause}" for cause in misfits}


def test_every_code_has_a_page_and_every_page_a_code(catalog):
    assert emitted_codes(catalog) == set(pages())


def test_a_page_explains_and_says_what_to_do():
    found = page(" Override-Malformed ")
    assert (found.code, found.cause) == ("override-malformed", "override-harmful")
    assert all(entry.evidence and entry.fix for entry in pages().values())
    assert page("no-such-code") is None


def test_the_manual_is_current():
    manual = Path(__file__).parents[2] / "docs/findings.md"
    assert manual.read_text() == as_markdown(), "docs/architecture.md says how to renew it."
