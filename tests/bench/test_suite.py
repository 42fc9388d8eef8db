"""The whole command against a scripted child: what it concludes from figures and from failures."""

import msgspec
import pytest

from gpudoctor.bench import device_runner, distributed, pcie
from gpudoctor.bench.results import TASKS, PcieLink
from gpudoctor.bench.saved import last_bench
from gpudoctor.model.machine import Gpu, InstalledTorch
from gpudoctor.proof import Verdict

IGPU = Gpu("Raphael", "amd", "1002:164e", integrated=True, slot="0000:fe:00.0")
IGPU_LISTED = {"name": "AMD Radeon Graphics", "slot": "0000:fe:00"}


def outcomes(device):
    results = [
        *device["workloads"],
        *device["matmul"],
        *map(device.get, ("transfer", "bandwidth", "sweep", "memory")),
    ]
    return {result["name"]: result["outcome"] for result in results if result["outcome"] != "passed"}


def hints(device):
    return [hint["code"] for hint in device["hints"]]


def test_a_healthy_card_gets_a_verdict_from_its_figures(scripted):
    result = scripted.json()
    (device,) = result["devices"]

    assert (result["schema"], result["backend"], result["torch"], result["notes"]) == (1, "rocm", "2.9.0", [])
    assert [w["speedup"] for w in result["workloads"]] == pytest.approx([1 / 3, 15, 12.5, 7.5])
    assert [m["peak_share"] for m in device["matmul"]] == [pytest.approx(0.5), pytest.approx(0.75), None]
    assert (device["bandwidth"]["peak_share"], device["precision"], device["hints"]) == (0.75, "fp16", [])
    verdict = " ".join(device["verdict"])
    assert "overtakes the CPU at 34k parameters with a batch of 2048" in verdict
    assert "The CPU wins on `linear`, and nothing is broken" in verdict
    assert "6.0 microseconds on the GPU against 1.2" in verdict
    assert "12 GB/s: 3.2 ms for 64 images" in verdict
    assert "GradScaler" in verdict
    assert last_bench(scripted.folder)["summary"] == result["summary"]
    assert "  mlp: 0.800 ms (against the CPU: 15x faster)" in result["summary"]


@pytest.mark.parametrize(
    ("charset", "bar"), [("utf-8", "█"), ("cp437", "█"), ("cp1252", "#"), ("ascii", "#")]
)
def test_the_chart_fits_80_columns_in_any_encoding(scripted, charset, bar):
    scripted.script["devices"] = [{"name": "[red]card\x1b[2J"}]
    text = scripted.run(charset=charset).stdout
    chart = [line for line in text.splitlines() if bar in line]

    assert text.startswith("torch 2.9.0 on [red]card (rocm)")
    assert ("\x1b" in text, "?" in text) == (False, False)
    assert max(map(len, chart)) <= 80
    assert chart[0].split()[:3] == ["714", "16", "2.7x"]
    assert chart[-1].endswith(f"{bar * 23} 36x")


def test_a_crash_a_hang_and_a_lack_of_memory_are_results_and_the_rest_still_run(scripted):
    scripted.script["fates"] = {"0 mlp": "crash", "0 cnn": {"outcome": "out-of-memory"}, "0 sweep": "hang"}
    (device,) = scripted.json("--timeout", 3)["devices"]

    assert outcomes(device) == {"mlp": "crashed", "cnn": "out-of-memory", "sweep": "hung"}
    assert [job["tasks"][0] for job in scripted.jobs] == ["linear", "cnn", "memory"]
    assert device["verdict"][0] == "Do not trust this build on this device."
    assert not any("fast" in sentence for sentence in device["verdict"])


@pytest.mark.parametrize(
    ("task", "outcome", "start"),
    [
        ("cnn", "out-of-memory", "Memory ran out in cnn."),
        ("fp16", "wrong-results", "Do not use fp16 with this build"),
        ("fp32", "wrong-results", "Do not trust this build"),
        ("memory", "wrong-results", "Do not trust this build"),
        ("bf16", "unsupported", "The numbers match"),
    ],
)
def test_the_verdict_blames_no_more_than_failed(scripted, task, outcome, start):
    scripted.script["fates"] = {f"0 {task}": {"outcome": outcome}}
    result = scripted.json()
    assert result["devices"][0]["verdict"][0].startswith(start)
    assert result["correct"] == (outcome == "unsupported")
    assert task in scripted.run().stdout


