"""Judges whether a planned install would train on a machine.

These tables repeat the vendors' build matrices on purpose, without reading `compat_db`, so that a slip there
shows. They are model-labelled, and no verdict comes from hardware.
"""

import re


def version(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", text.split("+")[0])[:2])


# Index name: first and last torch release on it.
LINES = {
    "cu117": ("1.13", "2.0"), "cu118": ("2.0", "2.7"), "cu121": ("2.1", "2.5"), "cu124": ("2.4", "2.6"),
    "cu126": ("2.6", "2.14"), "cu128": ("2.7", "2.11"), "cu129": ("2.8", "2.13"), "cu130": ("2.9", "2.14"),
    "cu132": ("2.12", "2.16"), "cu134": ("2.15", "2.16"), "xpu": ("2.5", "2.16"),
    "rocm5.2": ("1.13", "1.13"), "rocm5.4.2": ("2.0", "2.0"), "rocm5.6": ("2.1", "2.2"),
    "rocm5.7": ("2.2", "2.3"), "rocm6.0": ("2.3", "2.4"), "rocm6.1": ("2.4", "2.6"),
    "rocm6.2": ("2.5", "2.5"), "rocm6.2.4": ("2.6", "2.7"), "rocm6.3": ("2.7", "2.9"),
    "rocm6.4": ("2.8", "2.9"), "rocm7.0": ("2.10", "2.10"), "rocm7.1": ("2.10", "2.13"),
    "rocm7.2": ("2.11", "2.14"), "rocm7.14": ("2.14", "2.14"), "rocm10.0": ("2.15", "2.15"),
}  # fmt: skip
# Target: first torch release compiled for it, and first ROCm whose rocBLAS carries it.
GFX_FROM = {
    "900": ("1.13", "5.2"), "906": ("1.13", "5.2"), "908": ("1.13", "5.2"), "90a": ("1.13", "5.2"),
    "1030": ("1.13", "5.2"), "1100": ("2.1", "5.5"), "942": ("2.3", "6.0"), "1101": ("2.6", "6.1"),
    "1102": ("2.7", "6.3"), "1200": ("2.7", "6.4"), "1201": ("2.7", "6.4"), "950": ("2.10", "7.0"),
    "1150": ("2.10", "7.0"), "1151": ("2.10", "7.0"), "1103": ("2.13", "7.14"),
}  # fmt: skip
SAFE_OVERRIDES = {"1030": {"1031", "1032", "1034", "1035", "1036"}, "1100": {"1101", "1102"}, "900": {"90c"}}
XPU_DEVICES = {"8086:56a0", "8086:56a1", "8086:e20b", "8086:64a0", "8086:7d55"}


def newest_python(torch: tuple[int, ...]) -> tuple[int, int]:
    for first, minor in (((2, 15), 15), ((2, 9), 14), ((2, 6), 13), ((2, 2), 12), ((2, 0), 11)):
        if torch >= first:
            return (3, minor)
    return (3, 10)


def sm_targets(line: str, torch: tuple[int, ...]) -> list[int]:
    """Return the compute capabilities that a CUDA build has code for."""
    cuda = int(line[2:])
    targets = [75, 80, 86]
    if cuda < 120:
        targets.append(37)
    if cuda >= 118:
        targets.append(90)
    if cuda < 128:
        targets += [50, 60, 70]
    else:
        targets += [100, 120]
    if 128 <= cuda < 130 and (2, 8) <= torch <= (2, 10):
        targets.append(70)
    return sorted(targets)


def gfx_targets(line: str, torch: tuple[int, ...]) -> list[str]:
    """Return the targets that one of pytorch.org's ROCm builds can train on."""
    rocm = version(line)
    targets = []
    for gfx, (first_torch, first_rocm) in GFX_FROM.items():
        is_dropped = gfx in ("900", "906") and rocm >= (6, 4)
        if torch >= version(first_torch) and rocm >= version(first_rocm) and not is_dropped:
            targets.append(gfx)
    return targets


def fault(machine: dict, candidate: dict) -> str | None:
    """Return why a candidate from `install --dry-run --json` would not train here, or None if it would."""
    if candidate["backend"] not in machine["expect"]["backend"]:
        return f"picks {candidate['backend']}"
    if candidate["backend"] in ("cpu", "vulkan"):
        return None
    gpus = machine["gpu"]
    cards = [gpu for gpu in gpus if not gpu.get("integrated")] or gpus
    wanted = next(r for r in candidate["requirements"] if re.match(r"torch\s*($|[\[=<>])", r))
    pinned = re.search(r"==\s*([\d.]+)(\+[\w.]+)?", wanted)
    index = candidate.get("index_url") or ""
    if "amd.com" in index:
        return _amd_index_fault(cards[0], wanted, index, candidate) or _igpu_fault(gpus, candidate)
    line = index.rstrip("/").rpartition("/")[2]
    if line not in LINES:
        return f"no known build at {index or 'PyPI (name the index)'}"
    first, last = map(version, LINES[line])
    torch = version(pinned[1]) if pinned else last
    if not first <= torch <= last:
        return f"{line} has no torch {pinned[1]}"
    if version(candidate["python"]) > newest_python(torch):
        return f"{line} has no wheel for Python {candidate['python']}"
    if line == "xpu":
        return None if cards[0]["pci"] in XPU_DEVICES else "torch XPU does not support this GPU"
    if line.startswith("cu"):
        return _cuda_fault(machine, cards, line, torch)
    return _rocm_fault(cards[0], line, torch, candidate) or _igpu_fault(gpus, candidate)


def _cuda_fault(machine: dict, cards: list[dict], line: str, torch: tuple[int, ...]) -> str | None:
    if version(machine["nvidia_driver"])[0] < {"11": 450, "12": 525, "13": 580}[line[2:4]]:
        return f"{line} needs a newer driver"
    for card in cards:
        sm = int(card["arch"][3:])
        if not any(built // 10 == sm // 10 and built <= sm for built in sm_targets(line, torch)):
            return f"{line} lacks {card['arch']}"
    return None


def _rocm_fault(card: dict, line: str, torch: tuple[int, ...], candidate: dict) -> str | None:
    gfx = runs_as = card["arch"][3:]
    if override := candidate["env"].get("HSA_OVERRIDE_GFX_VERSION"):
        runs_as = "{}{:x}{:x}".format(*map(int, override.split(".")))
        rdna1_route = line == "rocm5.2" and runs_as == "1030" and gfx.startswith("101")
        if runs_as != gfx and gfx not in SAFE_OVERRIDES.get(runs_as, ()) and not rdna1_route:
            return f"override {override} is unsafe on gfx{gfx}"
    return None if runs_as in gfx_targets(line, torch) else f"{line} lacks gfx{runs_as}"


def _amd_index_fault(card: dict, wanted: str, index: str, candidate: dict) -> str | None:
    arch = card["arch"]
    needs_a_nightly = arch in ("gfx900", "gfx906", "gfx90c") and "nightl" not in index
    if needs_a_nightly or arch in ("gfx803", "gfx902", "gfx1033"):
        return f"no working {arch} build at {index}"
    if f"device-{arch}" not in wanted and "device-all" not in wanted:
        return f"the device-{arch} extra is missing"
    return "an override beside a native build" if "HSA_OVERRIDE_GFX_VERSION" in candidate["env"] else None


def _igpu_fault(gpus: list[dict], candidate: dict) -> str | None:
    amd = [gpu for gpu in gpus if gpu["pci"].startswith("1002")]
    chosen = (
        candidate["env"].get("ROCR_VISIBLE_DEVICES") or candidate["env"].get("HIP_VISIBLE_DEVICES") or "0"
    )
    first = chosen.split(",")[0]
    if len(amd) > 1 and first.isdigit() and amd[int(first)].get("integrated"):
        return "the iGPU stays device 0"
    return None
