"""How the measurements of a script are judged. The figures are planted."""

import pytest
from msgspec.structs import replace

from gpudoctor.bench.results import DeviceResult, MatmulResult, SweepPoint, SweepResult
from gpudoctor.bench.script import losses, reasons
from gpudoctor.bench.script.reasons import ScriptEvidence
from gpudoctor.bench.script.runs import InspectedStep, ScriptPlacement, ScriptRun, Step

LARGE = InspectedStep(operations=300, work=9e10, compute_ms=48, copy_count=2, copy_ms=1, read_count=1)
TINY = InspectedStep(operations=10, work=2300, compute_ms=0.2)
ON_GPU = ScriptRun(
    placement=ScriptPlacement("cuda"), inspected=LARGE, losses=(2.3, 2.2), checksums=(10.0, 5.0)
)
ON_CPU = ScriptRun(losses=(2.3, 2.2), checksums=(10.0, 5.0))


def codes(evidence, card=None):
    return [hint.code for hint in reasons.find_reasons(evidence, card)]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (ScriptEvidence(LARGE, 50, cpu_ms=900), []),
        (ScriptEvidence(LARGE, 50), []),
        (ScriptEvidence(LARGE, 50, cpu_ms=20), ["slow-device"]),
        (ScriptEvidence(TINY, 0.3, cpu_ms=0.1), ["work-too-small"]),
        (ScriptEvidence(TINY, 0.3), ["work-too-small"]),
        (ScriptEvidence(TINY, 0.3, cpu_ms=2), []),
        (ScriptEvidence(replace(TINY, read_count=1), 0.3), ["work-too-small", "reads-every-step"]),
        (ScriptEvidence(LARGE, 200, loader_ms=150), ["waiting-for-data"]),
        (ScriptEvidence(TINY, 100, loader_ms=99, cpu_ms=99), ["waiting-for-data"]),
        (ScriptEvidence(replace(LARGE, idle_ms=150), 200), ["waiting-for-data"]),
        (ScriptEvidence(replace(LARGE, copy_ms=40), 90), ["copies-every-step"]),
        (ScriptEvidence(replace(LARGE, copy_count=64), 50), ["copies-every-step"]),
        (ScriptEvidence(replace(LARGE, repeated_bytes=1 << 24), 50), ["copies-every-step"]),
        (ScriptEvidence(replace(LARGE, read_count=64), 50), ["reads-every-step"]),
        (ScriptEvidence(replace(LARGE, fallbacks=("aten::ctc_loss",)), 50, cpu_ms=20), ["cpu-fallback"]),
    ],
)
def test_each_reason_is_named_and_no_other(evidence, expected):
    assert codes(evidence) == expected


def test_a_one_weight_regression_learns_from_what_size_the_card_wins():
    evidence = ScriptEvidence(TINY, 0.3, cpu_ms=0.1)
    point = SweepPoint(128, 2048, 34_000, device_ms=0.4, cpu_ms=1.8)
    card = DeviceResult(0, "RX 6700 XT", "gpu", sweep=SweepResult("sweep", "passed", True, crossover=point))

    assert reasons.tasks_needed(evidence, has_16_bits=True) == ("sweep",)
    (hint,) = reasons.find_reasons(evidence, card)
    assert hint.text.startswith("Nothing is broken")
    assert hint.text.endswith("from a model of 34k parameters with a batch of 2048.")


def test_16_bits_are_advised_only_where_the_card_was_faster_with_them():
    evidence = ScriptEvidence(replace(LARGE, float32_ms=40), 50, cpu_ms=900)
    products = (
        MatmulResult("fp32", "passed", True, tflops=6),
        MatmulResult("fp16", "passed", True, tflops=18),
    )
    card = DeviceResult(0, "RX 6700 XT", "gpu", matmul=products, precision="fp16")

    assert reasons.tasks_needed(evidence, has_16_bits=True) == ("fp32", "fp16", "bf16")
    assert reasons.tasks_needed(evidence, has_16_bits=False) == ()
    (hint,) = reasons.find_reasons(evidence, card)
    assert (hint.code, "3.0x as fast in fp16" in hint.text) == ("float32", True)
    assert codes(evidence, replace(card, precision="fp32")) == []


def test_batches_that_arrive_in_bursts_count_in_the_time_of_a_step():
    steps = [Step("warm-up", 900), Step("timed", 410, loader_ms=400), *[Step("timed", 10)] * 3]
    run = ScriptRun(steps=tuple(steps))
    assert (run.step_ms, run.loader_ms) == (110, 100)


@pytest.mark.parametrize(
    ("changes", "correct", "words"),
    [
        ({}, True, "match"),
        ({"losses": (2.3, 2.13)}, False, "differ from the CPU's by 3.0%"),
        ({"losses": (2.3, 2.13), "inspected": replace(LARGE, low_precision_ms=9)}, True, "match"),
        ({"losses": (2.3, None)}, False, "NaN"),
        ({"inspected": replace(LARGE, dropouts=2)}, None, "dropout"),
        ({"losses": (9.0, 8.0), "device_random": True}, None, "random numbers on the GPU"),
        ({"losses": (9.0, 8.0), "checksums": (20.0, 5.0)}, None, "different data or weights"),
        ({"losses": ()}, None, "backward()"),
    ],
)
def test_the_gpu_is_blamed_only_when_the_losses_should_agree(changes, correct, words):
    comparison = losses.compare_with_cpu(replace(ON_GPU, **changes), ON_CPU)
    assert comparison.correct is correct
    assert words in comparison.detail


def test_nothing_runs_without_consent_or_with_wrong_options(scripted, tmp_path):
    script = tmp_path / "train.py"
    script.touch()
    assert "Add --yes" in scripted.refusal(script)
    assert "UsageError: There is no script" in scripted.refusal("--yes", tmp_path / "absent.py")
    assert "UsageError: --stress is for bench's own models" in scripted.refusal("--stress", 1, script)
    assert "UsageError: --steps and --cpu-arg need a script" in scripted.refusal("--steps", 3)
    assert scripted.jobs == []


def test_a_card_that_is_barely_slower_is_called_no_faster():
    (hint,) = reasons.find_reasons(ScriptEvidence(LARGE, 51, cpu_ms=50), None)
    assert hint.text.startswith("The GPU is no faster than the CPU")
