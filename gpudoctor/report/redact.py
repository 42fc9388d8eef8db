"""Redacts records, whatever their fields, and keeps what a diagnosis needs.

Every text is scrubbed unless it is excepted here, so a field that is added to a Machine is safe by default.
"""

import functools
import re
import typing
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.wildcards import matches_any
from gpudoctor.model.machine import (
    BuiltFor,
    DeviceNode,
    Gpu,
    InstalledFramework,
    InstalledTorch,
    Machine,
    PathLibrary,
    ProbeResult,
    Python,
    Startup,
    System,
    VulkanDevice,
)
from gpudoctor.probes.system import VARIABLES, relevant
from gpudoctor.report.identity import Identity
from gpudoctor.report.model import ReportedAttempt, ReportedBench, ReportedImport
from gpudoctor.report.scrub import Scrubber
from gpudoctor.text import strip_escapes

T = TypeVar("T")

SHOWN_PACKAGES = (
    "*torch*", "*numpy*", "*triton*", "*onnx*", "*rocm*", "*mkl*", "*magma*", "*nccl*", "*cudnn*", "*cublas*",
    "*cufft*", "*curand*", "*cusolver*", "*cusparse*", "*nvjitlink*", "*nvtx*", "*mypy*", "flake8*", "optree",
    "tbb*", "impi-*", "cudatoolkit*", "cupy*", "jax*", "tensorflow*", "tensorrt*", "openvino*", "tf-keras",
    "accelerate", "deepspeed", "diffusers", "flash-attn*", "keras", "lightning", "ml-dtypes", "numba", "peft",
    "pip", "protobuf", "safetensors", "scipy", "sageattention", "setuptools", "transformers", "uv", "vllm",
)  # fmt: skip
"""All that collect_env lists, and more, besides the database's. The names of other packages may be private."""

_VOCABULARY_FIELDS: dict[type, str] = {
    Gpu: "name vendor pci_id arch arch_source slot driver render_node",
    VulkanDevice: "name pci_id api features",
    DeviceNode: "path",
    System: "cpu families container",
    Python: "version implementation abi_flags cpu damaged front_ends",
    InstalledTorch: "runtime targets",
    InstalledFramework: "package runtime line",
    BuiltFor: "runtimes",
    Startup: "yields card card_order slots preload",
    PathLibrary: "name variable",
    ProbeResult: "name",
    ReportedAttempt: "name backend outcome",
    ReportedImport: "framework outcome",
    ReportedBench: "backend",
}
"""Fields that hold gpudoctor's or a vendor's words, where a user called `ada` or `xe` must change nothing."""

_VERSION_FIELDS = ("version", "packages", "torch_pins", "requires")
_VARIABLE_FIELDS = ("variables", "masks", "defaults")
_CARD_ID = re.compile(r"((?:GPU|MIG)-(?:GPU-)?[0-9a-fA-F][0-9a-fA-F-]*)")
_PRIVATE_FIELD = re.compile(r"(?:^|_)(?:serial|luid|guid|udid|hostname)(?:_|$)")
_PUBLIC_VERSION = re.compile(r"[=<>~!]{0,2}\d[\d.]*(?:\.?(?:a|b|rc|dev|post)\d*)*")


def shown_packages(catalog: Catalog) -> tuple[str, ...]:
    """Return the patterns of the packages that a report may name."""
    db = catalog.db
    patterns = [*SHOWN_PACKAGES, *db.stack_packages]
    for extension in db.extension:
        patterns.append(extension.name)
    for overlap in db.overlap:
        patterns.extend(overlap.packages)
    for framework in db.framework:
        patterns += [*framework.packages, *framework.plugins, *framework.in_step]
    return tuple(patterns)


