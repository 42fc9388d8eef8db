"""Loads the database that is in use. Outside `db`, only `cli` and `api` call this; the rest is handed the Catalog."""

import functools
import os
from pathlib import Path

from gpudoctor.catalog import Catalog, read_catalog
from gpudoctor.catalog.tables import Origin, read_edition
from gpudoctor.system import paths


@functools.cache
def load_catalog() -> Catalog:
    """Return the data in use, with the user's overlays applied."""
    directory, origin = choose_database()
    overlay_files = paths.overlay_files()
    if not overlay_files:
        return read_catalog(directory, origin)

    from gpudoctor.db import selection  # slow to import, and most users have no overlay

    return selection.with_overlays(directory, origin or Origin(read_edition(directory).date), overlay_files)


@functools.cache
def choose_database() -> tuple[Path, Origin | None]:
    """Return the directory of the data in use: a valid update that is not the older, else the bundled data."""
    if not os.path.exists(paths.current_update()):
        return paths.bundled(), None

    from gpudoctor.db import selection  # slow to import, and most users have no update

    return selection.choose()
