"""`db verify`: validates the database, and checks its claims about builds against the indexes themselves."""

import contextlib
import datetime
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, get_args
from urllib.parse import urlsplit

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.tables import DataError
from gpudoctor.db import consistency, selection, validate
from gpudoctor.db.load import choose_database, load_catalog
from gpudoctor.db.verify import new_releases
from gpudoctor.db.verify.claims import BuildClaim, Check, CheckOutcome, ClaimChecker
from gpudoctor.db.verify.listing import IndexReader
from gpudoctor.db.verify.new_releases import Addition
from gpudoctor.db.verify.scope import VerifyScope
from gpudoctor.index.session import FetchError
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.record import Record

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 6


class Verification(Record):
    """What `db verify` found."""

    catalog: Catalog
    warnings: tuple[str, ...]
    online: bool = False
    checks: tuple[Check, ...] = ()
    additions: tuple[Addition, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether nothing is wrong. Checking the indexes and confirming nothing is no pass."""
        counts = self.counts()
        if self.warnings or counts["wrong"]:
            return False
        return not self.online or counts["confirmed"] > 0

    @property
    def overlay(self) -> str:
        """The text of an overlay that adds the new releases."""
        return new_releases.as_overlay(self.additions)

    def counts(self) -> dict[str, int]:
        """Return the number of checks with each outcome."""
        counts = dict.fromkeys(get_args(CheckOutcome), 0)
        for check in self.checks:
            counts[check.outcome] += 1
        return counts

    def as_json(self) -> dict[str, Any]:
        """Return what `db verify --json` prints."""
        return {
            "data": self.catalog.origin,
            "valid": not self.warnings,
            "flaws": self.warnings,
            "counts": self.counts(),
            "checks": self.checks,
            "newer": [addition.as_json() for addition in self.additions],
            "entries": self.overlay,
        }


def verify_offline(directory: Path | None) -> Verification:
    """Validate the database in a directory, or else the data in use with its overlays."""
    if directory:
        catalog = _validate(directory)
        return Verification(catalog, tuple(consistency.warnings(catalog)))

    warnings = list(consistency.warnings(_validate(choose_database()[0])))
    catalog = load_catalog()
    if catalog.origin.overlays:
        warnings += [warning for warning in consistency.warnings(catalog) if warning not in warnings]
    warnings += selection.unused_overlay_entries(catalog)
    if catalog.origin.set_aside:
        warnings.append(f"the update is not used: {catalog.origin.set_aside}")
    return Verification(catalog, tuple(warnings))


def verify_online(
    directory: Path | None,
    scope: VerifyScope,
    reader: IndexReader,
    today: datetime.date,
    progress: Callable[[str], None],
) -> Verification:
    """Validate the database, check its claims against the indexes, and look for new releases."""
    validated = verify_offline(directory)
    catalog = validated.catalog
    progress("Checking the indexes")
    claims = scope.select_claims(catalog)
    positions_to_open = scope.positions_to_open(claims)
    framework_claims = [claim for claim in claims if claim.has_framework]
    _prefetch_pages(framework_claims, reader)

    def check_claim(position: int) -> list[Check]:
        checker = ClaimChecker(claims[position], reader, catalog, scope.includes_index)
        return checker.run(open_wheels=position in positions_to_open)

    checks: list[Check] = []
    for claim_checks in _map_in_threads(check_claim, range(len(claims))):
        checks += claim_checks
        if claim_checks:
            progress(f"Checking {claim_checks[0].line}")
    additions = new_releases.find_additions(
        framework_claims, catalog, reader, today, scope.contents != "none"
    )
    return Verification(catalog, validated.warnings, True, tuple(checks), tuple(additions))


def _validate(directory: Path) -> Catalog:
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a folder.", "Name a copy of gpudoctor's compat_db.")
    try:
        _, catalog = validate.validate_directory(directory)
    except DataError as error:
        raise GpuDoctorError(
            f"The data in {directory} is not valid: {error}.", "Fix it, and verify again."
        ) from None
    return catalog


def _prefetch_pages(claims: list[BuildClaim], reader: IndexReader) -> None:
    """Read each page once. One page of each host goes first, so that a dead host costs its time-outs once."""
    pages = set()
    for claim in claims:
        for package in (claim.build.package, *claim.build.companions):
            pages.add((claim.index, package))

    def read(page: tuple[str, str]) -> None:
        with contextlib.suppress(FetchError):  # the checks will report it
            reader.files(*page)

    one_per_host = {urlsplit(index).netloc: (index, package) for index, package in sorted(pages)}
    list(_map_in_threads(read, one_per_host.values()))
    list(_map_in_threads(read, sorted(pages)))


def _map_in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for the queue
