"""Writes the fixtures with the code of a release. README.md says how to run it."""

import contextlib
import getpass
import json
import platform
import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import tomli_w

import gpudoctor
from tests.released import interface, scenarios, trees
from tests.released.losses import describe_shape
from tests.support.world import World

CHECKOUT = Path(gpudoctor.__file__).parents[1]

# The world's driver counts renames. These steps fall in the second proof, and in the middle of a commit.
STEP_IN_SECOND_PROOF = 4
STEP_IN_COMMIT = 14

OVERLAY = """\
format = 1

[[arch]]
name = "gfx1031"
products = ["Overlay Card"]

[[quirk]]
text = "Copies hang on this board unless SDMA is off."
effect = "note"
archs = ["gfx1031"]
env = { HSA_ENABLE_SDMA = "0" }

[[line]]
name = "rocm6.4"
remove = true

[[line]]
name = "rocm7.2"
index = "https://wheels.example.org/rocm7.2"
"""


@contextlib.contextmanager
def open_world():
    """Yield a new world in the neutral directory, and delete it afterwards."""
    root = Path(trees.NEUTRAL_ROOT)
    root.mkdir()
    world = World(root)
    world.folder = world.folder.rename(trees.NEUTRAL_PROJECT)
    world.prefix = world.folder / ".venv"
    world.setup["boot"] = "an-earlier-boot"
    scenarios.use_card(world)
    try:
        yield world
    finally:
        world.server.close()
        shutil.rmtree(root)


def save_text(path, text):
    """Write a fixture without this machine's paths and names."""
    # The port keeps its length, because the digests in journals cover the sizes of files.
    text = re.sub(r"http://127\.0\.0\.1:\d{5}", trees.NEUTRAL_SERVER, text)
    text = re.sub(r"object at 0x[0-9a-f]+", "object", text)  # so that the two reports agree
    replacements = {
        sys.prefix: "/opt/venv",
        str(CHECKOUT): "/opt/gpudoctor",
        sys.base_prefix: "/usr",
        platform.release(): scenarios.KERNEL,
        f'"{socket.gethostname()}"': '"node1"',
        f'"{getpass.getuser()}"': '"user"',
    }
    for private, neutral in replacements.items():
        text = text.replace(private, neutral)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def save_json(path, value):
    save_text(path, json.dumps(value, indent=1) + "\n")


def save_tree(path, directory):
    save_text(path, tomli_w.dumps(trees.read_tree(directory), multiline_strings=True))


def require_status(result, status=0):
    assert result.code == status, result
    return result


def shorten_lists(value, path="$"):
    """Return a JSON value without the objects in lists that add nothing to its shape."""
    if isinstance(value, dict):
        return {key: shorten_lists(item, f"{path}.{key}") for key, item in value.items()}
    if not isinstance(value, list):
        return value
    kept = []
    seen = set()
    for item in value:
        shape = describe_shape(item, f"{path}[]")
        if shape - seen or not isinstance(item, dict):
            kept.append(shorten_lists(item, f"{path}[]"))
            seen |= shape
    return kept


def write_interface(output):
    commands = {}
    pending = [()]
    while pending:
        words = pending.pop(0)
        described = interface.describe_command(*words)
        commands[" ".join(("gpudoctor", *words))] = described
        pending += [(*words, name) for name in described["subcommands"]]
    save_json(output / "commands.json", commands)
    save_json(output / "api.json", interface.describe_api())


def write_json_outputs(output):
    for scenario in scenarios.SCENARIOS:
        outputs = {}
        with open_world() as world:
            for name, result in scenario(world):
                outputs[name] = {"status": result.code, "json": shorten_lists(json.loads(result.stdout))}
        save_json(output / "json" / f"{scenario.__name__}.json", outputs)


def write_installed(output):
    """Write an environment before and after an install, then its bench and its report."""
    with open_world() as world:
        scenarios.make_venv_with_cuda_torch(world)
        save_tree(output / "before-installed.toml", world.prefix)
        world.publish_amd("segfault")
        scenarios.publish_overridden_build(world)
        require_status(world.install())
        save_tree(output / "installed.toml", world.prefix)

        scenarios.script_the_bench(world)
        require_status(world.gpudoctor("bench", "--save", "saved.json"))
        save_text(output / "bench-saved.json", (world.folder / "saved.json").read_text())
        save_text(output / "bench-last.json", (world.prefix / ".gpudoctor/bench.json").read_text())

        scenarios.use_stand_in_lscpu(world)
        world.variables["HIP_VISIBLE_DEVICES"] = "-1"
        save_text(output / "report.md", require_status(world.gpudoctor("report")).stdout)
        save_text(output / "report.json", require_status(world.gpudoctor("report", "--json")).stdout)


