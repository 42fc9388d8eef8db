"""Tries gpudoctor on this machine's GPU, and writes a redacted report that can be added to tests/reports.

    python scripts/try_hardware.py [--python ENV] [--torchvulkan WHEEL]

Run it with a Python that has gpudoctor. It uses the torch that ENV already has, downloads nothing, changes no
package, and ends within ten minutes. The exit status is 1 if a step failed; send the report in either case.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from gpudoctor import probes
from gpudoctor.catalog import Catalog
from gpudoctor.db.load import load_catalog
from gpudoctor.environment.hook import write_hook
from gpudoctor.environment.layout import interpreter_in
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Gpu, Machine, Startup
from gpudoctor.plan.cards import choose_cards
from gpudoctor.probes import python as python_probe
from gpudoctor.report.identity import Identity
from gpudoctor.report.scrub import Scrubber
from gpudoctor.text import decode

LIMITS_S = {"proof": 130, "bench": 220, "bridge": 120, "report": 45, "replay": 10}
"""With two replays, and the time to stop each step, these add up to less than ten minutes."""
STOP_S = 5
HEADING = "### Results of try_hardware.py"


def run_gpudoctor(step: str, *arguments: object) -> str:
    """Run a command, and return what it printed. That is nothing if it ran past the step's limit."""
    command = [sys.executable, "-m", "gpudoctor", *map(str, arguments)]
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output)
        try:
            child.wait(LIMITS_S[step])
        except subprocess.TimeoutExpired:
            stop(child)
            return ""
        output.seek(0)
        return decode(output.read())


def stop(child: subprocess.Popen) -> None:
    child.terminate()  # gpudoctor then stops its own children
    try:
        child.wait(STOP_S)
    except subprocess.TimeoutExpired:
        child.kill()


def ask_gpudoctor(step: str, *arguments: object) -> dict:
    """Run a command with --json, and return its answer, or an empty one if it gave none."""
    try:
        return json.loads(run_gpudoctor(step, *arguments, "--json"))
    except ValueError:
        return {}


def no_answer(step: str) -> str:
    return f"unfinished: it gave no result within {LIMITS_S[step]} s"


def prove(step: str, python: str | Path) -> str:
    """Run `check --deep`, and return torch's outcome with its detail."""
    for proof in ask_gpudoctor(step, "check", "--deep", "--python", python).get("proofs", ()):
        if proof["framework"] == "torch":
            return f"{proof['outcome']}: {proof['detail']}"
    return no_answer(step)


def bench(python: str) -> str:
    """Run a quick bench on the first GPU. The report then shows its figures."""
    options = ("--quick", "--framework", "torch", "--device", "0", "--python", python)
    result = ask_gpudoctor("bench", "bench", *options)
    if "correct" not in result:
        return no_answer("bench")
    if result["correct"]:
        return "passed: the numbers match the CPU's"
    return "failed: see the last bench in the report"


def try_bridge(machine: Machine, card: Gpu, wheel: Path | None) -> str:
    """Prove the user's torch through the Vulkan bridge, in a temporary environment on top of theirs."""
    python = machine.python
    if python.installed["torch"].backend == "vulkan":
        return "skipped: this torch uses the bridge, so the steps above have tested it"
    if machine.vulkan_device(card) is None:
        return "skipped: no Vulkan driver lists the card"
    if wheel is None and "torchvulkan" not in python.packages:
        return "skipped: it needs torchvulkan; give its wheel with --torchvulkan"

    with tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True) as directory:
        subprocess.run([str(python.executable), "-m", "venv", "--without-pip", directory], check=True)
        interpreter = interpreter_in(Path(directory))
        site_packages = next(Path(directory).rglob("site-packages"))
        (site_packages / "users-packages.pth").write_text(f"{python.site_packages}\n", encoding="utf-8")
        if wheel:
            shutil.unpack_archive(wheel, site_packages, "zip")
        write_hook(interpreter, site_packages, {"torch": Startup(bridge=True, card=card.pci_id)})
        return prove("bridge", interpreter)


