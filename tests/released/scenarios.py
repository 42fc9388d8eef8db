"""Set-ups and commands that run alike on a release and on the current code.

Each scenario takes a world, and yields a name and a result for each command that it runs.
"""

import json
import shutil
import signal
import subprocess
import types
from pathlib import Path

import tests.support.world

KERNEL = "6.8.0"
OVERRIDDEN_BUILD = "2.14.1+rocm7.2"
FRAMEWORKS = ("keras", "jax", "tensorflow")
KERAS_FILES = {"keras/__init__.py": "import os\nbackend = os.getenv('KERAS_BACKEND')\n"}
SCRIPT = "import sys, torch, rarelib\nprint(sys.prefix)\n"

# It comes from the checkout that is being run, because it speaks that checkout's protocol for payloads.
_SCRIPTED_BENCH = Path(tests.support.world.__file__).parents[1] / "bench/scripted.py"
_BENCH_REDIRECT = """\
import os, sys
if sys.argv[0].endswith("launch.py") and "bench" in sys.argv[1]:
    os.execv(sys.executable, [sys.executable, "-S", {script!r}, *sys.argv])
"""


def use_card(world, name="RX 6700 XT", kernel=KERNEL):
    world.has(name)
    world.setup["machine"]["system"]["kernel"] = kernel


def make_venv_with_cuda_torch(world):
    world.make_venv(world.publish_torch("old", "2.5.1+cu124"))


def publish_overridden_build(world):
    """Publish a build that needs an override on the RX 6700 XT, and so needs the start-up hook."""
    world.publish_torch("pytorch/rocm7.2", OVERRIDDEN_BUILD, targets=["gfx1030"])


def publish_frameworks(world):
    """Publish JAX, TensorFlow and Keras for CUDA 12."""
    plugin = 'jax-cuda12-plugin==0.10.2; extra == "cuda12"'
    world.publish("pypi", "jax", "0.10.2", ["jaxlib==0.10.2", plugin], extras=["cuda12"])
    world.publish("pypi", "jaxlib", "0.10.2")
    world.publish("pypi", "jax-cuda12-plugin", "0.10.2", ["nvidia-cudnn-cu12"])
    world.publish("pypi", "nvidia-cudnn-cu12", "9.10.2.21")
    cudnn = 'nvidia-cudnn-cu12; extra == "and-cuda"'
    build_info = {"tensorflow/python/platform/build_info.py": "build_info = [('cuda_version', '12.5')]\n"}
    world.publish("pypi", "tensorflow", "2.22.0", [cudnn], build_info, extras=["and-cuda"])
    world.publish("pypi", "keras", "3.16.0", files=KERAS_FILES)


def publish_seed_packages(world):
    for name in ("pip", "setuptools", "wheel"):
        world.publish("pypi", name, "1.0")


def script_the_bench(world, fates=None):
    """Make the environment answer the bench with synthetic figures."""
    script = shutil.copy(_SCRIPTED_BENCH, world.root)
    device = {"name": "AMD Radeon RX 6700 XT", "slot": "0000:fd:00", "memory_bytes": 12 << 30}
    (world.root / "script.json").write_text(json.dumps({"devices": [device], "fates": fates or {}}))
    (world.site_packages / "bench_redirect.py").write_text(_BENCH_REDIRECT.format(script=str(script)))
    (world.site_packages / "bench_redirect.pth").write_text("import bench_redirect\n")


def use_stand_in_lscpu(world):
    """Keep the real processor out of reports."""
    program = world.root / "tools/lscpu"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'Model name: Example CPU'\n")
    program.chmod(0o755)
    world.variables["PATH"] = f"{program.parent}:{world.variables['PATH']}"


def list_mirrors(world):
    """Return what `World.mirror_options` does. This file also runs with the World of release 0.1.0, which lacks it."""
    return [f"--mirror={host}={url}" for host, url in world.mirrors.items()]


def run_json(world, *arguments):
    return world.gpudoctor(*arguments, "--json")


def install_and_undo(world):
    use_card(world)
    make_venv_with_cuda_torch(world)
    world.publish_amd("segfault")
    yield "undo-error", run_json(world, "undo")
    yield "fix-needs-consent", run_json(world, "fix")
    yield "install-error", world.install("--backend", "rocm")

    publish_overridden_build(world)
    (world.folder / "pyproject.toml").write_text('[project]\nname = "app"\ndependencies = []\n\n[tool.uv]\n')
    (world.folder / "uv.lock").touch()
    yield "install-dry-run", world.install("--dry-run")
    yield "install", world.install()
    yield "check-deep", run_json(world, "check", "--deep")
    yield "export-env", run_json(world, "export", "env", "--shell", "bash")

    script_the_bench(world)
    yield "bench", run_json(world, "bench", "--save", "saved.json")
    script_the_bench(world, {"0 stress": "crash", "0 mlp": {"outcome": "wrong-results"}})
    yield "bench-against", run_json(world, "bench", "--against", "saved.json", "--stress", "1")
    use_stand_in_lscpu(world)
    report = run_json(world, "report", "--with-host")
    yield "report", report

    changed = json.loads(report.stdout)
    changed["machine"]["system"]["kernel"] = "6.9.0"
    texts = {"a.json": report.stdout, "b.json": report.stdout, "c.json": json.dumps(changed), "d.json": "{"}
    for name, text in texts.items():
        (world.folder / name).write_text(text)
    yield "compare", run_json(world, "compare", *texts)
    yield "undo", run_json(world, "undo")


