"""Plans public applications for four cards, and prints the table in docs/applications.md.

    python scripts/application_table.py --checkouts DIR

It asks PyPI and the vendors' indexes for metadata, and installs nothing. Where the vendors' indexes cannot be
reached, run it beside their stand-in:

    python tests/simulator/vendor_index.py sh -c 'python scripts/application_table.py --checkouts DIR $MIRRORS'
"""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.describe import describe
from gpudoctor.db.load import load_catalog
from gpudoctor.install.application_jobs import ApplicationPlanner
from gpudoctor.install.job import Job, check_preconditions, prepare
from gpudoctor.install.preview import resolve_elsewhere
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import Reporter
from gpudoctor.model.machine import Python
from gpudoctor.model.record import Record
from gpudoctor.model.request import Options
from gpudoctor.resolve.cross_platform import EmptyEnvironment, empty_environments

CARDS = ("RTX 5090", "GTX 1080 Ti", "RX 7900 XTX", "Arc A770")


class Project(Record):
    """Packages on PyPI, or with a `repository` on GitHub, the file in it that lists the requirements."""

    words: str
    repository: str = ""
    python: str = "3.12"

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2] or self.words


PROJECTS = (
    Project("vllm"),
    Project("unsloth"),
    Project("whisperx"),
    Project("faster-whisper"),
    Project("openai-whisper"),
    Project("transformers peft"),
    Project("sentence-transformers"),
    Project("timm"),
    Project("ultralytics"),
    Project("torch-geometric torch-scatter"),
    Project("requirements.txt", "Comfy-Org/ComfyUI"),
    Project("requirements.txt", "vladmandic/sdnext"),
    Project("requirements_versions.txt", "lllyasviel/stable-diffusion-webui-forge", python="3.10"),
    Project("pyproject.toml", "invoke-ai/InvokeAI"),
    Project("pyproject.toml", "huggingface/lerobot"),
    Project("pyproject.toml", "karpathy/nanochat"),
)


class Planner:
    """Makes the plan of `gpudoctor install --dry-run --gpu CARD`, as far as its first available build."""

    def __init__(self, options: Options, catalog: Catalog, resources: contextlib.ExitStack) -> None:
        self._options = options
        self._catalog = catalog
        self._resources = resources
        self._environments: dict[str, list[EmptyEnvironment]] = {}
        """By version of Python. They are shared, so that each index page is read once."""

    def cell(self, words: list[str], card: str, python: str) -> str:
        """Return the plan in a few words, or why there is none."""
        machine = describe([card], "linux", Python(python), self._catalog)
        reporter = Reporter()
        try:
            jobs = prepare(machine, words, self._options, reporter, self._catalog, foreign=True)
            jobs = ApplicationPlanner(self._options, reporter, self._catalog, foreign=True).fit(jobs)
            for job in jobs:
                check_preconditions(job, self._catalog)
            return "; ".join(describe_candidate(self._first_available(job), words) for job in jobs)
        except GpuDoctorError as error:
            return f"*{error.message.removesuffix(' Nothing was downloaded.')}*"

    def _first_available(self, job: Job) -> dict[str, Any]:
        environments = self._environments_for(job)
        problems = []
        for route in job.plan.routes:
            if route[0].risk or not route[0].gpus:
                continue
            candidate = resolve_elsewhere(route, job, environments)
            if not candidate["problem"]:
                return candidate
            problems.append(candidate["problem"].partition(": ")[2])
        raise GpuDoctorError(next(iter(problems or job.rejection_reasons()), "No build uses this card."))

    def _environments_for(self, job: Job) -> list[EmptyEnvironment]:
        python = job.machine.python.version
        if python not in self._environments:
            opened = empty_environments(job.machine, False, job.settings, print_progress, self._catalog)
            self._environments[python] = self._resources.enter_context(opened)
        return [replace(environment, machine=job.machine) for environment in self._environments[python]]


def describe_candidate(candidate: dict[str, Any], words: list[str]) -> str:
    """Return the application's version, the build, and what is older than the newest or left out."""
    parts = [candidate["name"].partition(" (")[0].replace(" for ", ", ")]
    versions = [candidate["application"][word] for word in words if word in candidate["application"]]
    if versions:
        parts[0] = f"**{', '.join(versions)}** on {parts[0]}"
    for downgrade in candidate["downgrades"]:
        parts.append(f"{downgrade['package']} {downgrade['version']}, not {downgrade['newest']}")
    missing = [
        each["name"] for each in candidate["addons"] if each["action"] in ("left-out", "not-installed")
    ]
    if missing:
        parts.append(f"without {', '.join(missing)}")
    for addon in candidate["addons"]:
        if "runs on the CPU only" in addon["detail"]:
            parts.append(f"{addon['name']} on the CPU only")
    return "; ".join(parts)


def arguments_for(project: Project, checkouts: Path) -> list[str]:
    """Return what `gpudoctor install` would be given, or exit if a checkout is missing."""
    if not project.repository:
        return project.words.split()
    file = checkouts / project.name / project.words
    if not file.is_file():
        sys.exit(f"First run: git clone --depth 1 https://github.com/{project.repository} {file.parent}")
    return [str(file)]


def print_progress(text: str) -> None:
    print(text, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="only these projects, or other names on PyPI"
    )
    parser.add_argument("--checkouts", type=Path, default=Path(), help="the directory with the Git clones")
    parser.add_argument("--mirror", action="append", default=[], metavar="FROM=TO")
    arguments = parser.parse_args()
    listed = {project.name: project for project in PROJECTS}
    projects = [listed.get(name, Project(name)) for name in arguments.names or listed]
    rows = [(project, arguments_for(project, arguments.checkouts.absolute())) for project in projects]

    print(f"| project | {' | '.join(CARDS)} |")
    print(f"|---|{'---|' * len(CARDS)}")
    with contextlib.ExitStack() as resources:
        planner = Planner(Options(mirrors=tuple(arguments.mirror)), load_catalog(), resources)
        for project, words in rows:
            cells = [planner.cell(words, card, project.python).replace("|", "\\|") for card in CARDS]
            print(f"| {project.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
