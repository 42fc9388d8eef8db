"""The user's shell."""

import os
import sys
from pathlib import PurePath
from typing import Literal

Shell = Literal["bash", "zsh", "fish", "powershell"]

_SHELLS_BY_PROGRAM: dict[str, Shell] = {
    "bash": "bash",
    "zsh": "zsh",
    "fish": "fish",
    "pwsh": "powershell",
    "powershell": "powershell",
}


def current_shell() -> Shell:
    """Return the shell that started gpudoctor, else the login shell.

    An unknown one counts as PowerShell on Windows, and as bash elsewhere.
    """
    import shellingham  # type: ignore[import-untyped]

    try:
        program = shellingham.detect_shell()[0]
    except (OSError, RuntimeError, ValueError):
        program = PurePath(os.environ.get("SHELL", "")).stem
    if program in _SHELLS_BY_PROGRAM:
        return _SHELLS_BY_PROGRAM[program]
    return "powershell" if sys.platform == "win32" else "bash"
