import json

import msgspec
from msgspec.structs import replace

from gpudoctor.db.load import load_catalog
from gpudoctor.diagnose import diagnose
from gpudoctor.model.machine import (
    DeviceNode,
    Disk,
    Gpu,
    InstalledFramework,
    InstalledTorch,
    LastInstall,
    Machine,
    Nvidia,
    Python,
    Startup,
    System,
    Vulkan,
    VulkanDevice,
)
from gpudoctor.model.request import Request
from gpudoctor.plan import plan
from gpudoctor.report import FORMAT, make_report
from gpudoctor.report.identity import Identity
from gpudoctor.report.markdown import render

CATALOG = load_catalog()
ALICE = Identity(
    "alice", "lab-07.example.edu", "/srv/people/alice", ("Alice Liddell",), secrets=("open sesame",)
)


def report_of(machine, identity=ALICE, history=(), **more):
    return make_report(machine, (), history, identity, CATALOG, **more)


def markdown(machine, identity=ALICE, history=(), **more):
    return render(report_of(machine, identity, history, **more), CATALOG)


def as_json(report):
    content = {"schema": 1, "gpudoctor_report": FORMAT, **msgspec.to_builtins(report)}
    return json.dumps(content, indent=2)


def answers(machine):
    ranked = plan(machine, Request(), CATALOG).candidates
    return [(finding.code, finding.severity) for finding in diagnose(machine, CATALOG)], [
        (c.build, [gpu.slot for gpu in c.gpus], list(c.startup.defaults), list(c.startup.masks))
        for c in ranked
    ]


def server(cards=8, driver="580.95.05", seed=0, packages=(), **changes):
    """A simulated node of a cluster. `seed` changes only what differs between healthy nodes."""
    gpus = tuple(
        Gpu(
            "NVIDIA H100 80GB HBM3", "nvidia", "10de:2330", "sm_90", "nvml", False, 81559 - seed % 3,
            f"{seed % 7:04x}:{at + 1:02x}:00.0", "nvidia", (at,),
            f"GPU-{seed * 100 + at:08x}-0000-4000-8000-0123456789ab",
        )
        for at in range(cards)
    )  # fmt: skip
    python = Python(
        "3.12.3", "venv", "/opt/ml/bin/python", "/opt/ml", "/opt/ml/lib/python3.12/site-packages",
        packages={"numpy": "2.3.1", "nvidia-curand-cu12": "10.3.9.90", "torch": "2.9.1+cu128", **dict(packages)},
        torch=InstalledTorch("2.9.1+cu128", "cuda", "12.8", ("sm_80", "sm_90", "sm_100")),
    )  # fmt: skip
    vulkan = VulkanDevice(
        "NVIDIA H100 80GB HBM3", "10de:2330", "discrete", "1.4.312", "NVIDIA", ("shaderInt64",)
    )
    machine = Machine(
        System(title="Ubuntu 24.04.3 LTS", families=("ubuntu",), kernel="6.8.0-85-generic", glibc="2.39"),
        python,
        gpus,
        tuple(DeviceNode(f"/dev/nvidia{at}", "ok") for at in range(cards)),
        Nvidia("ok", driver, "13.0", driver, driver, True),
        vulkan=Vulkan("ok", "1.4.309", (vulkan,) * cards),
        disks=(Disk("temporary", f"/tmp/job{seed}", 50 + seed * 997),),
    )
    return replace(machine, **changes)


def with_frameworks(machine, backend="cuda"):
    releases = {"tensorflow": "2.20.0", "jax": "0.7.1", "onnxruntime": "1.23.0", "llama-cpp": "0.3.16"}
    packages = {name.replace("-cpp", "-cpp-python"): version for name, version in releases.items()}
    hook = Startup(masks={"CUDA_VISIBLE_DEVICES": "GPU-00000001-0000-4000-8000-0123456789ab"})
    frameworks = {
        name: InstalledFramework(
            *release, backend, "12", hook, LastInstall("2026-01-02", backend, dict([release]))
        )
        for name, release in zip(releases, packages.items(), strict=True)
    }
    packages |= {"jaxlib": "0.7.0", "keras": "3.11.0", **machine.python.packages}
    python = replace(machine.python, packages=packages, frameworks=frameworks, front_ends={"keras": "jax"})
    return replace(machine, python=python)
