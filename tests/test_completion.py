"""Completion, in real shells."""

import os
import re
import select
import subprocess

import pytest

from gpudoctor.cli.commands.completion import candidates
from tests.support.shells import SHELLS, shell_command, shell_variables

TYPED = {
    "gpudoctor inst": "gpudoctor install",
    "gpudoctor install torchv": "gpudoctor install torchvision",
    "gpudoctor -v install --dry": "gpudoctor -v install --dry-run",
    "gpudoctor install --gpu 'RX 580' --backend ro": "gpudoctor install --gpu 'RX 580' --backend rocm",
    "gpudoctor check --os=wi": "gpudoctor check --os=windows",
    "gpudoctor run tra": "gpudoctor run train.py",
}


@pytest.mark.parametrize(
    ("before", "current", "expected"),
    [
        ([], "--v", ["--version", "--verbose"]),
        (["--json"], "--de", ["--deep"]),
        (["help"], "un", ["undo"]),
        (["check", "--os"], "=", ["linux", "windows", "wsl", "macos"]),
        (["completion"], "", ["bash", "zsh", "fish", "powershell"]),
        (["completion", "bash"], "", []),
        (["install", "--python"], "t", []),
        (["run"], "--ye", ["--yes"]),
        (["run", "train.py"], "--ye", []),
        (["nonsense"], "", []),
    ],
)
def test_candidates(before, current, expected):
    assert list(candidates(before, current)) == expected


def by_pressing_tab(command, setup, folder, variables):
    """Each line is typed, completed, and then given to a function that writes it to a file."""
    keyboard, terminal = os.openpty()
    result = folder / "completed"
    keys = [setup, *(f"{line}\t\x01note " for line in TYPED)]
    with subprocess.Popen(
        [*command, "-i"], stdin=terminal, stdout=terminal, stderr=terminal, cwd=folder,
        env=variables | {"TERM": "xterm", "PS1": "ready> "}, start_new_session=True,
    ) as shell:  # fmt: skip
        try:
            for line in (*keys, ""):
                shown = b""
                while not re.search(rb"ready> (\x1b[^\n]*)?$", shown):
                    assert select.select([keyboard], [], [], 100)[0], shown
                    shown += os.read(keyboard, 1 << 16)
                os.write(keyboard, f"{line}\n".encode())
        finally:
            shell.kill()
    os.close(keyboard)
    os.close(terminal)
    return result.read_text().splitlines()


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(shell, tmp_path, pytestconfig):
    command = shell_command(shell, pytestconfig)
    variables = shell_variables(command, tmp_path / "home")
    (tmp_path / "train.py").touch()
    if shell in ("bash", "zsh"):
        setup = 'eval "$(gpudoctor completion)"; note() { echo "$*" >> completed; }'
        if shell == "zsh":
            setup += "; bindkey -e"
        completed = by_pressing_tab(command, setup, tmp_path, variables)
        assert completed == [line.replace("'", "") for line in TYPED.values()]
        assert list((tmp_path / "home").iterdir()) == []
        return
    if shell == "fish":
        lines = ["gpudoctor completion | source", *(f'complete -C "{line}" | cut -f1' for line in TYPED)]
    else:
        lines = ["gpudoctor completion | Out-String | Invoke-Expression"]
        lines += [f'(TabExpansion2 "{line}" {len(line)}).CompletionMatches.ListItemText' for line in TYPED]
    printed = subprocess.check_output(
        [*command, "-c", "; ".join(lines)], cwd=tmp_path, env=variables, text=True
    )
    assert printed.split() == [line.split()[-1] for line in TYPED.values()]
