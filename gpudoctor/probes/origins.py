"""Finds the lines that set a variable: in shell profiles, the login's environment and activation scripts."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudoctor.system import files

_ENVIRONMENT = (
    "bin/activate", "bin/activate.fish", "bin/postactivate", "etc/conda/activate.d/*", "conda-meta/state",
    "Scripts/activate.bat", "Scripts/Activate.ps1",
)  # fmt: skip
_HOME = (
    ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".bashrc.d/*", ".profile", ".zshenv",
    ".zprofile", ".zshrc", ".zlogin", ".cshrc", ".tcshrc", ".xprofile", ".xsessionrc", ".pam_environment",
)  # fmt: skip
_CONFIG = (
    "environment.d/*.conf", "fish/config.fish", "fish/conf.d/*.fish", "fish/fish_variables",
    "plasma-workspace/env/*.sh",
)  # fmt: skip
_SYSTEM = (
    "etc/environment", "etc/environment.d/*.conf", "etc/profile", "etc/profile.d/*", "etc/bash.bashrc",
    "etc/bashrc", "etc/zsh/zshenv", "etc/zsh/zprofile", "etc/zsh/zshrc", "etc/fish/config.fish",
)  # fmt: skip
_POWERSHELL = (
    "Documents/PowerShell/*profile.ps1",
    "Documents/WindowsPowerShell/*profile.ps1",
    "OneDrive/Documents/PowerShell/*profile.ps1",
    "OneDrive/Documents/WindowsPowerShell/*profile.ps1",
)
_ASSIGNMENT = (
    r"""(?:^|[\s;]){name}(?:\s+DEFAULT)?=(?P<sh>"[^"]*"|'[^']*'|[^\s;]*)(?P<command>\s+[a-z./~])?"""
    r"""|(?:\bset\s+(?:-\S+\s+)+|\bsetenv\s+){name}\s+(?P<fish>[^\s;]+)"""
    r"""|"{name}":\s*(?P<conda>"[^"]*")|--export {name}:(?P<universal>\S*)"""
    r"""|\$(?i:env):{name}\s*=\s*(?P<powershell>"[^"]*"|'[^']*'|[^\s;]*)|\b(?i:set)\s+"{name}=(?P<cmd>[^"]*)"""
)
_MAX_LINE_LENGTH = 4096


def probe(
    root: Path, variables: Mapping[str, str], environment: Mapping[str, str], prefix: str | None
) -> dict[str, tuple[str, ...]]:
    """Return, for each variable, the `file:line` of the assignments that can have given it its value."""
    if not variables:
        return {}
    found: dict[str, list[str]] = {}
    for file in dict.fromkeys(_profiles(root, environment, prefix)):
        for number, line in files.numbered_lines(file):
            for name, value in variables.items():
                if name in line and _sets(line[:_MAX_LINE_LENGTH], name, value):
                    found.setdefault(name, []).append(
                        files.replace_surrogates(f"{_display_path(file, root)}:{number}")
                    )
    return {name: tuple(places) for name, places in found.items()}


def _display_path(file: Path, root: Path) -> str:
    if file.drive:
        return str(file)
    return f"/{file.relative_to(root)}"


def _profiles(root: Path, environment: Mapping[str, str], prefix: str | None) -> Iterator[Path]:
    """Yield the files that may set variables, the nearest first, since what is set last wins."""
    home = environment.get("HOME")
    config = environment.get("XDG_CONFIG_HOME")
    if home and not config:
        config = f"{home}/.config"
    places = [
        (".", (".envrc",)),
        (prefix, _ENVIRONMENT),
        (environment.get("VIRTUAL_ENV"), _ENVIRONMENT),
        (environment.get("CONDA_PREFIX"), _ENVIRONMENT),
        (home, _HOME),
        (environment.get("ZDOTDIR"), _HOME),
        (config, _CONFIG),
        (environment.get("USERPROFILE"), _POWERSHELL),
        ("/", _SYSTEM),
    ]
    for directory, patterns in places:
        if not directory:
            continue
        for pattern in patterns:
            yield from _expand(files.under(root, f"{directory}/{pattern}"))


def _expand(pattern: Path) -> list[Path]:
    """Return the files that match a path whose last part may have a wildcard."""
    if "*" not in pattern.name:
        return [pattern]
    return [file for file in files.children(pattern.parent) if file.match(pattern.name)]


def _sets(line: str, name: str, value: str) -> bool:
    """Return whether a line can have given a variable this value."""
    if line.startswith("alias "):
        return False
    found = re.search(_ASSIGNMENT.format(name=re.escape(name)), line.partition(" #")[0])
    if found is None:
        return False
    is_for_one_command = found["command"] and "export" not in line
    if is_for_one_command:
        return False
    by_syntax = found.group("sh", "fish", "conda", "universal", "powershell", "cmd")
    assigned = next(text for text in by_syntax if text is not None)
    # What the shell expands is unknown here, so only the literal parts must be in the value.
    literals = re.split(r"\$\{[^}]*\}+|\$\([^)]*\)?|\$\w+|~", re.sub("[\"']", "", assigned))
    if len(literals) == 1 and not name.startswith("LD_"):
        return literals[0] == value
    return all(literal.strip(":") in value for literal in literals)
