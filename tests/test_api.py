"""The public library, as an application would use it."""

import pickle
import re
import shutil
from pathlib import Path

import msgspec
import pytest

from gpudoctor import api
from gpudoctor.catalog.describe import describe
from gpudoctor.db.load import load_catalog
from gpudoctor.model.machine import Python

MANUAL = (Path(__file__).parents[1] / "docs/api.md").read_text()


@pytest.fixture
def application(world, monkeypatch):
    """This process, in the world's folder and with its variables; and the options that reach its indexes."""
    monkeypatch.chdir(world.folder)
    monkeypatch.setattr("os.environ", dict(world.variables))
    world.make_venv()
    machine = msgspec.convert(world.setup["machine"], api.Machine)
    machine = msgspec.structs.replace(machine, python=api.detect(world.prefix).python)
    return machine, api.Options(mirrors=tuple(f"{host}={url}" for host, url in world.mirrors.items()))


def test_it_plans_and_installs_without_a_word(world, application, capfd):
    machine, options = application
    world.publish_amd("segfault")
    world.publish_torch("pytorch/rocm7.2", "2.14.1+rocm7.2", targets=["gfx1030"])
    plan, before = api.plan("torch", machine=machine, options=options), world.snapshot()
    assert plan.feasible and plan.candidates[0]["changes"]["torch"] == "2.15.0+rocm10.2.0"
    assert world.snapshot() == before
    known = api.Candidate.__required_keys__ | api.Candidate.__optional_keys__
    assert set(plan.candidates[0]) == known

    events = []
    done = api.install("torch", machine=machine, options=options, progress=events.append)
    assert [attempt.outcome for attempt in done.attempts] == ["crashed", "passed"]
    assert (done.python, done.installed[0].changed) == (world.prefix / "bin/python", True)
    assert [event.detail for event in events if event.kind == "attempt"] == list(done.attempts)
    assert {"step", "proposal"} <= {event.kind for event in events}
    assert capfd.readouterr() == ("", "")


def test_the_cpu_needs_a_yes_of_its_own(world, application):
    machine, options = application
    world.publish_torch("pytorch/cpu", "2.16.0+cpu")
    with pytest.raises(api.InstallError) as caught:
        api.install(machine=machine, options=options)
    assert "cpu-not-wanted" in [rejection.cause for rejection in caught.value.installation.rejected]
    copy = pickle.loads(pickle.dumps(caught.value))  # as from a worker process
    assert (copy.hint, copy.installation) == (caught.value.hint, caught.value.installation)
    done = api.install(machine=machine, options=options, confirm=lambda question: True)
    assert done.installed[0].candidate["backend"] == "cpu"


def test_an_error_in_the_callback_leaves_the_environment_whole(world, application):
    machine, options = application
    world.publish_amd()
    before = world.snapshot()

    def cancel(event):
        if event.text.startswith("Importing torch in its final place"):
            raise KeyboardInterrupt

    with pytest.raises(api.Interrupted):
        api.install(machine=machine, options=options, progress=cancel)
    assert world.snapshot() == before


def test_one_machine_serves_several_installs(world, application):
    machine, options = application
    shutil.rmtree(world.prefix)
    machine = msgspec.structs.replace(machine, python=api.detect().python)
    world.publish_amd()
    world.publish("pypi", "pip", "26.3")
    first, second = (api.install(machine=machine, options=options) for _ in range(2))
    assert (first.installed[0].changed, second.installed[0].changed) == (True, False)


def test_an_install_that_was_killed_is_walked_back_first(world, application):
    machine, options = application
    world.publish_amd()
    world.setup["fail_at"] = [12, "kill"]
    world.install("--no-verify")
    machine, events = msgspec.structs.replace(machine, python=api.detect().python), []
    done = api.install(machine=machine, options=options, progress=events.append)
    assert "has been restored" in events[0].text and done.installed[0].changed


@pytest.mark.parametrize(
    ("words", "options", "said"),
    [
        ([["torch"]], {}, "not a package's name"),
        ([], {"backend": "ROCm"}, "no backend 'ROCm'"),
        ([], {"timeout": 0}, "timeout is 0"),
        ([], {"timeout": None}, "timeout is None"),
    ],
)
def test_wrong_values_are_refused(words, options, said):
    machine = describe(["RX 580"], None, Python("3.12"), load_catalog())
    with pytest.raises(api.UsageError, match=said):
        api.plan(*words, machine=machine, options=api.Options(**options), local=False)


def test_wrong_requests_are_usage_errors(application, tmp_path):
    with pytest.raises(api.UsageError, match="is not a requirement"):
        api.plan("pandas=2", machine=application[0])
    with pytest.raises(api.UsageError, match="takes a tuple"):
        api.install(machine=application[0], options=api.Options(requirements="r.txt"))
    with pytest.raises(api.UsageError, match="does not exist"):
        api.detect(tmp_path / "nowhere")


def test_it_diagnoses(world, application):
    assert not [finding for finding in api.diagnose(application[0]) if finding.severity == "error"]
    hidden = msgspec.structs.replace(application[0], variables={"HSA_OVERRIDE_GFX_VERSION": "junk"})
    assert api.diagnose(hidden)[0].cause == "override-harmful"


def test_the_manual_names_all_that_is_public():
    assert [name for name in api.__all__ if not re.search(rf"`{name}\b", MANUAL)] == []
    assert [name for name in api.Options.__struct_fields__ if f"`{name}`" not in MANUAL] == []
