"""Imports packages in order, to see whether they load in one process."""

from __future__ import annotations

import importlib
from typing import Any

from .channel import report_errors, send


def main(job: dict[str, Any]) -> None:
    """Import each module that the job lists."""
    with report_errors():
        for name in job["imports"]:
            send(stage=f"importing {name}")
            importlib.import_module(name)
        send(outcome="passed")
