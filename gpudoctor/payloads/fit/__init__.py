"""Finds a model's peak of memory by running real steps on torch's meta device, where tensors have no data."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

from ..channel import Failure, report_errors, send


def main(job: dict[str, Any]) -> None:
    """Trace the job's `plan`. If that is above `limit_bytes`, also trace its alternatives.

    Each entry of `alternatives` is a list of ever smaller plans, which is followed until one fits.
    """
    with report_errors():
        send(stage="importing transformers")
        configs = importlib.import_module(".configs", __name__)
        send(stage="reading the configuration")
        config = configs.load_config(job["model"])

        send(stage="tracing the model")
        steps = importlib.import_module(".steps", __name__)
        trace = steps.trace(config, job["plan"])
        send(trace=trace)

        limit = job["limit_bytes"]
        if limit is not None and trace["peak_bytes"] > limit:
            for plans in job["alternatives"]:
                send(stage="tracing what else would fit")
                # Some models have no checkpointing, or nothing that LoRA can adapt.
                with contextlib.suppress(Failure):
                    _send_first_that_fits(steps, config, plans, limit)
        send(outcome="passed")


def _send_first_that_fits(steps: Any, config: Any, plans: list[dict[str, Any]], limit: int) -> None:
    for plan in plans:
        trace = steps.trace(config, plan)
        if trace["peak_bytes"] <= limit:
            send(alternative=trace)
            return
