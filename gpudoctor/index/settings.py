"""The user's pip and uv settings, read as those tools read them. uv itself ignores pip's."""

import configparser
import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record
from gpudoctor.model.request import Constraint
from gpudoctor.system.host import user_environment
from gpudoctor.text import decode, hide_secrets

PYPI = "https://pypi.org/simple"
PIP_FILE = "pip.ini" if sys.platform == "win32" else "pip.conf"
OWN_CONSTRAINTS = "gpudoctor-constraints.txt"
"""gpudoctor's own file in an environment, which binds pip and not gpudoctor."""

_UV_KEYS = (
    "cache-dir", "concurrent-downloads", "exclude-newer", "http-proxy", "https-proxy", "keyring-provider",
    "native-tls", "no-cache", "no-proxy", "system-certs",
)  # fmt: skip
"""Passed on to uv. The rest could redirect the install or change what it resolves."""
_LINUX_CERTIFICATES = Path("/etc/ssl/certs")


class Settings(Record):
    """Where packages come from, and how to reach them."""

    index: str | None = PYPI
    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    best_match: bool = False
    """Take the best version on any index, as pip does, rather than the first index's, as uv does."""
    constraints: tuple[str, ...] = ()
    mirrors: tuple[tuple[str, str], ...] = ()
    offline: bool = False
    proxy: str | None = None
    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    uv: dict[str, Any] = {}

    def mirrored(self, url: str) -> str:
        """Return the URL as `--mirror` rewrites it. The longest prefix wins."""
        for prefix, replacement in sorted(self.mirrors, key=lambda mirror: -len(mirror[0])):
            if f"{url.rstrip('/')}/".startswith(f"{prefix}/"):
                return replacement + url[len(prefix) :]
        return url


def read_settings(
    prefix: str | None, find_links: Sequence[str] = (), mirrors: Sequence[str] = (), offline: bool = False
) -> Settings:
    """Combine the command line with pip's and uv's settings. Where those two differ, uv's win."""
    for location in find_links:
        _check_find_links(location)
    environment = user_environment()
    pip = pip_options(environment, Path(prefix) if prefix else None)
    uv = _uv_options(environment)

    def pip_list(key: str) -> list[str]:
        return pip.get(key, "").split()

    index, extra_indexes = _indexes(pip, uv)
    best_match = bool(pip_list("extra-index-url"))
    if "index-strategy" in uv:
        best_match = uv["index-strategy"].startswith("unsafe")
    constraints = _urls([*pip_list("constraint"), *environment.get("UV_CONSTRAINT", "").split()])
    cert = os.path.expanduser(pip.get("cert", "")) or environment.get("SSL_CERT_FILE")
    return Settings(
        index=index,
        extra_indexes=extra_indexes,
        find_links=_urls([*find_links, *uv["find-links"], *pip_list("find-links")]),
        best_match=best_match,
        constraints=tuple(url for url in constraints if not url.endswith(f"/{OWN_CONSTRAINTS}")),
        mirrors=tuple(map(_parse_mirror, mirrors)),
        offline=offline or bool(uv.get("offline")) or _is_true(environment.get("UV_OFFLINE")),
        proxy=pip.get("proxy") or uv.get("https-proxy"),
        cert=cert,
        client_cert=os.path.expanduser(pip.get("client-cert", "")) or environment.get("SSL_CLIENT_CERT"),
        trusted_hosts=(
            *pip_list("trusted-host"),
            *uv.get("allow-insecure-host", ()),
            *environment.get("UV_INSECURE_HOST", "").split(),
        ),
        uv=_options_for_uv(uv, cert),
    )


def _check_find_links(location: str) -> None:
    if "://" not in location and not os.path.exists(os.path.expanduser(location)):
        raise UsageError(f"--find-links {location} does not exist.", "Give it a folder of wheels, or a URL.")


def _indexes(pip: dict[str, str], uv: dict[str, Any]) -> tuple[str | None, tuple[str, ...]]:
    """Return the main index and the extra ones."""
    if _is_true(pip.get("no-index")) or uv.get("no-index"):
        return None, ()
    index = uv.get("index-url") or pip.get("index-url") or pip.get("pypi-url") or PYPI
    extras = [*uv["extra-index-url"], *pip.get("extra-index-url", "").split()]
    return as_url(index), _urls(extras)


def _options_for_uv(uv: dict[str, Any], cert: str | None) -> dict[str, Any]:
    """Return the options to pass on to uv, which trusts the system's certificates only when told to."""
    options = {key: uv[key] for key in _UV_KEYS if key in uv}
    user_has_chosen = cert or "system-certs" in options or "native-tls" in options
    if not user_has_chosen and _has_system_certificates():
        options["system-certs"] = True
    return options


