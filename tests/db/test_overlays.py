"""The user's own entries, and what no data may say."""

from pathlib import Path

import platformdirs
import pytest

from gpudoctor.catalog.builds import builds_for
from gpudoctor.catalog.tables import DataError
from gpudoctor.db import policy, validate
from gpudoctor.model.machine import System
from gpudoctor.system import paths

OWN_LINE = """
[[line]]
name = "homemade"
route = "pytorch-rocm"
index = "https://wheels.example/rocm"
runtime = "6.4"

[[line.span]]
release = "==2.9.1"
platforms = ["linux-x86_64"]
targets = ["gfx904"]
"""


def best(user, *arguments):
    return user.json("install", "torch", "--dry-run", "--offline", *arguments)["candidates"][0]


def test_the_folders_are_the_usual_ones(user, monkeypatch):
    for _ in range(2):
        assert paths.updates().parent == platformdirs.user_data_path("gpudoctor")
        assert paths.overlays().parent == platformdirs.user_config_path("gpudoctor")
        assert paths.validation_cache().parent == platformdirs.user_cache_path("gpudoctor")
        for name in ("DATA", "CONFIG", "CACHE"):
            monkeypatch.setenv(f"XDG_{name}_HOME", "")
    monkeypatch.setenv("XDG_CONFIG_HOME", "relative")
    assert paths.overlays().is_absolute()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_card_joins_its_architecture(user, encoding):
    path = user.overlay('[[arch]]\nname = "gfx1031"\npci = ["744c"]\nproducts = ["Zephyr 9"]\n')
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    card = user.json("db", "show", "Zephyr 9", "--os", "linux")
    assert card["arch"] == "gfx1031" and "RX 6700" in card["products"]
    assert "your own entry in mine.toml" in card["sources"] and card["data"]["overlays"] == [str(path)]


def test_the_manuals_example_works(user):
    manual = (Path(__file__).parents[2] / "docs/database.md").read_text()
    user.overlay(manual.split("```toml")[1].split("```")[0], header="")
    assert best(user, "--gpu", "My OEM Card")["env"] == {"HSA_ENABLE_SDMA": "0"}


def test_the_manuals_new_card_is_found_by_its_name_and_its_id(user):
    manual = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")
    user.overlay(manual.split("```toml")[1].split("```")[0], header="")
    for card in ("RX 6790", "1002:73d0"):
        assert user.json("db", "show", card, "--os", "linux")["arch"] == "gfx1031"


def test_a_quirk_sets_a_switch_and_a_line_can_be_removed(user):
    before = best(user, "--gpu", "RTX 4090")
    line = before["index_url"].rpartition("/")[2]
    user.overlay(
        '[[quirk]]\ntext = "Mine needs this."\neffect = "note"\narchs = ["sm_89"]\nenv = { NCCL_P2P_DISABLE = "1" }\n'
        f'[[line]]\nname = "{line}"\nremove = true\n[[line]]\nname = "long-gone"\nremove = true'
    )
    after = best(user, "--gpu", "RTX 4090")
    assert after["env"] == {"NCCL_P2P_DISABLE": "1"} and after["confidence"] == "reported"
    assert after["index_url"] != before["index_url"]


def test_a_line_on_a_new_host_waits_for_consent(user):
    path = user.overlay(OWN_LINE)
    refusal = user.refusal("check", "--gpu", "gfx904")
    assert str(path) in refusal and "gpudoctor db trust wheels.example" in refusal
    assert user.json("db", "trust", "https://Wheels.Example/rocm")["trusted_hosts"] == ["wheels.example"]
    way = user.json("db", "show", "gfx904")["support"][0]["ways"][0]
    assert (way["index_url"], way["release"]) == ("https://wheels.example/rocm", "2.9.1")
    user.json("db", "trust", "--remove", "wheels.example")
    assert user.refusal("check", "--gpu", "gfx904")
    assert user.refusal("db", "trust", "--remove", "wheels.example", status=2)