def test_a_card_that_no_longer_answers_is_left_and_the_next_is_measured(scripted):
    scripted.script |= {"devices": scripted.script["devices"] * 2, "fates": {"0 cnn": "lose"}}
    result = scripted.json()
    lost, healthy = result["devices"]

    assert outcomes(lost) == {"cnn": "crashed"} | dict.fromkeys(TASKS[3:], "skipped")
    assert (result["correct"], healthy["correct"], len(scripted.jobs)) == (False, True, 3)
    assert scripted.jobs[-1]["cpu"]["mlp"]["median_ms"] == 12
    assert scripted.run().stdout.endswith("Devices that failed: 0.\n")


def test_nothing_more_is_started_on_a_stuck_driver(scripted, monkeypatch):
    listing = {"version": "2", "backend": "rocm", "devices": scripted.script["devices"] * 2}
    verdicts = [Verdict("hung", "silent", unkillable=True, messages=(listing, {"workload": "linear"}))]
    monkeypatch.setattr(device_runner, "run_payload", lambda *_, **__: verdicts.pop())
    first, second = scripted.json("--stress", 1)["devices"]

    assert (outcomes(first)["linear"], set(outcomes(second).values())) == ("hung", {"skipped"})
    assert "reboot" in second["verdict"][0]


def test_stress_goes_on_after_a_crash_and_tells_when_it_was(scripted):
    scripted.script["fates"] = {"0 stress": "crash"}
    (device,) = scripted.json("--stress", 2)["devices"]
    stress = device["stress"]

    assert (stress["outcome"], stress["rounds"], stress["seconds"]) == ("crashed", 20, 120)
    assert [incident["seconds"] for incident in stress["incidents"]] == [30]
    assert device["verdict"][0].startswith("Do not trust this device under load")


def test_stress_notices_a_card_that_slows_down(scripted):
    assert hints(scripted.json("--stress", 2)["devices"][0]) == []
    scripted.script["heating"] = 0.05
    assert hints(scripted.json("--stress", 2)["devices"][0]) == ["throttling"]