def _has_system_certificates() -> bool:
    """Tell whether the system has any. A minimal Linux container has none, and uv must then use its own."""
    return sys.platform in ("win32", "darwin") or any(_LINUX_CERTIFICATES.glob("*"))


def read_constraints(settings: Settings, packages: Iterable[str]) -> tuple[Constraint, ...]:
    """Return what the local constraint files say about some packages. uv applies the files whole."""
    wanted = set(packages)
    constraints = []
    for path in filter(None, map(local_path, settings.constraints)):
        for requirement in _read_constraint_file(path):
            name = canonicalize_name(requirement.name)
            if name in wanted and requirement.specifier and not requirement.marker:
                constraints.append(Constraint(name, str(requirement.specifier), str(path)))
    return tuple(constraints)


def _read_constraint_file(path: Path) -> list[Requirement]:
    text = re.sub(r"\\\r?\n", " ", read_text(path, "constraint file"))  # joins continued lines
    requirements = []
    for line in text.splitlines():
        before_comment_or_hash = re.split(r"(?:^|\s)(?:#|--hash)", line)[0]
        with contextlib.suppress(InvalidRequirement):
            requirements.append(Requirement(before_comment_or_hash.strip()))
    return requirements


def as_url(location: str) -> str:
    """Return a path or a URL as a URL. Raises UsageError for a malformed one."""
    has_scheme = re.match(r"[a-z]{2,}:/", location, re.IGNORECASE)  # one letter is a drive
    if not has_scheme:
        return Path(os.path.abspath(os.path.expanduser(location))).as_uri()
    _check_url(location)
    if location.startswith("file:"):
        return location.rstrip("/")
    return location


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.port is None or "@" not in parts.path:  # or a slash has cut the password short
            return
    except ValueError:
        pass
    raise UsageError(
        f"The URL {hide_secrets(url)} is malformed.",
        "Percent-encode any / [ ] ? or # in its password: a slash is %2F.",
    )


def local_path(url: str) -> Path | None:
    """Return the path that a `file:` URL names, or None for any other URL."""
    if not url.startswith("file:"):
        return None
    parts = urlsplit(url)
    if sys.platform == "win32":
        from urllib.request import url2pathname

        share = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
        return Path(url2pathname(share + parts.path))
    return Path(unquote(parts.path))


def pip_options(environment: Mapping[str, str], prefix: Path | None) -> dict[str, str]:
    """Return `pip install`'s options: files from the system's to the environment's, then variables."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in filter(os.path.isfile, _pip_files(environment, prefix)):
        parser = _pip_conf(path)
        for name in filter(parser.has_section, sections):
            for key, value in parser.items(name):
                sections[name][key.replace("_", "-").removeprefix("--")] = value

    options = sections["global"] | sections["install"]
    for name, value in environment.items():
        if name.startswith("PIP_") and value:
            options[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return options


def _pip_conf(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(read_text(path, "pip configuration"))
    except configparser.Error as error:  # its message quotes the line, which may hold a password
        raise UsageError(
            f"pip's configuration {path} is malformed ({type(error).__name__}).",
            "Fix it; `pip config list` shows where.",
        ) from None
    return parser


def _pip_files(environment: Mapping[str, str], prefix: Path | None) -> Iterator[Path]:
    """Yield the files that pip reads. Each overrides those before it."""
    named = environment.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    for directory in _system_config_directories(environment):
        yield directory / "pip" / PIP_FILE
    if sys.platform == "darwin":
        yield Path("/Library/Application Support/pip/pip.conf")
    elif sys.platform != "win32":
        yield Path("/etc/pip.conf")
    if not (named and os.path.exists(named)):
        yield from _pip_user_files(environment)
    if prefix:
        yield prefix / PIP_FILE
    if named:
        yield Path(named)


def _pip_user_files(environment: Mapping[str, str]) -> list[Path]:
    legacy = Path.home() / ("pip" if sys.platform == "win32" else ".pip")
    current = Path.home() / "Library/Application Support/pip"
    if sys.platform != "darwin" or not current.is_dir():
        current = _user_config_directory(environment) / "pip"
    return [legacy / PIP_FILE, current / PIP_FILE]


def _uv_options(environment: Mapping[str, str]) -> dict[str, Any]:
    """Return uv's options from its files and variables, with every kind of index folded into pip's keys."""
    options: dict[str, Any] = {"extra-index-url": [], "find-links": []}
    for path in filter(os.path.isfile, _uv_files(environment)):
        try:
            table = msgspec.toml.decode(read_text(path, "uv configuration"))
            for layer in (table, table.get("pip", {})):
                options = _apply_uv_layer(options, layer, path.parent, environment)
        except (msgspec.DecodeError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(
                f"uv's configuration {path} is malformed: {error}", "Fix it, or set UV_NO_CONFIG=1."
            ) from None
    return _apply_uv_layer(options, _uv_variables(environment), Path.cwd(), environment)


def _uv_files(environment: Mapping[str, str]) -> list[Path]:
    """Return the files that uv reads. Each overrides those before it."""
    named = environment.get("UV_CONFIG_FILE")
    if named:
        return [Path(named)]
    if _is_true(environment.get("UV_NO_CONFIG")):
        return []
    paths = []
    if sys.platform != "win32":
        paths.append(Path("/etc/uv/uv.toml"))
    for directory in (*_system_config_directories(environment), _user_config_directory(environment)):
        paths.append(directory / "uv/uv.toml")
    paths.append(Path("uv.toml").absolute())
    return paths


def _uv_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    """Return uv's environment variables in the form of a uv.toml."""
    extras = environment.get("UV_INDEX", "").split() + environment.get("UV_EXTRA_INDEX_URL", "").split()
    indexes = [_parse_uv_index(text, default=False) for text in extras]
    default_index = environment.get("UV_DEFAULT_INDEX") or environment.get("UV_INDEX_URL")
    if default_index:
        indexes.append(_parse_uv_index(default_index, default=True))
    links = list(filter(None, environment.get("UV_FIND_LINKS", "").split(",")))
    layer: dict[str, Any] = {"index": indexes, "find-links": links}
    if environment.get("UV_INDEX_STRATEGY"):
        layer["index-strategy"] = environment["UV_INDEX_STRATEGY"]
    return layer


