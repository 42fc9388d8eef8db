"""The lines of each part of a report, as plain text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from gpudoctor.catalog import Catalog
from gpudoctor.diagnose.summary import summarise
from gpudoctor.model.machine import Gpu, Machine, Vulkan
from gpudoctor.report.model import Report, ReportedImport
from gpudoctor.text import format_size

_SHOWN_ELSEWHERE = (
    "gpus",
    "nodes",
    "vulkan",
    "variables",
    "origins",
    "probes",
    "python",
    "described",
    "disks",
)
_UNKNOWN = "Could not collect"
_AVAILABILITY = {"cuda": "CUDA", "rocm": "CUDA", "vulkan": "CUDA", "xpu": "XPU", "mps": "MPS"}
_NO_GPU_ANSWERS = {
    "tensorflow": ("GPUs", r"0|\w*Error: .*"),
    "jax": ("Devices", r"(?s).* \(cpu\)|\w*Error: .*"),
    "llama-cpp": ("GPU offload", "False"),
}
"""What a framework answers when it has found no GPU."""


def verdict(report: Report) -> str:
    """Return one sentence of Markdown. It holds gpudoctor's own words only."""
    problems = _problems(report)
    if problems:
        return "; ".join(problems)
    sentence = "no fault found"
    if any(finding.severity == "warning" for finding in report.findings):
        sentence = "nothing found that stops training"
    if not report.machine.gpus:
        sentence += ", and no GPU either"
    return sentence


def _problems(report: Report) -> list[str]:
    problems = []
    causes = [finding.cause for finding in report.findings if finding.severity == "error"]
    if causes:
        problems.append(f"the GPU cannot be used for training yet (`{causes[0]}`)")
    for result in report.imports or ():
        name = _safe_name(result.framework)
        if result.outcome != "passed":
            verb = {"crashed": "crashes", "hung": "hangs"}.get(result.outcome, "fails")
            problems.append(f"{name} {verb} when it is loaded")
        elif not causes and _sees_no_gpu(result, report.machine):
            problems.append(f"{name} sees no GPU")
    if report.bench and not report.bench.correct:
        problems.append("the last bench failed")
    return problems


def _safe_name(framework: str) -> str:
    if framework.replace("-", "").isalnum():
        return framework
    return "a framework"


def _sees_no_gpu(result: ReportedImport, machine: Machine) -> bool:
    """Return whether a build that was made for a GPU lists none."""
    build = machine.python.installed.get(result.framework)
    if build is None or build.backend == "cpu":
        return False
    if result.framework == "torch":
        return result.facts.get(f"Is {_AVAILABILITY.get(build.backend)} available", "True") != "True"
    # Other frameworks' ordinary builds are for CUDA, and Intel's plug-in does not call its devices GPUs.
    if result.framework not in _NO_GPU_ANSWERS or not machine.gpus or build.backend == "xpu":
        return False
    label, pattern = _NO_GPU_ANSWERS[result.framework]
    return bool(re.fullmatch(pattern, result.facts.get(label, "")))


def overview(report: Report, catalog: Catalog) -> Iterator[str]:
    """Yield the summary of the machine, with each framework's import and proof."""
    rows = [
        ("Host", report.host),
        *summarise(report.machine, catalog),
        ("CPU", report.details.get("cpu", {}).get("Model name")),
    ]
    for result in report.imports or ():
        rows.append(("Import", f"{result.framework} {result.outcome}: {result.detail}".rstrip(": ")))
    for name, proof in report.proofs.items():
        rows.append(("Proof", f"{name}, {proof}"))
    for label, text in rows:
        if text:
            yield f"{label:10}{text}"


def findings(report: Report) -> Iterator[str]:
    """Yield each finding with its evidence, consequences and fix."""
    for finding in report.findings:
        yield f"{finding.severity} [{finding.code}]: {finding.title}"
        yield from _prefixed("  ", finding.evidence)
        yield from _prefixed("  also: ", finding.consequences)
        if finding.fix:
            yield f"  fix: {finding.fix}"


def import_logs(report: Report) -> Iterator[str]:
    """Yield what each framework printed as it was imported."""
    for result in report.imports or ():
        if result.log:
            yield f"{result.framework}: {result.outcome}"
            yield from _prefixed("  ", result.log.splitlines())


