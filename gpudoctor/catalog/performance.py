"""The data of `fit` and `tune`, from `compat_db/bench/fit.toml` and `tune.toml`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from packaging.specifiers import SpecifierSet

from gpudoctor.catalog.peaks import product
from gpudoctor.catalog.schema import Claim, Entry
from gpudoctor.catalog.tables import DataError, damaged_database, read_checked
from gpudoctor.model.machine import Backend, Os
from gpudoctor.system import paths

T = TypeVar("T", bound=Entry)
Goal = Literal["step", "first-step", "memory", "all-reduce"]

_SIZE_IN_NAME = re.compile(r"(?<![a-z\d])(\d{1,3}) ?gi?b\b", re.IGNORECASE)
_OPTIONAL_WORDS = {
    "rx", "rtx", "gtx", "arc", "pro", "ai", "gpu", "generation", "blackwell", "pcie", "sxm", "hbm", "data", "center",
}  # fmt: skip


class CardMemory(Entry):
    """The products that have each size of memory."""

    claim: Claim
    gib: dict[Annotated[str, msgspec.Meta(pattern=r"^[1-9]\d{0,3}\Z")], tuple[str, ...]]


class FusedAttentionRule(Entry):
    """Architectures on which a backend has a fused kernel for attention."""

    backend: Backend
    archs: tuple[str, ...]
    claim: Claim
    needs: str | None = None
    """A variable without which the kernel is off."""


class FitData(Entry):
    sources: dict[str, str]
    memory: CardMemory
    fused_attention: tuple[FusedAttentionRule, ...]


class Setting(Entry, kw_only=True):
    """A variable that may help, and where it is worth trying."""

    name: str
    value: str
    text: str
    claim: Claim | None
    """None only for a setting that the user has named."""
    goal: Goal = "step"
    backends: tuple[Backend, ...] = ()
    archs: tuple[str, ...] = ("*",)
    os: tuple[Os, ...] = ()
    release: str = ""
    yields_to: tuple[str, ...] = ()
    tunable_op: bool = False
    """It needs a first run that writes TunableOp's results, which hold only for that script's shapes."""

    def __post_init__(self) -> None:
        SpecifierSet(self.release)  # raises a ValueError, which msgspec reports with its place


class TuneData(Entry):
    sources: dict[str, str]
    setting: tuple[Setting, ...]


def read_fit_data(directory: Path) -> FitData:
    """Read `fit.toml`, and check its shape and its sources."""
    data = _read(directory, "fit.toml", FitData)
    claims = [data.memory.claim, *(rule.claim for rule in data.fused_attention)]
    _check_sources(claims, data.sources, directory / "fit.toml")
    return data


def read_tune_data(directory: Path) -> TuneData:
    """Read `tune.toml`, and check its shape and its sources."""
    data = _read(directory, "tune.toml", TuneData)
    claims = [setting.claim for setting in data.setting if setting.claim]
    _check_sources(claims, data.sources, directory / "tune.toml")
    return data


def _read(directory: Path, name: str, shape: type[T]) -> T:
    path = directory / name
    if not path.exists():  # an update that was made before this file existed
        path = paths.bundled() / "bench" / name
    return read_checked(path, shape)


def _check_sources(claims: Iterable[Claim], sources: dict[str, str], path: Path) -> None:
    cited: set[str] = set()
    for claim in claims:
        cited.update(claim.sources)
    unknown = cited - sources.keys()
    if unknown:
        raise damaged_database(path, DataError(f"unknown source {min(unknown)}"))


def memory_sizes_gib(data: FitData, name: str) -> list[int]:
    """Return the sizes in which a card is sold, smallest first. A size in its name, as in `A100 80GB`, decides."""
    stated = _SIZE_IN_NAME.search(name)
    if stated:
        return [int(stated[1])]
    wanted = _model_words(name)
    sizes = [int(size) for size, names in data.memory.gib.items() if wanted in map(_model_words, names)]
    return sorted(sizes)


def _model_words(name: str) -> list[str]:
    """Return the words that tell a card from others, so that `rx6700xt` and `Radeon RX 6700 XT` are equal."""
    spaced = re.sub(r"(sxm|hbm)\d", "", product(name)).replace("mobile", "laptop")
    words = re.findall(r"[a-z]+|\d+", spaced)
    return [word for word in words if word not in _OPTIONAL_WORDS]
