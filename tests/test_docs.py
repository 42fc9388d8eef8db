"""The manual's links lead somewhere, its lists are complete, and its examples work."""

import re
import typing
from pathlib import Path

import msgspec
import pytest

from gpudoctor.catalog import schema
from gpudoctor.cli.app import COMMANDS, application

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", page.read_text(encoding="utf-8"))
    for file, _, anchor in (target.partition("#") for target in targets if "://" not in target):
        yield (page.parent / file if file else page), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES) <= {file for file, _ in links(ROOT / "README.md")}


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def code_words(text):
    return set(re.findall(r"`\[*(\w+)", text))


def tables_of(record):
    """Yield the key and the type of each table in a record of the schema, and of the tables within those."""
    for field in msgspec.structs.fields(record):
        for kind in (field.type, *typing.get_args(field.type)):
            is_table = (
                typing.get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, schema.Entry)
            )
            if is_table and kind is not schema.Claim:
                yield field.name, kind
                yield from tables_of(kind)


@pytest.mark.parametrize(("table", "record"), dict(tables_of(schema.Database)).items())
def test_the_reference_explains_each_key_of_a_table(table, record):
    section = read("data.md").partition(f"### `{table}`\n")[2].partition("\n#")[0]
    assert set(record.__struct_fields__) - code_words(section) - {"claim"} == set()


def test_the_reference_names_the_top_level_keys_and_those_of_a_claim():
    keys = {*schema.Database.__struct_fields__, *schema.Claim.__struct_fields__}
    assert keys - code_words(read("data.md")) == set()


def test_the_table_of_variables_has_exactly_those_that_the_code_uses():
    variable = re.compile(r"GPUDOCTOR_[A-Z_]+")
    used = set()
    for source in (ROOT / "gpudoctor").rglob("*.py"):
        used.update(variable.findall(source.read_text(encoding="utf-8")))
    assert set(variable.findall(read("files.md"))) == used


def test_the_page_of_commands_names_each_one():
    assert set(COMMANDS) - code_words(read("commands.md")) == set()


def test_the_options_in_the_manuals_commands_exist():
    root = application()
    unknown = []
    for page in [ROOT / "README.md", *PAGES]:
        for name, rest in re.findall(r"gpudoctor (\w+) ([^`#|&\n]*)", page.read_text(encoding="utf-8")):
            if name not in root.commands:
                continue
            command = root.commands[name]
            words = rest.split()
            if name == "db" and words:
                command = command.commands.get(words[0], command)
            options = {option for parameter in command.params for option in parameter.opts}
            # What follows a script's name belongs to the script.
            before_script = re.split(r"\.py |-m ", rest)[0]
            for option in re.findall(r"(?<!\S)--[a-z-]+", before_script):
                if option not in options:
                    unknown.append(f"{page.name}: {name} {option}")
    assert unknown == []
