import pytest

from gpudoctor.catalog.error_signatures import read_errors
from gpudoctor.catalog.patterns import choices, phrases, satisfies_rule
from gpudoctor.check.pages import pages
from gpudoctor.db.load import load_catalog
from gpudoctor.db.validate import validate_errors
from gpudoctor.explain.log import Log
from gpudoctor.explain.match import sightings
from gpudoctor.explain.pages import page
from gpudoctor.model.errors import GpuDoctorError

ERRORS = load_catalog().errors
SMALLEST = """
[fault.slow]
cause = "slow"
title = "Slow"
about = ""
fix = ""

[[signature]]
name = "Slowness"
strength = 1
patterns = ["too slow"]
suspects = [[5, "slow", ["os:linux"]]]
claim = { sources = ["https://example.org/1"], checked = 2026-01-01, confidence = "guess" }
"""


def example_of(term):
    if term.startswith("@"):
        return example_of(ERRORS.words[term[1:]][0])
    return "" if term.startswith("!") else choices(term)[0].replace("#", "7")


@pytest.mark.parametrize("signature", ERRORS.signature, ids=lambda signature: signature.name)
def test_a_signature_is_well_formed(signature):
    assert all(source.startswith("https://") for source in signature.claim.sources)
    assert signature.patterns or signature.lines or signature.words
    assert ERRORS.suspects(signature)
    for pattern in signature.patterns:
        assert not set("{|}") & set("".join(choices(pattern))), pattern
        # Spaces do not count, so a short phrase would be found inside other words.
        assert all(all(phrase) and len(b"".join(phrase)) >= 7 for phrase in phrases(pattern)), pattern
    for pattern in [*signature.patterns, *signature.lines][:1]:
        assert signature in [sighting.signature for sighting in sightings(Log(choices(pattern)[0]), ERRORS)]
    for rule in signature.words:
        example = " ".join(map(example_of, rule.split(" + ")))
        assert satisfies_rule(next(ERRORS.vocabulary.passages(example)), rule), rule


def test_every_fault_is_suspected_by_some_signature():
    used = {suspect.fault for signature in ERRORS.signature for suspect in ERRORS.suspects(signature)}
    assert used == set(ERRORS.fault)


def test_no_code_is_also_one_of_check():
    assert not ERRORS.fault.keys() & pages().keys()


@pytest.mark.parametrize("code", [code for code, fault in ERRORS.fault.items() if fault.check])
def test_the_findings_that_prove_a_fault_exist_and_share_its_cause(code):
    fault = ERRORS.fault[code]
    assert {pages()[proof].cause for proof in fault.check} == {fault.cause}


def test_the_bundled_conditions_are_spelt_right():
    assert ERRORS.conditions
    validate_errors(load_catalog().directory / "errors")


def test_pages():
    assert (
        page("mkl-too-new", ERRORS, pages()).evidence[-1]
        == "see https://github.com/open-mmlab/mmpretrain/issues/1900"
    )
    assert page("override-missing", ERRORS, pages()) == pages()["override-missing"]
    assert page("no-such-code", ERRORS, pages()) is None


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ('5, "slow"', '5, "fast"', "unknown fault `fast`"),
        ("os:linux", "moon:full", "unknown condition `moon:full`"),
        ("os:linux", "is:sleepy", "unknown condition `is:sleepy`"),
        ("strength = 1", "strength = 1\ngroups = ['x']", "unknown group `x`"),
        ("strength = 1", "strength = 1\nunless.fast = ['os:wsl']", "rules out `fast`"),
        ("strength = 1", "strength = 1\nunless.slow = ['moon:new']", "unknown condition `moon:new`"),
        ("strength = 1", "strength = 1\nwords = ['@snail + slow']", "`@snail` does not exist"),
        ("patterns", "paterns", "unknown field `paterns`"),
        ("[[signature]]", "[[signatures]]", "unknown table `signatures`"),
    ],
)
def test_a_mistake_is_named(tmp_path, right, wrong, complaint):
    (tmp_path / "a.toml").write_text(SMALLEST.replace(right, wrong))
    with pytest.raises(GpuDoctorError, match=complaint):
        validate_errors(tmp_path)


def test_a_code_is_defined_once(tmp_path):
    (tmp_path / "a.toml").write_text(SMALLEST)
    assert list(read_errors(tmp_path).fault) == ["slow"]
    (tmp_path / "b.toml").write_text(SMALLEST)
    with pytest.raises(GpuDoctorError, match="`slow` is defined twice"):
        read_errors(tmp_path)
