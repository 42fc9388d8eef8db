"""`undo` and recovery keep what later packages need. The environments are laid out by hand, so these are quick."""

import contextlib
import os
import shutil
import zipfile

import pytest

from gpudoctor.environment import metadata, moves, transaction
from gpudoctor.environment.undo import plan_undo, undo
from gpudoctor.environment.workspace import Workspace
from gpudoctor.model.errors import GpuDoctorError
from tests.support.machines import put
from tests.support.wheels import make_wheel

SITE = "lib/python3.11/site-packages"
LONG_AGO = (1e9, 1e9)


class Killed(BaseException):
    pass


class Environment:
    """Each package is the arguments of `make_wheel`: a name, a version, requirements and files."""

    def __init__(self, root):
        self.root = root
        self.workspace = Workspace(root / "env")
        self.site_packages = root / "env" / SITE
        self.workspace.folder.mkdir(parents=True)

    def unpack(self, directory, package):
        with zipfile.ZipFile(make_wheel(self.root / "wheels", *package)) as wheel:
            wheel.extractall(directory)

    def has(self, *packages):
        self.pip_install(*packages)
        for path in self.site_packages.iterdir():
            os.utime(path, LONG_AGO)

    def pip_uninstall(self, name):
        for path in self.site_packages.glob("*"):
            if path.name.partition("-")[0] == name:
                shutil.rmtree(path)

    def pip_install(self, *packages):
        for package in packages:
            self.pip_uninstall(package[0])
            self.unpack(self.site_packages, package)

    def install(self, *packages):
        """Commit these packages, the first of which is the framework."""
        stage = self.workspace.stage
        for package in packages:
            self.unpack(stage / SITE, package)
        for path in stage.rglob("*"):
            os.utime(path, LONG_AGO)
        put(stage, ".gpudoctor/receipt.json", f'{{"packages": {{"{packages[0][0]}": "{packages[0][1]}"}}}}')
        entries = {f"{SITE}/{path.name}" for path in (stage / SITE).iterdir()}
        for package in packages:
            entries |= {f"{SITE}/{path.name}" for path in self.site_packages.glob(f"{package[0]}-*")}
        transaction.commit(
            self.workspace, stage, [*entries, ".gpudoctor/receipt.json"], "torch", lambda: None
        )

    def install_until(self, entry, *packages):
        """Leave what a kill would, just before this entry of site-packages arrives."""
        move = moves.move

        def move_or_stop(workspace, source, destination):
            if destination == self.site_packages / entry:
                raise Killed
            move(workspace, source, destination)

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(moves, "move", move_or_stop)
            patch.setattr(transaction, "_roll_back", lambda *arguments: None)
            self.install(*packages)
        assert self.workspace.journal.exists()

    def undo(self, force=False):
        plan = plan_undo(self.workspace, force)
        undo(self.workspace, plan)
        return plan.reversal

    def recover(self):
        return transaction.recover_if_idle(self.workspace)

    def packages(self):
        """Return the versions, having checked that every package has all its files."""
        found = metadata.find_distributions([self.site_packages])
        for info in found.values():
            for line in (info / "RECORD").read_text().splitlines():
                assert (self.site_packages / line.partition(",")[0]).exists()
        return {name: metadata.version_of(info) for name, info in found.items()}


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path)


TORCH = ("torch", "2.14.1+rocm7.2", ["sympy"])
NUMPY = ("numpy", "2.4.0")
PANDAS = ("pandas", "3.0", ["numpy>=2"])


def test_undo_keeps_what_a_later_package_needs_directly_or_not(env):
    env.install(TORCH, NUMPY, ("sympy", "1.14", ["mpmath"]), ("mpmath", "1.3"), ("filelock", "3"))
    env.pip_install(PANDAS, ("algebra", "1", ["sympy", 'filelock; python_version < "3"']))
    reversal = env.undo()

    assert reversal.removed == {"filelock": "3", "torch": "2.14.1+rocm7.2"}
    assert reversal.kept == {
        "numpy": "pandas needs it",
        "sympy": "algebra needs it",
        "mpmath": "algebra needs it",
    }
    assert env.packages().keys() == {"numpy", "pandas", "algebra", "sympy", "mpmath"}


def test_an_extra_that_a_later_package_asks_for_is_followed(env):
    env.install(TORCH, ("fsspec", "1", ['aiohttp; extra == "http"']), ("aiohttp", "3"))
    env.pip_install(("datasets", "4", ["fsspec[http]"]))
    assert env.undo().kept.keys() == {"fsspec", "aiohttp"}


@pytest.mark.parametrize(("needs", "numpy"), [("numpy>=1.20", "1.26.4"), ("numpy>=2", "2.4.0")])
def test_an_old_version_comes_back_only_if_it_will_do(env, needs, numpy):
    env.has(("torch", "2.5.1"), ("numpy", "1.26.4"))
    env.install(TORCH, NUMPY)
    env.pip_install(("pandas", "3.0", [needs]))
    env.undo()
    assert env.packages() == {"torch": "2.5.1", "numpy": numpy, "pandas": "3.0"}


