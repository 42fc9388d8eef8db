"""The index hosts that the user has agreed to, beyond those of the bundled data."""

import re
from collections.abc import Iterable

from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.record import Record
from gpudoctor.system import paths, storage


class _TrustFile(Record):
    hosts: tuple[str, ...]


def host_of(text: str) -> str:
    """Return the host in what someone typed, which may be a whole URL."""
    found = re.fullmatch(r"(?:https?://)?([a-z0-9][a-z0-9.-]*(?::\d{1,5})?)(?:/.*)?", text.strip().lower())
    if not found:
        raise UsageError(f"{text!r} is not a host's name.", "For example: wheels.example.org")
    return found[1]


def trusted() -> set[str]:
    """Return the hosts that the user has agreed to."""
    saved = storage.load(paths.trusted_hosts(), _TrustFile)
    return set(saved.hosts) if saved else set()


def change_trust(typed_hosts: Iterable[str], remove: bool) -> list[str]:
    """Trust some hosts, or stop trusting them. Return all that are trusted afterwards."""
    named = set(map(host_of, typed_hosts))
    hosts = trusted()
    if remove:
        if not named or named - hosts:
            raise UsageError(
                "--remove takes hosts that you have agreed to.", "`gpudoctor db trust` lists them."
            )
        hosts -= named
    else:
        hosts |= named
    if named:
        _save(hosts)
    return sorted(hosts)


def _save(hosts: Iterable[str]) -> None:
    path = paths.trusted_hosts()
    try:
        storage.save(path, _TrustFile(tuple(sorted(hosts))))
    except OSError as error:
        raise GpuDoctorError(
            f"Cannot write {path}: {error.strerror}.", "Set XDG_CONFIG_HOME to a folder of your own."
        ) from None
