"""Takes newer data without a new release: download, unpack, validate, ask, and switch with one rename."""

import contextlib
import datetime
import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock

from gpudoctor.catalog.tables import DataError, NewerFormatError, Origin, read_edition, read_tables
from gpudoctor.db import archive, consistency, policy, selection, trust, validate
from gpudoctor.index.download import download_over_https
from gpudoctor.index.settings import Settings, local_path
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.record import Record
from gpudoctor.system import paths, storage
from gpudoctor.text import hide_secrets

_UNCHANGED = "Nothing was changed."
_LOCK_WAIT_S = 60


class DatabaseChange(Record):
    """How an update differs from the data in use."""

    source: str
    date: datetime.date
    previous_date: datetime.date
    files: tuple[str, ...]
    """Those that differ from the data in use. None do if the update is in use already."""
    new_hosts: tuple[str, ...]
    new_packages: tuple[str, ...]


class UpdateConsent(Record):
    """What the user has agreed to in advance, and how to ask about the rest."""

    hosts: Iterable[str]
    """As typed."""
    new_packages: bool
    ask: Callable[[str, bool], bool]
    """Takes a question and its default answer."""


def update(
    source: str,
    settings: Settings,
    today: datetime.date,
    consent: UpdateConsent,
    sha256: str | None = None,
    dry_run: bool = False,
) -> DatabaseChange:
    """Validate the database at a URL or a path and, with consent, make it the data in use."""
    agreed_hosts = set(map(trust.host_of, consent.hosts))
    name = hide_secrets(source) if "://" in source else str(Path(source).expanduser().absolute())
    try:
        files = _read_source(source, settings, sha256)
        with _locked(), _unpacked(files) as staged:
            change, hosts = _validate_and_compare(staged, files, name, today)
            if change.files and not dry_run:
                _confirm_hosts(change, agreed_hosts, consent)
                _confirm_packages(change, consent)
                _switch_to(selection.CurrentUpdate(staged.name, name, tuple(sorted(hosts))))
            return change
    except DataError as error:
        hint = _UNCHANGED
        if isinstance(error, NewerFormatError):
            hint += " Upgrade gpudoctor to read it."
        raise GpuDoctorError(f"{name} is refused: {error}.", hint) from None


def _confirm_hosts(change: DatabaseChange, agreed_hosts: set[str], consent: UpdateConsent) -> None:
    for host in change.new_hosts:
        if host in agreed_hosts:
            continue
        fact = f"The update takes packages from a new host, {host}."
        if not consent.ask(f"{fact} Do you trust it to run code on this machine?", False):
            raise GpuDoctorError(f"{fact} {_UNCHANGED}", f"If you trust it, add --trust-host {host}")


def _confirm_packages(change: DatabaseChange, consent: UpdateConsent) -> None:
    if consent.new_packages or not change.new_packages:
        return
    names = ", ".join(change.new_packages)
    if not consent.ask(f"With this update, installs may fetch {names}. Go ahead?", True):
        raise GpuDoctorError(f"The update names new packages: {names}. {_UNCHANGED}", "--yes accepts them.")


def reset() -> bool:
    """Go back to the bundled data. Return False if there was no update."""
    if not paths.current_update().exists():
        return False
    with _locked():
        paths.current_update().unlink(missing_ok=True)
        _prune(keep=())
    return True


def pack(directory: Path, target: Path) -> tuple[datetime.date, str]:
    """Write the file that `update` takes. Return its date and its SHA-256."""
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a folder.", "Name a copy of gpudoctor's compat_db.")
    try:
        files = archive.from_directory(directory)
        _, catalog = validate.validate_directory(directory)
        warning = next(consistency.warnings(catalog), None)
        if warning:
            raise DataError(warning)
        content = archive.to_zip(files)
        storage.write(target, content)
    except DataError as error:
        raise GpuDoctorError(f"{directory} cannot be packed: {error}.", "Fix it, and pack again.") from None
    except OSError as error:
        raise GpuDoctorError(
            f"Cannot pack into {target}: {error.strerror}.", "Name another --output."
        ) from None
    return catalog.origin.date, hashlib.sha256(content).hexdigest()


