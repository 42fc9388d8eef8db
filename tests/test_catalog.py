import re
import shutil

import pytest

from gpudoctor.catalog import builds, gfx, read_catalog
from gpudoctor.catalog.names import find_gpu
from gpudoctor.db import consistency
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.system import paths
from tests.support.frozen_releases import write_frozen_copy


def test_the_tables_agree_with_each_other(live_catalog):
    assert [*consistency.errors(live_catalog), *consistency.warnings(live_catalog)] == []
    targets = {target for _, build in builds.every_build(live_catalog) for target in build.targets}
    assert {t for t in targets if not t.startswith("compute_")} - live_catalog.archs.keys() == {"gfx1250"}


def test_every_product_finds_its_own_architecture(live_catalog):
    for arch in live_catalog.db.arch:
        assert {find_gpu(product, live_catalog).arch for product in arch.products} == {arch.name}


@pytest.mark.parametrize(
    ("text", "arch"),
    [
        ("rx6700xt", "gfx1031"),
        ("6700 XT", "gfx1031"),
        ("AMD Radeon RX 6800M", "gfx1031"),
        ("Radeon RX 7700S", "gfx1102"),
        ("GeForce GTX 1070", "sm_61"),
        ("NVIDIA GeForce RTX 4060 Laptop GPU", "sm_89"),
        ("Tesla P100-PCIE-16GB", "sm_60"),
        ("Intel(R) Arc(TM) A770", "dg2"),
        ("m2 pro", "apple-silicon"),
        ("1002:73DF", "gfx1031"),
        ("SM_61", "sm_61"),
        ("gfx1310", "gfx1310"),
    ],
)
def test_names_as_people_type_them(text, arch, catalog):
    assert find_gpu(text, catalog).arch == arch


@pytest.mark.parametrize(("text", "suggestion"), [("580", "RX 580, GTX 580"), ("rtx 4095", "RTX 4090")])
def test_an_unclear_name_lists_the_nearest(text, suggestion, catalog):
    with pytest.raises(UsageError) as raised:
        find_gpu(text, catalog)
    assert suggestion in raised.value.hint


@pytest.mark.parametrize(
    ("name", "kernel", "override"),
    [("gfx90a", 90010, "9.0.10"), ("gfx90c", 90012, "9.0.12"), ("gfx1031", 100301, "10.3.1")],
)
def test_spellings_of_a_target(name, kernel, override):
    assert (gfx.from_kernel(kernel), gfx.from_override(override), gfx.to_override(name)) == (
        name,
        name,
        override,
    )


def test_an_unknown_key_is_refused(tmp_path):
    directory = shutil.copytree(paths.bundled(), tmp_path / "db")
    with (directory / "amd.toml").open("a") as file:
        file.write("risky = true\n")
    with pytest.raises(GpuDoctorError, match="unknown field `risky`"):
        read_catalog(directory)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_file_may_be_saved_as_windows_editors_do(encoding, tmp_path, catalog):
    directory = shutil.copytree(paths.bundled(), tmp_path / "db")
    for path in directory.rglob("*.toml"):
        path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    saved = read_catalog(directory)
    for table in ("db", "errors", "imports", "systems"):
        assert getattr(saved, table) == getattr(catalog, table)


NEWER_DATA = """
[sources]
newer = "https://example.org/newer"

[[series]]
releases = [{ torch = "9.0.0", torchvision = "9.0.0", torchaudio = "9.0.0" }]
python = ">=3.12"
glibc = "2.28"
claim = { sources = ["newer"], checked = 2026-01-01, confidence = "documented" }

[[line]]
name = "cu990"
route = "cuda13"
index = "https://download.pytorch.org/whl/cu990"

  [[line.span]]
  release = ">=2.14"
  platforms = ["linux-x86_64"]
  claim = { sources = ["pypi"], checked = 2026-01-01, confidence = "documented" }

[[quirk]]
text = "A problem of the new line."
effect = "note"
lines = ["cu990"]
claim = { sources = ["newer"], checked = 2026-01-01, confidence = "documented" }

[[quirk]]
text = "A problem that was found later."
effect = "note"
claim = { sources = ["pypi"], checked = 2026-01-01, confidence = "documented" }
"""


def test_the_frozen_copy_leaves_out_newer_builds_and_nothing_else(tmp_path, catalog):
    def build_names(catalog):
        return [(platform, build.title) for platform, build in builds.every_build(catalog)]

    newer = shutil.copytree(paths.bundled(), tmp_path / "newer")
    (newer / "zz-newer.toml").write_text(NEWER_DATA)
    lines = newer / "lines-cuda.toml"
    lines.write_text(re.sub(r'release = ">=2.9,.*', 'release = ">=2.9"', lines.read_text(), count=1))
    assert ("linux-x86_64", "torch 2.16.0 for CUDA 13.0") in build_names(read_catalog(newer))

    frozen = read_catalog(write_frozen_copy(newer, tmp_path / "frozen"))
    assert build_names(frozen) == build_names(catalog)
    assert frozen.db.quirk[-1].text == "A problem that was found later."
    assert list(consistency.warnings(frozen)) == []
