"""Runs the user's own training script for a few steps, and then ends the process."""

from __future__ import annotations

import importlib
import os
import random
import runpy
import sys
from typing import Any

from ..channel import Failure, report_errors, send
from ..hook import after_torch_import


def main(job: dict[str, Any]) -> None:
    """Run the job's `script` as `python SCRIPT ARGUMENTS` would, and watch it once it has imported torch."""
    watchers = []

    def start_watching(torch: object) -> None:
        module = importlib.import_module(".script_watcher", __package__)
        watchers.append(module.StepWatcher(job))

    # torch is not imported here, because many scripts first set variables that it reads as it loads.
    if "torch" in sys.modules:
        start_watching(sys.modules["torch"])
    else:
        after_torch_import(start_watching)

    random.seed(0)
    sys.argv = [job["script"], *job["arguments"]]
    sys.path.insert(0, os.path.dirname(os.path.realpath(job["script"])))
    with report_errors():
        send(stage="starting the script")
        _run_as_main(job["script"])
        for watcher in watchers:
            watcher.finish()
        send(outcome="passed")


def _run_as_main(path: str) -> None:
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as request:
        if request.code:
            raise Failure(f"it called sys.exit({request.code!r})") from None
