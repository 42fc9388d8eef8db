"""Distributions that write the same files, such as onnxruntime and onnxruntime-gpu."""

from collections.abc import Iterator

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.frameworks import framework_of_package
from gpudoctor.catalog.schema import Overlap
from gpudoctor.diagnose import shell
from gpudoctor.model.finding import Cure, Finding
from gpudoctor.model.machine import Machine, Python


def check(machine: Machine, catalog: Catalog) -> Iterator[Finding]:
    """Yield a finding for each group with several members installed, or with one that has lost its files."""
    python = machine.python
    for group in catalog.db.overlap:
        present = [name for name in group.packages if name in python.packages]
        damaged = [name for name in present if name in python.damaged]
        if len(present) > 1 or damaged:
            yield _finding(group, present, damaged, machine, catalog)


def _finding(
    group: Overlap, present: list[str], damaged: list[str], machine: Machine, catalog: Catalog
) -> Finding:
    python = machine.python
    keep = _package_to_keep(present, python)
    if len(present) > 1:
        code = "packages-overlap"
        title = f"{' and '.join(present)} overwrite each other's files"
        evidence = tuple(f"libraries of {name} are {python.damaged[name]}" for name in damaged)
    else:
        code = "package-gutted"
        title = f"{keep} is listed as installed, but its libraries are gone"
        evidence = ("a package that shared its files has probably been removed",)
    framework = framework_of_package(keep, catalog)
    if group.framework and framework:
        fix = f"gpudoctor install {framework.name}"
        cure = Cure(framework=framework.name)
    else:
        fix = _pip_advice(keep, present, machine)
        cure = None
    fatal = _stops_training(group, damaged, python)
    return Finding(code, "package-mismatch", "error" if fatal else "warning", title, evidence, fix, cure=cure)


def _torch_requires(name: str, python: Python) -> bool:
    return python.torch is not None and name in python.torch.requires


def _package_to_keep(present: list[str], python: Python) -> str:
    for name in present:
        if _torch_requires(name, python):
            return name
    return present[-1]


def _stops_training(group: Overlap, damaged: list[str], python: Python) -> bool:
    for name in damaged:
        if _torch_requires(name, python) and "triton" not in name:  # without Triton, torch still trains
            return True
    # Another framework is the one that matters where torch is absent.
    return bool(group.framework) and "torch" not in python.packages and damaged != [group.packages[0]]


def _pip_advice(keep: str, present: list[str], machine: Machine) -> str:
    requirement = shell.quote(f"{keep}=={machine.python.packages[keep]}", machine)
    reinstall = f"pip install --force-reinstall --no-deps {requirement}"
    others = " ".join(name for name in present if name != keep)
    if others:
        return f"Run `pip uninstall {others}`, then `{reinstall}`."
    return f"Run `{reinstall}`."
