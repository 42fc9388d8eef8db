"""What holds a Mac back, though torch runs on it."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.diagnose.case import Case
from gpudoctor.model.finding import Finding
from gpudoctor.model.machine import Python
from gpudoctor.model.request import Request
from gpudoctor.plan import plan


def cautions(case: Case) -> Iterator[Finding]:
    """Yield a finding if the Mac's processor or system keeps it from the newest torch."""
    system = case.machine.system
    if system.cpu == "x86_64":
        yield Finding(
            "intel-mac",
            "platform-unsupported",
            "warning",
            title="Intel Macs get no new releases of torch",
            evidence=("the last is 2.2.2, for Python 3.12 or older and NumPy 1",),
            fix=(
                "Stay on those versions. CUDA and ROCm do not exist for macOS; "
                "Linux or Windows on this Mac has newer builds."
            ),
        )
    elif system.macos:
        newest_here = _newest_release(case, system.macos)
        newest = _newest_release(case, macos=None)
        if newest_here and newest_here != newest:
            yield Finding(
                "macos-limits-torch",
                "platform-unsupported",
                "info",
                title=f"macOS {system.macos} runs torch on the GPU up to release {newest_here}",
                evidence=("newer wheels still install, but then find no GPU",),
                fix=f"Upgrade macOS for torch {newest}.",
            )


def _newest_release(case: Case, macos: str | None) -> str | None:
    """Return the newest torch that uses the GPU on this version of macOS. None stands for any version."""
    machine = case.machine
    empty = replace(
        machine, system=replace(machine.system, macos=macos), python=Python(machine.python.version)
    )
    candidates = plan(empty, Request(backend="mps"), case.catalog).candidates
    if not candidates:
        return None
    return candidates[0].build.release
