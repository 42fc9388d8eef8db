"""Runs all the probes of this operating system, and puts their answers together."""

from pathlib import Path

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.machine import Machine
from gpudoctor.probes import disks, missing_drivers, origins, python, system
from gpudoctor.probes.runner import Probe
from gpudoctor.system import host


def run_probes(interpreter: Path | None, catalog: Catalog, root: Path, platform: str) -> Machine:
    """Return the machine whose files are under `root`, with one of its Pythons."""
    if platform == "linux":
        from gpudoctor.probes.linux import examine
    elif platform == "win32":
        from gpudoctor.probes.windows import examine
    elif platform == "darwin":
        from gpudoctor.probes.macos import examine
    else:
        raise GpuDoctorError(
            f"gpudoctor cannot examine a {platform} machine; it probes Linux, Windows, WSL and macOS.",
            "`gpudoctor install torch --dry-run --os NAME --gpu CARD` shows the builds for those.",
        )
    python_probe = Probe("python", lambda: python.probe(interpreter, catalog))
    environment = host.user_environment()
    variables = system.relevant(environment)
    prefix = _prefix_of(interpreter)
    profiles_probe = Probe("profiles", lambda: origins.probe(root, variables, environment, prefix))
    disks_probe = Probe("disks", lambda: disks.probe(root, environment, prefix))

    fallback_python = replace(python.own(), executable=str(interpreter), cpu=None)
    machine = examine(root, fallback_python, variables, catalog)
    machine = missing_drivers.complete(machine, root, catalog)

    all_origins = dict(profiles_probe.value_or({}))
    for name, places in machine.origins.items():
        all_origins[name] = all_origins.get(name, ()) + places
    return replace(
        machine,
        python=python_probe.value_or(fallback_python),
        probes=(*machine.probes, python_probe.result, profiles_probe.result, disks_probe.result),
        origins=all_origins,
        disks=disks_probe.value_or(()),
    )


def _prefix_of(interpreter: Path | None) -> str | None:
    """Return an interpreter's environment. conda's python.exe is at its top; others are in `bin` or `Scripts`."""
    if interpreter is None:
        return None
    if interpreter.suffix == ".exe" and interpreter.parent.name.lower() != "scripts":
        return str(interpreter.parent)
    return str(interpreter.parent.parent)