def test_a_second_index_of_a_line_needs_consent_too(user):
    user.overlay('[[line]]\nname = "cu126"\nother_indexes = { "https://wheels.example/x" = ["triton"] }')
    assert "db trust wheels.example" in user.refusal("db", "show")


def test_a_span_takes_its_releases_from_the_others(user, catalog):
    def on_line(data, os):
        builds = (build for build in builds_for(System(os), data) if build.line.name == "cu126")
        return sorted((build.release, build.targets) for build in builds)

    span = 'release = "==2.9.*"\nplatforms = ["linux-x86_64"]\ntargets = ["sm_35"]'
    user.overlay(f'[[line]]\nname = "cu126"\n[[line.span]]\n{span}')
    expected = [(v, ("sm_35",) if v.startswith("2.9.") else old) for v, old in on_line(catalog, "linux")]
    assert on_line(user.catalog(), "linux") == expected
    assert on_line(user.catalog(), "windows") == on_line(catalog, "windows")
    assert user.json("db", "verify", "--offline")["valid"]


def test_later_files_win_and_replace_drops_the_old_keys(user):
    user.overlay('[[arch]]\nname = "gfx1031"\ngeneration = "first"', "a.toml")
    user.overlay(
        '[[arch]]\nname = "gfx1031"\nreplace = true\nvendor = "amd"\ngeneration = "second"', "b.toml"
    )
    user.overlay("not read", ".#b.toml")
    arch = user.catalog().archs["gfx1031"]
    assert (arch.generation, arch.products) == ("second", ())


@pytest.mark.parametrize(
    ("text", "slip"),
    [
        ('[[quirk]]\ntext = "Typo."\neffect = "note"\narchs = ["gfx1O31"]', "`gfx1O31`"),
        ('[[quirk]]\ntext = "Typo."\neffect = "note"\nframeworks = ["pytorch"]', "`pytorch`"),
        ('[[override]]\narchs = ["gfx1031"]\nruns_as = "10.3.0"', "`10.3.0`"),
        ('[[line]]\nname = "rocm72"\nremove = true', "`rocm72`"),
    ],
)
def test_a_slip_is_told_and_stops_no_other_command(user, text, slip):
    user.overlay(text)
    (flaw,) = user.json("db", "verify", "--offline", status=1)["flaws"]
    status, shown = user.run("db", "show")
    assert slip in flaw and slip in shown and status == 0


def test_removing_a_line_that_has_quirks_is_no_slip(user):
    user.overlay('[[line]]\nname = "jp6"\nremove = true')
    assert user.json("db", "verify", "--offline")["flaws"] == []


def test_what_can_mean_only_one_thing_is_taken(user):
    user.overlay("# format = 1", "unused.toml", header="")
    user.overlay(
        '[[arch]]\nname = "gfx1031"\npci = ["0x73EE"]\n'
        '[[quirk]]\ntext = """Two\n  lines."""\neffect = "note"\nenv = { HSA_ENABLE_SDMA = 0 }'
    )
    first = best(user, "--gpu", "1002:73ee")
    assert first["env"] == {"HSA_ENABLE_SDMA": "0"} and "Two lines." in first["reasons"]
    assert user.catalog().arch_of("1002:73ee").name == "gfx1031"