def fix_and_run(world):
    use_card(world)
    make_venv_with_cuda_torch(world)
    publish_overridden_build(world)
    publish_seed_packages(world)
    (world.folder / "train.py").write_text("import torch\n")
    (world.folder / "odd.py").write_text("import torch, rarelib\n")
    failure = (
        "import sys, torch\nprint('RuntimeError: HIP error: invalid device function', file=sys.stderr)\n"
    )
    (world.folder / "fails.py").write_text(failure + "sys.exit(3)\n")
    yield "run-dry-run", world.gpudoctor("run", "--json", "--dry-run", "--offline", "odd.py")
    yield "run-error", world.gpudoctor("run", "--json", "--yes", "--offline", "train.py")
    yield "run", world.gpudoctor("run", "--json", "--yes", "train.py")
    yield "run-failed-script", world.gpudoctor("run", "--json", "--yes", "fails.py")
    yield "clean-error", run_json(world, "clean")
    yield "clean", run_json(world, "clean", "--yes")
    yield "fix", run_json(world, "fix", "--yes", *list_mirrors(world))


def diagnose(world):
    use_card(world)
    world.make_venv(world.publish_torch("old", OVERRIDDEN_BUILD, targets=["gfx1030"]))
    machine = world.setup["machine"]
    machine["nodes"] = [{"path": "/dev/kfd", "state": "denied", "group": "render", "gid": 110}]
    [card] = machine["gpus"]
    card |= {
        "pci_id": "1002:73df",
        "slot": "0000:03:00.0",
        "driver": "amdgpu",
        "memory_mib": 12272,
    }
    machine["amd"]["kfd"] = True
    machine["probes"] = [{"name": "vulkan", "status": "absent"}]
    yield "check", run_json(world, "check")
    yield "fix-system-command", run_json(world, "fix")
    yield "check-described", run_json(world, "check", "--gpu", "RTX 4090")
    yield "explain", run_json(world, "explain", "HIP error: invalid device function")
    yield "explain-code", run_json(world, "explain", "container-without-gpu")
    yield "version", run_json(world, "--version")
    yield "completion", run_json(world, "completion", "bash")


def export_and_download(world):
    use_card(world)
    world.publish_amd()
    publish_seed_packages(world)
    mirrors = list_mirrors(world)
    for form in ("requirements", "pyproject", "dockerfile"):
        yield f"export-{form}", run_json(world, "export", form, "--offline")
    download = ("download", "wheels", "--backend", "rocm", *mirrors)
    yield "download-dry-run", run_json(world, *download, "--dry-run")
    yield "download", run_json(world, *download)
    yield "download-error", run_json(world, "download", "wheels", "--backend", "cpu", *mirrors)


def use_the_database(world):
    yield "db-trust", run_json(world, "db", "trust", "wheels.example.org")
    yield "db-show-card", run_json(world, "db", "show", "RX 6700 XT")
    shown = run_json(world, "db", "show")
    yield "db-show", shown

    data = shutil.copytree(shown["folder"], world.folder / "data")
    with (data / "other.toml").open("a") as file:
        file.write("# Edited.\n")
    yield "db-pack", run_json(world, "db", "pack", "data")
    yield "db-update", run_json(world, "db", "update", "compat_db.zip")
    yield "db-update-reset", run_json(world, "db", "update", "--reset")

    # The index has a release that the data does not know, and lacks those that the data claims.
    wheel = world.publish_torch("whl/cpu", "2.99.0+cpu")
    wheel.rename(wheel.with_name("torch-2.99.0+cpu-cp312-cp312-manylinux_2_28_x86_64.whl"))
    hosts = ("https://download.pytorch.org", "https://pypi.org")
    mirrors = [f"--mirror={host}={world.server.url}" for host in hosts]
    scope = ("--framework=torch", "--line=cpu", "--contents=none")
    yield "db-verify", run_json(world, "db", "verify", *scope, *mirrors)


def make_mistakes(world):
    mistakes = {
        "check": ("check", "--deep", "--gpu", "RTX 4090"),
        "explain": ("explain", ""),
        "fix": ("fix", "--python", "missing"),
        "install": ("install", "--backend", "unknown"),
        "run": ("run", "--json", "missing.py"),
        "bench": ("bench", "--against", "missing.json"),
        "report": ("report", "--python", "missing"),
        "compare": ("compare", "missing.md"),
        "export": ("export", "unknown"),
        "download": ("download", "torch"),
        "completion": ("completion", "unknown"),
        "db-show": ("db", "show", "no such card"),
        "db-verify": ("db", "verify", "missing"),
        "db-update": ("db", "update"),
        "db-pack": ("db", "pack", "missing"),
        "db-trust": ("db", "trust", "--remove"),
    }
    for name, arguments in mistakes.items():
        yield f"{name}-usage-error", run_json(world, *arguments)


def end_early(world):
    with world.start("explain", "--json", stdin=subprocess.PIPE) as child:
        # This is more than a pipe holds, so the write returns only when the command is reading.
        child.stdin.write("\n" * 200_000)
        child.stdin.flush()
        child.send_signal(signal.SIGINT)
        stdout, stderr = child.communicate()
    yield "interrupted", types.SimpleNamespace(code=child.returncode, stdout=stdout, stderr=stderr)

    with world.start("explain", "--json", stdin=subprocess.PIPE) as child:
        child.stdout.close()
        child.stdin.write("container-without-gpu")
        child.stdin.close()
        stderr = child.stderr.read()
    yield "closed-pipe", types.SimpleNamespace(code=child.returncode, stdout="null", stderr=stderr)


SCENARIOS = (
    install_and_undo,
    fix_and_run,
    diagnose,
    export_and_download,
    use_the_database,
    make_mistakes,
    end_early,
)
