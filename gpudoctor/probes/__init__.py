"""Describes the machine that gpudoctor runs on. Probes only read.

Importing this package loads none of the probes, so that `head_start` can run first.
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpudoctor.catalog import Catalog
    from gpudoctor.model.machine import Machine


def detect(
    interpreter: Path | None, catalog: "Catalog", root: Path = Path("/"), platform: str = sys.platform
) -> "Machine":
    """Probe the machine and one of its Pythons. A probe that fails is recorded in `Machine.probes`."""
    from gpudoctor.probes.detection import run_probes

    return run_probes(interpreter, catalog, root, platform)
