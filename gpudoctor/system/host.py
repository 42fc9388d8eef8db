"""Facts about the computer that gpudoctor itself runs on."""

import functools
import os
import platform
import re
import sys
from pathlib import Path

from gpudoctor.system import files, process
from gpudoctor.system.process import CHILD_DEADLINE_S

_NOTEBOOK_VARIABLES = {
    "KAGGLE_KERNEL_RUN_TYPE": "Kaggle",  # first, because its image is built on Colab's
    "COLAB_RELEASE_TAG": "Colab",
    "COLAB_GPU": "Colab",
    "JPY_PARENT_PID": "Jupyter",
}
HOSTED_NOTEBOOKS = ("Kaggle", "Colab")
"""Their machines are containers, which are thrown away with the session."""


def user_environment() -> dict[str, str]:
    """Return the variables as the user set them, even if gpudoctor's own environment has the hook."""
    original = getattr(sys.modules.get("_gpudoctor"), "ORIGINAL", {})
    return {name: value for name, value in {**os.environ, **original}.items() if value is not None}


def notebook() -> str | None:
    """Return the kind of notebook whose cell started gpudoctor, or None."""
    for variable, name in _NOTEBOOK_VARIABLES.items():
        if variable in os.environ:
            return name
    return None


def boot_id() -> str:
    """Return a string that stays the same until the machine restarts."""
    if sys.platform == "win32":
        from gpudoctor.system.win32.boot import boot_time

        return boot_time()
    if sys.platform == "darwin":
        return sysctl().get("kern.bootsessionuuid", "")
    return files.read(Path("/proc/sys/kernel/random/boot_id"))


def wheel_cpu() -> str:
    """Return this machine's `System.cpu`, whatever gpudoctor's own Python is built for."""
    if sys.platform == "darwin":
        return mac_cpu()
    if sys.platform == "win32":
        return "x86_64"
    return platform.machine()


_SYSCTL_NAMES = (
    "kern.osproductversion", "kern.osrelease", "kern.bootsessionuuid", "hw.memsize", "hw.optional.arm64",
    "sysctl.proc_translated", "machdep.cpu.brand_string",
)  # fmt: skip


@functools.cache
def sysctl(root: Path = Path("/")) -> dict[str, str]:
    """Return facts about a Mac from the sysctl program. An old Python sees every macOS since 11 as 10.16."""
    command: list[str | Path] = [root / "usr/sbin/sysctl", "-i", *_SYSCTL_NAMES]
    try:
        finished = process.run(command, timeout=CHILD_DEADLINE_S, env={})
    except OSError:
        return {}
    return dict(re.findall(r"^([\w.]+): (.*\S)", finished.output, re.MULTILINE))


def mac_cpu(root: Path = Path("/")) -> str:
    """Return a Mac's real processor. Under Rosetta, `platform.machine()` says x86_64."""
    facts = sysctl(root)
    if facts.get("hw.optional.arm64") == "1" or facts.get("sysctl.proc_translated") == "1":
        return "aarch64"
    return "x86_64"