def test_a_package_from_before_the_install_keeps_nothing(env):
    env.has(("timm", "1", ["torch"]))
    env.install(TORCH)
    env.undo()
    assert env.packages() == {"timm": "1"}


def test_a_package_that_was_upgraded_or_removed_since_does_not_stop_the_undo(env):
    env.install(TORCH, NUMPY, ("sympy", "1.14"))
    env.pip_install(("numpy", "2.5.0"))
    env.pip_uninstall("sympy")
    reversal = env.undo()
    assert (list(reversal.removed), env.packages()) == (["torch"], {"numpy": "2.5.0"})


def test_a_directory_that_a_later_package_shares_stays_whole(env):
    env.install(TORCH, ("protobuf", "6", [], {"google/protobuf.py": ""}))
    env.pip_install(("auth", "2", [], {"google/auth.py": ""}))
    env.undo()
    assert env.packages() == {"protobuf": "6", "auth": "2"}


@pytest.mark.parametrize(
    ("before", "later", "reason"),
    [
        ([], ("timm", "1", ["torch"]), "torch has to stay: timm needs it"),
        ([("torch", "2.14.1")], ("torchvision", "0.29.1+rocm7.2", ["torch==2.14.1"]), "torchvision needs it"),
        ([("torch", "2.2.0", ["numpy<2"]), ("numpy", "1.26.4")], PANDAS, "torch 2.2.0 needs numpy<2"),
    ],
)
def test_an_undo_that_would_break_a_package_needs_force(env, before, later, reason):
    env.has(("pip", "24.0"), *before)
    env.install(TORCH, NUMPY)
    env.pip_install(later)
    installed = env.packages()
    with pytest.raises(GpuDoctorError, match=reason):
        env.undo()
    assert env.packages() == installed

    assert env.undo(force=True).obstacles[0].startswith(f"{later[0]} needs")
    assert env.packages() == {package[0]: package[1] for package in [("pip", "24.0"), *before, later]}


def test_later_settings_of_the_hook_do_not_stop_the_undo_but_are_named(env):
    put(env.workspace.stage / SITE, "_gpudoctor/settings.py")
    env.install(TORCH)
    assert not plan_undo(env.workspace).resets_hook
    put(env.site_packages, "_gpudoctor/tuned.py")
    assert plan_undo(env.workspace).resets_hook


def test_a_framework_that_was_replaced_since_is_not_undone(env):
    env.install(TORCH)
    env.pip_install(("torch", "2.16.0"))
    with pytest.raises(GpuDoctorError, match="would lose that: torch"):
        env.undo(force=True)


def test_recovery_keeps_and_completes_what_a_later_package_needs(env):
    env.has(("torch", "2.5.1"))
    env.install_until("numpy.libs", TORCH, (*NUMPY, [], {"numpy/__init__.py": "", "numpy.libs/blas.so": ""}))
    env.pip_install(PANDAS)
    notice = env.recover()

    assert env.packages() == {"torch": "2.5.1", "numpy": "2.4.0", "pandas": "3.0"}
    assert notice.endswith("apart from what was installed since: pandas. Kept: numpy (pandas needs it).")


def test_recovery_restores_the_rest_when_pip_has_installed_one_of_the_packages(env):
    env.has(("torch", "2.5.1"))
    env.install_until("numpy", TORCH, NUMPY)
    env.pip_install(NUMPY, PANDAS)
    env.recover()
    assert env.packages() == {"torch": "2.5.1", "numpy": "2.4.0", "pandas": "3.0"}


def test_recovery_completes_an_install_whose_framework_a_later_package_needs(env):
    env.install_until("triton", TORCH, ("triton", "3"))
    env.pip_install(("timm", "1", ["torch"]))

    assert "has been completed" in env.recover()
    assert env.packages() == {"torch": "2.14.1+rocm7.2", "triton": "3", "timm": "1"}
    env.pip_uninstall("timm")
    env.undo()
    assert env.packages() == {}


def test_the_command_lists_what_goes_and_asks_only_at_a_terminal(world):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2")
    world.make_venv()
    world.install("--no-verify")
    with zipfile.ZipFile(world.publish("pypi", *PANDAS)) as wheel:
        wheel.extractall(world.site_packages)
    installed = world.snapshot()

    preview = world.gpudoctor("undo", "--dry-run", "--json")
    assert (preview["removed"], preview["kept"]) == (
        {"torch": "2.14.1+rocm7.2"},
        {"numpy": "pandas needs it"},
    )
    declined = world.gpudoctor("undo", answers=["n"])
    assert (declined.code, world.snapshot()) == (1, installed)

    result = world.gpudoctor("undo")
    assert (result.code, world.packages()) == (0, {"numpy": "2.4.0", "pandas": "3.0"})
    assert "remove  torch 2.14.1+rocm7.2" in result.stderr
    assert result.stdout.endswith("1 removed, 0 restored, 1 kept.\n")


def test_recovery_names_no_backup_if_nothing_was_removed(env):
    env.install_until("torch", TORCH)
    put(env.site_packages, "torch/repaired.py")
    notice = env.recover()

    assert "has been left as it is" in notice
    assert "had removed" not in notice
