#!/usr/bin/python3 -IS
"""The summary, -L, -q and --query-gpu forms of nvidia-smi, for simulated cards."""

import json
import os
import signal
import sys
import time

with open("/etc/gpu-sim-nvidia.json") as file:
    sim = json.load(file)
driver = sim["driver"]
args = " ".join(sys.argv[1:]).replace("--query-gpu ", "--query-gpu=")
if sim["state"] == "hang":
    time.sleep(120)
if sim["state"] == "crash":
    os.kill(os.getpid(), signal.SIGSEGV)
if sim["state"] == "mismatch":
    print(f"Failed to initialize NVML: Driver/library version mismatch\nNVML library version: {driver[:6]}")
    sys.exit(18)
if sim["state"] == "unloaded":
    print("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
    sys.exit(9)

unit = "" if "nounits" in args else " MiB"
rows = []
for index, gpu in enumerate(sim["gpus"]):
    rows.append(
        {
            "index": index,
            "count": len(sim["gpus"]),
            "name": gpu["name"],
            "gpu_name": gpu["name"],
            "driver_version": driver,
            "compute_cap": f"{gpu['arch'][3:-1]}.{gpu['arch'][-1]}",
            "uuid": f"GPU-5111d000-0000-4000-8000-{index:012}",
            "pci.bus_id": f"0000{gpu['slot']}",
            "pci.device_id": f"0x{gpu['device']:04X}10DE",
            "memory.used": f"0{unit}",
            "memory.total": f"{gpu['vram_mib']}{unit}",
            "memory.free": f"{gpu['vram_mib']}{unit}",
        }
    )
if "--query-gpu=" in args:
    fields = args.split("--query-gpu=")[1].split()[0].split(",")
    if "compute_cap" in fields and int(driver.split(".")[0]) < 510:
        print('Field "compute_cap" is not a valid field to query.')
        sys.exit(2)
    if "noheader" not in args:
        print(", ".join(fields))
    for row in rows:
        print(", ".join(str(row.get(field, "[N/A]")) for field in fields))
elif args in ("-L", "--list-gpus"):
    for row in rows:
        print(f"GPU {row['index']}: {row['name']} (UUID: {row['uuid']})")
elif args:
    print(f"Driver Version                            : {driver}")
    print(f"CUDA Version                              : {sim['cuda']}")
else:
    print(f"| NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: {sim['cuda']}     |")
    for row in rows:
        print(f"|   {row['index']}  {row['name']:30} Off |   {row['pci.bus_id']} Off |")
