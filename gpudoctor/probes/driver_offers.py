"""Asks the package manager which version of NVIDIA's driver it would install. It reads only its own cache."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.machine import Machine
from gpudoctor.probes.runner import Probe, ProbeError
from gpudoctor.system import process
from gpudoctor.system.spawn import PROBE_GRACE_S

_DEADLINE_S = 3.0
_VERSION = r"(?:\d+:)?(\d{3}(?:\.\d+)*)"
_QUERIES = {
    "apt": (("apt-cache", "policy"), r"^{name}:\n.*\n +Candidate: "),
    "dnf": (
        (
            "dnf",
            "--cacheonly",
            "--quiet",
            "repoquery",
            "--latest-limit=1",
            "--queryformat=%{name} %{version}\n",
        ),
        r"^{name} ",
    ),
    "pacman": (("pacman", "-Si"), r"^Name +: {name}\nVersion +: "),
    "zypper": (("zypper", "--non-interactive", "--no-refresh", "info"), r"^Name +: {name}\nVersion +: "),
}
"""For each package manager, its command and the text that comes before a package's version."""


def with_offers(machine: Machine, root: Path, catalog: Catalog) -> Machine:
    """Add the versions on offer. Without an answer in time, the advice goes by the database."""
    packages = catalog.driver_packages
    distribution = packages.distribution_of(machine.system)
    if distribution is None or distribution.manager is None:
        return machine
    names: set[str] = set()
    for gpu in machine.gpus:
        if gpu.vendor == "nvidia":
            candidates = packages.candidates(machine.system, gpu.arch)
            names.update(package.query for package in candidates if package.query)
    if not names:
        return machine
    manager = distribution.manager
    probe = Probe("driver-packages", lambda: ask(manager, sorted(names), root), _DEADLINE_S)
    return replace(machine, nvidia=replace(machine.nvidia, offered=probe.value_or({})))


def ask(manager: str, names: list[str], root: Path) -> dict[str, str]:
    """Return the version that a package manager would install of each package; empty for one that it lacks."""
    (program, *options), before_version = _QUERIES[manager]
    command = [str(root / "usr/bin" / program), *options, *names]
    finished = process.run(
        command, timeout=_DEADLINE_S, env={**os.environ, "LC_ALL": "C"}, grace=PROBE_GRACE_S
    )
    if finished.timed_out:
        raise ProbeError("timed-out", f"no answer in {_DEADLINE_S:g} s")
    versions = {}
    for name in names:
        pattern = before_version.format(name=re.escape(name)) + _VERSION
        match = re.search(pattern, finished.output, re.MULTILINE)
        versions[name] = match[1] if match else ""
    return versions
