"""The readers that installed packages and remote wheels share."""

import io

import pytest

from gpudoctor.environment import metadata, torch_targets


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_requirements_come_from_the_headers_alone(newline):
    lines = ["Requires-Dist: triton==3.1", "Requires-Dist:", "Requires-Dist: ???", "", "Requires-Dist: prose"]
    text = newline.join(lines)
    assert metadata.declared_requirements(text) == ["triton==3.1", "???"]
    assert list(map(str, metadata.parse_requirements(text))) == ["triton==3.1"]


@pytest.mark.parametrize(
    ("content", "targets"),
    [
        (b"\0sm_count\0sm_90\0textsm_75 sm_80 compute_120\0", ("sm_75", "sm_80", "compute_120")),
        (b"\0compute_50 sm_60 sm_90a \0", ("compute_50", "sm_60", "sm_90a")),
        (b"\0gfx90a:xnack-;gfx90a:xnack+;gfx1030\0", ("gfx90a", "gfx1030")),
        (b"\0sm_80\0sm_90\0", None),
    ],
)
def test_both_readers_find_the_same_targets(content, targets):
    assert torch_targets.find_targets(content) == targets
    across_two_chunks = io.BytesIO(bytes((1 << 20) - len(content) + 9) + content)
    assert torch_targets.read_targets(across_two_chunks) == targets


def test_a_single_target_counts_only_when_the_whole_library_is_read():
    assert torch_targets.read_targets(io.BytesIO(b"\0gfx1100\0")) == ("gfx1100",)
    assert torch_targets.find_targets(b"\0gfx1100\0") is None
