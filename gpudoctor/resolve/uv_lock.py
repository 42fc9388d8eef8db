"""Has uv read a project's uv.lock. Nothing in the project is changed or run, and no network is used."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from gpudoctor.resolve.uv_errors import UvError
from gpudoctor.system import process
from gpudoctor.system.host import user_environment
from gpudoctor.text import decode

_TIMEOUT_S = 60
_OPTIONS = (
    "--frozen",
    "--offline",
    "--no-config",
    "--no-cache",
    "--no-python-downloads",
    "--no-default-groups",
    "--no-emit-project",
    "--no-hashes",
    "--no-header",
    "--no-annotate",
    "--format=requirements.txt",
    "--color=never",
    "--quiet",
)


def export_lock(project: Path, extras: Sequence[str], groups: Sequence[str]) -> list[str]:
    """Return the locked packages as lines of a requirements file, with their markers. Raises UvError."""
    selection = [f"--extra={name}" for name in extras] + [f"--group={name}" for name in groups]
    environment = {name: value for name, value in user_environment().items() if not name.startswith("UV_")}
    with tempfile.TemporaryDirectory(prefix="gpudoctor-") as scratch:
        exported = Path(scratch, "requirements.txt")
        command: list[str | Path] = [find_uv_bin(), "export", "--project", project, "--output-file", exported]
        result = process.run(
            [*command, *_OPTIONS, *selection], timeout=_TIMEOUT_S, env=environment, cwd=Path(scratch)
        )
        if result.code != 0:
            raise UvError(result.output or f"uv ended with {result.ending}")
        return decode(exported.read_bytes()).splitlines()