def test_a_card_can_be_moved_to_a_later_architecture(user, catalog):
    user.overlay('[[arch]]\nname = "gfx1100"\npci = ["67df"]\nproducts = ["rx580"]')
    assert [user.json("db", "show", card)["arch"] for card in ("1002:67df", "RX 580")] == ["gfx1100"] * 2
    others = [f"1002:{number:04x}" for number in range(0x6700, 0x6900) if number != 0x67DF]
    changed = user.catalog()
    assert [getattr(changed.arch_of(card), "name", None) for card in others] == [
        getattr(catalog.arch_of(card), "name", None) for card in others
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[arch]]\nname = 'gfx1031'", "format = 1"),
        ("format = 1\n[[line]]\nname = 'cu126'\nremove = 'true'", "true or false"),
        ("format = 1\n[[quirk]]\ntext = 'x'\neffect = 'note'\nenv = { PYTHONINSPECT = 1 }", "PYTHONINSPECT"),
        ("format = 1\n[[line]]\nremove = true", "which it is"),
        ("format = 1\n[remedy.vulkan]\nremove = true", "`remedy.vulkan.remove`"),
        ("format = 1\n[[arch]]\nname = 'GFX1031'", "is spelled 'gfx1031'"),
        ("format = 1\n[[arch]]\nname = 'gfx1031'\npci = ['1002:73ee']", "device's half"),
        ("format = 1\n[[line]]\nname = 'cu126'\nruntime = 12.6", "in quotes"),
        ("format = 1\n[[quirk]]\ntext = 'x'\neffect = 'Note'", "one of avoid, note, reject"),
        ("format = 1\n[[quirk]]\ntext = 'x'\neffect = 'note'\nos = ['win']", "one of linux, macos"),
        ("format = 2", "Upgrade gpudoctor"),
        ("format = 1\n[[arch]\n", "line 2"),
        ("format = 1\n[[arhc]]\nname = 'x'", "`arhc`"),
        ("format = 1\n[arch]\nname = 'x'", "[[arch]]"),
        ("format = 1\n[[arch]]\nname = 'gfx1031'\nprodutcs = []", "`produtcs` - at `arch[gfx1031]"),
        ("format = 1\n[[arch]]\nname = 'gfx1031'\npci = '73df'", "pci = [...]"),
        ("format = 1\n[[arch]]\nname = 'new'\nvendor = 'amd'", "`generation`"),
        ("format = 1\n[[arch]]\nname = 'new'\nvendor = 'acme'\ngeneration = 'x'", "unknown vendor `acme`"),
        ("format = 1\n[[series]]\npython = '>=3.9'", "releases"),
        ("format = 1\n[[series]]\nreleases = [{ torch = '2.14.9' }]", "lacks torchaudio"),
        ("format = 1\n[[route]]\nname = 'vulkan'\nremove = true", "route"),
        ("format = 1\n[remedy.vulkan.commands]\ndebian = 'sudo touch x'", "never run a command"),
        ("format = 1\n[[quirk]]\ntext = 'x'\neffect = 'note'\nenv = { LD_PRELOAD = 'x.so' }", "LD_PRELOAD"),
    ],
)
def test_a_broken_overlay_names_its_file_and_the_cause(user, text, cause):
    path = user.overlay(text, header="")
    refusal = user.refusal("check", "--gpu", "RX 580")
    assert str(path) in refusal and cause in refusal


@pytest.mark.parametrize(
    "name",
    [
        "LD_PRELOAD", "LD_LIBRARY_PATH", "LD_AUDIT", "DYLD_INSERT_LIBRARIES", "PYTHONPATH", "PYTHONINSPECT", "PATH",
        "VK_ICD_FILENAMES", "VK_INSTANCE_LAYERS", "VK_LOADER_LAYERS_ENABLE", "HSA_TOOLS_LIB", "HSA_MODEL_LIB",
        "OCL_ICD_VENDORS", "CUDA_INJECTION64_PATH", "CUDA_HOME", "NCCL_NET_PLUGIN", "ROCBLAS_TENSILE_LIBPATH",
        "TRITON_PTXAS_PATH", "TORCH_EXTENSIONS_DIR", "GGML_BACKEND_PATH", "ZE_ENABLE_ALT_DRIVERS", "BASH_ENV", "CC",
        "PIP_INDEX_URL", "UV_INDEX", "XLA_FLAGS_FILE", "hsa_tools_lib", "GPUDOCTOR_HOOK", "HSA_X=1 LD_PRELOAD",
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TF_GRPC_SERVER_PORT",
    ],
)  # fmt: skip
def test_no_loader_variable_may_be_set(name):
    assert not policy.may_set(name, "1")
    assert not policy.overlay_may_set(name, "1")


