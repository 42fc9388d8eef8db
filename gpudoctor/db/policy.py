"""What data from outside may say: nothing that runs a command, loads code, or reaches uv as an option.

A value passes if gpudoctor's bundled data has the same one in the same place, or if it has the form that its
key allows. A key without a rule allows a plain word or a version bound, so a new key is safe by default.
"""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpudoctor.catalog.addons import Addon, Addons, AddonSource, read_addons
from gpudoctor.catalog.tables import DataError, Tables, read_file
from gpudoctor.text import strip_escapes

Keys = tuple[str, ...]

_WORD = r"@?\w[\w.:+-]*"
_NAME = r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_BOUND = r"(?:[<>]=?|[=!~]=) ?\d[\w.*+]*"
_BOUNDS = rf"(?:{_BOUND}(?:, ?{_BOUND})*)?"
_ARCHIVE_SUFFIXES = (
    ".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".lz", ".tlz", ".lzma", ".zst",
)  # fmt: skip
_LOOPBACK = ("localhost", "127.0.0.1")
_MAX_EXPANSIONS = 5000

_KNOWN_SWITCHES = (
    "AMD_ENABLE_LLPC", "AMD_SERIALIZE_KERNEL", "AMDGCN_USE_BUFFER_OPS", "DISABLE_ADDMM_CUDA_LT",
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY", "GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_F16", "GPU_MAX_HW_QUEUES",
    "HIP_FORCE_DEV_KERNARG", "HSA_ENABLE_DXG_DETECTION", "HSA_ENABLE_SDMA", "HSA_FORCE_FINE_GRAIN_PCIE",
    "HSA_NO_SCRATCH_RECLAIM", "HSA_USE_SVM", "HSA_XNACK", "MIOPEN_DEBUG_CONV_DIRECT",
    "MIOPEN_DEBUG_CONV_GEMM", "MIOPEN_DEBUG_CONV_IMPLICIT_GEMM", "MIOPEN_DEBUG_CONV_WINOGRAD",
    "MIOPEN_FIND_ENFORCE", "NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE",
    "PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_MIOPEN_SUGGEST_NHWC", "PYTORCH_TUNABLEOP_ENABLED",
    "PYTORCH_TUNABLEOP_TUNING", "ROCBLAS_USE_HIPBLASLT", "SYCL_CACHE_PERSISTENT", "TF_FORCE_GPU_ALLOW_GROWTH",
    "TORCH_BLAS_PREFER_CUBLASLT", "TORCH_BLAS_PREFER_HIPBLASLT", "TORCH_CUDNN_V8_API_DISABLED",
    "TORCH_DISABLE_NATIVE_JIT", "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL", "TORCHDYNAMO_DISABLE",
    "UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS", "XLA_PYTHON_CLIENT_PREALLOCATE",
)  # fmt: skip
"""What downloaded data may set to a number or a truth value. Each only chooses how a GPU library computes."""
_SWITCH_PREFIXES = (
    "AMD_", "AMDGCN_", "CUBLAS_", "CUDA_", "CUDNN_", "GGML_", "GPU_", "HIP_", "HIPBLASLT_", "HSA_", "JAX_",
    "MIOPEN_", "NCCL_", "ORT_", "PYTORCH_", "ROCBLAS_", "SYCL_", "TF_", "TORCH_", "TRITON_", "UR_L0_", "XLA_",
)  # fmt: skip
"""The GPU libraries' own variables, which the user's own overlays may set in the same way."""
_REMOVES_PROTECTION = re.compile(
    r"WEIGHTS_ONLY|PICKLE|UNSAFE|INSECURE|TRUST|VERIFY|REMOTE|SERVER|_PORT(?:_|$)"
)
_LOADS_CODE = re.compile(
    r"_(?:\w*LIB(?:RARY|RARIES)?S?|\w*PATHS?|DIR|FILES?|HOME|ROOT|PLUGINS?|TOOLS?|LAYERS?|PRELOAD|INJECTION\d*"
    r"|DRIVERS?|ICD|MODULES?|CC|CXX|COMPILER|COMMAND|CMD|EXE|PIPE)(?:_|$)"
)
_WORD_VARIABLES = (
    "CUDA_MODULE_LOADING", "JAX_PLATFORMS", "MIOPEN_FIND_MODE", "ONEAPI_DEVICE_SELECTOR", "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF",
)  # fmt: skip
"""These take words, none of which names a file."""


