#!/usr/bin/python3 -IS
"""rocminfo and rocm_agent_enumerator for simulated cards. Like the real ones, they obey the override."""

import json
import os
import sys

with open("/etc/gpu-sim.json") as file:
    gpus = [gpu for gpu in json.load(file)["gpu"] if gpu["driver"] == "amdgpu" and gpu.get("kfd", True)]
override = os.environ.get("HSA_OVERRIDE_GFX_VERSION")
if sys.argv[0].endswith("enumerator"):  # reads the kernel's topology, so sees the true target
    print("\n".join(gpu["arch"] for gpu in gpus))
    sys.exit()
if not os.access("/dev/kfd", os.R_OK | os.W_OK):
    reason = "Permission denied" if os.path.exists("/dev/kfd") else "No such file or directory"
    print(f"ROCk module is loaded\nUnable to open /dev/kfd read-write: {reason}")
    sys.exit(1)
print("ROCk module is loaded\n==========\nHSA Agents\n==========")
agents = [("AMD Ryzen 7 8-Core Processor", "AMD Ryzen 7 8-Core Processor", "CPU")]
for gpu in gpus:
    arch = "gfx{}{:x}{:x}".format(*map(int, override.split("."))) if override else gpu["arch"]
    agents.append((arch, gpu["name"], "GPU"))
for number, (name, marketing, kind) in enumerate(agents, 1):
    print(
        f"*******\nAgent {number}\n*******\n  Name:                    {name}\n"
        f"  Marketing Name:          {marketing}\n  Device Type:             {kind}"
    )
