"""What --help shows on a screen of 80 by 24."""

import pytest
import typer

from gpudoctor.cli import output
from gpudoctor.cli.app import COMMANDS, application
from gpudoctor.cli.help_groups import COMMAND_GROUPS


@pytest.fixture
def help_of(monkeypatch, capsys):
    monkeypatch.setattr(output, "columns", lambda: 80)
    root = application()

    def help_of(*words):
        with pytest.raises(typer.Exit), root.make_context("gpudoctor", [*words, "--help"]) as context:
            root.invoke(context)
        return capsys.readouterr().out

    return help_of


def test_each_command_is_in_one_group():
    grouped = [name for group in COMMAND_GROUPS.values() for name in group]
    assert sorted(grouped) == sorted(COMMANDS)
    assert grouped[:4] == ["check", "install", "bench", "report"]


def test_each_command_has_one_line_on_the_last_screen(help_of):
    last_screen = help_of().splitlines()[-23:]
    for group in COMMAND_GROUPS.values():
        for name, line in group.items():
            assert f"  {name:12}{line}" in last_screen


def test_the_options_of_install_are_grouped(help_of):
    text = help_of("install")
    assert text.index(" Most used\n") < text.index("  --dry-run") < text.index(" Which build\n")
    assert "Default: 300." in " ".join(text.split())


def test_no_help_shows_the_parsers_own_notation(help_of):
    for name in COMMANDS:
        text = help_of(name)
        assert [
            mark for mark in ("[[", "<list", "<str>", "[default", "x>=", "<=x", "[required") if mark in text
        ] == [], text
