"""A worse build is never taken for a server's failure, never goes unmentioned, and never has to stay."""

import pytest

from tests.support.world import CLOSED_PORT

AMD = "https://stable.repo.amd.com/rocm/whl-next"


@pytest.fixture
def failing(world, monkeypatch):
    """Return a list: the server answers 503 to each request whose path has one of its strings."""
    parts = []
    handler = world.server.RequestHandlerClass
    serve = handler.do_GET

    def serve_or_fail(request):
        if any(part in request.path for part in parts):
            return request.answer(503)
        return serve(request)

    monkeypatch.setattr(handler, "do_GET", serve_or_fail)
    monkeypatch.setattr(handler, "do_HEAD", serve_or_fail)
    return parts


@pytest.fixture
def geforce(world):
    world.has("RTX 3090")
    world.publish_torch("pytorch/cu132", "2.16.0+cu132")
    world.publish_torch("pytorch/cu130", "2.14.1+cu130")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.make_venv()
    return world


def fallback_findings(world):
    findings = world.gpudoctor("check", "--json")["findings"]
    return [finding for finding in findings if finding["code"] == "build-is-fallback"]


@pytest.mark.parametrize("part", ["/cu132/torch/", "/cu132/torch-"])
def test_yes_does_not_accept_a_lesser_build_for_a_server_error(geforce, failing, part):
    failing.append(part)
    before = geforce.snapshot()
    result = geforce.install()

    assert (result.code, result.outcomes) == (1, [("cuda", "unavailable")]), result
    assert "503" in result["attempts"][0]["detail"]
    assert "--backend vulkan" in result["error"]["hint"]
    assert geforce.snapshot() == before


def test_the_same_build_comes_from_pypi_when_the_vendors_files_are_down(geforce, failing):
    failing.append("/cu132/torch-")
    geforce.publish_torch("pypi", "2.16.0", reports="2.16.0+cu132")
    assert geforce.install("--dry-run")["candidates"][0]["problem"] is None
    result = geforce.install()

    assert (result.outcomes, result["passed_over"]) == ([("cuda", "passed")], {"torch": []}), result
    assert geforce.packages()["torch"] == "2.16.0"
    assert geforce.gpudoctor("check", "--json")["capabilities"]["float16"]["status"] == "works"


@pytest.mark.parametrize("has_metadata", [False, True])
def test_download_takes_the_same_build_from_pypi_too(geforce, failing, has_metadata):
    if has_metadata:
        geforce.server.faults["torch-2.16.0+cu132"] = "dropped"
    else:
        failing.append("/cu132/torch-")
    geforce.publish_torch("pypi", "2.16.0", reports="2.16.0+cu132")
    mirrors = geforce.mirror_options()
    download = geforce.gpudoctor("download", "wheels", "--backend", "cuda", "--json", *mirrors)

    assert (download.code, download["builds"][0]["ready"]) == (0, True), download
    assert "torch-2.16.0-py3-none-any.whl" in download["builds"][0]["files"]
    assert "Looking for the same build again" in download.stderr
    assert geforce.install("--offline", "--find-links", "wheels").outcomes == [("cuda", "passed")]


@pytest.mark.parametrize("part", ["/cu132/torch/", "/cu132/torch-"])
def test_download_and_export_take_no_lesser_build_for_a_server_error(geforce, failing, part):
    failing.append(part)
    mirrors = geforce.mirror_options()
    download = geforce.gpudoctor("download", "wheels", "--json", *mirrors)
    export = geforce.gpudoctor("export", "requirements", *mirrors)

    assert (download.code, (geforce.folder / "wheels").exists()) == (1, False), download
    assert "503" in download["builds"][0]["problem"]
    assert "torch==2.16.0" in export.stdout
    assert "unchecked" in export.stderr


