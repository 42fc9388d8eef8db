"""Collects what a report holds beyond the Machine. Programs and frameworks run in watched children."""

import contextlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.machine import Machine, Python
from gpudoctor.proof import Verdict, run_payload
from gpudoctor.report.model import Details, ReportedImport
from gpudoctor.report.redact import shown_packages
from gpudoctor.system import files, process
from gpudoctor.system.host import user_environment
from gpudoctor.system.spawn import PROBE_GRACE_S

T = TypeVar("T")

_TOOL_DEADLINE_S = 10.0
_TOOLS = {
    "GCC version": ("gcc", r"^gcc\S* (.+)"),
    "Clang version": ("clang", r"clang version (.+)"),
    "CMake version": ("cmake", r"cmake version (.+)"),
    "CUDA runtime version": ("nvcc", r"release .+ V(\S+)"),
    "HIP compiler version": ("hipconfig", r"^(\d+\.\d\S*)"),
}
_VARIABLES = (
    "CUDA_MODULE_LOADING", "CUBLAS_WORKSPACE_CONFIG", "CUDNN_LIBRARY", "JAX_PLATFORMS", "MKL_NUM_THREADS",
    "NCCL_ALGO", "NCCL_DEBUG", "NCCL_*_DISABLE", "NCCL_IB_HCA", "NCCL_P2P_LEVEL", "NCCL_PROTO", "NCCL_SOCKET_IFNAME",
    "NVIDIA_TF32_OVERRIDE", "OMP_NUM_THREADS", "PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_TUNABLEOP_ENABLED",
    "TF_FORCE_GPU_ALLOW_GROWTH", "XLA_FLAGS",
)  # fmt: skip
"""An allow-list of those that change how a model runs, but not whether. The Machine has the others."""
_INTEL_PACKAGES = ("intel-opencl-icd", "intel-opencl", "libze1", "libze-intel-gpu1", "level-zero")
_CPU_KEY = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
_CPU_VALUES = {
    "Model name": "ProcessorNameString",
    "Vendor ID": "VendorIdentifier",
    "Family": "Identifier",
    "CPU MHz": "~MHz",
}


class _CondaRecord(msgspec.Struct):
    version: str
    build: str = ""
    channel: str = ""
    subdir: str = ""


def details(machine: Machine, catalog: Catalog) -> Details:
    """Collect the tools' versions, the CPU, conda's packages and tuning variables. Empty sections are left out."""
    environment = user_environment()
    with ThreadPoolExecutor(len(_TOOLS) + 4) as pool:
        versions = {}
        for label, (program, pattern) in _TOOLS.items():
            versions[label] = pool.submit(_tool_version, program, pattern)
        versions["cuDNN version"] = pool.submit(_cudnn_files, environment)
        if any(gpu.vendor == "intel" for gpu in machine.gpus):
            versions["Intel GPU driver version"] = pool.submit(_intel_packages)
        cpu = pool.submit(_cpu)
        interpreter = pool.submit(_interpreter_facts, machine.python)

    system = interpreter.result()
    for label, version in versions.items():
        system[label] = version.result()
    system["Memory"] = _memory()
    sections = {
        "system": _without_empty_values(system),
        "cpu": cpu.result(),
        "conda": _conda_packages(machine.python, catalog),
        "variables": _tuning_variables(environment),
    }
    return _without_empty_values(sections)


def imports(
    python: Python, catalog: Catalog, timeout: float, on_stage: Callable[[str], None]
) -> Iterator[ReportedImport]:
    """Import each installed framework in a child of its own, so that a crash loses only that one's facts."""
    for framework in catalog.db.framework:
        # One whose files are too damaged to be recognised is the most worth importing.
        has_a_package = not python.packages.keys().isdisjoint(framework.packages)
        if framework.name not in python.installed and not has_a_package:
            continue
        try:
            verdict = _query_child(python, framework.module, timeout, on_stage)
        except OSError as error:
            yield ReportedImport(framework.name, "failed", f"Python does not start: {error.strerror}")
            continue
        yield ReportedImport(framework.name, verdict.outcome, _detail(verdict), _facts(verdict), verdict.log)


def _without_empty_values(table: dict[str, T]) -> dict[str, T]:
    return {key: value for key, value in table.items() if value}


def _query_child(
    python: Python, module: str | None, timeout: float, on_stage: Callable[[str], None]
) -> Verdict:
    job = {"module": module, "timeout": timeout}
    return run_payload(Path(python.executable or ""), "framework_info", job, timeout, on_stage)


def _detail(verdict: Verdict) -> str:
    """Return the verdict's detail, with the stage at which it failed."""
    if verdict.outcome == "passed":
        return verdict.detail
    if verdict.stage == "leaving Python":
        return "it answered, but Python could not exit cleanly"
    if verdict.stage in verdict.detail:
        return verdict.detail
    return f"{verdict.detail} ({verdict.stage})"


