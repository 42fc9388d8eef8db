"""Times `gpudoctor compare` on a simulated cluster against DeepDiff and against `diff`.

    python scripts/compare_speed.py [--nodes N] [--rounds N]

Each node has eight GPUs, this computer's own details, and noise: UUIDs, slots and free space. Three nodes are odd.
The peers compare each report with the first, in turns with gpudoctor. DeepDiff (`pip install deepdiff`) is told
what is noise; `diff` cannot be. Each tool's count of odd nodes is shown, and the status is 1 if gpudoctor's is wrong.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from gpudoctor.report import gather
from tests.report.support import CATALOG, as_json, report_of, server

OUTLIERS = 3
DEEPDIFF = """
import json, pathlib, sys
from deepdiff import DeepDiff
first, *others = (json.loads(path.read_bytes()) for path in sorted(pathlib.Path(sys.argv[1]).iterdir()))
noise = "'(uuid|slot|disks|memory_mib|findings)'"
print(sum(bool(DeepDiff(first, other, exclude_regex_paths=noise)) for other in others))
"""
DIFF = 'for file in "$0"/*; do diff "$0/node0000.json" "$file" > /dev/null || echo; done | wc -l'


def write_cluster(directory: Path, nodes: int) -> None:
    """Write a report for each node, three of them outliers."""
    details = gather.details(server(), CATALOG)
    outliers = {
        nodes // 4: {"cards": 7},
        nodes // 2: {"driver": "570.86.15"},
        nodes - 1: {"variables": {"CUDA_VISIBLE_DEVICES": "0"}},
    }
    for node in range(nodes):
        report = report_of(server(seed=node, **outliers.get(node, {})), details=details)
        (directory / f"node{node:04}.json").write_text(as_json(report))


def measure(command: list[str]) -> tuple[float, int]:
    """Return the seconds that a tool takes, and how many outliers it finds."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=True)
    seconds = time.perf_counter() - start
    answer = json.loads(done.stdout)
    if isinstance(answer, int):
        return seconds, answer
    return seconds, len(answer["odd"])


def tool_commands(directory: str) -> dict[str, list[str]]:
    """Return the command of each tool that is installed."""
    commands = {
        "gpudoctor": [sys.executable, "-m", "gpudoctor", "compare", directory, "--json"],
        "diff": ["sh", "-c", DIFF, directory],
    }
    if importlib.util.find_spec("deepdiff"):
        commands["DeepDiff"] = [sys.executable, "-c", DEEPDIFF, directory]
    return commands


def main() -> None:
    """Time the tools in turns, and print a line for each."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    times: dict[str, list[float]] = {}
    found: dict[str, int] = {}
    with tempfile.TemporaryDirectory() as directory:
        write_cluster(Path(directory), args.nodes)
        for _ in range(args.rounds):
            for name, command in tool_commands(directory).items():
                seconds, found[name] = measure(command)
                times.setdefault(name, []).append(seconds)

    for name, taken in times.items():
        seconds = statistics.median(taken)
        ratio = statistics.median(
            ours / theirs for ours, theirs in zip(times["gpudoctor"], taken, strict=True)
        )
        print(f"{name:10} {seconds:6.2f} s  {found[name]:4} odd  gpudoctor takes {ratio:.2f} of its time")
    if found["gpudoctor"] != OUTLIERS:
        sys.exit(1)


if __name__ == "__main__":
    main()
