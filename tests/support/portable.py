"""Which tests can run on which system.

Most of the suite needs Linux: it forks, sends signals, opens pseudo-terminals and builds /sys trees, whose
names Windows forbids. Elsewhere, only the files listed here are collected.
"""

import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent.parent

PORTABLE = (
    "db/test_show.py",
    "db/test_verify.py",
    "diagnose/test_pages.py",
    "explain/test_advice.py",
    "explain/test_causes.py",
    "explain/test_paste.py",
    "explain/test_sections.py",
    "test_addon_plans.py",
    "test_catalog.py",
    "test_docs.py",
    "test_head_start.py",
    "test_metadata.py",
    "test_plain_check.py",
    "test_plan.py",
    "test_project.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--without-real-torch", action="store_true", help="skip the tests that need torch's wheel"
    )


def pytest_report_header():
    if sys.platform == "linux":
        return None
    return f"Only {len(PORTABLE)} test files run on {sys.platform}; the others need Linux."


def pytest_ignore_collect(collection_path):
    if sys.platform == "linux" or not collection_path.is_relative_to(TESTS):
        return None
    # A directory without portable tests is left out whole, so that its conftest.py is not imported.
    if any((TESTS / name).is_relative_to(collection_path) for name in PORTABLE):
        return None
    return True


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--without-real-torch"):
        return
    for item in items:
        if item.get_closest_marker("real_torch") or "wheelhouse" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.skip(reason="--without-real-torch"))
