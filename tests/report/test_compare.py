import itertools
import json
import textwrap

import pytest
from msgspec.structs import replace

from gpudoctor.model.errors import UsageError
from gpudoctor.report.compare.wording import contrast, fold
from gpudoctor.report.markdown import render
from gpudoctor.report.model import ReportedImport
from tests.report.support import CATALOG, as_json, markdown, report_of, server

OLD = "570.86.15"


def compared(command, *arguments):
    done = command("compare", *arguments, "--json")
    return json.loads(done.stdout) | {"status": done.status}


def saved(folder, **reports):
    for name, text in reports.items():
        (folder / name).write_text(text)
    return folder


def fields(result):
    return {d["field"]: [variant["value"] for variant in d["values"]] for d in result["differences"]}


def test_noise_is_no_difference(command, tmp_path):
    one = markdown(
        server(seed=0), details={"cpu": {"Model name": "EPYC", "BogoMIPS": "5192.24", "CPU MHz": "1500"}}
    )
    other = report_of(
        server(seed=500), details={"cpu": {"Model name": "EPYC", "BogoMIPS": "5190.00", "CPU MHz": "9"}}
    )
    without_details = markdown(server(seed=2), imports=[ReportedImport("torch", "passed")])
    result = compared(command, saved(tmp_path, a=one, b=as_json(other), c=without_details))
    assert (result["same"], result["reports"], result["status"]) == (True, ["a", "b", "c"], 0)


