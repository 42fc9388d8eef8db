"""The guard of gpudoctor 0.1.0: a constraints file, and a setting in the environment's pip.conf that names it.

It is only ever read and removed. `payloads/guard/` has replaced it.
"""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from gpudoctor.model.guard import GuardFault
from gpudoctor.model.machine import DEFAULT_FRAMEWORK
from gpudoctor.model.record import Record
from gpudoctor.model.versions import is_same_version
from gpudoctor.system import files

CONSTRAINTS_FILE = "gpudoctor-constraints.txt"
PIP_CONFIGURATION = "pip.ini" if sys.platform == "win32" else "pip.conf"
USER_CONSTRAINTS = "pip-constraints.txt"
"""Gets the lines that the user had added to gpudoctor's constraints file, when that is removed."""


class _PipSetting(Record):
    """One setting in a pip.conf."""

    section: str
    key: str
    values: list[str]
    line_numbers: list[int]

    @property
    def names_our_file(self) -> bool:
        return self.key == "constraint" and any(map(_is_our_file, self.values))


def _is_our_file(location: str) -> bool:
    return location.replace("\\", "/").rpartition("/")[2] == CONSTRAINTS_FILE


def read_blocks(prefix: Path) -> dict[str, list[str]]:
    """Return the lines that the constraints file has for each framework, without comments."""
    blocks: dict[str, list[str]] = {}
    framework = DEFAULT_FRAMEWORK
    for line in files.read(prefix / CONSTRAINTS_FILE).splitlines():
        heading = re.fullmatch(r"# \[([\w-]+)\]", line.strip())
        content = re.split(r"(?:^|\s)#", line)[0].strip()
        if heading:
            framework = heading[1]
        elif content:
            blocks.setdefault(framework, []).append(content)
    return blocks


def find_fault(prefix: Path, versions: Mapping[str, str]) -> GuardFault | None:
    """Return the worst fault of this guard, or None if the environment does not have it."""
    file = prefix / CONSTRAINTS_FILE
    configuration = files.read(prefix / PIP_CONFIGURATION)
    if CONSTRAINTS_FILE not in configuration:
        return "outdated" if file.exists() else None
    settings = _parse(configuration.splitlines())
    for setting in settings:
        if not setting.names_our_file:
            continue
        if _is_duplicate(setting, settings):
            return "duplicate-setting"
        if not (file.exists() and _leads_to(setting, file)):
            return "wrong-path"
        return "stale-pin" if _pins_an_absent_build(prefix, versions) else "outdated"
    return "outdated" if file.exists() else None


def _leads_to(setting: _PipSetting, file: Path) -> bool:
    from urllib.parse import unquote

    location = unquote(next(filter(_is_our_file, setting.values))).removeprefix("file:")
    if sys.platform == "win32":
        location = location.removeprefix("///")
    try:
        return file.samefile(location)
    except (OSError, ValueError):
        return False


def _pins_an_absent_build(prefix: Path, versions: Mapping[str, str]) -> bool:
    for lines in read_blocks(prefix).values():
        name, is_pin, version = lines[0].partition("==")
        installed = versions.get(name, "")
        if is_pin and not is_same_version(version, installed):
            return True
    return False


def without_our_setting(text: str, inherited: list[str], replacement: str | None = None) -> str:
    """Return a pip.conf's text without gpudoctor's constraint, or with `replacement` in its place.

    It edits the lines, since a parser would drop the comments. gpudoctor had copied the user's constraints
    into its setting. They stay, unless pip gets them anyway: from this file, or as `inherited` from another.
    """
    lines = text.splitlines(keepends=True)
    newline = "\r\n" if "\r\n" in text else "\n"
    settings = _parse(lines)
    for setting in settings:
        if not setting.names_our_file:
            continue
        values = [value for value in setting.values if not _is_our_file(value)]
        if replacement:
            values.append(replacement)
        first = lines[setting.line_numbers[0]]
        for number in setting.line_numbers:
            lines[number] = ""
        is_needed = values and values != _value_without(setting, settings, inherited)
        if is_needed and not _is_duplicate(setting, settings):
            indent = first[: _indent_of(first)]
            lines[setting.line_numbers[0]] = f"{indent}constraint = {' '.join(values)}{newline}"
    return re.sub(r"(?m)^\[install\]\s*\Z", "", "".join(lines))


def _value_without(ours: _PipSetting, settings: list[_PipSetting], inherited: list[str]) -> list[str]:
    """Return the constraints that pip would use if our setting were not there."""
    if inherited:
        return inherited
    for setting in settings:
        if setting is not ours and (setting.section, setting.key) == ("global", "constraint"):
            return setting.values
    return []


def _is_duplicate(ours: _PipSetting, settings: list[_PipSetting]) -> bool:
    return any(each is not ours and (each.section, each.key) == (ours.section, ours.key) for each in settings)


def _parse(lines: list[str]) -> list[_PipSetting]:
    """Return the settings as `configparser` reads them: a line continues one that is indented less."""
    settings: list[_PipSetting] = []
    section = ""
    open_indent = None  # of the setting that the next line may continue
    for number, line in enumerate(lines):
        content = line.strip()
        if not content or content.startswith(("#", ";")):
            continue
        if open_indent is not None and _indent_of(line) > open_indent:
            settings[-1].values.extend(content.split())
            settings[-1].line_numbers.append(number)
        elif content.startswith("["):
            section = content[1:].partition("]")[0]
            open_indent = None
        else:
            key, *value = re.split(r"[=:]", content, maxsplit=1)
            settings.append(_PipSetting(section, key.strip().lower(), "".join(value).split(), [number]))
            open_indent = _indent_of(line)
    return settings


def _indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())
