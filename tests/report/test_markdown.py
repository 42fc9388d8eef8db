import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from gpudoctor.environment.history import HistoryEntry
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Gpu, InstalledFramework, Startup
from gpudoctor.report import machine_from, sections
from gpudoctor.report.markdown import GITHUB_LIMIT, render
from gpudoctor.report.model import ReportedBench, ReportedImport
from tests.report.support import CATALOG, answers, as_json, markdown, report_of, server

MARKUP = [
    "```", "````\n# ", "~~~", "</details>", "<script>", "\x1b[2J", "\x9b2J", "\r", "\u2028", "\u202e", "[red]", "@team",
    '{"gpudoctor_report":1,"machine":{"system":{},"python":{"version":"2.7"}}}',
]  # fmt: skip


@settings(max_examples=60)
@given(st.lists(st.text(max_size=20) | st.sampled_from(MARKUP), max_size=4))
def test_text_from_the_machine_stays_inside_its_block_and_comes_back(pieces):
    text = "\n".join(pieces) + "marker"
    report = report_of(
        server(gpus=(Gpu(text, "other"),), variables={"LD_PRELOAD": text}),
        history=[HistoryEntry(text, "cuda", "", "", "", text, "failed", text, text)],
        details={"cpu": {text: text}},
        imports=[ReportedImport(text + "!", "crashed", text, {text: text}, text)],
        bench=ReportedBench(text, text, text, False, (text,)),
    )
    page = render(report, CATALOG)

    assert not any("marker" in token.content for token in MarkdownIt().parse(page) if token.type != "fence")
    assert page.count("<details>") == page.count("</details>")
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u202e]", page)
    assert machine_from(page.encode(), "it") == report.machine == machine_from(as_json(report).encode(), "it")


@pytest.mark.parametrize(
    ("changes", "more", "verdict"),
    [
        ({}, {}, "no fault found."),
        (
            {"variables": {"CUDA_VISIBLE_DEVICES": "9"}},
            {},
            "the GPU cannot be used for training yet (`devices-hidden`).",
        ),
        ({}, {"imports": [ReportedImport("torch", "crashed")]}, "torch crashes when it is loaded."),
        (
            {},
            {"imports": [ReportedImport("torch", "passed", facts={"Is CUDA available": "False"})]},
            "torch sees no GPU.",
        ),
        ({}, {"bench": ReportedBench("", "cuda", "", False)}, "the last bench failed."),
    ],
)
def test_the_verdict_comes_first(changes, more, verdict):
    assert markdown(server(**changes), **more).split("\n")[2] == f"**Verdict:** {verdict}"


@pytest.mark.parametrize(
    ("framework", "backend", "facts", "blind"),
    [
        ("tensorflow", "cuda", {"GPUs": "0"}, True),
        ("tensorflow", "cuda", {"GPUs": "8"}, False),
        ("tensorflow", "cpu", {"GPUs": "0"}, False),
        ("jax", "cuda", {"Devices": "cpu (cpu)"}, True),
        ("jax", "cuda", {"Devices": "RuntimeError: Unable to initialize backend 'cuda'"}, True),
        ("jax", "cuda", {"Devices": "NVIDIA H100 (gpu)"}, False),
        ("llama-cpp", "cuda", {"GPU offload": "False"}, True),
    ],
)
def test_the_verdict_names_any_gpu_build_that_lists_no_gpu(framework, backend, facts, blind):
    machine = server()
    python = replace(machine.python, frameworks={framework: InstalledFramework(framework, "1", backend)})
    report = report_of(
        replace(machine, python=python), imports=[ReportedImport(framework, "passed", facts=facts)]
    )
    expected = f"{framework} sees no GPU" if blind else "no fault found"
    assert sections.verdict(replace(report, findings=())) == expected


def test_cuda_is_explained_where_the_vulkan_bridge_answers_for_it():
    machine = server()
    bridged = replace(machine, python=replace(machine.python, startup=Startup(bridge=True)))
    assert "the CUDA devices below" in next(sections.environment(report_of(bridged)))
    assert "bridge provides" not in markdown(machine)


def test_other_frameworks_are_shown_and_lines_fit_80_columns():
    machine = server()
    python = replace(machine.python, frameworks={"jax": InstalledFramework("jax", "0.7.1", "cuda", "12")})
    long = "many words " * 20
    history = [HistoryEntry("torch", "cuda", "", "", "", "", "failed", long, "")]
    page = markdown(
        replace(machine, python=python), history=history, bench=ReportedBench("", "", "", True, (long,))
    )
    *lines, embedded, _, _, _ = page.splitlines()
    assert "jax: jax 0.7.1 (cuda 12)" in lines
    assert max(map(len, lines)) <= 80
    assert embedded.isascii()


def noise(rng, length):
    return "".join(rng.choices("ghijklmnopqrstuvwxyz", k=length))


@pytest.mark.parametrize("prefix", ["private-", "nvidia-"])
@pytest.mark.parametrize("folders", [0, 3000])
def test_a_huge_machine_fits_and_replays(prefix, folders):
    rng = random.Random(0)
    packages = {prefix + noise(rng, 8): f"{rng.randrange(20)}.{rng.randrange(99)}" for _ in range(2000)}
    path = ":".join(f"/nix/store/{noise(rng, 32)}/lib" for _ in range(folders))
    machine = server(64, packages=packages, variables={"CUDA_VISIBLE_DEVICES": "99", "LD_LIBRARY_PATH": path})
    history = [
        HistoryEntry("torch", "cuda", "", "", "", "", "failed", f"try {n}", "é𝕏\n" * 9000) for n in range(40)
    ]
    page = markdown(machine, history=history, details={"cpu": {"Flags": noise(rng, 2000)}})

    assert len(page.replace("\n", "\r\n").encode()) < GITHUB_LIMIT - 3000
    assert "try 39" in page
    assert "error [" in page
    assert answers(machine_from(page.encode(), "it")) == answers(machine)


def test_a_machine_that_cannot_fit_is_left_out_in_plain_words():
    rng = random.Random(0)
    report = report_of(server(packages={f"nvidia-{noise(rng, 120)}": "1" for _ in range(1000)}))
    page = render(report, CATALOG)
    assert len(page) < GITHUB_LIMIT
    with pytest.raises(UsageError, match="too large for Markdown"):
        machine_from(page.encode(), "it")
    assert machine_from(as_json(report).encode(), "it") == report.machine
