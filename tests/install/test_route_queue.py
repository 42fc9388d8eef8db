"""Which build an install ends on, with real uv and stand-in wheels."""

import subprocess

import pytest

from gpudoctor.catalog.describe import describe
from gpudoctor.cli.views.progress import Terminal
from gpudoctor.environment.workspace import Workspace
from gpudoctor.index.settings import Settings
from gpudoctor.install.consent import Consent, SkippedError
from gpudoctor.install.context import InstallContext, InstallLog
from gpudoctor.install.job import make_job
from gpudoctor.install.target import TargetEnvironment
from gpudoctor.model.machine import Nvidia, Python
from gpudoctor.model.request import Options, Request
from tests.support.world import CLOSED_PORT

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
USE_THE_GPU = "import torch; print(torch.cuda.get_device_properties(0).gcnArchName)"


def publish_fallbacks(world, pytorch_org="works", vulkan="works"):
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2", pytorch_org, targets=["gfx1030", "gfx1201"])
    world.publish_torch("pytorch/cpu", "2.13.0+cpu", vulkan)


def test_a_bare_folder_gets_a_working_environment(world):
    world.publish_amd()
    result = world.install("torch")

    assert result.outcomes == [("rocm", "passed")], result
    assert result["installed"]["requirements"][0] == "torch[device-gfx1031,device-gfx1030]==2.15.0+rocm10.2.0"
    assert result["installed"]["download_bytes"] == sum(
        path.stat().st_size for path in world.server.root.rglob("*.whl") if "vulkan" not in path.name
    )
    assert world.python(USE_THE_GPU).stdout == "gfx1031\n"
    assert subprocess.check_output(world.prefix / "bin/torchrun", text=True) == "2.15.0+rocm10.2.0\n"
    assert (world.prefix / "bin/pip").exists()
    assert not (world.prefix / ".gpudoctor/stage").exists()


def test_a_second_run_changes_nothing_and_needs_no_network(world):
    world.publish_amd()
    world.make_venv()
    first = world.install()
    before, world.server.log = world.snapshot(), []
    again = world.gpudoctor("install", "torch")

    assert (first["changed"], again.code) == (True, 0)
    assert "Nothing to change" in again.stdout
    assert (world.snapshot(), world.server.log) == (before, [])


def test_a_damaged_build_is_installed_again(world):
    world.publish_amd()
    world.make_venv()
    world.install()
    (world.site_packages / "torch/run.py").unlink()

    assert world.install()["changed"]
    assert (world.site_packages / "torch/run.py").exists()


@pytest.mark.parametrize(
    ("behaviour", "outcome", "detail"),
    [
        ("segfault", "crashed", "SIGSEGV (importing torch)"),
        ("hang", "hung", "no response for 4 s (matrix product)"),
        ("wrong", "wrong-results", "the matrix product differs from the CPU's by 5.0%"),
        ("nan", "wrong-results", "the matrix product holds NaN or infinity"),
        ("no-gpu", "failed", "torch sees no GPU: is_available() is false"),
        ("breaks-when-moved", "failed", "once in place, ImportError: a path was baked in"),
    ],
)
def test_a_bad_build_gives_way_to_another_route(world, behaviour, outcome, detail):
    world.publish_amd(behaviour)
    world.publish_torch("amd", "2.14.0+rocm10.2.0")  # the same route, so never tried
    publish_fallbacks(world)
    world.make_venv()
    result = world.install("--timeout", "4")

    assert result.outcomes == [("rocm", outcome), ("rocm", "passed")], result
    assert result["attempts"][0]["detail"] == detail
    assert world.packages() == {"torch": "2.14.1+rocm7.2", "numpy": "2.4.0"}
    assert world.python(USE_THE_GPU).stdout == "gfx1030\n"


def test_it_walks_down_to_vulkan_and_asks_once(world):
    world.mirrors["https://stable.repo.amd.com/rocm/whl-next"] = CLOSED_PORT
    publish_fallbacks(world, pytorch_org="segfault")
    world.make_venv()
    result = world.install(answers=["y"])

    assert result.outcomes == [("rocm", "unavailable"), ("rocm", "crashed"), ("vulkan", "passed")], result
    assert f"Cannot reach {CLOSED_PORT}: no connection." in result.stderr
    assert result.stderr.count("[Y/n]") == 1
    assert (world.site_packages / "_gpudoctor/bridge/__init__.py").exists()


