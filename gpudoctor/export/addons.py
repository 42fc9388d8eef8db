"""Rewrites an application's requirements so that other installers take each add-on as `install` would."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gpudoctor.catalog import Catalog
from gpudoctor.model.events import AttemptError
from gpudoctor.plan.addons import name_in
from gpudoctor.resolve.cross_platform import EmptyEnvironment
from gpudoctor.text import without_logins


def with_addon_sources(
    lines: Sequence[str],
    choices: Sequence[Mapping[str, Any]],
    versions: Mapping[str, str],
    environments: Sequence[EmptyEnvironment],
    note: Callable[[str], None],
    catalog: Catalog,
) -> tuple[str, ...]:
    """Return the lines without the add-ons that cannot work, and with the others at their version or file.

    `choices` are a candidate's `addons`, and `versions` are those of all its packages, if known.
    """
    rewritten = list(lines)
    for choice in choices:
        addon = catalog.addons.find(choice["name"])
        names = addon.names if addon else (choice["name"],)
        own_lines = [line for line in rewritten if name_in(line) in names]
        rewritten = [line for line in rewritten if line not in own_lines]
        if choice["action"] != "install":
            note(f"Leaving out {choice['name']}: {choice['detail']}")
        elif choice["index_url"]:
            rewritten += _by_file(choice, versions, environments, note)
        else:
            rewritten += _from_usual_index(choice, own_lines, versions)
            if addon and any(source.preload for source in addon.source) and choice["detail"]:
                note(
                    f"This file may not be enough for {addon.name}. With `gpudoctor install`: {choice['detail']}"
                )
    return tuple(rewritten)


def _from_usual_index(
    choice: Mapping[str, Any], own_lines: list[str], versions: Mapping[str, str]
) -> list[str]:
    package = choice["package"]
    has_url_or_extras = any("@" in line or "[" in line for line in own_lines)
    if package == "triton" or (has_url_or_extras and package == name_in(own_lines[0])):
        return own_lines  # torch brings its own Triton
    if package in versions:
        return [f"{package}=={versions[package]}"]
    return [line for line in own_lines if name_in(line) == package] or [package]


def _by_file(
    choice: Mapping[str, Any],
    versions: Mapping[str, str],
    environments: Sequence[EmptyEnvironment],
    note: Callable[[str], None],
) -> list[str]:
    """Name an add-on's very file, because a requirements file cannot tie a package to an index."""
    package = choice["package"]
    for environment in environments:
        index = environment.sources.vendor(choice["index_url"])
        is_page = _is_page_of_links(choice["index_url"], choice["name"], environment.catalog)
        try:
            wheel = environment.wheel(package, versions.get(package, ""), replace(index, flat=is_page))
        except AttemptError:
            continue
        digest = f"#sha256={wheel.sha256}" if wheel.sha256 else ""
        return [f"{package} @ {without_logins(wheel.file.url)}{digest}"]
    note(f"Leaving out {package}, whose file is not known. Install it afterwards from {choice['index_url']}.")
    return []


def _is_page_of_links(url: str, name: str, catalog: Catalog) -> bool:
    addon = catalog.addons.find(name)
    pages = [source.url for source in addon.source if source.kind == "links"] if addon else []
    return any(url.startswith(page.partition("{")[0]) for page in pages)
