import pytest

from gpudoctor.catalog.patterns import NEAR, Vocabulary, satisfies_rule
from gpudoctor.explain.log import END

LISTS = {"gpu": ["cuda", "@amd"], "amd": ["ROCm", "gfx #"], "gone": ["{not|isn't} found"]}
RULE = "@gpu + @gone + !{tensor|shape}"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("CUDA was not found", True),
        ("NOT_FOUND: rocm", True),
        ("cudaGetDevice: it isn\u2019t found", True),
        ("gfx1031: notFound", True),
        ("gfx: not found", False),
        ("barracuda not found", False),
        ("CUDA tensor not found", False),
        ("/home/me/cuda/data not found", False),
        ("/dev/cuda/0 not found", True),
        (f"{'word ' * 100}CUDA {'word ' * (NEAR - 1)}not found", True),
        (f"CUDA {'word ' * 2 * NEAR}not found", False),
    ],
)
def test_a_rule(line, expected):
    assert any(satisfies_rule(terms, RULE) for terms in Vocabulary(LISTS, [RULE]).passages(line)) == expected


def test_a_list_may_not_hold_itself():
    with pytest.raises(ValueError, match="includes itself"):
        Vocabulary({"a": ["@b"], "b": ["@a"]}, ["@a"])


def test_only_the_end_of_a_long_log_is_guessed_at(causes):
    message, rest = "engine: cuInit returned 35\n", "step\n" * (END // 5 + 1)
    assert causes(rest + message) == ["driver-too-old"]
    assert causes(message + rest) == []


def test_the_words_of_a_harmless_message_count_for_nothing(causes):
    assert causes("Unable to register cuDNN factory: error", gpus=["GTX 1070"]) == ["harmless"]


def test_a_pattern_outranks_the_words_of_its_line(causes):
    assert causes("Could not find cuda drivers on your machine", gpus=["RTX 3060"])[0] == "runtime-missing"


def test_a_wrapped_sentence_is_read_whole(causes):
    assert causes("> The installed graphics driver of this NVIDIA card is\n> outdated.") == ["driver-too-old"]


def test_separate_messages_are_not_joined(causes):
    assert causes("loader: this machine has one NVIDIA driver\ncache: the index is outdated") == []
