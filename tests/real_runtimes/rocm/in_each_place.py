"""Usage: in_each_place.py NAME=VALUE COMMAND...

Sets a variable in the shell, in the script and in a launcher, and prints as JSON what HIP lists each time.
COMMAND starts the Python that is being tested.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

HIP_DEVICES = str(Path(__file__).with_name("hip_devices.py"))
LAUNCHER = """
import os, subprocess, sys
name, value = sys.argv[1].split("=")
subprocess.run(sys.argv[2:], env={**os.environ, name: value}, check=True)
"""


def main(setting, *python):
    name, value = setting.split("=")
    runs = {
        "shell": ([*python, HIP_DEVICES], {name: value}),
        "script": ([*python, HIP_DEVICES, setting], {}),
        "launcher": ([python[-1], "-c", LAUNCHER, setting, *python, HIP_DEVICES], {}),
    }
    seen = {}
    for place, (command, variables) in runs.items():
        seen[place] = subprocess.check_output(command, env=os.environ | variables, text=True).split()
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