def _parse_uv_index(text: str, default: bool) -> dict[str, Any]:
    """Parse `URL` or `NAME=URL`."""
    match = re.fullmatch(r"([\w.-]+)=(.+)", text)
    if match:
        return {"name": match[1], "url": match[2], "default": default}
    return {"url": text, "default": default}


def _apply_uv_layer(
    options: dict[str, Any], layer: dict[str, Any], directory: Path, environment: Mapping[str, str]
) -> dict[str, Any]:
    """Return the options with one more layer on top. Its relative paths start at `directory`."""

    def resolve(location: str) -> str:
        if "://" in location:
            return location
        return str(directory / os.path.expanduser(location))

    merged = options | layer
    extras = list(map(resolve, layer.get("extra-index-url", ())))
    links = list(map(resolve, layer.get("find-links", ())))
    for index in layer.get("index", ()):
        if index.get("explicit"):
            continue
        url = _with_login(resolve(index["url"]), index.get("name", ""), environment)
        if index.get("format") == "flat":
            links.append(url)
        elif index.get("default"):
            merged["index-url"] = url
        else:
            extras.append(url)
    if "cache-dir" in layer:
        merged["cache-dir"] = resolve(layer["cache-dir"])
    merged["extra-index-url"] = extras + options["extra-index-url"]
    merged["find-links"] = links + options["find-links"]
    return merged


def _with_login(url: str, name: str, environment: Mapping[str, str]) -> str:
    """Add the login that uv's variables give for a named index, unless the URL has one."""
    key = re.sub(r"\W", "_", name).upper()
    username = quote(environment.get(f"UV_INDEX_{key}_USERNAME", ""), safe="")
    password = quote(environment.get(f"UV_INDEX_{key}_PASSWORD", ""), safe="")
    if "@" in url or not (username or password):
        return url
    return url.replace("://", f"://{username}:{password}@", 1)


def _system_config_directories(environment: Mapping[str, str]) -> list[Path]:
    if sys.platform == "win32":
        return [Path(environment.get("PROGRAMDATA") or r"C:\ProgramData")]
    return [
        Path(directory) for directory in (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    ]


def _user_config_directory(environment: Mapping[str, str]) -> Path:
    if sys.platform == "win32":
        return Path(environment.get("APPDATA") or Path.home() / "AppData/Roaming")
    return Path(environment.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def read_text(path: Path, what: str) -> str:
    """Return a settings file's text. `what` names the kind of file in the error."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(
            f"The {what} {path} cannot be read: {error.strerror}.",
            "Restore it, or remove it from your settings.",
        ) from None
    return decode(content)


def _parse_mirror(text: str) -> tuple[str, str]:
    original, _, replacement = text.partition("=")
    if "://" not in original or not replacement:
        raise UsageError(
            "--mirror takes FROM=TO, where FROM is the start of a URL.",
            "For example: --mirror https://download.pytorch.org=https://mirror.example/pytorch",
        )
    return original.rstrip("/"), as_url(replacement).rstrip("/")


def _urls(locations: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(as_url, locations)))


def _is_true(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true", "yes", "on", "y", "t")
