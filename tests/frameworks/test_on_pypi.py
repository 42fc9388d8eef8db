"""Opt-in (`-m live`): every build that comes from PyPI resolves there, for its platform and its Pythons."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from uv import find_uv_bin

from gpudoctor.catalog.builds import builds_for
from gpudoctor.catalog.describe import describe
from gpudoctor.catalog.frameworks import frameworks_by_name
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import Machine, Python, System
from gpudoctor.model.request import Request
from gpudoctor.model.versions import within
from gpudoctor.plan.candidate import make_candidate
from gpudoctor.plan.fit import Fit, fit

pytestmark = [pytest.mark.live, pytest.mark.timeout(3000)]

CATALOG = load_catalog()
PLATFORMS = {
    "linux-x86_64": "x86_64-manylinux_2_35",
    "wsl-x86_64": "x86_64-manylinux_2_35",
    "linux-aarch64": "aarch64-manylinux_2_35",
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "macos-aarch64": "aarch64-apple-darwin",
    "macos-x86_64": "x86_64-apple-darwin",
}
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


def cases(framework, platform):
    """Each route as it is planned on each Python, also for an old card, which gets pins of its own."""
    system, newest = System(*platform.split("-")), {}
    (old,) = describe(["GTX 1070"], "linux", Python("3"), CATALOG).gpus
    for build in builds_for(system, CATALOG, framework):
        if platform not in build.span.platforms or build.route.cmake:
            continue
        for python in (
            python for python in PYTHONS if within(python, build.span.python or build.series.python)
        ):
            machine = Machine(system, Python(python), described=True)
            result = fit(build.kernels, old, machine, CATALOG) if build.route.backend == "cuda" else None
            for served in ({}, *([{old: result}] if isinstance(result, Fit) else [])):
                candidate = make_candidate(build, served, Request(framework=framework), machine, CATALOG)
                pins = [pin.requirement(pin.version) for pin in candidate.pins if build.on_pypi]
                if pins or (build.span.requires and not build.companions):
                    newest[build.line.name, python, bool(served)] = (
                        python,
                        *pins,
                        *candidate.other_requirements,
                    )
    return set(newest.values())


def problem(platform, python, *requirements):
    command = [find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-config", "--only-binary", ":all:"]
    command += ["--python-platform", PLATFORMS[platform], "--python-version", python]
    variables = {"UV_PYTHON_DOWNLOADS": "never", "UV_SYSTEM_CERTS": "1", "MACOSX_DEPLOYMENT_TARGET": "15.0"}
    done = subprocess.run(
        command,
        input="\n".join(requirements),
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    return done.returncode and f"{python} {' '.join(requirements)}: {' '.join(done.stderr.split())[:500]}"


@pytest.mark.parametrize(
    ("framework", "platform"),
    [
        (name, platform)
        for name in frameworks_by_name(CATALOG)
        for platform in PLATFORMS
        if cases(name, platform)
    ],
)
def test_it_resolves(framework, platform):
    wanted = sorted(cases(framework, platform))
    with ThreadPoolExecutor(4) as pool:
        problems = [found for found in pool.map(lambda case: problem(platform, *case), wanted) if found]
    print(f"{framework} on {platform}: {len(wanted)} resolutions")
    assert not problems, "\n".join(problems)