def test_the_wrong_card_fails_the_proof(world):
    world.has("RTX 4090")
    world.variables["STAND_IN_CARD"] = "sm_61"
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    world.make_venv()

    assert (
        world.install()["attempts"][0]["detail"] == "device 0 is Stand-in GPU (sm_61), not the intended card"
    )


@pytest.mark.parametrize(
    ("arguments", "answers", "backend"),
    [
        (["--yes"], None, None),
        (["--yes"], [""], None),
        (["--yes"], ["y"], "cpu"),
        (["--yes", "--backend", "cpu"], None, "cpu"),
    ],
)
def test_the_cpu_is_never_reached_silently(world, arguments, answers, backend):
    world.has("RX 580")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu", "no-gpu")
    world.make_venv()
    before = world.snapshot()
    result = world.gpudoctor("install", "--json", *arguments, answers=answers)

    assert (result.code, result["installed"] and result["installed"]["backend"]) == (
        0 if backend else 1,
        backend,
    )
    assert backend or world.snapshot() == before


def test_without_a_gpu_the_cpu_needs_no_second_yes(world):
    world.has()
    world.publish_torch("pytorch/cpu", "2.16.0+cpu")
    world.make_venv()

    assert world.install().outcomes == [("cpu", "passed")]
    assert not (world.site_packages / "_gpudoctor").exists()


@pytest.mark.parametrize(
    ("answers", "message"), [(["n"], "Cancelled"), ([], "Cancelled"), (None, "Add --yes")]
)
def test_without_a_yes_nothing_is_made_or_downloaded(world, answers, message):
    world.publish_amd()
    result = world.gpudoctor("install", answers=answers)

    assert (result.code, world.server.downloads, list(world.folder.iterdir())) == (1, [], [])
    assert message in result.stderr
    assert "KiB to download" in result.stderr


def test_a_dry_run_resolves_and_changes_nothing(world):
    publish_fallbacks(world)
    world.make_venv()
    before = world.snapshot()
    result = world.install("--dry-run")

    assert [candidate["problem"] is None for candidate in result["candidates"]] == [False, True, True, True]
    assert result["candidates"][1]["index_url"] == "https://download.pytorch.org/whl/rocm7.2"
    assert (world.snapshot(), world.server.downloads) == (before, [])
    assert not (world.prefix / ".gpudoctor").exists()


def test_a_system_fault_stops_it_before_any_request(world):
    world.has("RTX 4090", nvidia=Nvidia(state="mismatch", module="570.86.16", library="580.95.05"))
    result = world.install()

    assert (result.code, result["findings"][0]["cause"], result["attempts"]) == (1, "driver-mismatch", [])
    assert "Reboot" in result.stderr
    assert (world.server.log, list(world.folder.iterdir())) == ([], [])


def test_a_crash_is_remembered_until_a_retry_or_a_new_kernel(world):
    world.publish_amd("segfault")
    world.make_venv()
    only_rocm = ("--backend", "rocm")
    assert world.install(*only_rocm).outcomes[0] == ("rocm", "crashed")

    again = world.install(*only_rocm)
    assert again.outcomes == [("rocm", "unavailable")]
    assert again["rejected"][-1]["cause"] == "failed-before"
    assert world.install(*only_rocm, "--retry").outcomes[0] == ("rocm", "crashed")
    world.setup["machine"]["system"]["kernel"] = "6.19.1"
    assert world.install(*only_rocm).outcomes[0] == ("rocm", "crashed")


def test_a_card_that_stops_answering_ends_the_install(world):
    world.publish_amd("hang")
    publish_fallbacks(world)
    world.make_venv()
    world.setup["machine_after_a_hang"] = {**world.setup["machine"], "gpus": []}
    result = world.install("--timeout", "3")

    assert (result.code, result.outcomes) == (1, [("rocm", "hung")])
    assert "Reboot" in result["error"]["hint"]
    assert world.install().outcomes == [("rocm", "passed")]


def test_a_stale_override_is_named_and_masked(world):
    world.has("RX 9070 XT")
    world.variables[OVERRIDE] = "10.3.0"
    world.publish_amd(targets=["gfx1201"])
    world.make_venv()
    result = world.install()

    assert result.outcomes == [("rocm", "passed")], result
    assert result.stderr.index("Ignore it inside this environment?") < result.stderr.index("Downloading")
    assert world.python(USE_THE_GPU).stdout == "gfx1201\n"
    assert world.gpudoctor("check").code == 0


def test_a_stale_override_that_may_not_be_masked_rules_rocm_out(world):
    world.has("RX 9070 XT")
    world.variables[OVERRIDE] = "10.3.0"
    world.publish_amd(targets=["gfx1201"])
    publish_fallbacks(world)
    world.make_venv()

    assert world.install(answers=["n", "y"]).outcomes == [("vulkan", "passed")]


