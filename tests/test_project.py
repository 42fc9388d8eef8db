"""The files around the code: the wheel's data, the workflows, the issue forms and the guide for contributors."""

import zipfile
from pathlib import Path

import pytest
import tomli
import yaml
from hatchling.builders.wheel import WheelBuilder

from gpudoctor.catalog.builds import pythons_within
from tests.support.portable import PORTABLE, TESTS
from tests.test_docs import anchors, links

ROOT = Path(__file__).parent.parent
PROJECT = tomli.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def read_yaml(name):
    return yaml.safe_load((ROOT / ".github" / name).read_text(encoding="utf-8"))


def files_in(directory):
    paths = (ROOT / directory).rglob("*")
    return [path.relative_to(ROOT) for path in paths if path.is_file() and "__pycache__" not in path.parts]


def test_the_wheel_holds_every_file_of_the_package_and_the_database(tmp_path):
    (built,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    expected = {path.as_posix() for path in files_in("gpudoctor")}
    expected |= {f"gpudoctor/{path.as_posix()}" for path in files_in("compat_db")}
    with zipfile.ZipFile(built) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("gpudoctor/")} == expected


def test_the_workflow_tests_the_oldest_python_that_is_allowed():
    matrix = read_yaml("workflows/tests.yml")["jobs"]["test"]["strategy"]["matrix"]
    assert matrix["python"][0] == pythons_within(PROJECT["requires-python"])[0]


@pytest.mark.parametrize("name", ["bug.yml", "works-on-my-card.yml"])
def test_an_issue_form_requires_the_report_and_leaves_its_markdown_alone(name):
    (field,) = (field for field in read_yaml(f"ISSUE_TEMPLATE/{name}")["body"] if field["id"] == "report")
    assert "gpudoctor report" in field["attributes"]["description"]
    assert field["validations"]["required"]
    assert "render" not in field["attributes"]


def test_the_links_for_contributors_lead_somewhere():
    for file, anchor in links(ROOT / "CONTRIBUTING.md"):
        assert file.exists()
        assert not anchor or anchor in anchors(file)


def test_the_portable_test_files_exist():
    assert [name for name in PORTABLE if not (TESTS / name).is_file()] == []
