"""Jupyter notebooks: their code as one script, and the commands that run one or register a kernel for it."""

import ast
import re
import warnings
from pathlib import Path

import msgspec

from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.text import decode, format_size

RUNNER_IMPORTS = ("IPython", "nbformat")
KERNEL_IMPORTS = ("ipykernel",)

_LARGEST_BYTES = 256 << 20
"""A notebook holds its pictures too, so it may be far larger than a script."""
_MAGIC_LINE = re.compile(r"^([ \t]*)(?:[\w, ]+= *)?(?:%\S|![^=]|\?)(?:.*\\\n)*.*$", re.MULTILINE)
"""It may be continued with a backslash. A line that starts with `% ` or `!=` continues Python's own expression."""
_IMPORT_LINE = re.compile(r"^(?:import|from) .*$", re.MULTILINE)
_CELL_MAGICS_OF_PYTHON = ("%%time", "%%capture", "%%prun")


class _Cell(Record):
    cell_type: str
    source: str | list[str] = ""


class _Notebook(Record):
    cells: list[_Cell]


def is_notebook(name: str | Path) -> bool:
    return str(name).lower().endswith(".ipynb")


def notebook_code(path: Path) -> str:
    """Return a notebook's Python code, without IPython's magics and shell commands."""
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise UsageError(f"{path} is larger than {format_size(_LARGEST_BYTES)}.", "Clear its outputs.")
        notebook = msgspec.json.decode(decode(path.read_bytes()), type=_Notebook)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check its permissions.") from None
    except msgspec.DecodeError as error:
        raise UsageError(
            f"{path} is not a notebook: {error}.", "Open it in Jupyter, and save it again."
        ) from None
    blocks = []
    for cell in notebook.cells:
        source = "".join(cell.source).replace("\r\n", "\n")
        is_another_language = source.startswith("%%") and not source.startswith(_CELL_MAGICS_OF_PYTHON)
        if cell.cell_type == "code" and not is_another_language:
            blocks.append(_python_in(source))
    return "\n".join(blocks) + "\n"


def _python_in(cell: str) -> str:
    """Return a cell as plain Python. Of one in IPython's other syntax, such as `model?`, the imports are kept."""
    code = _MAGIC_LINE.sub(r"\1pass", cell)
    for text in (cell, code):
        if _is_python(text):
            return text
    return "\n".join(filter(_is_python, _IMPORT_LINE.findall(code)))


def _is_python(text: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def run_arguments(notebook: str, arguments: list[str]) -> list[str]:
    """Return Python's arguments that run a notebook's cells in order. The file is not changed."""
    return ["-m", "IPython", "--quick", "--HistoryManager.enabled=False", "--", notebook, *arguments]


def kernel_arguments(program: str) -> list[str]:
    """Return Python's arguments that register its environment as a Jupyter kernel of this user."""
    stem = Path(program).stem
    name = "gpudoctor-" + re.sub(r"[^a-z0-9._-]+", "-", stem.lower())
    return ["-m", "ipykernel", "install", "--user", f"--name={name}", f"--display-name={stem} (gpudoctor)"]
