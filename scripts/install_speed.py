"""Times `gpudoctor install torch`, proof included, against `pip install` of the same wheels.

    python scripts/install_speed.py WHEELS [--rounds N]

WHEELS is a directory from `pip download -d WHEELS torch==2.13.0 numpy`. Each round gives both a new venv and an
empty cache, and they take turns to go first.
It also times what the start-up hook and the pip guard add to Python's start.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path

from gpudoctor.environment.guard import GuardedBuild, write_guard
from gpudoctor.environment.hook import write_hook
from gpudoctor.model.machine import Startup


def time_command(command: list[object], **variables: str) -> float:
    """Return the seconds that a command takes, with these extra environment variables."""
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - started


def time_install(tool: str, wheels: Path) -> float:
    """Return the seconds that pip or gpudoctor takes to install torch into a new environment."""
    with tempfile.TemporaryDirectory() as directory:
        venv.create(Path(directory, "venv"), symlinks=True)
        python = Path(directory, "venv/bin/python")
        if tool == "pip":
            arguments = ["--python", python, "install", "--no-index", "--no-cache-dir", "torch", "numpy"]
        else:
            arguments = ["install", "torch", "--backend", "cpu", "--offline", "--yes", "--python", python]
        command = [sys.executable, "-m", tool, *arguments, "--find-links", wheels]
        return time_command(
            command, UV_CACHE_DIR=f"{directory}/cache", PIP_CONFIG_FILE=os.devnull, PIP_FIND_LINKS=""
        )


def add_hook(python: Path, site_packages: Path) -> None:
    """Install the hook, with every feature in use."""
    (site_packages / "torch.dist-info").mkdir()
    settings = Startup({"A": "1"}, {"B": "2"}, {"A": ("1",)}, bridge=True, build="torch.dist-info")
    write_hook(python, site_packages, {"torch": settings})


def add_guard(python: Path, site_packages: Path) -> None:
    """Install the pip guard."""
    write_guard(python, site_packages, {"torch": GuardedBuild("torch", {"torch": "2.14.1"})})


def added_milliseconds(add: Callable[[Path, Path], None], starts: int = 300) -> tuple[float, float]:
    """Return the median difference between alternating starts with and without `add`, and a bare start's time."""
    with tempfile.TemporaryDirectory() as directory:
        for name in ("bare", "hooked"):
            venv.create(Path(directory, name), symlinks=True)
        bare = Path(directory, "bare/bin/python")
        hooked = Path(directory, "hooked/bin/python")
        add(hooked, next(Path(directory).glob("hooked/lib/*/site-packages")))

        bare_times = []
        differences = []
        for _ in range(starts):
            bare_times.append(time_command([bare, "-c", "pass"]))
            differences.append(time_command([hooked, "-c", "pass"]) - bare_times[-1])
    return 1000 * statistics.median(differences), 1000 * statistics.median(bare_times)


def main() -> None:
    """Time the two installers in turns, and then the hook and the guard."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wheels", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    ratios = []
    order = ["gpudoctor", "pip"]
    for _ in range(arguments.rounds):
        times = {tool: time_install(tool, arguments.wheels.resolve()) for tool in order}
        order.reverse()
        ratios.append(times["gpudoctor"] / times["pip"])
        print(f"gpudoctor {times['gpudoctor']:.1f} s, pip {times['pip']:.1f} s, ratio {ratios[-1]:.2f}")
    if ratios:
        print(f"median ratio {statistics.median(ratios):.2f}")
    for name, add in (("hook", add_hook), ("pip guard", add_guard)):
        added, bare = added_milliseconds(add)
        print(f"the {name} adds {added:.2f} ms to a start of {bare:.1f} ms, ratio {1 + added / bare:.3f}")


if __name__ == "__main__":
    main()
