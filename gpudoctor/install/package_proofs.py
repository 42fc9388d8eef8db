"""Proves the packages around a framework, each in a process of its own: add-ons by a call, others by an import."""

import json
import keyword
from collections.abc import Callable, Iterable
from pathlib import Path

from gpudoctor.catalog import Catalog
from gpudoctor.environment.distributions import Distribution
from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.machine import Backend
from gpudoctor.model.record import Record
from gpudoctor.proof import Verdict, run_payload, says_gpu_is_busy
from gpudoctor.system import files

_MOST_MODULES = 3
_COVERED_ELSEWHERE = ("triton", "mslk")
"""By the proofs of torch's optional features and of xformers, which can work where mslk alone does not import."""
_NOT_THE_PRODUCT = (
    "benchmarks", "bin", "build", "doc", "docs", "example", "examples", "scripts", "setup", "test", "testing",
    "tests", "tools",
)  # fmt: skip
"""Directories that projects ship by mistake. Importing one says nothing, or starts a program."""


class PackageTest(Record):
    """How one installed package is proved."""

    name: str
    version: str
    proof: str | None
    modules: tuple[str, ...] = ()
    """What is imported if it has no proof."""


def tests_for(
    addons_among: Iterable[str], imported: Iterable[str], installed: dict[str, Distribution], catalog: Catalog
) -> list[PackageTest]:
    """Return a test for each installed add-on among some packages, and for each of the `imported` packages."""
    tests = {}
    for package in addons_among:
        addon = catalog.addons.find(package)
        if addon and package in installed and package not in _COVERED_ELSEWHERE:
            tests[addon.name] = PackageTest(
                addon.name, installed[package].version, addon.proof, (addon.module,)
            )
    for package in imported:
        if package in installed and not catalog.addons.find(package):
            distribution = installed[package]
            tests[package] = PackageTest(package, distribution.version, None, top_level_modules(distribution))
    return list(tests.values())


def top_level_modules(distribution: Distribution) -> tuple[str, ...]:
    """Return the modules that a user of a distribution would import: the one of its name, or else its first few."""
    packages = []
    modules = []
    for path in distribution.record:
        first, slash, _ = path.partition("/")
        if slash and path.endswith((".py", ".so", ".pyd")):
            packages.append(first)
        elif path.endswith((".py", ".so", ".pyd")):
            modules.append(first.partition(".")[0])
        elif not slash and path.endswith(".pth") and is_local_project(distribution):
            packages += _packages_behind(distribution.info.parent / path)
    packages += files.read(distribution.info / "top_level.txt").split()

    for name in (*packages, *modules):
        if name.lower() == distribution.name.replace("-", "_"):
            return (name,)
    # Several loose files are likely to be scripts, which an import would run.
    candidates = [name for name in dict.fromkeys(packages) if _is_public(name) and name not in modules]
    public_modules = [name for name in modules if _is_public(name)]
    if not candidates and len(public_modules) == 1:
        return (public_modules[0],)
    return tuple(candidates[:_MOST_MODULES])


def _packages_behind(pth_file: Path) -> list[str]:
    """Return the packages in the directories that an editable install adds to the path."""
    names = []
    for line in files.read(pth_file).splitlines():
        if Path(line).is_absolute():
            names += sorted(marker.parent.name for marker in Path(line).glob("*/__init__.py"))
    return names


def _is_public(name: str) -> bool:
    is_importable = name.isidentifier() and not keyword.iskeyword(name)
    return is_importable and not name.startswith("_") and name not in _NOT_THE_PRODUCT


def is_local_project(distribution: Distribution) -> bool:
    """Tell whether a distribution was installed from a directory."""
    try:
        return "dir_info" in json.loads(files.read(distribution.info / "direct_url.json"))
    except (ValueError, TypeError):
        return False


def prove_packages(
    python: Path,
    backend: Backend,
    tests: Iterable[PackageTest],
    timeout: float,
    on_stage: Callable[[str], None],
) -> dict[str, PackageVerdict]:
    """Run the tests in turn. After a call has hung, no other is made, because the GPU may no longer answer."""
    verdicts = {}
    hung_package = None
    for test in tests:
        if hung_package and test.proof:
            verdicts[test.name] = PackageVerdict(
                "untested", f"{hung_package} may have hung the GPU", test.version
            )
            continue
        on_stage(test.name)
        verdicts[test.name] = prove_package(python, backend, test, timeout)
        if verdicts[test.name].status == "hung" and test.proof:
            hung_package = test.name
    return verdicts


def prove_package(python: Path, backend: Backend, test: PackageTest, timeout: float) -> PackageVerdict:
    """Run one package's test, and return its verdict."""
    if not (test.proof or test.modules):
        return PackageVerdict("untested", "it has no module that can be imported safely", test.version)
    job = {"backend": backend, "proof": test.proof, "imports": list(test.modules)}
    verdict = run_payload(
        python,
        "addon_proofs",
        job,
        timeout,
        lambda stage: None,
        may_hang_at_exit=True,
        variables={"TORCHVULKAN_STRICT": "0"},  # as for the user's own scripts
    )
    return _judge(verdict, test.version)


def _judge(verdict: Verdict, version: str) -> PackageVerdict:
    if verdict.outcome == "passed":
        report = next(message for message in reversed(verdict.messages) if "status" in message)
        return PackageVerdict(report["status"], report["reason"], version)
    if says_gpu_is_busy(verdict):
        return PackageVerdict("untested", verdict.detail, version)
    if verdict.outcome in ("wrong-results", "crashed", "hung"):
        return PackageVerdict(verdict.outcome, verdict.detail, version)
    return PackageVerdict("failed", verdict.detail, version)
