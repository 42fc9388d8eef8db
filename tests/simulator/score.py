#!/usr/bin/env python3
"""Runs `check` and `install --dry-run` on simulated machines, prints each wrong answer, and ends with a count.

It tests the `gpudoctor` on PATH.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import tomllib
import verdicts
from file_tree import HERE

LIMIT_S = 15
TORCH_OF_TORCHVISION = {"0.20.1": "2.5.1", "0.24.1": "2.9.1", "0.28.0": "2.13.0"}


def make_venv(directory: Path, packages: dict[str, str]) -> Path:
    """Make a venv whose packages have true metadata and layout but no code, and return its Python."""
    venv.create(directory, symlinks=True)
    site = next(directory.glob("lib/python*/site-packages"))
    for name, full in packages.items():
        public, _, line = full.partition("+")
        files = {f"{name.split('-')[0]}/__init__.py": "raise ImportError('a stand-in with no code')\n"}
        needs = ""
        if name == "torchvision" and public in TORCH_OF_TORCHVISION:
            needs = f"Requires-Dist: torch=={TORCH_OF_TORCHVISION[public]}\n"
        if name == "torch":
            files |= torch_files(full, line)
        info = f"{name.replace('-', '_')}-{full}.dist-info"
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {full}\n{needs}"
        files[f"{info}/INSTALLER"] = "pip\n"
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        for path, text in files.items():
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            (site / path).write_text(text)
    return directory / "bin" / "python"


def torch_files(full: str, line: str) -> dict[str, str]:
    """Return the files from which gpudoctor reads a torch's backend and targets."""
    torch = verdicts.version(full)
    cuda = hip = None
    files = {}
    if re.fullmatch(r"cu\d+", line):
        cuda = f"{line[2:-1]}.{line[-1]}"
        targets = " ".join(f"sm_{sm}" for sm in verdicts.sm_targets(line, torch))
        files["torch/lib/libtorch_python.so"] = f"\0{targets}\0"
    elif line.startswith("rocm"):
        hip = "{}.{}.0-0".format(*verdicts.version(line))
        for gfx in verdicts.gfx_targets(line, torch):
            files[f"torch/lib/rocblas/library/TensileLibrary_lazy_gfx{gfx}.dat"] = ""
    xpu = "20250301" if line == "xpu" else None
    files["torch/version.py"] = (
        f"from typing import Optional\n\n__version__ = {full!r}\ndebug = False\n"
        f"cuda: Optional[str] = {cuda!r}\nhip: Optional[str] = {hip!r}\nxpu: Optional[str] = {xpu!r}\n"
    )
    return files


def ask(file: Path, machine: str, home: str, *arguments: object) -> dict:
    """Run gpudoctor on a machine, and return its JSON with its exit status under `exit`."""
    on_machine = [sys.executable, HERE / "on_machine.py", "--file", file, machine]
    command = [*on_machine, "timeout", LIMIT_S, "gpudoctor", *arguments, "--json"]
    variables = {
        key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "VIRTUAL_ENV"))
    }
    variables["HOME"] = home
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=home, env=variables, check=False
    )
    try:
        return {**json.loads(done.stdout), "exit": done.returncode}
    except ValueError:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(f"`{arguments[0]}` printed no JSON (exit {done.returncode}) {last_line}") from None


def judge(file: Path, name: str, machine: dict, home: str) -> str | None:
    """Return what gpudoctor gets wrong on a machine, or None."""
    python = make_venv(Path(home, "venv"), machine.get("venv", {}))
    checked = ask(file, name, home, "check", "--python", python)
    seen = [(gpu["pci_id"], gpu["arch"]) for gpu in checked["gpus"]]
    for gpu in machine.get("gpu", []):
        if "arch" in gpu and (gpu["pci"], gpu["arch"]) not in seen and (None, gpu["arch"]) not in seen:
            return f"{gpu['pci']} {gpu['arch']} is not among {seen}"

    errors = [finding["cause"] for finding in checked["findings"] if finding["severity"] == "error"]
    if checked["exit"] != bool(errors):
        return f"exit {checked['exit']} with errors {errors}"
    causes = machine["expect"].get("cause")
    if causes:
        return None if errors and errors[0] in causes else f"errors {errors}, not {causes}"
    if errors:
        return f"false alarm: {errors}"
    if "venv" in machine:
        return None
    plan = ask(file, name, home, "install", "torch", "--dry-run", "--offline", "--python", python)
    return verdicts.fault(machine, plan["candidates"][0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the machines; by default, all")
    parser.add_argument("--file", type=Path, default=HERE / "machines.toml", help="another list of machines")
    arguments = parser.parse_args()
    file = arguments.file.resolve()
    machines = tomllib.loads(file.read_text())
    names = arguments.names or list(machines)

    right = 0
    for name in names:
        with tempfile.TemporaryDirectory() as home:
            try:
                mistake = judge(file, name, machines[name], home)
            except (RuntimeError, LookupError) as error:
                mistake = f"{type(error).__name__}: {error}"
        if mistake:
            print(f"{name}: {mistake}")
        else:
            right += 1
    print(f"{right} of {len(names)} machines right")
    return 0 if right == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