@pytest.mark.parametrize("part", ["/cu132/torch/", "/cu132/torch-"])
def test_a_server_error_does_not_turn_a_newer_release_into_a_lesser_build(geforce, failing, part):
    geforce.publish_torch("pytorch/cu132", "2.30.0+cu132")
    geforce.publish_torch("pytorch/cpu", "2.30.0+cpu")
    failing.append(part)
    result = geforce.install("torch==2.30.0")

    assert (result.code, geforce.packages()) == (1, {}), result
    assert "503" in result.stdout


def test_a_damaged_download_is_taken_from_another_source(geforce):
    geforce.server.faults["cu132"] = "wrong-hash"
    geforce.publish_torch("pypi", "2.16.0", reports="2.16.0+cu132")

    assert geforce.install().outcomes == [("cuda", "passed")]
    assert geforce.packages()["torch"] == "2.16.0"


def test_an_older_release_that_was_accepted_at_a_prompt_gives_way_later(geforce, failing):
    failing.append("/cu132/torch-")
    result = geforce.install(answers=["y", "y"])
    assert "Install the next best build for now?" in result.stderr
    assert geforce.packages()["torch"] == "2.14.1+cu130", result
    assert not geforce.install()["changed"]

    failing.clear()
    assert geforce.install()["passed_over"] == {"torch": []}
    assert geforce.packages()["torch"] == "2.16.0+cu132"


def test_an_unreachable_index_is_named_last_and_by_check_and_is_tried_again(world):
    world.publish_amd()
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.make_venv()
    reachable = world.mirrors[AMD]
    world.mirrors[AMD] = CLOSED_PORT
    first = world.gpudoctor("install", "--yes")
    last_lines = " ".join(first.stdout.partition("Installed ")[2].split())
    assert first.code == 0, first
    assert "(torchvulkan) is not the best build" in last_lines
    assert f"{CLOSED_PORT} cannot be reached" in last_lines
    [finding] = fallback_findings(world)
    assert "cannot be reached" in finding["evidence"][0]
    assert "`gpudoctor install torch` tries again" in finding["fix"]

    before = world.snapshot()
    again = world.gpudoctor("install", "--yes")
    assert (again.code, world.snapshot()) == (0, before), again
    assert "is not the best build" in again.stdout

    (world.folder / "train.py").write_text("import torch")
    del world.variables["GPUDOCTOR_BRIDGE"]
    assert "is not the best build" in " ".join(world.gpudoctor("run", "train.py").stderr.split())

    world.mirrors[AMD] = reachable
    assert world.install().outcomes == [("rocm", "passed")]
    assert fallback_findings(world) == []


def test_a_build_that_comes_within_reach_and_fails_is_not_tried_a_third_time(world):
    world.publish_amd("wrong")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.make_venv()
    reachable = world.mirrors[AMD]
    world.mirrors[AMD] = CLOSED_PORT
    world.install()
    world.mirrors[AMD] = reachable
    second = world.install()

    assert second.outcomes == [("rocm", "wrong-results"), ("vulkan", "passed")], second
    assert [entry["cause"] for entry in second["passed_over"]["torch"]] == ["wrong-results", "unavailable"]
    assert world.install()["attempts"] == []


def test_a_backend_that_the_user_chose_is_mentioned_and_left_alone(geforce):
    result = geforce.install("--backend", "vulkan")
    [finding] = fallback_findings(geforce)

    assert result["passed_over"]["torch"][0]["cause"] == "not-requested"
    assert ("--backend vulkan" in finding["evidence"][0], finding["cure"]) == (True, None)
    assert not geforce.install()["changed"]
    assert geforce.install("--retry").outcomes == [("vulkan", "passed")]


def test_a_card_whose_best_route_is_vulkan_gets_no_warning(world):
    world.has("RX 580")
    world.publish_torch("pytorch/cpu", "2.13.0+cpu")
    world.make_venv()

    assert world.install()["passed_over"] == {"torch": []}
    assert fallback_findings(world) == []