def attempts(report: Report) -> Iterator[tuple[str, list[str]]]:
    """Yield each attempt's heading and log. The latest is first, because a long section loses its end."""
    for attempt in reversed(report.attempts):
        heading = f"{attempt.date} {attempt.name}: {attempt.outcome}: {attempt.detail}".rstrip(": ")
        yield heading, _prefixed("    ", attempt.log.splitlines())


def bench(report: Report) -> Iterator[str]:
    """Yield the outcome and the summary of the last bench."""
    last = report.bench
    if last:
        outcome = "correct" if last.correct else "FAILED"
        yield f"{last.date} on {last.device} ({last.backend}): {outcome}"
        yield from last.summary


def devices(machine: Machine) -> Iterator[str]:
    """Yield the cards, Vulkan, device nodes, failed probes, disks, and whatever no other section shows."""
    yield from map(_gpu, machine.gpus)
    yield from _vulkan(machine.vulkan)
    for node in machine.nodes:
        line = f"{node.path}: {node.state}"
        group = node.group or node.gid
        if group is not None:
            line += f" (group {group})"
        yield line
    for probe in machine.probes:
        if probe.status != "ok":
            yield f"probe {probe.name}: {probe.status} {probe.detail}".rstrip()
    for disk in machine.disks:
        yield f"{disk.role} disk: {format_size(disk.free_mib << 20)} free at {disk.path}"
    yield from _remaining_fields(machine)


def _gpu(gpu: Gpu) -> str:
    facts = []
    if gpu.arch and gpu.arch_source:
        facts.append(f"{gpu.arch} (from {gpu.arch_source})")
    elif gpu.arch:
        facts.append(gpu.arch)
    if gpu.memory_mib:
        facts.append(format_size(gpu.memory_mib << 20))
    if gpu.driver is not None:
        facts.append(gpu.driver or "no driver")
    name = " ".join(filter(None, (gpu.slot, gpu.pci_id, gpu.name)))
    return f"{name}: {', '.join(facts)}".rstrip(": ")


def _vulkan(vulkan: Vulkan) -> Iterator[str]:
    heading = f"Vulkan: {vulkan.status or 'not asked'}"
    if vulkan.loader:
        heading += f", loader {vulkan.loader}"
    yield heading
    for device, count in Counter(vulkan.devices).items():
        yield f"  {_with_count(device.name, count)} ({device.kind}), API {device.api}, {device.driver}"
        if device.features:
            yield f"    {' '.join(device.features)}"


def _remaining_fields(machine: Machine) -> Iterator[str]:
    for name, value in msgspec.to_builtins(machine).items():
        if name in _SHOWN_ELSEWHERE:
            continue
        parts = value if isinstance(value, tuple | list) else [value]
        for text in map(_inline, parts):
            if text:
                yield f"{name}: {text}"


def _inline(value: object) -> str:
    """Write any part of a Machine on one line, so that a new one is shown without more code."""
    if value is None:
        return ""
    if isinstance(value, tuple | list):
        return " ".join(map(_inline, value))
    if not isinstance(value, dict):
        return str(value)
    pairs = []
    for key, item in value.items():
        text = _inline(item)
        if text:
            pairs.append(f"{key}={text}")
    return ", ".join(pairs)


def environment(report: Report) -> Iterator[str]:
    """Yield facts under the labels of `torch.utils.collect_env`, which maintainers know and search for."""
    python = report.machine.python
    imported = {result.framework: result.facts for result in report.imports or ()}
    if python.startup and python.startup.bridge:
        yield "gpudoctor's Vulkan bridge provides torch.cuda, so the CUDA devices below are Vulkan devices."
    facts = _collect_env_facts(report) | report.details.get("system", {}) | imported.get("torch", {})
    yield from _labelled(facts)
    for name, build in python.frameworks.items():
        backend = " ".join(filter(None, (build.backend, build.runtime)))
        yield ""
        yield f"{name}: {build.package} {build.version} ({backend})"
        yield from _prefixed("  ", _labelled(imported.get(name, {})))


