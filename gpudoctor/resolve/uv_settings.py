"""Translates the user's settings into uv's. Logins go through the environment, never a file or an argument."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from gpudoctor.index.client import Source
from gpudoctor.index.sources import Sources
from gpudoctor.system.host import user_environment
from gpudoctor.text.urls import with_socks_version

_KEPT_VARIABLES = (
    "UV_CACHE_DIR",
    "UV_CONCURRENT_",
    "UV_CREDENTIALS_DIR",
    "UV_EXCLUDE_NEWER",
    "UV_HTTP_",
    "UV_KEYRING_PROVIDER",
    "UV_NATIVE_TLS",
    "UV_NO_CACHE",
    "UV_PYTHON_CACHE_DIR",
    "UV_PYTHON_DOWNLOADS_JSON_URL",
    "UV_PYTHON_INSTALL_DIR",
    "UV_PYTHON_INSTALL_MIRROR",
    "UV_SYSTEM_CERTS",
)
"""uv's other variables are either translated into its configuration, or would redirect the install."""
_DROPPED_VARIABLES = ("UV_", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHON", "ROCM_SDK_TARGET_FAMILY", "FORCE_COLOR")


def uv_configuration(sources: Sources, empty_directory: Path) -> dict[str, Any]:
    """Return the contents of uv's configuration file."""
    settings = sources.settings
    # `no-index` would switch the vendors' indexes off too; an empty default only switches PyPI off.
    general_sources = _general_indexes(sources) or {"general-0": Source(empty_directory.as_uri())}
    indexes = [index_table(source, name) for name, source in general_sources.items()]
    indexes[-1]["default"] = True
    if settings.best_match:
        # pip skips an index that refuses. uv would stop, so that PyPI cannot supply a public package
        # in place of a private one of the same name.
        for index in indexes:
            index["ignore-error-codes"] = [403]
    return settings.uv | {
        "index": indexes,
        "index-strategy": "unsafe-best-match" if settings.best_match else "first-index",
        "allow-insecure-host": settings.trusted_hosts,
        "offline": settings.offline,
    }


def uv_environment(sources: Sources) -> dict[str, str]:
    """Return the variables that uv runs with."""
    environment = {}
    for name, value in user_environment().items():
        if name.startswith(_KEPT_VARIABLES) or not name.startswith(_DROPPED_VARIABLES):
            environment[name] = value
    environment |= {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1", "TERM": "xterm"}
    settings = sources.settings
    translated = {
        "SSL_CERT_FILE": settings.cert,
        "SSL_CLIENT_CERT": settings.client_cert,
        "HTTP_PROXY": settings.proxy,
        "HTTPS_PROXY": settings.proxy,
        "UV_FIND_LINKS": find_links_variable(source.url for source in sources.links),
    }
    for name, setting in translated.items():
        if setting:
            environment[name] = setting
    for name, value in environment.items():
        if name.upper().endswith("_PROXY"):
            environment[name] = with_socks_version(value)
    for name, source in _general_indexes(sources).items():
        environment |= login_variables(source, name)
    return environment


def find_links_variable(urls: Iterable[str]) -> str:
    """Return the value of UV_FIND_LINKS."""
    return ",".join(url.replace(",", "%2C") for url in urls)


def index_table(source: Source, name: str) -> dict[str, Any]:
    """Return a source as an entry of uv's `index` setting, without its login."""
    return {"name": name, "url": source.bare_url, "format": "flat" if source.flat else "simple"}


def login_variables(source: Source, name: str) -> dict[str, str]:
    """Return the variables that give uv the login for the index of this name."""
    url = urlsplit(source.url)
    prefix = "UV_INDEX_" + name.upper().replace("-", "_")
    variables = {}
    if url.username:
        variables[f"{prefix}_USERNAME"] = unquote(url.username)
    if url.password:
        variables[f"{prefix}_PASSWORD"] = unquote(url.password)
    return variables


def _general_indexes(sources: Sources) -> dict[str, Source]:
    return {f"general-{number}": source for number, source in enumerate(sources.indexes)}
