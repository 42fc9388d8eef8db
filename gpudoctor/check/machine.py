"""Probes this machine, and recovers an install that was interrupted."""

from pathlib import Path

from msgspec.structs import replace

from gpudoctor import probes
from gpudoctor.catalog import Catalog
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.machine import Machine
from gpudoctor.probes import python as python_probe
from gpudoctor.probes.runner import Probe


def detect(python: str | None, catalog: Catalog) -> Machine:
    """Return this machine with the Python that --python means. With no environment, that is the one on the PATH."""
    interpreter = python_probe.locate(python)
    if interpreter is not None:
        return probes.detect(interpreter, catalog)
    path_probe = Probe("python-on-path", lambda: python_probe.probe_the_path(catalog))
    machine = probes.detect(None, catalog)
    if path_probe.result.status != "ok":
        return replace(machine, probes=(*machine.probes, path_probe.result))
    return replace(machine, python=path_probe.value() or machine.python)


def examine(python: str | None, catalog: Catalog) -> tuple[Machine, str | None]:
    """Return this machine, and a notice for the user if an interrupted install had to be recovered."""
    machine = detect(python, catalog)
    if machine.python.prefix is None:
        return machine, None
    workspace = Workspace(Path(machine.python.prefix))
    if not workspace.journal.exists():
        return machine, None

    from gpudoctor.environment import transaction  # `check` rarely needs it, and must start quickly

    notice = transaction.recover_if_idle(workspace)
    if notice:
        recovered = python_probe.probe(Path(machine.python.executable or ""), catalog)
        machine = replace(machine, python=replace(recovered, on_path=machine.python.on_path))
    return machine, notice
