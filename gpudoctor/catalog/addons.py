"""The shape of `compat_db/addons`: packages with GPU code of their own, which must match torch or the card."""

from pathlib import Path
from typing import Literal

from gpudoctor.catalog.schema import Claim, Entry, Identifier, Name
from gpudoctor.catalog.tables import read_checked
from gpudoctor.model.machine import Backend, Os
from gpudoctor.system import paths

ADDONS_FILE = "packages.toml"

AddonProof = Literal[
    "bitsandbytes",
    "ctranslate2",
    "cupy",
    "deepspeed",
    "flash_attn",
    "pyg_lib",
    "sageattention",
    "torch_cluster",
    "torch_scatter",
    "torch_sparse",
    "torch_spline_conv",
    "torchao",
    "torchcodec",
    "triton",
    "vllm",
    "xformers",
]
"""The proofs in `payloads/addon_proofs.py`, by module. Data chooses among them, and never supplies code."""


class AddonSource(Entry):
    """One way to get an add-on. It applies where all of its conditions hold."""

    kind: Literal["pypi", "with-torch", "torch-index", "index", "links", "compile"]
    claim: Claim
    url: str = ""
    """For `index` and `links`. `{suffix}` is torch's, such as `cu130`, and `{torch}` its major and minor."""
    publisher: str = ""
    """The community member who builds these wheels. They are used only with the user's consent."""

    backends: tuple[Backend, ...] = ()
    os: tuple[Os, ...] = ()
    torch: str = ""
    runtime: str = ""
    """A bound on the version of CUDA or ROCm that torch is built for."""
    least_capability: int = 0
    """Of an NVIDIA card: 80 is sm_80."""
    archs: tuple[str, ...] = ("*",)

    known_torch: str = ""
    """The releases of torch for which it is known to have wheels. For others, it is still asked."""
    known_runtime: str = ""
    choose_torch_for: bool = True
    """False if it is not worth an older torch."""
    package: Name | None = None
    """The distribution to install, if that has another name."""
    version: str = ""
    requires: tuple[str, ...] = ()
    """What it needs from the usual index, and does not declare."""
    needs: tuple[Name, ...] = ()
    """Other add-ons, without which this source is of no use."""
    preload: tuple[str, ...] = ()
    """Names of `preload_sets`."""
    note: str = ""

    def __post_init__(self) -> None:
        if bool(self.url) != (self.kind in ("index", "links")):
            raise ValueError("`url` belongs to the kinds `index` and `links`, which need it")


class Addon(Entry):
    """A package with GPU code of its own, and the ways to get it, best first."""

    name: Name
    module: Identifier
    instead: str
    """What to use where it cannot work."""
    source: tuple[AddonSource, ...]
    proof: AddonProof | None = None
    aliases: tuple[Name, ...] = ()
    """Other distributions of the same module. Asking for any of them is asking for the add-on."""
    declares: tuple[str, ...] = ()
    """Its requirements, if PyPI has only source that cannot be built or read without torch."""
    compile_time: str = ""
    version_by_torch: dict[str, str] = {}
    """For each series of torch, a bound on its version that its metadata does not state. `later` is for the rest."""
    is_application: bool = False
    """Whoever names it wants it and not torch, so nothing is installed where it cannot work."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)


class Addons(Entry):
    """The tables of `addons/packages.toml`."""

    sources: dict[str, str]
    build_requires: tuple[str, ...]
    """What compiling against torch needs in the environment."""
    addon: tuple[Addon, ...]

    def find(self, package: str) -> Addon | None:
        """Return the add-on that a canonical package name stands for."""
        for addon in self.addon:
            if package in addon.names:
                return addon
        return None


def read_addons(directory: Path) -> Addons:
    """Read the add-ons in a directory. An update that was made before there were any gets the bundled ones."""
    if not (directory / ADDONS_FILE).exists():
        directory = paths.bundled() / "addons"
    file = directory / ADDONS_FILE
    return read_checked(file, Addons)
