"""Runs in the user's Python, however old, and says what and where it is."""

import os
import site
import sys
import sysconfig


def cpu():  # type: () -> str
    """Return what this interpreter was built for. On Windows `platform` would name the real processor."""
    if sys.platform == "win32":
        name = sysconfig.get_platform().partition("-")[2] or "x86"
    else:
        name = os.uname()[4]
    if sys.maxsize > 2**32:
        return name
    if name.startswith("a"):
        return "32-bit Arm"
    return "32-bit x86"


def site_packages(virtual):  # type: (bool) -> str
    """Return where pip installs. Before Python 3.10, Debian's `sysconfig` names a directory that is not used."""
    if not virtual and hasattr(site, "getsitepackages"):
        for directory in site.getsitepackages()[:1]:
            if directory.endswith("dist-packages"):
                return directory
    return sysconfig.get_path("purelib")


if __name__ == "__main__":
    is_virtual = getattr(sys, "real_prefix", getattr(sys, "base_prefix", sys.prefix)) != sys.prefix
    answer = {
        "version": ".".join(map(str, sys.version_info[:3])),
        "implementation": getattr(getattr(sys, "implementation", None), "name", "cpython"),
        "abi_flags": getattr(sys, "abiflags", ""),
        "cpu": cpu(),
        "executable": sys.executable,
        "prefix": sys.prefix,
        "virtual": is_virtual,
        "site_packages": site_packages(is_virtual),
        "stdlib": sysconfig.get_path("stdlib"),
        "uses_site": not sys.flags.no_site,
        "path": [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))],
    }
    os.write(1, ("\n@gpudoctor " + repr(answer) + "\n").encode())
    os._exit(0)
