"""`gpudoctor db`: what the database says, whether it is still true, and newer data."""

import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from gpudoctor.cli import options, output, verbose
from gpudoctor.db.load import choose_database, load_catalog
from gpudoctor.model.errors import UsageError
from gpudoctor.model.machine import Os

db = typer.Typer(help="Look up a card, check the data against the indexes, or update the data.")

Frameworks = Annotated[
    list[str] | None, typer.Option("--framework", metavar="NAME", help="This framework only.")
]
Directory = Annotated[
    Path | None, typer.Argument(metavar="[DIR]", help="A copy of compat_db. Default: the data in use.")
]


@db.command()
def show(
    text: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CARD]...",
            help="A name, PCI ID or architecture. Put `vs` between cards to compare them. "
            "Without a card, it shows which data is in use.",
        ),
    ] = None,
    os: Annotated[Os | None, typer.Option("--os", help="This system only.")] = None,
    framework: Frameworks = None,
    sources: Annotated[bool, typer.Option("--sources", help="Show every build, with its sources.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what runs on a card, or compare several. It does not look at this computer or use the network."""
    from gpudoctor.catalog.card_list import split_card_names
    from gpudoctor.cli.views import db as db_views
    from gpudoctor.cli.views.card_support import print_cards
    from gpudoctor.db.selection import unused_overlay_entries
    from gpudoctor.db.trust import trusted
    from gpudoctor.plan import support

    catalog = load_catalog()
    for unused in unused_overlay_entries(catalog):
        output.print_stderr(f"In your own entries, {unused}.", "yellow")
    if not text:
        db_views.print_data_in_use(catalog, sorted(trusted()))
        return
    cards = []
    for name in split_card_names(text, catalog):
        cards.append(support.card_support(name, catalog, [os] if os else [], framework or []))
    result = msgspec.structs.asdict(cards[0]) if len(cards) == 1 else {"cards": cards}
    if output.emit({**result, "data": catalog.origin}):
        return
    one_framework_of_one_card = bool(framework) and len(cards) == 1
    print_cards(cards, catalog, sources or verbose.is_on() or one_framework_of_one_card, sources)


@db.command()
def verify(
    directory: Directory = None,
    offline: Annotated[bool, typer.Option("--offline", help="Only validate the data.")] = False,
    index: Annotated[
        list[str] | None,
        typer.Option("--index", metavar="HOST", help="This host or URL only, such as pypi.org."),
    ] = None,
    line: Annotated[
        list[str] | None,
        typer.Option("--line", metavar="NAME", help="These builds only, such as cu128 or 'rocm7*'."),
    ] = None,
    framework: Frameworks = None,
    contents: Annotated[
        Literal["none", "ends", "all"],
        typer.Option(
            "--contents", help="Which wheels to look into; `ends` is each span's first and last release."
        ),
    ] = "ends",
    mirror: options.Mirrors = None,
    timeout: Annotated[
        float,
        typer.Option("--timeout", metavar="SECONDS", min=0.1, help="How long to wait for a silent server."),
    ] = 10,
    as_json: options.Json = False,
) -> None:
    """Validate the data, check it against the indexes, and print the entries for newer releases."""
    from gpudoctor.cli.views import db as db_views
    from gpudoctor.cli.views.progress import Terminal
    from gpudoctor.db.verify import verify_offline, verify_online
    from gpudoctor.db.verify.listing import IndexReader
    from gpudoctor.db.verify.scope import VerifyScope
    from gpudoctor.index.settings import read_settings

    if offline:
        result = verify_offline(directory)
    else:
        scope = VerifyScope(tuple(line or ()), tuple(index or ()), tuple(framework or ()), contents)
        reader = IndexReader(read_settings(None, mirrors=mirror or ()), timeout)
        with Terminal().showing() as terminal:
            result = verify_online(directory, scope, reader, datetime.date.today(), terminal.working)
    if not output.emit(result.as_json()):
        db_views.print_verification(result)
    raise typer.Exit(0 if result.passed else 1)


@db.command()
def update(
    source: Annotated[
        str | None, typer.Argument(metavar="[URL|FILE]", help="An https URL or a file, made by `db pack`.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the bundled data.")] = False,
    sha256: Annotated[
        str | None, typer.Option("--sha256", metavar="HEX", help="The file's checksum.")
    ] = None,
    trust_host: Annotated[
        list[str] | None, typer.Option("--trust-host", metavar="HOST", help="Trust a new package server.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate it, and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept new packages; never a new host.")] = False,
    as_json: options.Json = False,
) -> None:
    """Use newer data without a new release of gpudoctor."""
    from gpudoctor.cli.views import db as db_views
    from gpudoctor.db import update as updating
    from gpudoctor.index.settings import read_settings

    if reset == (source is not None) or (reset and dry_run):
        raise UsageError(
            "Give either a URL or a file, or --reset alone.", "For example: gpudoctor db update compat_db.zip"
        )
    if source is None:
        dropped = updating.reset()
        if not output.emit({"reset": dropped}):
            output.print_stdout(
                "The bundled data is in use again." if dropped else "The bundled data is in use already."
            )
        return
    consent = updating.UpdateConsent(
        hosts=trust_host or (),
        new_packages=yes,
        ask=lambda question, default: output.ask(question, default=default),
    )
    change = updating.update(source, read_settings(None), datetime.date.today(), consent, sha256, dry_run)
    updated = bool(change.files) and not dry_run
    if not output.emit({"updated": updated, **msgspec.structs.asdict(change)}):
        db_views.print_change(change, updated)


@db.command()
def pack(
    directory: Directory = None,
    target: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write it.")] = Path(
        "compat_db.zip"
    ),
    as_json: options.Json = False,
) -> None:
    """Validate a database, and make the file that `db update` takes. Overlays are left out."""
    from gpudoctor.db import update as updating

    date, digest = updating.pack(directory or choose_database()[0], target)
    if not output.emit({"file": str(target), "date": date, "sha256": digest}):
        output.print_stdout(f"Packed the data of {date} into {target}.")
        output.verbatim(f"SHA-256: {digest}\n")


@db.command()
def trust(
    hosts: Annotated[
        list[str] | None, typer.Argument(metavar="[HOST]...", help="Without any: list them.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Stop trusting these hosts.")] = False,
    as_json: options.Json = False,
) -> None:
    """Trust a package server that your own entries name. Its packages can run any code as you."""
    from gpudoctor.db.trust import change_trust

    trusted = change_trust(hosts or (), remove)
    if not output.emit({"trusted_hosts": trusted}):
        output.print_stdout(f"Trusted beyond the database's own hosts: {', '.join(trusted) or 'none'}.")
