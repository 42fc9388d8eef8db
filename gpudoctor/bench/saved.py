"""Keeps each environment's last run, which `report` includes."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec

from gpudoctor.model.record import Record
from gpudoctor.system import paths, storage

FORMAT = 1
MAX_FILE_BYTES = 4 << 20


class _RequiredFields(Record):
    """What a reader of the last run may rely on."""

    format: int
    date: str
    backend: str
    device: str
    correct: bool
    workloads: list[dict[str, Any]]
    summary: list[str]


def remember(prefix: Path, run: dict[str, Any]) -> None:
    """Keep a run in the environment if gpudoctor has a directory there, else in the cache. Errors are ignored."""
    destinations = [_path_in_cache(prefix)]
    in_environment = _path_in_environment(prefix)
    if os.path.isdir(in_environment.parent):
        destinations.insert(0, in_environment)
    content = msgspec.json.encode({**run, "format": FORMAT})
    for path in destinations:
        with contextlib.suppress(OSError):
            storage.write(path, content)
            return


def last_bench(prefix: Path) -> dict[str, Any] | None:
    """Return the JSON object of an environment's last run, if any. Its `summary` holds lines of plain text."""
    runs = []
    for path in (_path_in_environment(prefix), _path_in_cache(prefix)):
        run = _read(path)
        if run:
            runs.append(run)
    return max(runs, key=lambda run: run["date"], default=None)


def _read(path: Path) -> dict[str, Any] | None:
    """Return the run in a file, or None if the file is missing, damaged or of a newer format."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return None
        run = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        required = msgspec.convert(run, _RequiredFields)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None
    if required.format != FORMAT:
        return None
    return run


def _path_in_environment(prefix: Path) -> Path:
    return prefix / ".gpudoctor/bench.json"


def _path_in_cache(prefix: Path) -> Path:
    key = hashlib.sha256(os.fsencode(os.path.realpath(prefix))).hexdigest()[:16]
    return paths.bench_cache() / f"{key}.json"
