"""Sends messages from a payload to the gpudoctor process that watches it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import traceback
from typing import Iterator

MAX_DETAIL_LENGTH = 500
GPU_IS_BUSY = re.compile(
    r"out of memory|busy or unavailable|ALLOC_FAILED|OUT_OF_DEVICE_MEMORY|ErrorOutOfMemory"
    r"|RESOURCE_EXHAUSTED|ResourceExhaustedError|not enough GPU video memory",
    re.IGNORECASE,
)
"""The errors of a card that is full or in use. They say nothing about the build."""
_STDOUT = 1


class Failure(Exception):
    """A check of ours has failed. Any other exception is an error that the framework raised."""

    def __init__(self, detail: str, outcome: str = "failed") -> None:
        super().__init__(detail)
        self.outcome = outcome


def send(**message: object) -> None:
    """Write one message to standard output, as a marked line of JSON."""
    for key, value in message.items():
        if isinstance(value, float) and not math.isfinite(value):
            message[key] = None  # JSON has no NaN or infinity.
    # The write is unbuffered, so that the last stage is known after a segfault.
    os.write(_STDOUT, f"\n@gpudoctor {json.dumps(message)}\n".encode())


def first_line(text: str) -> str:
    return text.partition("\n")[0]


def describe_error(error: Exception) -> str:
    """Return the name of the exception's class and the first line of its message."""
    return f"{type(error).__name__}: {first_line(str(error).strip())}"


@contextlib.contextmanager
def report_errors() -> Iterator[None]:
    """Catch any exception in the block, and send it as the payload's outcome."""
    try:
        yield
    except Failure as failure:
        send(outcome=failure.outcome, detail=str(failure))
    except Exception as error:
        traceback.print_exc()
        send(outcome="failed", detail=describe_error(error)[:MAX_DETAIL_LENGTH])