def test_two_reports_side_by_side(command, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    theirs = server(
        7, packages={"numpy": "1.26.4"}, variables={"CUDA_VISIBLE_DEVICES": "9", "LD_PRELOAD": "/x" * 90}
    )
    saved(tmp_path, mine=markdown(server()), theirs=markdown(theirs))
    lines = command("compare", "mine", "theirs").stdout.splitlines()
    rows = [line.split() for line in lines]

    assert rows[0] == ["mine", "theirs"]
    assert rows[1][0].startswith("findings.")
    assert ["gpus.count", "8", "7"] in rows
    assert ["python.packages.numpy", "2.3.1", "1.26.4"] in rows
    assert max(map(len, lines)) <= 80


def test_an_empty_variable_differs_from_none_and_one_card_from_its_twins(command, tmp_path):
    machine = server(variables={"CUDA_VISIBLE_DEVICES": ""})
    odd = replace(machine, gpus=(replace(machine.gpus[0], memory_mib=40960), *machine.gpus[1:]))
    found = fields(compared(command, saved(tmp_path, a=markdown(server()), b=markdown(odd))))
    assert found["variables.CUDA_VISIBLE_DEVICES"] == [None, "(empty)"]
    assert found["gpus.memory"] == ["80 GiB", "40 GiB, 7 x 80 GiB"]


def test_a_crashed_import_is_one_difference(command, tmp_path):
    fine = markdown(
        server(), imports=[ReportedImport("torch", "passed", facts={"Is CUDA available": "True"})]
    )
    crashed = markdown(server(), imports=[ReportedImport("torch", "crashed", "SIGSEGV")])
    found = fields(compared(command, saved(tmp_path, a=fine, b=crashed)))
    assert found == {"import.torch.outcome": ["passed", "crashed"]}


def test_the_odd_nodes_among_a_thousand(command, tmp_path):
    usual = [markdown(server(seed=seed)) for seed in range(5)]
    reports = {f"node{n:04}.md": usual[n % 5] for n in range(1000)}
    reports |= dict.fromkeys(["node0017.md", "node0018.md"], markdown(server(driver=OLD)))
    reports |= {"node0417.md": markdown(server(7)), "node0600.md": usual[0][:-300], "node0601.md": ""}
    done = command("compare", saved(tmp_path, **reports, **{"bench.json": '{\n  "format": 1\n}'}))
    rows = [line.split() for line in done.stdout.splitlines() if line]

    assert " ".join(rows[0]) == "Of 998 reports, 3 differ from the rest."
    assert rows[1:4] == [["node0417.md"], ["here", "usually"], ["gpus.count", "7", "8"]]
    assert ["node[0017-0018].md", "(2", "reports)"] in rows
    assert ["nvidia.driver", OLD, "580.95.05"] in rows
    assert "node0600.md: It is damaged" in done.stdout
    assert "node0601.md: It is empty." in done.stdout
    assert "bench.json: It is JSON, but not a report." in done.stdout
    assert done.status == 1


def test_a_cluster_of_two_halves_still_shows_its_odd_node(command, tmp_path):
    machines = [server(), server(), server(4), server(4), server(3)]
    saved(tmp_path, **{f"n{n}": markdown(machine) for n, machine in enumerate(machines)})
    assert [oddity["reports"] for oddity in compared(command, tmp_path)["odd"]] == [["n4"]]
    assert "n[2-3]" in command("compare", tmp_path).stdout.partition("no one usual value")[2]


def labelled(outputs, label=str, width=1 << 20):
    """The nodes' lines in turns, as they arrive."""
    streams = [
        [
            f"{label(node)}: {line[at : at + width]}"
            for line in text.splitlines()
            for at in range(0, len(line) or 1, width)
        ]
        for node, text in outputs.items()
    ]
    return "\n".join(filter(None, itertools.chain(*itertools.zip_longest(*streams))))


def result_of(text):
    return {"changed": True, "stdout": text, "stdout_lines": text.splitlines()}


COLLECTORS = {
    "srun --label": lambda outputs: labelled(outputs, lambda node: f"{node[1:]:>2}", 1024),
    "clush": labelled,
    "ansible": lambda outputs: "".join(f"{node} | CHANGED | rc=0 >>\n{text}\n" for node, text in outputs.items()),
    "ansible --one-line": lambda outputs: "\n".join(
        f"{node} | CHANGED | rc=0 | (stdout) " + text.replace("\n", "\\n") for node, text in outputs.items()
    ),
    "ansible-playbook -v": lambda outputs: "TASK [report] ***\n" + "\n".join(
        f"changed: [{node}] => {json.dumps(result_of(text))}" for node, text in outputs.items()
    ),
    "the json callback": lambda outputs: json.dumps(
        {"plays": [{"tasks": [{"hosts": {node: result_of(text) for node, text in outputs.items()}}]}]}, indent=4
    ),
}  # fmt: skip


@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.parametrize("form", [as_json, lambda report: render(report, CATALOG)], ids=["json", "markdown"])
def test_collected_output(collector, form, command, tmp_path):
    outputs = {f"n{n}": form(report_of(server(2, OLD if n == 2 else "580.95.05", n))) for n in range(4)}
    outputs["n4"] = "sh: gpudoctor: not found"
    result = compared(command, saved(tmp_path, all=COLLECTORS[collector](outputs)) / "all")
    name = "task" if collector.startswith("srun") else "n"

    assert result["reports"] == [f"{name}{n}" for n in range(4)]
    assert [(oddity["reports"], oddity["fields"]["nvidia.driver"]) for oddity in result["odd"]] == [
        ([f"{name}2"], OLD)
    ]
    assert [one["name"] for one in result["damaged"]] == [f"{name}4"]
    assert "gpudoctor: not found" in result["damaged"][0]["problem"]


def test_reports_in_a_row_go_by_their_hosts(command, tmp_path):
    texts = [
        render(replace(report_of(server(1)), host=host), CATALOG) for host in ("a", None, "a", "\x1b[2Jb")
    ]
    result = compared(command, saved(tmp_path, all="".join(texts) + '{"gpudoctor_report": 2}'))
    assert result["reports"] == ["a", "all#2", "a (2)", "b"]
    assert result["damaged"] == [{"name": "all#5", "problem": "It is from a newer gpudoctor (format 2)."}]


def test_a_report_that_lost_its_end_is_not_skipped(command, tmp_path):
    whole = markdown(server(1))
    result = compared(command, saved(tmp_path, all=whole + whole.partition("<details>")[0] + whole))
    assert result["damaged"] == [
        {"name": "all", "problem": "The machine is missing from 1 of its 3 reports."}
    ]


def test_a_long_line_that_srun_broke_comes_back_whole(command, tmp_path):
    paths = {"0": "/x" * 900, "1": "/y" * 900}
    outputs = {n: as_json(report_of(server(1, variables={"LD_PRELOAD": path}))) for n, path in paths.items()}
    result = compared(command, saved(tmp_path, all=labelled(outputs, width=1024)))
    assert fields(result) == {"variables.LD_PRELOAD": list(paths.values())}


def test_too_few_reports_is_wrong_usage(command, tmp_path):
    saved(tmp_path, a=markdown(server(1)), b=textwrap.shorten(markdown(server(1)), 500))
    with pytest.raises(UsageError, match=r"only one could be read.\nb: It is damaged"):
        command("compare", tmp_path)
    with pytest.raises(UsageError, match="does not exist"):
        command("compare", tmp_path / "a", tmp_path / "c")


def test_wording():
    assert fold(["n01", "n02", "n03", "n07", "login", "g1.md"]) == "n[01-03,07], login, g1.md"
    assert fold([f"n{n}" for n in range(10, 40, 2)], 2) == "n[10,12] and 13 more"
    flags = " ".join(f"flag{n}" for n in range(40))
    assert contrast([flags, f"{flags} avx512f"]) == ["... and no more", "... with avx512f"]
    paths = [
        "/a-long-name/lib:/another-long-name/lib:/usr/local/lib",
        "/usr/local/lib:/a-long-name/lib:/another-long-name/lib",
    ]
    assert contrast(paths) == paths
