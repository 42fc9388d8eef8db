"""The stage step: installs a resolved build, with its start-up hook, in a clone of the environment."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.environment import guard, hook, transaction
from gpudoctor.install.clone import Clone
from gpudoctor.install.context import InstallContext
from gpudoctor.model.adjustment import Adjustment
from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.events import AttemptError, Reporter
from gpudoctor.model.machine import Python, Startup
from gpudoctor.model.record import Record
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.outages import transfer_outage
from gpudoctor.resolve.reasons import reason_for
from gpudoctor.resolve.resolution import Resolution
from gpudoctor.resolve.uv import Uv
from gpudoctor.resolve.uv_errors import UvError
from gpudoctor.text import format_size

_LEAST_UNPACKING_FACTOR = 2
"""Wheels of frameworks unpack to between two and four times their size."""
_SCRATCH_BYTES = 16 << 20
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class StagedBuild(Record):
    """A build that is installed in a clone, and not yet in the environment."""

    resolution: Resolution
    clone: Clone

    @property
    def candidate(self) -> CandidateBuild:
        return self.resolution.candidate


@contextlib.contextmanager
def stage(resolution: Resolution, uv: Uv, context: InstallContext) -> Iterator[StagedBuild]:
    """Yield the build, installed in a clone that is deleted afterwards.

    Raises AttemptError if it cannot be downloaded or compiled.
    """
    workspace = context.target.workspace
    python = context.target.machine.python
    _check_free_space(resolution.packed_bytes, workspace.prefix, uv)
    try:
        context.reporter.step("Making a test copy of the environment")
        staged = StagedBuild(resolution, Clone(workspace, python, uv))
        # Or the guard would tell the proof that the earlier build has been replaced.
        guard.stop_guarding(staged.clone.site_packages, resolution.candidate.build.framework.module)
        _install_packages(staged, context.reporter)
        write_startup(staged, context)
        yield staged
    except OSError as error:
        raise _file_error(error) from error
    finally:
        transaction.tidy(workspace)


def adjust(staged: StagedBuild, adjustment: Adjustment, context: InstallContext) -> StagedBuild:
    """Change a staged build's start-up settings in its clone, and return the build with that change.

    To take the change back, call `write_startup` with the earlier build.
    """
    reasons = staged.candidate.reasons
    if adjustment.reason:
        reasons = (*reasons, adjustment.reason)
    candidate = replace(staged.candidate, startup=adjustment.apply(staged.candidate.startup), reasons=reasons)
    return _with_candidate(staged, candidate, context)


def with_startup(staged: StagedBuild, startup: Startup, context: InstallContext) -> StagedBuild:
    """Replace a staged build's start-up settings in its clone, and return the build with the new ones."""
    return _with_candidate(staged, replace(staged.candidate, startup=startup), context)


def _with_candidate(staged: StagedBuild, candidate: CandidateBuild, context: InstallContext) -> StagedBuild:
    available = replace(staged.resolution.available, candidate=candidate)
    adjusted = replace(staged, resolution=replace(staged.resolution, available=available))
    write_startup(adjusted, context)
    return adjusted


def _check_free_space(packed_bytes: int, prefix: Path, uv: Uv) -> None:
    unpacked_bytes = packed_bytes * _LEAST_UNPACKING_FACTOR + _SCRATCH_BYTES
    _require_space(uv.cache_directory(), unpacked_bytes, "Free some space, or set UV_CACHE_DIR.")
    _require_space(prefix, unpacked_bytes, "Free some space.")
    _require_space(uv.scratch.parent, _SCRATCH_BYTES, "Free some space, or set TMPDIR.")


def _require_space(directory: Path, needed: int, hint: str) -> None:
    existing = directory
    while not existing.exists() and existing != existing.parent:
        existing = existing.parent
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise GpuDoctorError(
            f"This build needs at least {format_size(needed)} in {directory}, which has {format_size(free)} free.",
            hint,
        )


def _install_packages(staged: StagedBuild, reporter: Reporter) -> None:
    if staged.candidate.build.route.cmake:
        reporter.step("Compiling, which takes minutes")
    else:
        reporter.step("Downloading into the test copy")
    try:
        staged.clone.install(staged.resolution, reporter.download)
    except UvError as error:
        raise _install_failure(error, staged.resolution) from None


def _install_failure(error: UvError, resolution: Resolution) -> Exception:
    """Return what a failure of uv means: a full disk ends the install, and anything else this attempt."""
    for number in _DISK_FULL:
        if f"(os error {number})" in error.log:
            return OSError(number, os.strerror(number))
    if error.build_failure:
        return AttemptError("failed", reason_for(error).text, error.log)
    outage = transfer_outage(error, resolution.candidate, resolution.uv_request.pinned_sources)
    return outage or AttemptError("unavailable", reason_for(error).text, error.log)


def write_startup(staged: StagedBuild, context: InstallContext) -> None:
    """Write the build's start-up settings into the clone's hook."""
    python = context.target.machine.python
    candidate = staged.candidate
    clone = staged.clone
    masks = _masks_to_keep(candidate, python) | candidate.startup.masks
    dist_info = clone.distributions()[candidate.build.package].info.name
    startups = {candidate.build.framework.module: replace(candidate.startup, masks=masks, build=dist_info)}
    for front_end in candidate.front_ends:
        startups[front_end.name] = Startup({front_end.variable: candidate.framework}, build=front_end.name)
    for choice in candidate.addons:
        addon = context.catalog.addons.find(choice.name)
        if addon and choice.preload:
            startups[addon.module] = Startup(preload=choice.preload, build=addon.module)
    hook.write_hook(clone.python, clone.site_packages, startups)


def _masks_to_keep(candidate: CandidateBuild, python: Python) -> dict[str, str]:
    """Return the earlier install's masks whose values would harm this build too.

    A value that was masked before may be unset in this shell and still be in the user's profile.
    """
    installed = python.installed.get(candidate.framework)
    if installed is None or installed.startup is None:
        return {}
    guards = candidate.startup.guards
    masks = {}
    for name, value in installed.startup.masks.items():
        if name in guards and value not in guards[name]:
            masks[name] = value
    return masks


def _file_error(error: OSError) -> GpuDoctorError:
    if error.errno in _DISK_FULL:
        hint = "Free some space, then run this again."
    else:
        hint = "Close any Python or notebook that uses this environment, and check its permissions."
    subject = error.filename or "The install failed"
    return GpuDoctorError(f"{subject}: {error.strerror}. The environment is unchanged.", hint)
