"""A pyproject.toml for uv, in which each of the vendor's packages is tied to an explicit index."""

from collections.abc import Sequence
from typing import Any

import tomlkit

from gpudoctor.export.stack import Stack, heading
from gpudoctor.install.markers import system_markers
from gpudoctor.model.machine import System
from gpudoctor.resolve.vendor_indexes import index_names


def render(stacks: Sequence[Stack], system: System) -> str:
    """Return the pyproject.toml for one system."""
    markers = system_markers(system)
    platform = markers["sys_platform"]
    cpu = markers["platform_machine"]
    # Otherwise `uv lock` solves for every platform, and a vendor's wheels exist for one or two.
    marker = f"sys_platform == '{platform}' and platform_machine == '{cpu}'"
    return "\n".join([*heading(stacks), "", tables(stacks, {"environments": [marker]})])


def tables(stacks: Sequence[Stack], uv_settings: dict[str, Any]) -> str:
    """Return the [project] and [tool.uv] tables. The latter starts with `uv_settings`."""
    # uv honours a source only for a direct dependency, so the vendor's packages are all listed.
    requirements = []
    for stack in stacks:
        for package in stack.packages:
            requirements.append(package.requirement)
        requirements += stack.application
    dependencies = tomlkit.array().multiline(True)
    dependencies.extend(dict.fromkeys(requirements))
    document: dict[str, Any] = {
        "project": {
            "name": "gpu-stack",
            "version": "0",
            "requires-python": f"=={stacks[0].python}.*",
            "dependencies": dependencies,
        }
    }
    uv = uv_settings | _sources_and_indexes(stacks)
    if uv:
        document["tool"] = {"uv": uv}
    return tomlkit.dumps(document)


def _sources_and_indexes(stacks: Sequence[Stack]) -> dict[str, Any]:
    sources = tomlkit.table()
    names: dict[str, str] = {}
    for stack in stacks:
        urls = {package.name: package.index for package in stack.packages if package.index}
        names = index_names(stack.framework, urls) | names
        for package, url in urls.items():
            source = tomlkit.inline_table()
            source["index"] = names[url]
            sources[package] = source
    if not names:
        return {}
    indexes = [{"name": name, "url": url, "explicit": True} for url, name in names.items()]
    return {"sources": sources, "index": indexes}
