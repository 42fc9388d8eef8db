"""Times `gpudoctor check` against `python -m torch.utils.collect_env` in the same environment.

    python scripts/check_speed.py ENVIRONMENT [--rounds N] [--terminal] [--packages N]

The two run in turns, so that a busy machine slows both. Each gets a warm-up run and a bytecode cache in a
temporary directory, so nothing is written to the environment. The exit status is 1 if a bound is missed.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MAX_RATIO = 0.06
MAX_MEGABYTES = 100
BASELINE = "collect_env"


class Measurement(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: list[str], variables: dict[str, str], terminal: bool) -> Measurement:
    """Return the time from start to exit, and the peak memory of the command's largest process."""
    reader, writer = os.openpty() if terminal else os.pipe()
    start = time.perf_counter()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=writer, stderr=writer, env=variables)
    os.close(writer)
    printed = b""
    with contextlib.suppress(OSError):  # a pseudo-terminal ends with EIO
        while chunk := os.read(reader, 1 << 16):
            printed += chunk
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    os.close(reader)
    child.returncode = os.waitstatus_to_exitcode(status)
    has_crashed = b"Traceback" in printed or b"failed unexpectedly" in printed
    if has_crashed or b"Python" not in printed:
        sys.exit(f"{' '.join(command)} failed:\n{printed.decode(errors='replace')}")
    return Measurement(seconds, usage.ru_maxrss * 1024 / 1e6)


def add_packages(directory: Path, count: int) -> None:
    """Write that many empty distributions into a directory."""
    for number in range(count):
        info = directory / f"filler{number}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: filler{number}\nVersion: 1.0\n")
        (directory / f"filler{number}.py").touch()


def measure_all(args: argparse.Namespace, scratch: Path) -> dict[str, list[Measurement]]:
    """Run the commands in turns, and return each one's measurements after its warm-up."""
    python = str(args.environment / "bin/python")
    check = [str(Path(sys.executable).with_name("gpudoctor")), "check", "--python", python]
    variables = {**os.environ, "PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run([python, "-c", "import torch"], env=variables, check=True, capture_output=True)

    runs = {BASELINE: ([python, "-m", "torch.utils.collect_env"], variables), "check": (check, variables)}
    if args.packages:
        add_packages(scratch / "more", args.packages)
        with_packages = {**variables, "PYTHONPATH": str(scratch / "more")}
        runs[f"check, {args.packages} more packages"] = (check, with_packages)

    measurements: dict[str, list[Measurement]] = {}
    for turn in range(args.rounds + 1):
        for name, (command, environment) in runs.items():
            measurement = measure(command, environment, args.terminal)
            if turn > 0:
                measurements.setdefault(name, []).append(measurement)
    return measurements


def report(name: str, runs: list[Measurement], baseline: list[Measurement]) -> bool:
    """Print one command's line, and return whether it is within both bounds."""
    seconds = statistics.median(run.seconds for run in runs)
    megabytes = max(run.megabytes for run in runs)
    ratios = [run.seconds / base.seconds for run, base in zip(runs, baseline, strict=True)]
    ratio = statistics.median(ratios)
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    print(f"{name:28} {seconds:6.3f} s {megabytes:5.0f} MB  ratio {ratio:.3f} ({spread})")
    return ratio <= MAX_RATIO and megabytes <= MAX_MEGABYTES


def main() -> None:
    """Measure, print a line for each command, and exit with 1 if a bound is missed."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("environment", type=Path, help="a virtual environment that has torch")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--terminal", action="store_true", help="write to a terminal, not to a pipe")
    parser.add_argument("--packages", type=int, default=0, help="also time check with this many more")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        measurements = measure_all(args, Path(scratch))

    status = 0
    for name, runs in measurements.items():
        within_bounds = report(name, runs, measurements[BASELINE])
        if name != BASELINE and not within_bounds:
            status = 1
    sys.exit(status)


if __name__ == "__main__":
    main()
