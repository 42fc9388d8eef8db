"""The operating system, NVIDIA's driver and the variables that a paste shows."""

import re

from gpudoctor.model.machine import Nvidia, Os, System

_STATED = (
    r"(?i:\b(?:OS|platform|operating system|system)\W{1,24}(?:Microsoft )?|\b(?:on|using|running|under) )"
)
_DISTRIBUTIONS = {
    "Ubuntu": ("ubuntu", "debian"),
    "Linux Mint": ("linuxmint", "ubuntu", "debian"),
    "Pop!_OS": ("pop", "ubuntu", "debian"),
    "Debian": ("debian",),
    "Fedora": ("fedora",),
    "Arch Linux": ("arch",),
    "Manjaro": ("manjaro", "arch"),
    "CachyOS": ("cachyos", "arch"),
    "openSUSE": ("opensuse", "suse"),
}
_DISTRIBUTION = re.compile(f"{_STATED}({'|'.join(_DISTRIBUTIONS)})")
_RELEASE = re.compile(
    rf"{_STATED}(?:{'|'.join(_DISTRIBUTIONS)})(?: GNU/Linux| Linux| Leap)? (\d\d(?:\.\d\d?)?)\b"
)

# In this order: a paste from WSL also names Windows and Linux, and one from Git Bash has Unix paths.
_SYSTEMS: dict[Os, re.Pattern[str]] = {
    "wsl": re.compile(
        r"microsoft-standard|WSL environment detected|/usr/lib/wsl/drivers|/usr/lib/wsl/lib/lib"
        r"|(?i:\b(?:I'm on|I am on|in|inside|under my|OS\W{1,9}(?:\w{1,12}\W{1,3}){0,4}?) ?WSL ?2\b)"
    ),
    "windows": re.compile(
        r"\\site-packages\\|\[WinError |Windows fatal exception|\\AppData\\|\b[A-Z]:\\{1,2}\w|MSC v\.\d|\bWDDM\b"
        r"|DLL load failed|\bpywin32\b|Win32_VideoController|Platform: Windows|\bOS\W{1,24}(?:Microsoft )?Windows"
        r"|(?m:^)Windows 1[01]\b|(?i:\b(?:on|using|running|with|,) ?Win(?:dows)? ?1[01]\b)"
    ),
    "macos": re.compile(
        r"-darwin\.so|/opt/homebrew/|/Library/Frameworks/|/Applications/\w|\.dylib\b|Chipset Model:|Device: mps"
        r"""|(?:Platform|OS)\W{1,24}(?:Darwin|macOS)|(?:^|["' ])/Users/\w|\bMacBook\b|\bMac (?:mini|Studio)\b"""
    ),
    "linux": re.compile(
        r"/lib(?:64)?/python3\.\d{1,2}/|-linux-gnu|(?:Platform|OS)\W{1,24}Linux|Kernel driver in use|ROCk module"
        f"|{_DISTRIBUTION.pattern}"
    ),
}
_CONTAINER = re.compile(
    r"root@[0-9a-f]{12}:|failed to solve|docker (?:run|compose|build)|podman run|start this container"
    r"""|["' ]/(?:usr/src/)?app/|\b(?:[Ii]nside|[Ii]n) (?:the|a|my) (?:[Dd]ocker )?container\b"""
)
_ARM = re.compile(r"-aarch64-linux-gnu|Linux-[\w.-]{1,60}-aarch64|OS *: .{1,60}\(aarch64\)")
_GLIBC = re.compile(r"(?:Libc version *: glibc-|with-glibc)(\d\.\d{1,2})")
_MACOS = re.compile(r"(?:OS *: macOS |platform *: macOS-|ProductVersion:\s{1,9})(\d\d\.\d{1,2})")

_DRIVER = re.compile(
    r"(?:(?:driver|KMD)(?: version)?\W{1,70}|NVIDIA-SMI )([3-9]\d\d\.\d{2,3}(?:\.\d\d)?)\b", re.IGNORECASE
)
_DRIVER_CUDA = re.compile(r"(?:Driver|KMD) Version: [\d.]{6,10} {1,20}CUDA (?:UMD )?Version: (\d\d\.\d)")

_NAME = (
    r"(HSA_OVERRIDE_GFX_VERSION|(?:CUDA|HIP|ROCR|NVIDIA)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
    r"|ONEAPI_DEVICE_SELECTOR|LD_LIBRARY_PATH|LD_PRELOAD)"
)
_VALUE = r"""["']?((?:[\w.,:/+*-]{0,999}[\w/*])?)"""
# As a shell, a script or a person states it, and not as a message advises it.
_ASSIGNMENTS = (
    re.compile(
        r"""(?:^|[$#>] |\s-e |Environment="?|\bI (?:have |also )?(?:set|use|exported|have) )"""
        rf"(?:export |set |\$env:|\w{{1,40}}=\S{{1,40}} ){{0,4}}{_NAME} ?= ?{_VALUE}(?![\w$`<])",
        re.MULTILINE,
    ),
    re.compile(rf"""os\.environ\[["']{_NAME}["']\] ?= ?(?=["']){_VALUE}"""),
    # ollama lists its variables as NAME:VALUE, and those that are not set as NAME: alone.
    re.compile(rf"[\[ ]{_NAME}:([\w.,-]{{1,200}})"),
)


def operating_system(text: str) -> Os | None:
    """Return the system that the paste comes from, if it shows."""
    for os, signs in _SYSTEMS.items():
        if signs.search(text):
            return os
    return None


def read(text: str, os: Os) -> System:
    """Return what the paste says about the operating system."""
    return System(
        os=os,
        cpu="aarch64" if _ARM.search(text) else "x86_64",
        families=_DISTRIBUTIONS.get(first_group(_DISTRIBUTION, text) or "", ()),
        release=first_group(_RELEASE, text),
        glibc=first_group(_GLIBC, text),
        macos=first_group(_MACOS, text),
        container="Docker or similar" if _CONTAINER.search(text) else None,
    )


def nvidia_driver(text: str) -> Nvidia:
    """Return the driver that nvidia-smi, collect_env or the writer reports."""
    return Nvidia(driver=first_group(_DRIVER, text), cuda=first_group(_DRIVER_CUDA, text))


def variables(text: str) -> dict[str, str]:
    """Return the variables that bear on GPUs and that the paste shows to be set."""
    found: dict[str, str] = {}
    for pattern in _ASSIGNMENTS:
        found.update(pattern.findall(text))
    return found


def first_group(pattern: re.Pattern[str], text: str) -> str | None:
    """Return the first group of the pattern's first match."""
    found = pattern.search(text)
    return found[1] if found else None
