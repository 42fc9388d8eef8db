"""Runs the tests in an environment of their own, made on first use.

Arguments go to pytest. With `--install-only`, this makes the environment and runs nothing.
"""

import hashlib
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".testenv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def install() -> None:
    """Make the environment, unless it was made for this Python, this checkout and these dependencies."""
    project_digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    made_for = f"{sys.version} {ROOT} {project_digest}"
    stamp = ENVIRONMENT / "made-for"
    if stamp.exists() and stamp.read_text() == made_for:
        return
    venv.create(ENVIRONMENT, clear=True, symlinks=sys.platform != "win32", with_pip=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[dev]"], check=True)
    stamp.write_text(made_for)


def main(arguments: list[str]) -> int:
    install()
    if arguments == ["--install-only"]:
        return 0
    # The tests differ much in length, so a worker that has finished takes some from another.
    command = [str(PYTHON), "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal", *arguments]
    return subprocess.run(command, cwd=ROOT, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
