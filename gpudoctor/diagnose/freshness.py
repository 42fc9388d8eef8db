"""Whether the data behind every other finding can still be relied on."""

from collections.abc import Iterator
from datetime import date

from gpudoctor.catalog import Catalog
from gpudoctor.model.finding import Finding

FRESH_DAYS = 90


def check(catalog: Catalog, today: date) -> Iterator[Finding]:
    """Yield a notice if the database is old, or if its update cannot be used."""
    origin = catalog.origin
    if origin.set_aside:
        yield Finding(
            "database-update-set-aside",
            "stale-data",
            "info",
            f"The database update cannot be used, so the bundled data of {origin.date} is used instead",
            (origin.set_aside,),
            "Download it again with `gpudoctor db update URL|FILE`, or remove it with `gpudoctor db update --reset`.",
        )
    age = (today - origin.date).days
    if age > FRESH_DAYS:
        yield Finding(
            "database-stale",
            "stale-data",
            "info",
            f"gpudoctor's data is {age} days old",
            (f"It does not know cards or builds that came out after {origin.date}.",),
            "Upgrade gpudoctor, or download newer data with `gpudoctor db update URL|FILE`.",
        )