def write_interrupted(output):
    with open_world() as world:
        scenarios.make_venv_with_cuda_torch(world)
        save_tree(output / "before-interrupted.toml", world.prefix)
        scenarios.publish_overridden_build(world)
        world.setup["fail_at"] = [STEP_IN_COMMIT, "kill"]
        require_status(world.install("--no-verify"), -signal.SIGKILL)
        assert (world.prefix / ".gpudoctor/journal.json").exists()
        save_tree(output / "interrupted.toml", world.prefix)


def write_history(output):
    """Write a history in which one build crashed, and the proof of the next never ended."""
    with open_world() as world:
        world.make_venv()
        world.publish_amd("segfault")
        scenarios.publish_overridden_build(world)
        world.setup["fail_at"] = [STEP_IN_SECOND_PROOF, "kill"]
        require_status(world.install(), -signal.SIGKILL)
        history = json.loads((world.prefix / ".gpudoctor/attempts.json").read_text())
        assert [entry["outcome"] for entry in history["attempts"]] == ["crashed", None], history
        save_json(output / "history.json", history)


def write_frameworks(output):
    with open_world() as world:
        scenarios.use_card(world, "RTX 4090")
        world.make_venv()
        scenarios.publish_frameworks(world)
        require_status(world.install(*scenarios.FRAMEWORKS, "--no-verify"))
        save_tree(output / "frameworks.toml", world.prefix)


def write_run_cache(output):
    with open_world() as world:
        world.publish_amd()
        world.publish("pypi", "rarelib", "1.0")
        scenarios.publish_seed_packages(world)
        (world.folder / "train.py").write_text(scenarios.SCRIPT)
        require_status(world.gpudoctor("run", "--yes", "train.py", answers=["y"]))
        save_tree(output / "run-cache.toml", world.root / "home/.cache/gpudoctor/run")


def write_wheelhouse(output):
    """Write a wheelhouse in which AMD's index has a directory of its own, because PyPI has a triton too."""
    with open_world() as world:
        world.publish_amd(more=["triton==3.7.0"])
        for index in ("amd", "pypi"):
            world.publish(index, "triton", "3.7.0", files={"triton/__init__.py": f"origin = {index!r}\n"})
        world.publish_torch("pypi", "2.13.0", requires=["triton==3.7.0"], reports="2.13.0+cu130")
        require_status(world.gpudoctor("download", "wheels", *scenarios.list_mirrors(world)))
        shutil.rmtree(output / "wheelhouse", ignore_errors=True)
        shutil.copytree(world.folder / "wheels", output / "wheelhouse", ignore=shutil.ignore_patterns(".*"))


def write_database(output):
    """Write an update as it is stored, and an overlay with the trusted host that it needs."""
    with open_world() as world:
        data = shutil.copytree(world.gpudoctor("db", "show", "--json")["folder"], world.folder / "data")
        amd = data / "amd.toml"
        products = re.compile(r'name = "gfx1031".*?products = \[', re.DOTALL)
        amd.write_text(products.sub(r'\g<0>"Update Card", ', amd.read_text(), count=1))
        require_status(world.gpudoctor("db", "pack", "data"))
        require_status(world.gpudoctor("db", "update", "compat_db.zip"))
        shutil.copyfile(world.folder / "compat_db.zip", output / "update.zip")
        current = world.root / "home/.local/share/gpudoctor/database/current.json"
        save_text(output / "update-current.json", current.read_text())

        config = world.root / "home/.config/gpudoctor"
        require_status(world.gpudoctor("db", "trust", "wheels.example.org"))
        (config / "database").mkdir(exist_ok=True)
        (config / "database/mine.toml").write_text(OVERLAY)
        require_status(world.gpudoctor("db", "verify", "--offline"))
        save_tree(output / "overlay.toml", config)


WRITERS = (
    write_interface,
    write_installed,
    write_interrupted,
    write_history,
    write_frameworks,
    write_run_cache,
    write_wheelhouse,
    write_database,
    write_json_outputs,
)


def main():
    output = Path(sys.argv[1]).absolute()
    output.mkdir(exist_ok=True)
    # A background job ignores SIGINT, and the commands that a scenario interrupts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for write in WRITERS:
        print(f"{write.__name__}, with the code in {CHECKOUT}")
        write(output)


if __name__ == "__main__":
    main()
