"""A wheelhouse's record of itself. `install` reads it to find the builds that have directories of their own."""

import re
from pathlib import Path

from gpudoctor.model.errors import GpuDoctorError
from gpudoctor.model.record import Record
from gpudoctor.system import storage

NAME = "gpudoctor-wheelhouse.json"
CHECKSUMS = "gpudoctor.sha256"


class Manifest(Record):
    """What a wheelhouse holds."""

    files: dict[str, str] = {}
    """Each file's SHA-256, by its path in the wheelhouse."""
    indexes: dict[str, str] = {}
    """The directory that stands for a vendor's index."""


def read_manifest(directory: Path) -> Manifest:
    """Return a wheelhouse's manifest, or an empty one if the directory has none."""
    manifest = storage.load(directory / NAME, Manifest) or Manifest()
    if not all(re.fullmatch(r"\w[\w.-]*", name) for name in manifest.indexes.values()):
        raise GpuDoctorError(
            f"{directory / NAME} names a folder outside the wheelhouse.", "Download it again."
        )
    return manifest


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write the manifest, and a list of checksums that `sha256sum -c` reads."""
    storage.save(directory / NAME, manifest)
    lines = (f"{digest}  {path}\n" for path, digest in sorted(manifest.files.items()))
    storage.write(directory / CHECKSUMS, "".join(lines).encode())
