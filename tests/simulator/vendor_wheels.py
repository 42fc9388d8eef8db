"""Makes packages with the names and dependencies of the vendors' own, and no code."""

import base64
import hashlib
import io
import re
import tarfile
import zipfile
from collections import defaultdict
from pathlib import Path

# Each AMD target, and the family whose package holds its attention kernels.
FAMILIES = {
    "gfx1012": "",
    "gfx1030": "",
    "gfx1031": "",
    "gfx1036": "",
    "gfx1100": "gfx110x",
    "gfx1101": "gfx110x",
    "gfx1151": "gfx115x",
    "gfx1153": "gfx115x",
    "gfx1200": "gfx12-0",
    "gfx1201": "gfx12-0",
}
DEVICE_EXTRAS = [f"device-{arch}" for arch in FAMILIES]
FILES: dict[tuple[str, str], dict[str, bytes]] = defaultdict(dict)
"""By index and package, the content of each file."""


def add_wheel(index, name, version, requires=(), extras=(), files=None):
    """Add a wheel that holds an empty module and the given files."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Provides-Extra: {extra}" for extra in extras]
    fields += [f"Requires-Dist: {need}" for need in requires]
    files = {f"{module}/__init__.py": f"__version__ = {version!r}\n", **(files or {})}
    files[f"{info}/METADATA"] = "\n".join(fields) + "\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = ""
    for path, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        record += f"{path},sha256={digest},{len(text.encode())}\n"
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in {**files, f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    FILES[index, name][f"{module}-{version}-py3-none-any.whl"] = packed.getvalue()


def add_rocm_sdk(index, version):
    """Add ROCm's packages. `rocm` is an sdist, whose dependencies are known only once it is built."""
    extras = {"libraries": [f"rocm-sdk-libraries=={version}"]}
    extras |= {f"device-{arch}": [f"rocm-sdk-device-{arch}=={version}"] for arch in FAMILIES}
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n',
        "setup.py": f"import setuptools\nsetuptools.setup(name='rocm', version={version!r}, py_modules=[],"
        f" install_requires=['rocm-sdk-core=={version}'], extras_require={extras!r})\n",
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"rocm-{version}/{path}")
            entry.size = len(text)
            entry.mtime = 1790000000
            archive.addfile(entry, io.BytesIO(text.encode()))
    FILES[index, "rocm"].setdefault(f"rocm-{version}.tar.gz", packed.getvalue())
    for part in ("core", "libraries", *DEVICE_EXTRAS):
        add_wheel(index, f"rocm-sdk-{part}", version)


def add_device_packages(index, package, version, sdk):
    """Add the packages that hold a package's kernels, one for each target, and return their requirements."""
    requires = []
    for arch, family in FAMILIES.items():
        for target in filter(None, (arch, family if package == "torch" else "")):
            name = f"amd-{package}-device-{target}"
            add_wheel(index, name, version, [f"rocm-sdk-device-{arch}=={sdk}"] if target == arch else [])
            requires.append(f'{name}=={version}; extra == "device-{arch}"')
    return requires


def add_build(index, suffix, torch, torchvision, torchaudio, triton, vendor_packages):
    """Add one row of vendor_builds.tsv: torch, its companions, and what they need from the vendor."""
    per_device = index.startswith("/rocm")
    sdk = ".".join([*suffix.removeprefix("rocm").split("."), "0"][:3])
    extras = DEVICE_EXTRAS if per_device else []
    requires = ["filelock"]
    for name in vendor_packages.split(","):
        if "triton" in name:
            version = f"{triton}+{suffix}" if per_device else triton
            add_wheel(index, name, version)
            requires.append(f"{name}=={version}")
        elif name == "rocm":
            add_rocm_sdk(index, sdk)
            requires.append(f"rocm[libraries]=={sdk}")
    cuda = f"{suffix[2:-1]}.{suffix[-1]}" if re.fullmatch(r"cu\d+", suffix) else None
    if cuda:
        requires += [f"triton=={triton}", f"nvidia-cudnn-cu{cuda[:2]}"]
    vision_requires = ["numpy", "torch>=2.14" if torchvision == "0.29.2" else f"torch=={torch}"]
    audio_requires = [] if torchaudio.startswith("2.11") else [f"torch=={torch}"]
    if per_device:
        requires += add_device_packages(index, "torch", f"{torch}+{suffix}", sdk)
        vision_requires += add_device_packages(index, "torchvision", f"{torchvision}+{suffix}", sdk)
    hip = sdk if suffix.startswith("rocm") else None
    xpu = "20250301" if suffix == "xpu" else None
    version_py = f"__version__ = '{torch}+{suffix}'\ncuda = {cuda!r}\nhip = {hip!r}\nxpu = {xpu!r}\n"
    add_wheel(index, "torch", f"{torch}+{suffix}", requires, extras, {"torch/version.py": version_py})
    add_wheel(index, "torchvision", f"{torchvision}+{suffix}", vision_requires, extras)
    add_wheel(index, "torchaudio", f"{torchaudio}+{suffix}", audio_requires)


def add_ordinary_packages(tritons, wheels):
    """Add what PyPI would serve. `wheels` is a directory with a setuptools wheel, to build `rocm` with."""
    for name in ("filelock", "tqdm", "nvidia-cudnn-cu11", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"):
        add_wheel("/simple", name, "9.10.2")
    for version in tritons:
        add_wheel("/simple", "triton", version)
    add_wheel("/simple", "numpy", "2.4.0")
    add_wheel("/simple", "needs-numpy", "1.0", ["numpy"])
    if wheels is None:
        return
    for wheel in Path(wheels).glob("setuptools-*.whl"):
        FILES["/simple", "setuptools"][wheel.name] = wheel.read_bytes()
