"""Where gpudoctor keeps things: the database (bundled, updated and the user's own), caches and logs.

Every command looks for the database as it starts, so those directories are worked out without loading
platformdirs. For them, as with uv, macOS follows the XDG convention too.
"""

import os
from pathlib import Path


def bundled() -> Path:
    """Return the bundled database: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    inside = package / "compat_db"
    if inside.is_dir():
        return inside
    return package.parent / "compat_db"


def updates() -> Path:
    """Return the directory of downloaded databases."""
    return _xdg_directory("XDG_DATA_HOME", "LOCALAPPDATA", ".local/share") / "database"


def current_update() -> Path:
    """Return the file that names the update in use. Replacing it is what swaps the data."""
    return updates() / "current.json"


def overlays() -> Path:
    """Return the directory of the user's own additions to the database."""
    return _xdg_directory("XDG_CONFIG_HOME", "APPDATA", ".config") / "database"


def overlay_files() -> list[Path]:
    """Return the overlays in the order in which they apply, without the hidden files of editors and macOS."""
    directory = overlays()
    try:
        names = sorted(os.listdir(directory))
    except OSError:
        return []
    return [directory / name for name in names if name.lower().endswith(".toml") and not name.startswith(".")]


def trusted_hosts() -> Path:
    """Return the file that lists the hosts that the user trusts."""
    return overlays().with_name("trusted-hosts.json")


def validation_cache() -> Path:
    """Return the cache of the results of validating databases."""
    return _xdg_directory("XDG_CACHE_HOME", "LOCALAPPDATA", ".cache") / "database-verdicts"


def run_cache() -> Path:
    """Return the directory of the environments that `gpudoctor run` builds."""
    return _platform_cache().absolute() / "run"


def bench_cache() -> Path:
    """Return the directory of saved benchmarks for environments that cannot be written to."""
    return _platform_cache() / "bench"


def logs() -> Path:
    """Return the directory of crash logs, creating it if necessary."""
    import platformdirs

    return platformdirs.user_log_path("gpudoctor", appauthor=False, ensure_exists=True)


def _platform_cache() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("gpudoctor")


def _xdg_directory(variable: str, windows_variable: str, in_home: str) -> Path:
    """Return gpudoctor's directory under the one that a variable names, or else under the home directory.

    A relative path is ignored, as the convention says: a project's directory must not supply data.
    """
    variables = [variable]
    if os.name == "nt":
        variables.append(windows_variable)
    for name in variables:
        directory = os.environ.get(name, "")
        if os.path.isabs(directory):
            return Path(directory, "gpudoctor")
    home = os.path.expanduser("~")
    if not os.path.isabs(home):
        home = os.path.abspath(os.sep)
    return Path(home, in_home, "gpudoctor")