def run_steps(machine: Machine, card: Gpu, wheel: Path | None) -> dict[str, str]:
    """Return each step's result. After a step that may have hung the GPU, nothing more is run on it."""
    python = str(machine.python.executable)
    steps = {
        "check --deep": lambda: prove("proof", python),
        "bench": lambda: bench(python),
        "bridge": lambda: try_bridge(machine, card, wheel),
    }
    results = {}
    reason_to_skip = None
    for name, step in steps.items():
        print(f"Running {name}", file=sys.stderr)
        results[name] = reason_to_skip or step()
        outcome = results[name].partition(":")[0]
        if outcome == "hung":
            reason_to_skip = f"skipped: {name} may have hung the GPU"
        elif name == "check --deep" and outcome in ("skipped", "unfinished"):
            reason_to_skip = "skipped: the proof did not run to its end, so more work may be unsafe"
    return results


def write_report(python: str, results: dict[str, str], directory: Path, name: str) -> Path:
    """Write the report, under a name that holds gpudoctor's answers for it, as tests/reports wants."""
    report = run_gpudoctor("report", "report", "--no-import", "--python", python)
    if not report:
        raise GpuDoctorError("`gpudoctor report` printed nothing.", "Run it by itself to see why.")
    scrub = Scrubber(Identity.current(public=False))
    lines = [HEADING, ""]
    for step, result in results.items():
        lines.append(f"- {step}: {' '.join(scrub(result).split())}")
    draft = directory / f"{name}.md"
    draft.write_text("\n".join([*lines, "", report]), encoding="utf-8")

    findings = ask_gpudoctor("replay", "check", "--from", draft).get("findings", ())
    causes = [finding["cause"] for finding in findings if finding["severity"] == "error"]
    plan = ask_gpudoctor("replay", "install", "torch", "--dry-run", "--from", draft)
    backends = [candidate["backend"] for candidate in plan.get("candidates", ())]
    cause = causes[0] if causes else "ok"
    backend = backends[0] if backends else "none"
    return draft.replace(directory / f"{name}--{cause}--{backend}.md")


def examine(given_python: str | None, catalog: Catalog) -> Machine:
    """Describe the machine. Raises GpuDoctorError if it has no GPU, or the environment no torch."""
    machine = probes.detect(python_probe.locate(given_python), catalog)
    if not machine.gpus:
        raise GpuDoctorError("No GPU was found.", "`gpudoctor check` says more.")
    if machine.python.torch is None:
        raise GpuDoctorError("This environment has no torch.", "Name one that has it with --python.")
    return machine


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", help="the environment with torch; by default the active one, or ./.venv")
    parser.add_argument("--torchvulkan", type=Path, metavar="WHEEL", help="try the bridge with this wheel")
    parser.add_argument(
        "--output", type=Path, default=Path(), metavar="DIR", help="where to write the report"
    )
    parser.add_argument("--simulated", action="store_true", help="say so in the report's name")
    arguments = parser.parse_args()
    if not arguments.output.is_dir():
        parser.error(f"{arguments.output} is not a directory")
    if arguments.torchvulkan and not zipfile.is_zipfile(arguments.torchvulkan):
        parser.error(f"{arguments.torchvulkan} is not a wheel; `pip download --no-deps torchvulkan` gets one")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    catalog = load_catalog()
    try:
        machine = examine(arguments.python, catalog)
        card = choose_cards(machine, catalog)[0]
        results = run_steps(machine, card, arguments.torchvulkan)
        origin = "simulated" if arguments.simulated else "hardware"
        name = "-".join([origin, *re.findall(r"[a-z0-9]+", card.name.lower())])
        path = write_report(str(machine.python.executable), results, arguments.output, name)
    except GpuDoctorError as error:
        print(error.message, error.hint, file=sys.stderr)
        return 2
    for step, result in results.items():
        print(f"{step}: {result}")
    print(f"Wrote {path}. Read it, then attach it to an issue or add it to tests/reports.")
    outcomes = {result.partition(":")[0] for result in results.values()}
    return 0 if "passed" in outcomes and outcomes <= {"passed", "skipped"} else 1


if __name__ == "__main__":
    sys.exit(main())