def test_a_stress_test_that_never_ends_is_on_record(scripted, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(device_runner.DeviceRunner, "stress", interrupted)
    done = scripted.run("--stress", 90)
    assert (done.exit_code, "The numbers match" in done.stdout) == (130, True)
    assert (
        "A stress test of 90 min began on AMD Radeon RX 6700 XT, and did not end."
        in last_bench(scripted.folder)["summary"]
    )


def test_work_on_the_integrated_gpu_is_pointed_out(scripted):
    scripted.has(gpus=(IGPU, *scripted.machine.gpus))
    scripted.script["devices"].insert(0, IGPU_LISTED)
    assert [hints(device) for device in scripted.json()["devices"]] == [["integrated-gpu"], []]
    assert scripted.jobs[0]["integrated"] == ["0000:fe:00", "164e"]

    scripted.script["devices"].reverse()
    assert [hints(device) for device in scripted.json()["devices"]] == [[], []]
    del scripted.script["devices"][1]
    assert scripted.json()["notes"] == ["Not measured, because this torch does not see it: Raphael."]


@pytest.mark.parametrize(
    ("lanes", "gb_s", "expected"),
    [(1, 0.8, ["narrow-link"]), (4, 3, ["narrow-link"]), (8, 6, []), (1, 12, []), (16, 1, ["slow-transfer"])],
)
def test_a_narrow_link_needs_the_measured_copy_to_agree(scripted, monkeypatch, lanes, gb_s, expected):
    monkeypatch.setattr(pcie, "read_link", lambda slot, root: PcieLink(lanes, 8.0, 16))
    scripted.script["fates"] = {"0 transfer": {"to_device_gb_s": gb_s}}
    assert hints(scripted.json()["devices"][0]) == expected


@pytest.mark.parametrize(
    ("task", "figures", "code"),
    [
        ("cnn", {"fallbacks": ["aten::max_pool2d"]}, "cpu-fallback"),
        ("fp32", {"tflops": 1}, "far-below-peak"),
        ("memory", {"free_bytes": 2 << 30}, "memory-in-use"),
        ("memory", {"refused": True, "usable_bytes": 1 << 30}, "memory-refused"),
    ],
)
def test_hints_from_figures(scripted, task, figures, code):
    scripted.script["fates"] = {f"0 {task}": figures}
    assert hints(scripted.json()["devices"][0]) == [code]


@pytest.mark.parametrize(
    "name", ["llvmpipe (LLVM 15)", "Microsoft Basic Render Driver", "SwiftShader Device"]
)
def test_a_software_device_is_never_called_a_gpu(scripted, name):
    scripted.script["devices"] = [{"name": name}]
    text = scripted.run().stdout
    assert "is a software driver that runs on the CPU, not a GPU" in text
    assert ("GPU faster" in text, "The GPU" in text, "Train in" in text) == (False, False, False)


def through(scripted, backend):
    torch = InstalledTorch("2.9.0", backend)
    scripted.has(python=msgspec.structs.replace(scripted.machine.python, torch=torch))


def test_directml_gets_no_advice_to_autocast_and_its_software_adapter_only_on_request(scripted):
    through(scripted, "directml")
    scripted.script["devices"].append({"name": "Microsoft Basic Render Driver"})
    result = scripted.json()
    (device,) = result["devices"]

    assert (device["precision"], result["notes"]) == ("fp32", [])
    assert device["verdict"][-1] == "Train in fp32: DirectML has no mixed precision."
    assert scripted.json("--device", 1)["devices"][0]["kind"] == "software"


def test_a_radeon_in_a_mac_counts_as_measured(scripted):
    through(scripted, "mps")
    assert scripted.json()["notes"] == []


def test_the_table_says_who_won_and_the_heading_does_not_say_cpu(scripted):
    through(scripted, "vulkan")
    scripted.script["version"] = "2.13.0+cpu"
    heading, _, header, linear, mlp, *_ = (
        " ".join(line.split()) for line in scripted.run().stdout.splitlines()
    )

    assert heading == "torch 2.13.0 on AMD Radeon RX 6700 XT (vulkan)"
    assert header == "model GPU ms CPU ms GPU is first ms numbers"
    assert linear == "linear 0.300 (0.006) 0.100 (0.002) 3.0x slower 300 correct"
    assert "15x faster" in mlp


def test_the_progress_counts_only_the_tasks_that_will_run(scripted):
    assert "bandwidth (9 of 11)" in scripted.run().stderr
    assert "bandwidth (8 of 8)" in scripted.run("--device", "cpu").stderr


def test_a_torchrun_that_cannot_start_is_not_blamed_on_the_gpu(scripted, monkeypatch):
    verdict = Verdict("failed", "RuntimeError: use_libuv was requested", "starting 2 processes")
    monkeypatch.setattr(distributed, "run_payload", lambda *_, **__: verdict)
    assert "torchrun cannot start its processes: RuntimeError: use_libuv" in scripted.refusal("--distributed")


def all_reduce_ends_with(monkeypatch, *messages):
    """Pose as two ranks on the CPU, which send these messages and take 2 ms at each size."""
    setup = {
        "version": "2.9.0",
        "backend": "cpu",
        "device": "CPU",
        "library": "gloo",
        "processes": 2,
        "nodes": 1,
    }
    timing = {"first_ms": 9, "median_ms": 2, "spread_ms": 0, "steps": 3}

    def run_payload(python, module, job, *_, variables):
        passed = [{"workload": name, "outcome": "passed", "device": timing} for name, _, _ in job["sizes"]]
        return Verdict("passed", "", messages=(setup, *messages, *passed))

    monkeypatch.setattr(distributed, "run_payload", run_payload)


def test_all_reduce_gets_a_bus_bandwidth_and_a_verdict(scripted, monkeypatch):
    all_reduce_ends_with(monkeypatch)
    result = scripted.json("--distributed")
    assert result["distributed"]["bus_gb_s"]["all-reduce 64 MiB"] == pytest.approx(2**26 / 2e6)
    assert "all-reduce needs NCCL or XCCL" in result["notes"][0]
    text = scripted.run("--distributed").stdout
    assert "right sums across 2 processes on 1 node, through gloo" in text
    assert "100M parameters takes 12 ms" in text


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([{"workload": "all-reduce 4 MiB", "outcome": "wrong-results"}], "gloo gives wrong sums"),
        ([{"detail": "lost the peer"}, {"crash": "rank 1 aborted"}], "did not finish: rank 1 aborted"),
        ([{"detail": "no route"}, {"detail": "lost the peer"}], "did not finish: no route"),
    ],
)
def test_a_failed_all_reduce_is_blamed_on_its_first_cause(scripted, monkeypatch, messages, words):
    all_reduce_ends_with(monkeypatch, *messages)
    result = scripted.json("--distributed")
    assert result["correct"] is False
    assert words in result["devices"][0]["verdict"][0]


