"""A dependency that comes from Git, a URL or a path, as uv's and pixi's tables describe it."""

from pathlib import Path

from gpudoctor.install.projects.needs import with_marker
from gpudoctor.model.record import Record


class DependencySource(Record):
    """One entry of `[tool.uv.sources]`, or one of pixi's `[pypi-dependencies]`."""

    index: str | None = None
    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    url: str | None = None
    path: str | None = None
    editable: bool = False
    workspace: bool | str = False
    marker: str = ""
    extra: str | None = None
    group: str | None = None
    version: str = ""
    extras: tuple[str, ...] = ()


def direct_requirement(
    name: str, extras: tuple[str, ...], source: DependencySource, directory: Path, marker: object = ""
) -> str | None:
    """Return the line that installs a package from its source, or None if that is an index."""
    extras_text = f"[{','.join(extras)}]" if extras else ""
    if source.path is not None:
        location = (directory / source.path).resolve()
        if location.is_dir():
            line = f"{location.as_uri()}{extras_text}"
            return with_marker(f"-e {line}" if source.editable else line, marker)
        url = location.as_uri()
    elif source.git:
        url = "git+" + source.git.removeprefix("git+")
        reference = source.rev or source.tag or source.branch
        if reference:
            url += f"@{reference}"
    elif source.url:
        url = source.url
    else:
        return None
    if source.subdirectory:
        url += f"#subdirectory={source.subdirectory}"
    return with_marker(f"{name}{extras_text} @ {url}", marker)
