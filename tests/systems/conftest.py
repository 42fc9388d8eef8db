"""Windows' own Python under Wine. It needs Debian's wine64, xvfb and binutils, and micromamba."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[2]
WINE = shutil.which("wine64", path=f"{os.environ.get('PATH', '')}:/usr/lib/wine") or shutil.which("wine")
DEPENDENCIES = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    def __init__(self, folder, display):
        self.folder, self.base = folder, folder / "python/python.exe"
        self.variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "DISPLAY": display,
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",  # their dialogue boxes would wait for ever
            "WINEPATH": windows_path(folder / "python/Library/bin"),
        }

    def start(self, *command, cwd=None, env=None, **streams):
        """Wine's Python fails to start unless each standard stream is a pipe or a terminal."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        variables = self.variables | (env or {})
        return subprocess.Popen(
            [WINE, *command], cwd=cwd, env=variables, text=True, errors="replace", **streams
        )

    def run(self, *command, **options):
        with self.start(*command, **options) as child:
            try:
                stdout, stderr = child.communicate(timeout=500)
            finally:
                child.kill()
        return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)

    def evaluate(self, code, *arguments, **options):
        """The JSON that some code prints."""
        done = self.run(self.base, "-c", code, *arguments, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def gpudoctor(self, *arguments, **options):
        return self.run(self.base, "-m", "gpudoctor", *arguments, **options)

    def register(self, key, **values):
        for name, value in values.items():
            kind = "REG_DWORD" if isinstance(value, int) else "REG_SZ"
            assert self.run("reg", "add", key, "/f", "/v", name, "/t", kind, "/d", str(value)).returncode == 0

    def server(self, option):
        program = Path(WINE).with_name("wineserver")
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run([program, option], env=self.variables, check=False, **quiet)

    def set_up(self):
        python = self.base.parent
        create = [
            "micromamba",
            "create",
            "-qy",
            "-r",
            self.folder / "mamba",
            "-p",
            python,
            "-c",
            "conda-forge",
        ]
        subprocess.run(
            [*create, "--platform", "win-64", "python=3.11"],
            check=True,
            env=os.environ | {"CONDA_OVERRIDE_WIN": "10"},
        )
        shutil.rmtree(python / "lib", ignore_errors=True)  # to Windows it is the same folder as Lib
        install = [
            find_uv_bin(),
            "pip",
            "install",
            "-q",
            "--python",
            sys.executable,
            "--python-version",
            "3.11",
        ]
        site = python / "Lib/site-packages"
        subprocess.run(
            [*install, "--python-platform", "windows", "--target", site, *DEPENDENCIES], check=True
        )
        shutil.copy(site / "bin/uv.exe", python / "Scripts")
        assert self.run("wineboot", "--init").returncode == 0
        self.run("winecfg", "-v", "win10")
        # Wine 8 lacks the library from which Rust programs, uv among them, take their random numbers.
        library = self.folder / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
        if not library.exists():
            exports = self.folder / "forward.def"
            exports.write_text(f"LIBRARY {library.name}\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
            subprocess.run(["ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, exports], check=True)
        # The card that its DirectX reports. It must be one that Wine knows: a Navi 21.
        card = {"VideoPciVendorID": 0x1002, "VideoPciDeviceID": 0x73BF, "VideoMemorySize": "16384"}
        self.register(r"HKCU\Software\Wine\Direct3D", **card)
        self.server("-w")


@pytest.fixture(scope="session")
def wine(request):
    missing = [name for name in ("Xvfb", "micromamba", "ld") if not shutil.which(name)]
    if missing or not WINE:
        pytest.fail(f"The Wine tests need {' and '.join(missing or ['wine64'])}; docs/testing.md lists all.")
    folder = request.config.cache.mkdir("wine")
    reader, writer = os.pipe()
    command = ["Xvfb", "-displayfd", str(writer), "-nolisten", "tcp"]
    with (
        subprocess.Popen(command, pass_fds=[writer], stderr=subprocess.DEVNULL) as screen,
        open(reader) as told,
    ):
        os.close(writer)
        made = Wine(folder, f":{told.readline().strip()}")
        try:
            stamp, wanted = folder / "made-for", hashlib.sha256(repr(DEPENDENCIES).encode()).hexdigest()
            if not stamp.exists() or stamp.read_text() != wanted:
                for part in ("python", "prefix"):
                    shutil.rmtree(folder / part, ignore_errors=True)
                made.set_up()
                stamp.write_text(wanted)
            (made.base.parent / "Lib/site-packages/checkout.pth").write_text(windows_path(ROOT))
            # Wine's services start with the first program and keep its pipes, so that one has none.
            made.server("-p")
            made.start("wineboot", stdin=None, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait()
            yield made
        finally:
            made.server("-k")  # this prefix's server alone
            screen.terminate()