def _collect_env_facts(report: Report) -> dict[str, str]:
    """Return every label in collect_env's order, with what is known without running anything."""
    machine = report.machine
    variables = _all_variables(report)
    torch = machine.python.torch
    torch_version = "N/A"
    needs_import = "N/A"
    runtimes: dict[str, str | None] = {}
    if torch:
        torch_version = torch.version
        needs_import = _UNKNOWN
        runtimes[torch.backend] = torch.runtime
    return {
        "PyTorch version": torch_version,
        "Is debug build": needs_import,
        "CUDA used to build PyTorch": runtimes.get("cuda") or "N/A",
        "ROCM used to build PyTorch": runtimes.get("rocm") or "N/A",
        "OS": f"{machine.system.title or machine.system.os} ({machine.system.cpu})",
        "GCC version": _UNKNOWN,
        "Clang version": _UNKNOWN,
        "CMake version": _UNKNOWN,
        "Libc version": _libc(machine),
        "Python version": machine.python.version,
        "Python platform": _UNKNOWN,
        "Is CUDA available": needs_import,
        "CUDA runtime version": machine.nvidia.toolkit or _UNKNOWN,
        "CUDA_MODULE_LOADING set to": variables.get("CUDA_MODULE_LOADING", "N/A"),
        "GPU models and configuration": "\n".join(gpu.name for gpu in machine.gpus) or "none",
        "Nvidia driver version": machine.nvidia.driver or machine.nvidia.module or _UNKNOWN,
        "cuDNN version": _UNKNOWN,
        "Is XPU available": needs_import,
        "HIP runtime version": needs_import,
        "MIOpen runtime version": needs_import,
        "Is XNNPACK available": needs_import,
        "Caching allocator config": _allocator_config(variables),
    }


def _libc(machine: Machine) -> str:
    if machine.system.glibc:
        return f"glibc-{machine.system.glibc}"
    if machine.system.musl:
        return "musl"
    return "N/A"


def _allocator_config(variables: Mapping[str, str]) -> str:
    settings = [f"{name}={value}" for name, value in variables.items() if name.endswith("ALLOC_CONF")]
    return " ".join(settings) or "N/A"


def cpu(report: Report) -> Iterator[str]:
    """Yield the facts about the processor."""
    return _labelled(report.details.get("cpu", {}))


def variables(report: Report) -> Iterator[str]:
    """Yield the variables with the files that set them, and then what the start-up hooks change."""
    for name, value in _all_variables(report).items():
        if value.isprintable():
            yield f"{name}={value}"
        else:
            yield f"{name}={value!a}"
        yield from _prefixed("  set in ", report.machine.origins.get(name, ()))

    python = report.machine.python
    hooks = [python.startup]
    for build in python.frameworks.values():
        hooks.append(build.startup)
    for hook in filter(None, hooks):
        for name, value in hook.defaults.items():
            yield f"{name}={value} (the start-up hook's default)"
        for name, value in hook.masks.items():
            yield f"{name}={value} is ignored by the start-up hook"


def packages(report: Report) -> Iterator[str]:
    """Yield pip's packages, and then conda's."""
    python = report.machine.python
    for name, version in python.packages.items():
        line = f"{name}=={version}"
        if name in python.damaged:
            line += f" (files {python.damaged[name]})"
        yield line
    for name, text in report.details.get("conda", {}).items():
        yield f"[conda] {name} {text}"


def _all_variables(report: Report) -> dict[str, str]:
    return report.machine.variables | report.details.get("variables", {})


def _labelled(facts: Mapping[str, str]) -> Iterator[str]:
    """Yield `label: text`. A text of several lines goes below its label, with equal lines counted."""
    for label, text in facts.items():
        counts = Counter(text.split("\n"))
        lines = [_with_count(line, count) for line, count in counts.items()]
        if len(lines) == 1:
            yield f"{label}: {lines[0]}"
        else:
            yield f"{label}:"
            yield from _prefixed("  ", lines)


def _with_count(text: str, count: int) -> str:
    if count == 1:
        return text
    return f"{count} x {text}"


def _prefixed(prefix: str, lines: Iterable[str]) -> list[str]:
    return [prefix + line for line in lines]
