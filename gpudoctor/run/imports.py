"""The imports in one file of Python source. Nothing is run."""

import ast
import contextlib
import enum
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator

from gpudoctor.model.record import Record

_SYSTEMS = {"win32": "Windows", "darwin": "Darwin"}
_CATCHING = re.compile(r"\b(ImportError|ModuleNotFoundError|Exception|BaseException)\b")
_GUARDS = re.compile(
    r"TYPE_CHECKING|sys\.(platform|version)|os\.name|platform\.system|find_spec|^(False|0)$"
    r"|\bis_(?!torch_)\w+_available\b"
)
"""Conditions under which an import is for another system, for a type checker, or for what is there already."""
_PLATFORM_TEST = re.compile(
    r"(not )?(sys\.platform|os\.name|platform\.system\(\))( == | != |\.startswith\()'(\w+)'\)?"
)
_STATEMENT = re.compile(
    r"^(try:\s*\n)?([ \t]*)(from +[\w.]+ +import +(?:\([^()]*\)|.+)|import +.+)", re.MULTILINE
)


class Need(enum.IntEnum):
    """How surely a program needs an import."""

    OPTIONAL = 0
    """The program goes on without it."""
    DEFERRED = 1
    """In a function or under a condition: this run may never reach it."""
    CERTAIN = 2


class Import(Record):
    """One imported name."""

    name: str
    """Dotted, and with the imported attribute, which may be a submodule: `torch.utils.tensorboard`."""
    need: Need
    level: int = 0
    """The leading dots of a relative import."""


class SourceImports(Record):
    """What one file imports."""

    imports: tuple[Import, ...]
    path_hints: tuple[str, ...] = ()
    """Directories that it may add to `sys.path`, relative to its own."""


def read_source(text: str) -> SourceImports:
    """Return a file's imports, each with how surely it is reached."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
        hints = tuple(_path_hints(tree)) if "sys.path" in text else ()
        return SourceImports(tuple(_imports(tree.body, Need.CERTAIN)), hints)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return SourceImports(tuple(_imports_line_by_line(text)))


def _imports(nodes: Iterable[ast.AST], need: Need) -> Iterator[Import]:
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield Import(alias.name, need)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                parts = [part for part in (node.module, alias.name) if part and part != "*"]
                yield Import(".".join(parts), need, node.level)
        elif isinstance(node, ast.Try):
            yield from _imports_in_try(node, need)
        elif isinstance(node, ast.If):
            yield from _imports_in_if(node, need)
        elif isinstance(node, ast.With):
            yield from _imports_in_with(node, need)
        elif not isinstance(node, ast.expr):
            yield from _imports(ast.iter_child_nodes(node), min(need, Need.DEFERRED))


def _imports_in_try(node: ast.Try, need: Need) -> Iterator[Import]:
    is_optional = any(map(_survives_import_error, node.handlers))
    yield from _imports([*node.body, *node.orelse], Need.OPTIONAL if is_optional else need)
    yield from _imports(node.handlers, min(need, Need.DEFERRED))
    yield from _imports(node.finalbody, need)


def _imports_in_if(node: ast.If, need: Need) -> Iterator[Import]:
    test = ast.unparse(node.test)
    holds = _platform_test_holds(test)
    if holds is not None:
        yield from _imports(node.body if holds else node.orelse, need)
        return
    deferred = min(need, Need.DEFERRED)
    if _GUARDS.search(test):
        body_need = Need.OPTIONAL
    elif test == "__name__ == '__main__'":
        body_need = need
    else:
        body_need = deferred
    yield from _imports(node.body, body_need)
    yield from _imports(node.orelse, deferred)


def _imports_in_with(node: ast.With, need: Need) -> Iterator[Import]:
    managers = " ".join(map(ast.unparse, node.items))
    is_optional = "suppress(" in managers and _CATCHING.search(managers)
    yield from _imports(node.body, Need.OPTIONAL if is_optional else need)


def _platform_test_holds(test: str) -> bool | None:
    """Return the outcome here of a simple test of the platform, and None for any other condition."""
    match = _PLATFORM_TEST.fullmatch(test)
    if match is None:
        return None
    negation, subject, operator, expected = match.groups()
    values = {
        "sys.platform": sys.platform,
        "os.name": os.name,
        "platform.system()": _SYSTEMS.get(sys.platform, "Linux"),
    }
    if operator == " == ":
        holds = values[subject] == expected
    elif operator == " != ":
        holds = values[subject] != expected
    else:
        holds = values[subject].startswith(expected)
    return not holds if negation else holds


def _survives_import_error(handler: ast.ExceptHandler) -> bool:
    """Tell whether a handler goes on without the import. One that says what to install and exits does not."""
    last = handler.body[-1]
    gives_up = isinstance(last, ast.Raise) or re.match(r"(sys\.|os\._)?(exit|quit)\(", ast.unparse(last))
    catches_it = handler.type is None or bool(_CATCHING.search(ast.unparse(handler.type)))
    return catches_it and not gives_up


def _path_hints(tree: ast.AST) -> Iterator[str]:
    """Yield the usual directories behind a change to `sys.path`. Only running it would give the true one."""
    for call in ast.walk(tree):
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
            continue
        if ast.unparse(call.func.value) != "sys.path":
            continue
        names = ["."]
        for node in ast.walk(call):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.append(node.value)
        yield from names
        for name in names:
            yield f"../{name}"


def _imports_line_by_line(text: str) -> Iterator[Import]:
    """Yield the imports of a file that is written for a newer Python than gpudoctor's own."""
    without_docstrings = re.sub(r"(?s)('''|\"\"\").*?\1", "", text)
    for after_try, indent, statement in _STATEMENT.findall(without_docstrings.replace("\\\n", " ")):
        if after_try:
            need = Need.OPTIONAL
        elif indent:
            need = Need.DEFERRED
        else:
            need = Need.CERTAIN
        with contextlib.suppress(SyntaxError, ValueError):
            yield from _imports(ast.parse(statement).body, need)