def test_a_rank_other_than_the_first_prints_and_saves_nothing(scripted, monkeypatch, tmp_path):
    all_reduce_ends_with(monkeypatch)
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.setenv(name, "1")
    done = scripted.run("--distributed", "--json", "--save", tmp_path / "run.json")
    assert (done.exit_code, done.stdout, last_bench(scripted.folder)) == (0, "", None)
    assert not (tmp_path / "run.json").exists()


def test_a_sweep_that_ends_early_does_not_condemn_the_card(scripted):
    small = {"width": 16, "batch": 16, "parameters": 714, "device_ms": 3, "cpu_ms": 1}
    scripted.script["fates"] = {"0 sweep": {"points": [small], "stopped": "time"}, "0 fp32": {"tflops": 0.01}}
    text = scripted.run().stdout
    assert "The CPU is still 3.0x as fast at 714 parameters" in text
    assert "may still win on larger work" in text
    assert "under 1% of the card's peak" in text


def test_a_busy_cpu_is_noted(scripted, monkeypatch):
    monkeypatch.setattr("os.getloadavg", lambda: (5000, 0, 0))
    assert "busy already" in scripted.json()["notes"][0]


def test_devices_and_tasks_can_be_chosen(scripted):
    scripted.script["devices"] *= 3
    result = scripted.json("--device", "cuda:2", "--only", "CNN, mlp")
    assert [(job["index"], job["tasks"]) for job in scripted.jobs] == [(2, ["mlp", "cnn"])]
    assert [device["index"] for device in result["devices"]] == [2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--device 1", "There is no device 1. --device takes cpu, or: 0 (AMD Radeon RX 6700 XT)."),
        ("--device cpu --device 0", "cpu alone"),
        ("--device cpu --only sweep", "a GPU is needed for sweep"),
        ("--only resnet", "--only takes: linear, mlp"),
        ("--stress 0", "above 0"),
        ("--stress nan", "above 0"),
        ("--processes 2", "Add --distributed"),
        ("--distributed --stress 1", "cannot be combined"),
        ("--framework mxnet", "torch, tensorflow, jax"),
        ("--framework onnxruntime", "only runs them"),
        ("--framework llama.cpp", "only runs them"),
        ("--framework llama-cpp-python", "only runs them"),
    ],
)
def test_wrong_usage_is_explained(scripted, arguments, words):
    refusal = scripted.refusal(*arguments.split())
    assert (refusal.startswith("UsageError"), words in refusal) == (True, True), refusal


def without_torch(scripted, *packages):
    python = msgspec.structs.replace(
        scripted.machine.python, torch=None, packages=dict.fromkeys(packages, "1")
    )
    scripted.has(python=python)


@pytest.mark.parametrize(
    ("packages", "framework"),
    [
        (["tensorflow-rocm"], "tensorflow"),
        (["jax", "tensorflow-macos"], "tensorflow"),
        (["tensorflow-aarch64"], "tensorflow"),
        (["jax", "tensorflow-io", "tensorflow-metal"], "jax"),
    ],
)
def test_without_torch_the_installed_framework_is_taken(scripted, packages, framework):
    without_torch(scripted, "onnxruntime", *packages)
    result = scripted.json("--device", "cpu")
    assert (result["framework"], result["torch"]) == (framework, None)
    assert scripted.jobs[0]["tasks"] == ["mlp", "sweep"]


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("onnxruntime-gpu", "onnxruntime only runs them"),
        ("llama-cpp-python", "llama-cpp only runs them"),
        ("tensorflow-datasets", "gpudoctor install torch"),
    ],
)
def test_nothing_that_trains_is_installed(scripted, package, words):
    without_torch(scripted, package)
    assert words in scripted.refusal()
    assert "gpudoctor install jax" in scripted.refusal("--framework", "JAX")
