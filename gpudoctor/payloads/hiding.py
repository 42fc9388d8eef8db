"""The part of the start-up hook that hides the AMD cards which a build cannot use.

HIP ignores CUDA_VISIBLE_DEVICES while HIP_VISIBLE_DEVICES is set, and scripts and launchers mostly set the
former. So its numbers are taken to count among the visible cards, and are translated into HIP's variable:
at the start of each Python, and whenever a script changes one of the variables.

A user who sets one of AMD's own variables has chosen among all the cards, and then nothing is hidden.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False  # Importing this from `typing` would slow every start of Python.
if TYPE_CHECKING:
    from typing import Any, Mapping, MutableMapping, Sequence

CUDA = "CUDA_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
MARKER = "GPUDOCTOR_HIDING"
"""It lists the values that the hook has set, so that a child process can tell them from the user's."""

_TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes"
_RENDER_NODES = "/dev/dri"
_watcher: _ScriptWatcher | None = None
_is_writing = False


def set_by_hook(variables: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that still have the values which the hook gave them."""
    recorded = variables.get(MARKER, "").split()
    return [name for name in (ROCR, HIP) if f"{name}={variables.get(name)}" in recorded]


def hide(variables: MutableMapping[str, str], name: str, numbers: str) -> dict[str, str | None]:
    """Show only the cards with these numbers, through the variable `name`, unless the user has chosen others.

    Return the user's own value of each variable that now has another.
    """
    users = _users_values(variables)
    wanted = _wanted_values(users, name, numbers)
    _write(variables, wanted, (ROCR, HIP, MARKER))
    return {changed: None for changed in wanted if changed not in users}


def _users_values(variables: Mapping[str, str]) -> dict[str, str]:
    ours = set_by_hook(variables)
    return {name: variables[name] for name in (ROCR, HIP, CUDA) if name in variables and name not in ours}


def _wanted_values(users: Mapping[str, str], name: str, numbers: str) -> dict[str, str]:
    """Return the user's values together with those that hide the other cards."""
    if not numbers or ROCR in users or HIP in users:
        return dict(users)
    ours = {name: numbers}
    if CUDA in users:
        requested = _read_numbers(users[CUDA])
        if not requested:
            return dict(users)  # It switches every GPU off or names a UUID, and HIP can read that itself.
        visible = _read_numbers(numbers)
        picked = _pick(requested, visible)
        if name == ROCR:  # HIP counts among the cards that ROCr leaves.
            picked = [visible.index(number) for number in picked]
        ours[HIP] = ",".join(map(str, picked)) or "-1"
    marker = " ".join(f"{variable}={value}" for variable, value in ours.items())
    return {**users, **ours, MARKER: marker}


def _read_numbers(text: str) -> list[int]:
    """Return the numbers in a list of devices, up to the first entry that is not one."""
    numbers = []
    for entry in text.split(","):
        digits = entry.strip()
        if not digits.isdecimal() or len(digits) > 8:
            break
        numbers.append(int(digits))
    return numbers


def _pick(requested: Sequence[int], visible: Sequence[int]) -> list[int]:
    """Return the machine's numbers for the cards that a script asks for."""
    counts_all_cards = max(requested) >= len(visible) and set(requested) <= set(visible)
    if counts_all_cards:  # Its author has read the numbers off rocminfo.
        return list(requested)
    picked = []
    for position in requested:
        if position >= len(visible):
            break
        picked.append(visible[position])
    return picked


def _write(variables: MutableMapping[str, str], wanted: Mapping[str, str], names: Sequence[str]) -> None:
    """Give the named variables the wanted values, without the watcher taking that for a script's change."""
    global _is_writing
    _is_writing = variables is os.environ
    try:
        for name in names:
            if name not in wanted:
                variables.pop(name, None)
            elif variables.get(name) != wanted[name]:
                variables[name] = wanted[name]
    finally:
        _is_writing = False


def watch_scripts(name: str, numbers: str) -> None:
    """Hide the cards again after each change that a script makes to one of the variables.

    HIP reads them at its first call, so a change counts even after `import torch`.
    """
    global _watcher
    if _watcher is None:
        _watcher = _ScriptWatcher()
        _watcher.start()
    _watcher.hiding = (name, numbers)  # Of several frameworks, the one that was imported last decides.


class _ScriptWatcher:
    """Sees each change to the environment's variables."""

    def __init__(self) -> None:
        self.hiding = (HIP, "")
        self._putenv = os.putenv
        # Python 3.8 lacks this on Windows, where an empty value does the same.
        self._unsetenv = getattr(os, "unsetenv", lambda key: self._putenv(key, ""))

    def start(self) -> None:
        """Take the place of the functions through which `os.environ` changes the environment."""
        os.putenv = self._set
        os.unsetenv = self._unset
        if hasattr(os.environ, "putenv"):  # Python 3.8 keeps its own references to them.
            vars(os.environ).update(putenv=self._set, unsetenv=self._unset)

    def _set(self, key: Any, value: Any) -> None:
        self._putenv(key, value)
        name = os.fsdecode(key)
        if name == CUDA and not value and os.name == "nt":
            self._putenv(CUDA, "-1")  # Windows takes an empty value to mean that the variable is unset.
        if name in (ROCR, HIP, CUDA):
            self._follow(name, os.fsdecode(value))

    def _unset(self, key: Any) -> None:
        self._unsetenv(key)
        if os.fsdecode(key) == CUDA:
            self._follow(CUDA, None)

    def _follow(self, changed: str, value: str | None) -> None:
        """Update the other variables. `os.environ` records the change itself only after this returns."""
        if _is_writing:
            return
        variables = {name: os.environ[name] for name in (ROCR, HIP, CUDA, MARKER) if name in os.environ}
        variables.pop(changed, None)
        if value is not None:
            variables[changed] = value
        hide(variables, *self.hiding)
        _write(os.environ, variables, [name for name in (ROCR, HIP, MARKER) if name != changed])


def renumber(numbers: str, order_then: Sequence[str], order_now: Sequence[str]) -> str:
    """Return today's numbers of the cards that had these numbers at the install. Empty if all are to be shown.

    The orders list the cards' PCI IDs. They differ when an iGPU has been switched off, or a card added.
    """
    if not order_then or list(order_then) == list(order_now):
        return numbers
    models = [order_then[number] for number in _read_numbers(numbers) if number < len(order_then)]
    found = []
    for model in dict.fromkeys(models):
        found += [number for number, pci_id in enumerate(order_now) if pci_id == model]
    if not found:
        return numbers
    if len(found) == len(order_now):
        return ""
    return ",".join(map(str, found))


def read_card_order() -> list[str]:
    """Return the PCI IDs of the cards that ROCm can open, in its order. Empty where Linux does not list them."""
    try:
        nodes = sorted(filter(str.isdecimal, os.listdir(_TOPOLOGY)), key=int)
    except OSError:
        return []
    order = []
    for node in nodes:
        properties = _read_properties(node)
        render_node = f"{_RENDER_NODES}/renderD{properties.get(b'drm_render_minor')}"
        if properties.get(b"simd_count") and os.path.exists(render_node):
            order.append(f"{properties.get(b'vendor_id', 0):04x}:{properties.get(b'device_id', 0):04x}")
    return order


def _read_properties(node: str) -> dict[bytes, int]:
    try:
        with open(f"{_TOPOLOGY}/{node}/properties", "rb") as file:
            words = file.read().split()
    except OSError:  # A container may not read the cards that it was not given.
        return {}
    return {name: int(value) for name, value in zip(words[::2], words[1::2]) if value.isdigit()}
