"""The child that calls the drivers before a download, against stand-ins for them."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

from gpudoctor.probes.children import ask_loader

LEVEL_ZERO = """
struct properties { int stype; void *next; int type; unsigned vendor, device; char rest[340]; };
static unsigned cards[] = {0xa780, 0xe20b};
int zeInit(unsigned flags) { return 0; }
int zeDriverGet(unsigned *count, void **drivers) { *count = 1; if (drivers) drivers[0] = cards; return 0; }
int zeDeviceGet(unsigned *driver, unsigned *count, void **devices) {
    *count = 2;
    if (devices) { devices[0] = driver; devices[1] = driver + 1; }
    return 0;
}
int zeDeviceGetProperties(unsigned *device, struct properties *out) {
    *out = (struct properties){out->stype, out->next, 1, 0x8086, *device};
    return out->stype != 3 || *device == FAILING;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(("failing", "cards"), [("0", '["8086:a780", "8086:e20b"]'), ("0xe20b", "[]")])
def test_level_zeros_cards_are_listed_whole_or_not_at_all(tmp_path, failing, cards):
    compiler = [
        "cc",
        "-shared",
        "-fPIC",
        f"-DFAILING={failing}",
        "-xc",
        "-o",
        tmp_path / "libze_loader.so.1",
        "-",
    ]
    subprocess.run(compiler, input=LEVEL_ZERO, text=True, check=True)
    command = [sys.executable, "-IS", ask_loader.__file__, "level-zero"]
    answer = subprocess.check_output(command, env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}, text=True)

    assert f'"level_zero_cards": {cards}' in answer


def test_a_reset_that_passes_is_no_error(monkeypatch):
    refusals = [errno.EINVAL, errno.EAGAIN]
    real_open = os.open

    def open_after_the_reset(path, flags):
        if refusals:
            raise OSError(refusals.pop(), path)
        return real_open(os.devnull, flags)

    monkeypatch.setattr(ask_loader, "_OPEN_PAUSE_S", 0)
    monkeypatch.setattr(os, "open", open_after_the_reset)
    assert (ask_loader.open_device("/dev/kfd"), refusals) == ("", [])