@pytest.mark.parametrize(
    ("card", "targets", "runs_as"),
    [("RX 6700 XT", ["gfx1031", "gfx1030"], "gfx1030"), ("RX 5700", ["gfx1010"], "gfx1010")],
)
def test_a_script_that_sets_the_override_itself_keeps_working(world, card, targets, runs_as):
    world.has(card)
    world.publish_amd(targets=targets)
    world.make_venv()
    world.install()
    done = world.python(f"import torch, os; os.environ['{OVERRIDE}'] = '10.3.0'; {USE_THE_GPU}")

    assert done.stdout == f"{runs_as}\n"
    assert ("ignoring" in done.stderr) == (runs_as != "gfx1030")


def test_an_igpu_is_hidden_unless_the_user_chooses(world):
    world.has("gfx1036", "RX 7900 XTX")
    world.publish_amd(targets=["gfx1100"])
    world.make_venv()
    world.install()
    show = "import os; print(os.environ.get('HIP_VISIBLE_DEVICES'))"

    assert world.python(show).stdout == "1\n"
    assert world.python(show, HIP_VISIBLE_DEVICES="0").stdout == "0\n"
    assert world.python(show, CUDA_VISIBLE_DEVICES="0").stdout == "1\n"
    assert world.python(show, CUDA_VISIBLE_DEVICES="").stdout == "None\n"
    assert world.python(show, ROCR_VISIBLE_DEVICES="1").stdout == "None\n"


def test_a_working_torch_is_proved_and_kept(world):
    world.has("RTX 4090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    world.make_venv(world.publish_torch("elsewhere", "2.9.1", reports="2.9.1+cu128"))

    assert world.install()["proven"]
    assert world.packages()["torch"] == "2.9.1"
    world.install("--upgrade")
    assert world.packages()["torch"] == "2.16.0+cu132"


def test_an_outage_does_not_cost_a_working_build(world):
    world.publish_amd()
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.publish_torchvision("pytorch/cpu", "0.28.0+cpu", "2.13.0")
    world.make_venv()
    world.install()
    before = world.snapshot()
    result = world.install("torchvision")

    assert (result.code, world.snapshot()) == (1, before)
    assert "--backend vulkan does that" in result.stderr
    assert world.install("torchvision", answers=["y", "y"])["installed"]["backend"] == "vulkan"


def test_an_installed_build_that_fails_its_proof_is_replaced(world):
    world.make_venv(world.publish_torch("old", "2.9.1+rocm6.4", "segfault"))
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")

    assert world.install().outcomes == [("rocm", "crashed"), ("rocm", "unavailable"), ("vulkan", "passed")]


def test_a_busy_card_stops_the_install_and_counts_against_nothing(world):
    world.has("RTX 4090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.make_venv()
    world.variables["STAND_IN_BUSY"] = "1"
    assert world.install()["error"]["message"].startswith("The GPU is busy")

    del world.variables["STAND_IN_BUSY"]
    assert world.install().outcomes == [("cuda", "passed")]


def test_the_cpu_is_tried_again_after_a_crash(world):
    world.has()
    world.publish_torch("pytorch/cpu", "2.16.0+cpu", "segfault")
    world.make_venv()

    assert world.install().outcomes == world.install().outcomes == [("cpu", "crashed")]


def test_no_verify_is_recorded_and_a_later_run_proves(world):
    world.publish_amd("wrong")
    world.make_venv()

    assert world.install("--no-verify", "--gpu", "rx6700xt")["proven"] is False
    assert world.install().outcomes[0] == ("rocm", "wrong-results")


def test_a_route_that_resets_gpus_needs_its_own_consent(catalog):
    machine = describe(["RX 5500"], None, Python("3.10.12"), catalog)
    job = make_job(machine, Request(), Settings(), catalog)
    risky = job.plan.routes[1]

    assert risky[0].build.line.name == "rocm5.2"
    with pytest.raises(SkippedError, match="--allow-resets tries it"):
        consent_for(job, Terminal(yes=True), catalog).allowed_builds(risky)
    assert consent_for(job, Terminal(allow_resets=True), catalog).allowed_builds(risky) == risky


def consent_for(job, terminal, catalog):
    reporter = terminal.reporter
    target = TargetEnvironment(job.machine, Workspace(job.location), reporter, catalog)
    return Consent(job, InstallContext(target, Options(), reporter, InstallLog(reporter), catalog))
