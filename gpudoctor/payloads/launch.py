"""Runs one payload in the user's Python: `python launch.py MODULE JSON`."""

import faulthandler
import importlib
import json
import os
import sys
import types

PACKAGE = "_gpudoctor_payloads"


def main() -> None:
    """Import the named payload, and call its `main` with the job."""
    faulthandler.enable()
    directory = os.path.dirname(os.path.realpath(__file__))

    # The payloads load as a package of their own, so that their names hide none of the user's modules.
    sys.path[:] = [entry for entry in sys.path if entry != directory]
    package = types.ModuleType(PACKAGE)
    package.__path__ = [directory]
    sys.modules[PACKAGE] = package

    payload = importlib.import_module(f"{PACKAGE}.{sys.argv[1]}")
    payload.main(json.loads(sys.argv[2]))


if __name__ == "__main__":
    main()
