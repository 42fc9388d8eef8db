"""Times what `gpudoctor run` adds to plain python, once the environment is there.

    python scripts/run_overhead.py [OPTIONS FOR RUN]

The two commands take turns on the same script and interpreter, so a change in the machine's load hits
both. The script names torch but does not import it: seconds of import would only add noise to both sides.
The exit status is 1 if a repeated run adds more than the limit.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT_S = 0.5
TURNS = 20
SCRIPT = "def train():\n    import torch\n"


def time_command(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def measure(script: Path, python: str, run: list[str]) -> dict[str, list[float]]:
    """Return the seconds of each turn: for plain python, for `run` after an edit, and for `run` again."""
    times: dict[str, list[float]] = {"python": [], "run, after an edit": [], "run, repeated": []}
    for turn in range(TURNS):
        script.write_text(f"{SCRIPT}# {turn}\n")
        times["python"].append(time_command([python, str(script)]))
        times["run, after an edit"].append(time_command([*run, str(script)]))
        times["run, repeated"].append(time_command([*run, str(script)]))
    return times


def main() -> int:
    """Prepare the environment with a first run, then measure and print a table. Return the exit status."""
    run = [sys.executable, "-m", "gpudoctor", "run", *sys.argv[1:]]
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "train.py")
        script.write_text(SCRIPT)
        first = subprocess.run([*run, "--json", str(script)], stdout=subprocess.PIPE, check=False)
        if first.returncode:
            return first.returncode
        environment = json.loads(first.stdout)["environment"]
        times = measure(script, f"{environment}/bin/python", run)

    median_added = {}
    print(f"{'':20}{'median':>8}{'added':>8}{'at most':>9}")
    for name, taken in times.items():
        added = [seconds - plain for seconds, plain in zip(taken, times["python"], strict=True)]
        median_added[name] = statistics.median(added)
        print(f"{name:20}{statistics.median(taken):8.3f}{median_added[name]:8.3f}{max(added):9.3f}")
    return int(median_added["run, repeated"] > LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