def test_switches_take_no_paths():
    assert policy.may_set("HSA_ENABLE_SDMA", "0") and policy.may_set("MIOPEN_FIND_MODE", "FAST")
    assert policy.may_set("PYTORCH_HIP_ALLOC_CONF", "expandable_segments:True")
    for name in ("HSA_ENABLE_SDMA", "MIOPEN_FIND_MODE", "XLA_FLAGS"):
        assert not any(policy.may_set(name, value) for value in ("/x.so", "--dump=1", "1\n", "$(x)", "1 2"))


REQUIREMENTS = [
    "x @ https://wheels.example/x.whl", "https://wheels.example/x.whl", "git+https://wheels.example/x", "-e .",
    "--index-url=https://wheels.example", "./x", "x.whl", "x.tar.gz", "x\n--pre", "x==1; os_name", "x===a;b",
]  # fmt: skip
INDEXES = [
    "http://wheels.example", "file:///wheels", "https://pypi.org@wheels.example/", "https://pypi.org/a b",
    "https://pypi.org\\.wheels.example", "https://pypi.org/$(x)", "https://pypi.org/simple\n", "--pre",
]  # fmt: skip


@pytest.mark.parametrize(
    "tables",
    [
        *(
            {"line": [{"span": [{key: [text]}]}]}
            for text in REQUIREMENTS
            for key in ("requires", "vendor_packages")
        ),
        *({"line": [{"index": url}]} for url in INDEXES),
        {"cudnn_floor": {"older": "x @ file:///x"}},
        {"quirk": [{"numpy": "-lookalike"}]},
        {"quirk": [{"text": "one\nRUN two"}]},
        {"quirk": [{"text": "\x1b[2J"}]},
        {"series": [{"releases": [{"torchvision": "1 --pre"}]}]},
        {"series": [{"releases": [{"x.whl": "1"}]}]},
        {"line": [{"local": "cu130 --pre"}]},
        {"line": [{"name": "x;y"}]},
        {"line": [{"a_later_key": "a b"}]},
        {"route": [{"title": "{runtime.__class__}"}]},
        {"per_device": {"packages": {"torch": ["{arch!r}"]}}},
        {"extension": [{"files": "../../*"}]},
        {"extension": [{"build_record": "/etc/passwd"}]},
        {"stack_packages": ["*"]},
        {"preload_sets": {"rocm": ["other/lib.so"]}},
        {"framework": [{"module": "antigravity"}]},
        {"front_end": [{"variable": "MPL_BACKEND"}]},
        {"route": [{"cmake": ["GGML_CCACHE"]}]},
        {"line": [{"vendor_requires": ["x @ https://wheels.example/{release}"]}]},
        {"line": [{"other_indexes": {"http://wheels.example": ["rocm"]}}]},
    ],
    ids=str,
)
def test_nothing_but_names_and_versions_reaches_an_installer(tables):
    with pytest.raises(DataError):
        policy.check_tables(tables, validate.bundled_tables())


def test_the_rules_admit_entries_like_the_bundled_ones():
    """Or no update could change those. What loads code is fixed on purpose."""
    refused = set()
    for keys, value in policy.leaves(validate.bundled_tables()):
        for key in reversed(keys):
            value = {key: value}  # noqa: PLW2901
        try:
            policy.check_tables(value, {})
        except DataError:
            refused.add(keys[:2])
    assert {keys[0] for keys in refused} == {"framework", "front_end", "preload_sets", "route"}
    assert {keys[1] for keys in refused if keys[0] != "preload_sets"} == {
        "module",
        "payload",
        "variable",
        "sign",
        "cmake",
    }