class Redactor:
    """Redacts one machine, and other records that come from it."""

    def __init__(self, machine: Machine, identity: Identity, catalog: Catalog) -> None:
        self._machine = machine
        self._public = identity.public
        self._shown_packages = shown_packages(catalog)
        self._scrub = functools.cache(Scrubber(identity, _known_versions(machine)))
        # Keys are the names of packages and variables, which a host called `triton` must not change.
        known_keys = " ".join((*self._shown_packages, *VARIABLES, "nouveau radeon xe i915"))
        key_words = set(re.findall(r"[a-z0-9]+", known_keys.lower()))
        self._scrub_key = functools.cache(Scrubber(identity, keep=key_words))

    def machine(self) -> Machine:
        """Return the machine with only the allowed packages and variables, and with all its text scrubbed."""
        original = self._machine
        python = replace(original.python, packages=self._allowed_packages(original.python))
        cleaned = self.clean(replace(original, python=python, variables=relevant(original.variables)))
        gpus = list(cleaned.gpus)
        for index, gpu in enumerate(original.gpus):
            if gpu.uuid:
                gpus[index] = replace(gpus[index], uuid=self._uuid_alias(gpu.uuid))
        return replace(cleaned, gpus=tuple(gpus))

    def clean(self, value: T) -> T:
        """Return a record, text or collection with all its text scrubbed."""
        return typing.cast(T, self._clean_value(value, field="", hide_names=True))

    def _allowed_packages(self, python: Python) -> dict[str, str]:
        needed = {*python.extensions, *python.damaged}
        if python.last_install:
            needed.update(python.last_install.packages)
        for framework in python.frameworks.values():
            if framework.last_install:
                needed.update(framework.last_install.packages)
        packages = {}
        for name, version in python.packages.items():
            if name in needed or matches_any(name, self._shown_packages):
                packages[name] = version
        return packages

    def _clean_value(self, value: Any, field: str, hide_names: bool) -> Any:
        if isinstance(value, str):
            return self._clean_text(value, field, hide_names)
        if isinstance(value, dict):
            return self._clean_dict(value, field, hide_names)
        if isinstance(value, tuple | list):
            return type(value)(self._clean_value(item, field, hide_names) for item in value)
        if isinstance(value, msgspec.Struct):
            return self._clean_record(value)
        return value

    def _clean_record(self, record: msgspec.Struct) -> msgspec.Struct:
        vocabulary = _VOCABULARY_FIELDS.get(type(record), "").split()
        changes = {}
        for field in _free_text_fields(type(record)):
            changes[field] = self._clean_value(getattr(record, field), field, field not in vocabulary)
        return replace(record, **changes)

    def _clean_dict(self, table: dict[Any, Any], field: str, hide_names: bool) -> dict[Any, Any]:
        cleaned = {}
        for key, item in table.items():
            if field in _VARIABLE_FIELDS:
                cleaned[self._clean_key(key)] = self._clean_variable(key, item)
            else:
                cleaned[self._clean_key(key)] = self._clean_value(item, field, hide_names)
        return cleaned

    def _clean_text(self, text: str, field: str, hide_names: bool) -> str:
        if text and _PRIVATE_FIELD.search(field) and not self._public:
            return "<serial>"
        if field.endswith(_VERSION_FIELDS):
            # People tag their own builds with their names, and the result must still be a version.
            public, plus, local = text.partition("+")
            if _PUBLIC_VERSION.fullmatch(public):
                return public + plus + _without_brackets(self._scrub(local, hide_names))
        return self._scrub(text, hide_names)

    def _clean_key(self, key: Any) -> Any:
        if isinstance(key, str):
            return _without_brackets(self._scrub_key(key))
        return key

    def _clean_variable(self, name: str, value: str) -> str:
        printable = strip_escapes(value)
        parts = [printable]
        if "DEVICE" in name:
            parts = _CARD_ID.split(printable)
        cleaned = ""
        for index, part in enumerate(parts):
            is_card_id = index % 2 == 1
            if is_card_id:
                cleaned += self._uuid_alias(part)
            else:
                cleaned += self._scrub(part)
        # A stray control character, as from a file with CRLF, may be the very fault.
        if value.endswith("\r"):
            return f"{cleaned}\r"
        if printable != value:
            return f"{cleaned}\ufffd"
        return cleaned

    def _uuid_alias(self, uuid: str) -> str:
        """Return a distinct alias for each card, so that a variable which names one by its UUID still does."""
        if self._public:
            return strip_escapes(uuid)
        prefix = "MIG-" if uuid.startswith("MIG-") else "GPU-"
        for index, gpu in enumerate(self._machine.gpus):
            if gpu.uuid and gpu.uuid.lower().startswith(uuid.lower()):
                return f"{prefix}redacted{index:03}"
        return f"{prefix}unknown"


def _known_versions(machine: Machine) -> set[str]:
    versions = list(machine.python.packages.values())
    for library in machine.libraries:
        versions.append(library.version)
    return {version.partition("+")[0] for version in versions}


@functools.cache
def _free_text_fields(record_type: type[msgspec.Struct]) -> list[str]:
    """Return the fields whose type allows any text. A Literal can hold nothing private."""
    return [field.name for field in msgspec.structs.fields(record_type) if _allows_free_text(field.type)]


def _allows_free_text(annotation: Any) -> bool:
    if typing.get_origin(annotation) is Literal or annotation is type(None):
        return False
    arguments = typing.get_args(annotation)
    return not arguments or any(map(_allows_free_text, arguments))


def _without_brackets(text: str) -> str:
    return re.sub(r"<(\w+)>", r"\1", text)