def leaves(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield each value with the keys that lead to it. Positions in lists are left out."""
    if len(keys) > 12:
        raise DataError(f"`{keys[0]}` is nested too deeply")
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from leaves(inner, (*keys, key))
    elif isinstance(value, list) and value:
        for inner in value:
            yield from leaves(inner, keys)
    else:
        yield keys, value


def check_tables(tables: Tables, bundled: Tables) -> None:
    """Raise DataError for a key or a value that is not allowed in the top-level tables, or a part of them."""
    bundled_values = set()
    bundled_variables = set()
    for keys, value in leaves(bundled):
        if isinstance(value, str):
            bundled_values.add((keys, value))
            if "env" in keys:
                bundled_variables.add((keys[-1], value))

    for keys, value in leaves(tables):
        _check_keys(keys)
        if not isinstance(value, str) or (keys, value) in bundled_values:
            continue
        if "env" not in keys:
            _check_value(keys, value)
        elif (keys[-1], value) not in bundled_variables:
            _check_variable(keys[-1], value)


def _check_keys(keys: Keys) -> None:
    parent = None
    for key in keys:
        rule = _INDEX if parent == "other_indexes" else _KEY
        if not rule.allows(key):
            raise DataError(f"the key {key[:100]!r} is not {rule.description}")
        parent = key


def _check_value(keys: Keys, value: str) -> None:
    rule = _rule(keys)
    if not rule.allows(value):
        raise DataError(f"`{'.'.join(keys)}` is {value[:100]!r}, which is not {rule.description}")
    if _key_is_package(keys) and not _is_package(keys[-1]):
        raise DataError(f"{keys[-1]!r} in `{'.'.join(keys[:-1])}` is not a package's name")


def _check_variable(name: str, value: str) -> None:
    if not overlay_may_set(name, value):
        raise DataError(
            f"it sets {name}={value!r}; data may only set the switches of GPU libraries, "
            "never a variable that could load code"
        )


def check_downloaded_variables(tables: Tables) -> None:
    """Raise DataError if a whole database, which is not the user's own work, sets a variable that it may not."""
    for keys, value in leaves(tables):
        if "env" in keys[:-1] and not may_set(keys[-1], str(value)):
            raise DataError(
                f"it sets {keys[-1]}={value!r}; downloaded data may only set the switches that gpudoctor knows"
            )


def check_remedies(tables: Tables, bundled: Tables) -> None:
    """Raise DataError for a runnable command that did not come with gpudoctor: `gpudoctor fix` would run it."""
    for name, remedy in tables["remedy"].items():
        if not remedy.get("runnable"):
            continue
        bundled_remedy = bundled["remedy"].get(name, {})
        allowed = bundled_remedy["commands"] if bundled_remedy.get("runnable") else {}
        for system, command in remedy["commands"].items():
            is_only_advice = system == "other"
            if not is_only_advice and allowed.get(system) != command:
                raise DataError(
                    f"it would make `gpudoctor fix` run {command[:100]!r}; data can never run a command, "
                    f"so `remedy.{name}` needs `runnable = false`"
                )


def check_subdirectories(directory: Path, bundled: Path) -> None:
    """Check the files in subdirectories, and raise DataError.

    Their text is only shown or searched for, except for the packages that `run` installs.
    """
    for path in sorted(directory.glob("*/**/*.toml")):
        name = path.relative_to(directory).as_posix()
        original = bundled / name
        is_copy = original != path and original.is_file() and original.read_bytes() == path.read_bytes()
        if is_copy:
            continue
        try:
            _check_file(path)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None


def check_addons(addons: Addons, bundled: Addons, preload_sets: Collection[str]) -> None:
    """Raise DataError unless the add-ons name only packages, version bounds and the bundled addresses.

    An address is compared whole, with its publisher: on a host such as GitHub, anybody can have a page.
    """
    places = {(source.url, source.publisher) for addon in bundled.addon for source in addon.source}
    for addon in addons.addon:
        for source in addon.source:
            if (source.url, source.publisher) not in places:
                raise DataError(
                    f"{addon.name} would come from {source.url[:100]!r}; only a new release can add an address"
                )
    check_addon_values(addons, preload_sets)


def check_addon_values(addons: Addons, preload_sets: Collection[str]) -> None:
    """Raise DataError for a value of an add-on that has the wrong form, or refers to something undefined."""
    names = {addon.name for addon in addons.addon}
    for requirement in _addon_requirements(addons):
        _require(_REQUIREMENT, requirement)
    for addon in addons.addon:
        if not addon.source:
            raise DataError(f"{addon.name} has no source")
        for source in addon.source:
            if source.url:
                _require(_INDEX, source.url.replace("{suffix}", "x").replace("{torch}", "1"))
            if any(_needs_others(addons, name) for name in source.needs):  # so there is no cycle
                raise DataError(f"{addon.name} needs an add-on that needs one itself")
            unknown = {*source.needs} - names | {*source.preload} - {*preload_sets}
            unknown |= {*source.claim.sources} - addons.sources.keys()
            if unknown:
                raise DataError(f"{addon.name} refers to {min(unknown)[:100]!r}, which is not defined")
            _check_addon_bounds(addon, source)


def _needs_others(addons: Addons, name: str) -> bool:
    addon = addons.find(name)
    return addon is not None and any(source.needs for source in addon.source)


def _check_addon_bounds(addon: Addon, source: AddonSource) -> None:
    bounds = (source.torch, source.runtime, source.known_torch, source.known_runtime, source.version)
    for bound in (*bounds, *addon.version_by_torch.values()):
        _require(_SPECIFIER, bound)


def _require(rule: "_Rule", value: str) -> None:
    if not rule.allows(value):
        raise DataError(f"{value[:100]!r} is not {rule.description}")


def _addon_requirements(addons: Addons) -> Iterator[str]:
    yield from addons.build_requires
    for addon in addons.addon:
        yield from (addon.name, *addon.declares)
        for source in addon.source:
            yield from (source.package or addon.name, *source.requires)


def _check_file(path: Path) -> None:
    for keys, value in leaves(read_file(path)):
        for key in keys:
            _check_text(key)
        if isinstance(value, str):
            _check_text(value)
        if _installed_by_run(path, keys, value) and not _is_package(value.lstrip("_")):
            raise DataError(f"`{'.'.join(keys)}` is {value[:100]!r}, which is not a package's name")


def _check_text(text: str) -> None:
    if strip_escapes(text) != text:
        raise DataError(f"{text[:100]!r} holds control characters")
    if _count_expansions(text) > _MAX_EXPANSIONS:
        raise DataError(f"{text[:100]!r} has too many choices")


def may_set(name: str, value: str) -> bool:
    """Tell whether downloaded data may set an environment variable to this value."""
    if name in _WORD_VARIABLES:
        return _matches(r"\w[\w:,.]*", value)
    return name in _KNOWN_SWITCHES and _is_number_or_truth_value(value)


def overlay_may_set(name: str, value: str) -> bool:
    """Tell whether one of the user's overlays may set an environment variable to this value."""
    if may_set(name, value):
        return True
    belongs_to_gpu_library = _matches(r"[A-Z0-9_]+", name) and name.startswith(_SWITCH_PREFIXES)
    is_dangerous = _LOADS_CODE.search(name) or _REMOVES_PROTECTION.search(name)
    return belongs_to_gpu_library and not is_dangerous and _is_number_or_truth_value(value)


def _is_number_or_truth_value(text: str) -> bool:
    return _matches(r"-?\d[\d.,]*|(?i:true|false|on|off)", text)


def hosts(tables: Tables) -> set[str]:
    """Return the hosts of the indexes that the tables name. A port makes another host."""
    urls = []
    for keys, value in leaves(tables):
        if keys[-1:] == ("index",):
            urls.append(value)
        if keys[-2:-1] == ("other_indexes",):
            urls.append(keys[-1])
    return {urlsplit(url).netloc.lower() for url in urls}


def packages(tables: Tables, directory: Path) -> set[str]:
    """Return the packages that the data can make an install or a run download. A package is code."""
    names = set()
    for keys, value in leaves(tables):
        if _key_is_package(keys):
            names.add(keys[-1])
        if isinstance(value, str) and keys[0] != "overlap" and _rule(keys) in _DOWNLOADED:
            names.add(re.split(r"[\[<>=!~ ]", value)[0])
    for path in directory.glob("run/*.toml"):
        for keys, value in leaves(read_file(path)):
            if _installed_by_run(path, keys, value):
                names.add(value)
    for requirement in _addon_requirements(read_addons(directory / "addons")):
        names.add(re.split(r"[\[<>=!~ ]", requirement)[0])
    return set(map(canonicalize_name, names))


def _installed_by_run(path: Path, keys: Keys, value: object) -> bool:
    return path.parent.name == "run" and isinstance(value, str) and keys[0] in ("same_name", "other_name")


def _key_is_package(keys: Keys) -> bool:
    return keys[-2:-1] in (("releases",), ("companions",), ("families",))


def _count_expansions(pattern: str) -> int:
    """Count the strings that a pattern's `{a|b}` choices expand to."""
    count = 1
    for choice in re.findall(r"\{([^{}]*)\}", pattern):
        count *= choice.count("|") + 1
    return count


def _matches(pattern: str, text: str) -> bool:
    return len(text) <= 200 and re.fullmatch(pattern, text, re.ASCII) is not None


def _is_prose(text: str) -> bool:
    return len(text) <= 2000 and all(character.isprintable() or character == "\xa0" for character in text)


def _is_title(text: str) -> bool:
    return _is_prose(text) and not re.search(r"[{}]", text.replace("{runtime}", ""))


def _is_package(text: str) -> bool:
    """Tell whether this is a package's name. pip and uv take a name that ends like an archive for a file."""
    return _matches(_NAME, text) and not text.lower().endswith(_ARCHIVE_SUFFIXES)


def _is_bound(text: str) -> bool:
    try:
        return _matches(_BOUNDS, text) and SpecifierSet(text) is not None
    except InvalidSpecifier:
        return False


def _is_version(text: str) -> bool:
    try:
        return _matches(r"\d[\w.]*", text) and Version(text) is not None
    except InvalidVersion:
        return False


def _is_requirement(text: str) -> bool:
    found = re.fullmatch(r"([\w.-]+)(?:\[\w[\w,-]*\])?(.*)", text, re.ASCII)
    return found is not None and _is_package(found[1]) and _is_bound(found[2])


def _is_vendors_requirement(text: str) -> bool:
    return _is_requirement(text.replace("{release}", "1").replace("{devices}", "x"))


def _is_index(text: str) -> bool:
    found = re.fullmatch(r"(https?)://([a-z0-9][a-z0-9.-]*)(:\d{1,5})?(/[\w.+~-]*)*", text, re.ASCII)
    return found is not None and (found[1] == "https" or found[2] in _LOOPBACK) and "/.." not in text


def _is_inner_path(text: str) -> bool:
    return _matches(r"\w[\w.*/-]*", text) and ".." not in text and "**" not in text


class _Rule(NamedTuple):
    allows: Callable[[str], bool]
    description: str


_PROSE = _Rule(_is_prose, "one line of plain text")
_PACKAGE = _Rule(_is_package, "a package's name")
_REQUIREMENT = _Rule(
    _is_requirement,
    "a package's name with a version (URLs, paths and options are refused)",
)
_DEVICE_PACKAGE = _Rule(lambda text: _is_package(text.replace("{arch}", "x")), "a package's name")
_VENDORS_REQUIREMENT = _Rule(_is_vendors_requirement, _REQUIREMENT.description)
_DOWNLOADED = (_PACKAGE, _REQUIREMENT, _DEVICE_PACKAGE, _VENDORS_REQUIREMENT)
_KEY = _Rule(lambda text: _matches(_WORD, text), "a plain word")
_INDEX = _Rule(_is_index, "an https URL in lower case, without a login or a query")
_PATH = _Rule(_is_inner_path, "a path inside site-packages")
_FIXED = _Rule(
    lambda text: False,
    "what gpudoctor came with; only a new release can change code that is loaded",
)
_SPECIFIER = _Rule(_is_bound, "a version bound such as >=2.9,<2.11")
_VERSION = _Rule(_is_version, "a version")
_PATTERN = _Rule(lambda text: _matches(r"[\w*?\[][\w.*?\[\]!-]*", text), "a name or a pattern of names")
_FAMILY = _Rule(lambda text: _matches(r"\w{3}[\w.*?-]*", text), "a name, or a pattern that begins with one")
_DEFAULT = _Rule(lambda text: _matches(_WORD, text) or _is_bound(text), "a plain word or a version bound")

_BY_PAIR: dict[Keys, _Rule] = {
    ("library", "package"): _FAMILY,
    ("sign", "package"): _FAMILY,
    ("sign", "text"): _FIXED,
    ("front_end", "name"): _PACKAGE,
}
_BY_PARENT: dict[str, _Rule] = {
    "other_indexes": _FAMILY,
    "preload_sets": _FIXED,
    "sources": _PROSE,
    "commands": _PROSE,
    "releases": _VERSION,
    "companions": _VERSION,
    "pypi": _SPECIFIER,
    "system": _SPECIFIER,
    "packages": _DEVICE_PACKAGE,
    "families": _PATTERN,
}
_BY_KEY: dict[str, _Rule] = {
    **dict.fromkeys(("text", "why", "generation", "risk", "products", "usage", "no_route"), _PROSE),
    **dict.fromkeys(("release", "python", "numpy", "numbered_as_runtime", "breaks_torch"), _SPECIFIER),
    **dict.fromkeys(("tied_to_torch", "tied_to_minor"), _SPECIFIER),
    **dict.fromkeys(("requires", "older"), _REQUIREMENT),
    **dict.fromkeys(("packages", "package"), _PACKAGE),
    **dict.fromkeys(("archs", "beside", "lines", "frameworks", "other_packages"), _PATTERN),
    **dict.fromkeys(("vendor_only", "stack_packages", "runtime_packages", "plugins", "in_step"), _FAMILY),
    **dict.fromkeys(("file", "files", "build_record"), _PATH),
    **dict.fromkeys(("module", "payload", "variable", "cmake"), _FIXED),
    "vendor_packages": _DEVICE_PACKAGE,
    "vendor_requires": _VENDORS_REQUIREMENT,
    "title": _Rule(_is_title, "one line of plain text, with no braces but {runtime}"),
    "local": _Rule(lambda text: _matches(r"[\w.*]*", text), "a version's suffix"),
    "index": _INDEX,
    "stable_index": _INDEX,
}


def _rule(keys: Keys) -> _Rule:
    """Return the most specific rule for the value under these keys."""
    parent = keys[-2] if len(keys) > 1 else ""
    return _BY_PAIR.get(keys[-2:]) or _BY_PARENT.get(parent) or _BY_KEY.get(keys[-1], _DEFAULT)
