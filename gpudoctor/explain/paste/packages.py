"""The Python and the packages that a paste shows: in a listing, a start-up line or prose."""

import fnmatch
import re

from packaging.utils import canonicalize_name

from gpudoctor.catalog import Catalog
from gpudoctor.explain.paste.system import first_group
from gpudoctor.model.machine import Backend, InstalledFramework, InstalledTorch, Os, Python
from gpudoctor.model.versions import series

_VERSION = r"\d{1,4}\.\d{1,4}(?:[\w.+]{0,50}\w)?"
LISTED = re.compile(
    rf"^(?:\[pip3?\] |\[conda\] )?([A-Za-z][\w.-]{{1,60}})(?:==| {{1,60}})({_VERSION})"
    r"(?: {2,60}\w{1,60} {2,60}[\w-]{1,30})? {0,60}$",
    re.MULTILINE,
)
"""A line of pip list, pip freeze, conda list or collect_env."""
_NAMES = (
    "torch(?:vision|audio|codec|ao)?|pytorch|xformers|bitsandbytes|flash[-_]attn|ctranslate2|vllm|numpy|jax(?:lib)?"
    "|tensorflow|onnxruntime(?:-[a-z]{3,9})?|triton(?:-windows)?|transformers"
)
# A version that is required, or that something was built for, is not the installed one.
_NOT_INSTALLED = re.compile(
    r"(?:requir\w*|need\w*|built|compiled|install|Collecting|Downloading|cached|found for|depends|because|least"
    r"|upgrade|expected|work with|since|from|removed|only|in)\b[^,;(]{0,60}$",
    re.IGNORECASE,
)
_MENTIONED = re.compile(
    rf"(?<![\w/\\.-])({_NAMES})(?:\.__version__| version)?(?: {{0,30}}: ?|==|[ =-])v?({_VERSION})(?![\w.]|-cp| or )",
    re.IGNORECASE,
)
_YOU_HAVE = re.compile(rf"PyTorch {_VERSION} with CUDA \w{{1,5}} \(you have ({_VERSION})\)")
_PRINTED = re.compile(rf"torch\.__version__\)?\n(?:Out\[\d{{1,4}}\]: )?'?({_VERSION})")
_BUILD_TAG = re.compile(r"\+(?:(cpu|xpu)|cu(\d\d)(\d)|rocm(?:sdk)?(\d{1,2}\.\d{1,2})?)")
_BUILT_WITH_CUDA = re.compile(r"CUDA used to build PyTorch {0,9}: (\d\d\.\d)")
_BUILT_WITH_ROCM = re.compile(r"ROCM used to build PyTorch {0,9}: (\d{1,2}\.\d{1,2})")
_PYTHON = re.compile(
    r"(?:Python(?: version)?(?: {0,30}: |[ -])|/lib(?:64)?/python)(3\.\d{1,2}(?:\.\d{1,2})?)\b"
)
_PIP_LIST = re.compile(r"^Package {1,80}Version", re.MULTILINE)


def read(text: str, os: Os, catalog: Catalog) -> Python:
    """Return the environment that the paste shows. Its version is empty if the paste gives none."""
    packages = {}
    for name, version in LISTED.findall(text):
        packages[_distribution(name)] = version
    for name, version in _mentions(text).items():
        if "+" not in packages.get(name, ""):  # a listing may leave out the build
            packages[name] = version
    return Python(
        first_group(_PYTHON, text) or "",
        packages=packages,
        torch=_torch(packages, text, os),
        frameworks=_frameworks(packages, catalog),
    )


def _distribution(name: str) -> str:
    name = canonicalize_name(name)
    return "torch" if name == "pytorch" else name


def _mentions(text: str) -> dict[str, str]:
    """Return the versions that start-up lines and sentences give for well-known packages."""
    versions: dict[str, str] = {}
    for found in _MENTIONED.finditer(text):
        before = text[max(found.start() - 80, 0) : found.start()].rpartition("\n")[2]
        name = _distribution(found[1])
        is_first_with_a_build = "+" in found[2] and "+" not in versions.get(name, "")
        if not _NOT_INSTALLED.search(before) and (name not in versions or is_first_with_a_build):
            versions[name] = found[2]
    installed_torch = first_group(_YOU_HAVE, text) or first_group(_PRINTED, text)
    if installed_torch:
        versions["torch"] = installed_torch
    return versions


def _torch(packages: dict[str, str], text: str, os: Os) -> InstalledTorch | None:
    """Return the installed torch, if the paste shows which build it is."""
    version = packages.get("torch")
    if version is None:
        return None
    build = _build_by_tag(version) or _build_by_context(packages, text, os)
    if build is None:
        return None
    backend, runtime = build
    if backend == "cpu" and "torch-directml" in packages:
        backend = "directml"
    if backend == "cpu" and "torchvulkan" in packages:
        backend = "vulkan"
    return InstalledTorch(version, backend, runtime)


def _build_by_tag(version: str) -> tuple[Backend, str | None] | None:
    tag = _BUILD_TAG.search(version)
    if tag is None:
        return None
    plain, cuda_major, cuda_minor, rocm = tag.groups()
    if plain == "cpu":
        return "cpu", None
    if plain == "xpu":
        return "xpu", None
    if cuda_major:
        return "cuda", f"{cuda_major}.{cuda_minor}"
    return "rocm", rocm


def _build_by_context(packages: dict[str, str], text: str, os: Os) -> tuple[Backend, str | None] | None:
    cuda = first_group(_BUILT_WITH_CUDA, text)
    rocm = first_group(_BUILT_WITH_ROCM, text)
    if rocm:
        return "rocm", rocm
    if cuda:
        return "cuda", cuda
    if os == "macos":
        return "mps", None
    if "CUDA used to build PyTorch: None" in text:
        return "cpu", None
    runtime_wheels = fnmatch.filter(packages, "nvidia-cuda-runtime*")
    if len(runtime_wheels) == 1 and os != "windows":
        return "cuda", series(packages[runtime_wheels[0]])
    # pip lists a GPU build for Windows with its tag, unless conda installed it.
    if os == "windows" and _PIP_LIST.search(text) and "conda" not in text:
        return "cpu", None
    return None


def _frameworks(packages: dict[str, str], catalog: Catalog) -> dict[str, InstalledFramework]:
    """Return the other frameworks whose build shows in the names of their packages."""
    installed = {}
    for framework in catalog.db.framework:
        present = [name for name in framework.packages if name in packages]
        if not present:
            continue
        for sign in framework.sign:
            if sign.package and not sign.file and fnmatch.filter(packages, sign.package):
                name = present[0]
                installed[framework.name] = InstalledFramework(
                    name, packages[name], sign.backend, sign.runtime
                )
                break
    return installed