def _read_source(source: str, settings: Settings, sha256: str | None) -> archive.Files:
    if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise UsageError("--sha256 takes 64 hexadecimal digits.", "`gpudoctor db pack` prints them.")
    is_remote = "://" in source and not source.startswith("file:")
    if is_remote:
        content = download_over_https(source, settings, archive.MAX_BYTES)
        return _check_and_unzip(content, source, sha256)

    path = (local_path(source) or Path(source)).expanduser()
    try:
        if path.is_dir() and sha256 is None:
            return archive.from_directory(path)
        with path.open("rb") as file:
            content = file.read(archive.MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}.", "Name an https URL, or a file from `gpudoctor db pack`."
        ) from None
    return _check_and_unzip(content, source, sha256)


def _check_and_unzip(content: bytes, source: str, sha256: str | None) -> archive.Files:
    if len(content) > archive.MAX_BYTES:
        raise DataError(f"it is larger than {archive.MAX_BYTES >> 20} MiB")
    digest = hashlib.sha256(content).hexdigest()
    if sha256 and digest != sha256.lower():
        raise DataError(f"its SHA-256 is {digest}")
    if source.lower().endswith(".toml"):
        raise DataError(f"an update is a whole database; a file of single entries goes in {paths.overlays()}")
    return archive.from_zip(content)


def _validate_and_compare(
    staged: Path, files: archive.Files, name: str, today: datetime.date
) -> tuple[DatabaseChange, set[str]]:
    """Validate the unpacked update. Return how it differs from the data in use, and all its index hosts."""
    in_use, origin = selection.choose()
    date = read_edition(staged).date
    _check_date(date, origin, today)
    tables, _ = validate.validate_directory(staged)

    hosts = policy.hosts(tables)
    new_hosts = hosts - trust.trusted()
    new_packages = policy.packages(tables, staged)
    for directory in (in_use, paths.bundled()):
        known = read_tables(directory)
        new_hosts -= policy.hosts(known)
        new_packages -= policy.packages(known, directory)

    before = archive.from_directory(in_use)
    differing = sorted(file for file in {*before, *files} if before.get(file) != files.get(file))
    change = DatabaseChange(
        name, date, origin.date, tuple(differing), tuple(sorted(new_hosts)), tuple(sorted(new_packages))
    )
    return change, hosts


def _check_date(date: datetime.date, in_use: Origin, today: datetime.date) -> None:
    if date < in_use.date:
        other = "the bundled data"
        if in_use.update:
            other = "the update in use (`gpudoctor db update --reset` drops that)"
        raise DataError(f"it is dated {date}, older than {other}, which is dated {in_use.date}")
    # A future date would outrank every real update. A day's grace is for time zones.
    if date > max(today + datetime.timedelta(days=1), in_use.date):
        raise DataError(f"it is dated {date}, and this machine's clock says {today}")


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    directory = paths.updates()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(directory / "lock", timeout=_LOCK_WAIT_S):
            yield
    except filelock.Timeout:
        raise GpuDoctorError(
            "Another `gpudoctor db update` is running.", "Try again when it has finished."
        ) from None
    except OSError as error:
        raise GpuDoctorError(
            f"Cannot write to {directory}: {error.strerror}.",
            "Make room there, or set XDG_DATA_HOME to a folder of your own.",
        ) from None


@contextlib.contextmanager
def _unpacked(files: archive.Files) -> Iterator[Path]:
    """Write the files to a new directory, which stays only if it becomes the update in use."""
    staged = Path(tempfile.mkdtemp(prefix="data-", dir=paths.updates()))
    try:
        staged.chmod(0o755)  # an image is built by one user and run by another
        for name, content in files.items():
            storage.write(staged / name, content)
        yield staged
    finally:
        if _current_directory_name() != staged.name:
            shutil.rmtree(staged, ignore_errors=True)


def _switch_to(new: selection.CurrentUpdate) -> None:
    previous = _current_directory_name()  # a command that is running may still read it
    storage.save(paths.current_update(), new)
    _prune(keep=(new.folder, previous))
    selection.choose()  # so that the next command finds the validation cached


def _current_directory_name() -> str | None:
    with contextlib.suppress(GpuDoctorError):
        current = selection.current()
        if current:
            return current.folder
    return None


def _prune(keep: tuple[str | None, ...]) -> None:
    stale = [directory for directory in paths.updates().glob("data-*") if directory.name not in keep]
    for directory in (*stale, paths.validation_cache()):
        shutil.rmtree(directory, ignore_errors=True)
