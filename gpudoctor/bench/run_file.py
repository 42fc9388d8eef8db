"""The files of `--save` and `--against`."""

import json
import os
import re
from pathlib import Path

import msgspec

from gpudoctor.bench.results import BenchRun
from gpudoctor.bench.saved import FORMAT, MAX_FILE_BYTES
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.system import storage
from gpudoctor.text import decode

_HINT = "--against takes a file from `gpudoctor bench --save` or `gpudoctor bench --json`."
_EMBEDDED_RUN = re.compile(r'^\{\n +"(?:format|schema)":.*?(?:^\}|\Z)', re.MULTILINE | re.DOTALL)
"""A run's JSON after the progress lines of `--json 2>&1`, or in an issue's code block."""


def read(path: Path) -> BenchRun:
    """Return the run in a file, which may have other text around it."""
    text = _read_text(path)
    embedded = _EMBEDDED_RUN.search(text)
    if embedded:
        text = embedded[0]
    return _parse(text, path)


def check_writable(path: Path) -> None:
    """Raise unless `path` can be written without overwriting anything but a saved run."""
    directory = Path(os.path.realpath(path)).parent
    if os.path.isdir(path):
        raise UsageError(f"{path} is a folder.", "--save takes the name of a file, such as before.json.")
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK)):
        raise UsageError(
            f"Cannot write in {directory}.", "Give --save a file in an existing folder of your own."
        )
    if os.path.exists(path) and not _is_replaceable(path):
        raise UsageError(f"{path} exists, and is not a saved bench.", "Give --save another name.")


def write(path: Path, run: BenchRun) -> None:
    """Save a run atomically, following `path` if it is a symbolic link."""
    content = json.dumps({"format": FORMAT, **msgspec.to_builtins(run)}, indent=2) + "\n"
    try:
        storage.write(Path(os.path.realpath(path)), content.encode())
    except OSError as error:
        raise GpuDoctorError(f"Cannot write {path}: {error.strerror}.", "Give --save another path.") from None


def _is_replaceable(path: Path) -> bool:
    """Return whether this is a regular file that is empty, or holds a run and nothing else."""
    if not path.is_file():
        return False
    if path.stat().st_size == 0:
        return True
    try:
        _parse(_read_text(path), path)
    except UsageError:
        return False
    return True


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", _HINT) from None
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is too large to be a saved bench.", _HINT)
    text = decode(content)
    if not text.strip():
        raise UsageError(f"{path} is empty.", _HINT)
    return text


def _parse(text: str, path: Path) -> BenchRun:
    try:
        fields = msgspec.json.decode(text, type=dict)
        has_results = "workloads" in fields
        if "error" in fields and not has_results:
            raise UsageError(f"{path} holds a run that failed to start.", _HINT)
        version = fields.get("format", fields.get("schema"))
        if has_results and isinstance(version, int) and version > FORMAT:
            raise UsageError(
                f"{path} was written by a newer gpudoctor (format {version}).", "Upgrade gpudoctor."
            )
        return msgspec.convert(fields, BenchRun)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or is not a saved bench: {error}.", _HINT) from None