def _facts(verdict: Verdict) -> dict[str, str]:
    facts = {}
    for message in verdict.messages:
        if "label" in message:
            facts[str(message["label"])] = str(message.get("value"))
    return facts


def _interpreter_facts(python: Python) -> dict[str, str]:
    try:
        return _facts(_query_child(python, None, _TOOL_DEADLINE_S, lambda stage: None))
    except OSError:
        return {}


def _tuning_variables(environment: dict[str, str]) -> dict[str, str]:
    variables = {}
    for name, value in sorted(environment.items()):
        if matches_any(name, _VARIABLES):
            variables[name] = files.replace_surrogates(value)
    return variables


def _output(program: str, *arguments: str) -> str:
    """Return what a program prints, or nothing if it is missing or hangs."""
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
    if not path or not os.path.isabs(path):  # Windows also looks in the current directory
        return ""
    environment = {**os.environ, "LC_ALL": "C"}
    try:
        done = process.run([path, *arguments], timeout=_TOOL_DEADLINE_S, env=environment, grace=PROBE_GRACE_S)
    except OSError:
        return ""
    if done.timed_out:
        return ""
    return done.output


def _tool_version(program: str, pattern: str) -> str:
    found = re.search(pattern, _output(program, "--version"), re.MULTILINE)
    if not found:
        return ""
    return found[1].strip()[:200]


def _cudnn_files(environment: dict[str, str]) -> str:
    """List the system's copies of cuDNN by their real file names, which hold their versions."""
    paths: Iterable[str | Path] = ()
    if sys.platform != "win32":
        paths = re.findall(r"libcudnn\.so.* => (.+)", _output("ldconfig", "-p"))
    elif environment.get("CUDA_PATH"):
        paths = Path(environment["CUDA_PATH"]).glob("bin/**/cudnn64*.dll")
    real_paths = {os.path.realpath(path) for path in paths}
    return files.replace_surrogates("\n".join(sorted(real_paths)))


def _intel_packages() -> str:
    listing = _output("dpkg-query", "-W", *_INTEL_PACKAGES)
    if not listing:
        listing = _output("rpm", "-q", "--qf", r"%{NAME}\t%{VERSION}\n", *_INTEL_PACKAGES)
    packages = re.findall(r"(?m)^(\S+)\t(\S+)$", listing)
    return "\n".join(map(" ".join, packages))


def _cpu() -> dict[str, str]:
    facts = {"Architecture": platform.machine(), "CPU(s)": str(os.cpu_count() or "")}
    if sys.platform == "win32":
        facts |= _windows_cpu()
    elif sys.platform == "darwin":
        facts["Model name"] = _output("sysctl", "-n", "machdep.cpu.brand_string").strip()
    else:
        facts |= _linux_cpu()
    return _without_empty_values(facts)


def _windows_cpu() -> dict[str, str]:
    facts: dict[str, str] = {}
    if sys.platform == "win32":
        import winreg

        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _CPU_KEY) as key:
            for label, value_name in _CPU_VALUES.items():
                facts[label] = str(winreg.QueryValueEx(key, value_name)[0]).strip()
    return facts


def _linux_cpu() -> dict[str, str]:
    facts: dict[str, str] = {}
    for label, text in re.findall(r"(?m)^ *([^:\n]+): +(.+)$", _output("lscpu")):
        # A processor with two kinds of core is listed as two.
        if label in facts and facts[label] != text:
            facts[label] += f"; {text}"
        else:
            facts[label] = text
    if "Model name" not in facts:
        cpuinfo = files.read_pairs(Path("/proc/cpuinfo"), ":")
        facts["Model name"] = cpuinfo.get("model name", "")
        facts["Flags"] = cpuinfo.get("flags", "")
    return facts


def _memory() -> str:
    if sys.platform != "win32":
        with contextlib.suppress(ValueError, OSError):
            return f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.0f} GiB"
    return ""


def _conda_packages(python: Python, catalog: Catalog) -> dict[str, str]:
    """Read conda's own records, which also serves where mamba or pixi made the environment."""
    if not python.prefix:
        return {}
    shown = shown_packages(catalog)
    packages = {}
    for path in files.children(Path(python.prefix, "conda-meta")):
        name = path.stem.rsplit("-", 2)[0]
        if path.suffix == ".json" and matches_any(name, shown) and path.is_file():
            with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
                packages[name] = _describe_conda_package(path)
    return packages


def _describe_conda_package(path: Path) -> str:
    record = msgspec.json.decode(path.read_bytes(), type=_CondaRecord)
    channel_url = record.channel.rstrip("/").removesuffix(f"/{record.subdir}")
    last_segment = channel_url.rpartition("/")[2]
    channel = last_segment.rpartition("@")[2]  # a URL without a path ends in its login and host
    return f"{record.version} {record.build} {channel}".strip()
