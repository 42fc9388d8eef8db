"""Keeps a directory tree in one TOML file, and puts it back.

Git would drop the modification times, and journals and undo records hold digests of those.
"""

import json
import os
import re
import sys
from pathlib import Path

import tomli

FIXTURES = Path(__file__).with_name("format-1")

# The fixtures are written under this directory, and name this server in place of the real port.
NEUTRAL_ROOT = "/tmp/gpudoctor-fixture"
NEUTRAL_PROJECT = f"{NEUTRAL_ROOT}/project"
NEUTRAL_SERVER = "http://127.0.0.1:00009"

_LIBRARY = f"lib/python{sys.version_info.major}.{sys.version_info.minor}"
_NOT_STORED = re.compile(
    r"(^|/)(__pycache__/|_virtualenv|pyvenv\.cfg$|CACHEDIR\.TAG$|\.gitignore$|\.?lock$|locks/)"
    r"|(^|/)bin/([Aa]ctivate|deactivate|pydoc)"
)


def read_json(name):
    return json.loads((FIXTURES / name).read_text(encoding="utf-8"))


def read_tree(directory):
    """Return each file's text and modification time by its path, without what every new venv has."""
    files = {}
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory).as_posix()
        if path.is_symlink() or path.is_dir() or name.startswith("lib64/") or _NOT_STORED.search(name):
            continue
        files[name] = {"mtime_ns": path.stat().st_mtime_ns, "text": path.read_bytes().decode()}
    return files


def load_tree(name, replacements=None):
    """Return a stored tree for this version of Python, with the replacements made in paths and texts."""
    text = (FIXTURES / f"{name}.toml").read_text(encoding="utf-8")
    text = re.sub(r"lib/python3\.\d+", _LIBRARY, text)
    for old, new in (replacements or {}).items():
        text = text.replace(old, new)
    return tomli.loads(text)


def write_tree(files, directory):
    for name, file in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file["text"].encode())
        os.utime(path, ns=(file["mtime_ns"], file["mtime_ns"]))


def restore_tree(world, name):
    """Make the world's venv from a stored tree, as if the release had written it there."""
    world.make_venv()
    write_tree(load_tree(name, map_to_world(world)), world.prefix)


def map_to_world(world):
    """Return the replacements that make a stored tree look as if it had been written in this world."""
    return {
        f"file://{NEUTRAL_PROJECT}": world.folder.as_uri(),
        NEUTRAL_PROJECT: str(world.folder),
        NEUTRAL_ROOT: str(world.root),
        NEUTRAL_SERVER: world.server.url,
    }
