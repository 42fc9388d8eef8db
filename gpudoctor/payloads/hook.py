"""The start-up hook, which is installed as `_gpudoctor` in an environment's site-packages.

It makes a proven build work under plain `python`: it sets the variables that the build needs, keeps
harmful ones away from it, and sets switches and turns the Vulkan bridge on when torch is imported. It runs
at every start of Python, so it imports nothing that `site` has not loaded already, and it never raises.

`settings.py` applies from the start. Each `for_MODULE.py` applies just before that module is imported, so
that one framework's variables and libraries never reach a script that uses another. Each of these files
holds a dict named SETTINGS, with the fields of gpudoctor's `Startup` record. `tuned.py` holds what
`gpudoctor tune` has kept, with the fields of its `Tuning` record.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing this from `typing` would slow every start of Python.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable, MutableMapping, Sequence

ORIGINAL: dict[str, str | None] = {}
"""The user's own value of each variable that the hook changed."""

_PCI_DEVICES = "/sys/bus/pci/devices"
_MODULE_SETTINGS_PREFIX = "for_"
_started = False


def start() -> None:
    """Apply the general settings now, and arrange for each module's settings to apply at its import."""
    global _started
    if _started or os.environ.get("GPUDOCTOR_HOOK") == "0":
        return
    _started = True  # Before Python 3.15, a venv's .pth files run twice.
    try:
        filenames = os.listdir(os.path.dirname(__file__))
    except OSError:
        return

    modules_with_settings = set()
    for filename in filenames:
        if filename.startswith(_MODULE_SETTINGS_PREFIX) and filename.endswith(".py"):
            modules_with_settings.add(filename[len(_MODULE_SETTINGS_PREFIX) : -len(".py")])
    if modules_with_settings:
        sys.meta_path.insert(0, _ImportWatcher(modules_with_settings))
    if "settings.py" in filenames:
        _activate("settings")
    if "tuned.py" in filenames and os.environ.get("GPUDOCTOR_TUNED") != "0":
        _activate_tuning()


def apply(
    variables: MutableMapping[str, str], settings: dict[str, Any], card_order: Sequence[str] = ()
) -> dict[str, str | None]:
    """Remove the masked values and add the defaults. Return the previous value of each changed variable.

    `card_order` is the PCI IDs of the AMD cards as ROCm numbers them now, if that is known.
    """
    previous: dict[str, str | None] = {}
    for name, masked_value in settings["masks"].items():
        if variables.get(name) == masked_value:
            previous[name] = variables.pop(name)
    amd_filter = _amd_filter(settings)
    for name, default in settings["defaults"].items():
        is_set_by_user = any(other in variables for other in (name, *settings["yields"].get(name, ())))
        if name != amd_filter and not is_set_by_user:
            previous.setdefault(name, None)
            variables[name] = default
    if amd_filter:
        from . import hiding

        hidden = hiding.hide(variables, amd_filter, _visible_numbers(settings, amd_filter, card_order))
        previous = {**hidden, **previous}
    return previous


def _amd_filter(settings: dict[str, Any]) -> str | None:
    """Return the variable through which the settings hide AMD cards, if they do. See `hiding.py`."""
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        if name in settings["defaults"]:
            return name
    return None


def _visible_numbers(settings: dict[str, Any], amd_filter: str, card_order: Sequence[str]) -> str:
    from . import hiding

    return hiding.renumber(settings["defaults"][amd_filter], settings.get("card_order", ()), card_order)


def _activate(settings_module: str) -> None:
    """Apply the settings in one of this package's modules. Warn of any error instead of raising it."""
    try:
        settings = __import__(f"{__name__}.{settings_module}", fromlist=["SETTINGS"]).SETTINGS
        site_packages = os.path.dirname(os.path.dirname(__file__))
        if not os.path.isdir(os.path.join(site_packages, settings["build"])):
            return  # Another build has replaced the one that was proven.
        if settings["bridge"] and os.environ.get("GPUDOCTOR_BRIDGE") != "0":
            after_torch_import(lambda torch: _activate_bridge(settings["card"]))
        if all(_is_card_present(slot, pci_id) for slot, pci_id in settings["slots"].items()):
            _set_variables(settings)
            if settings.get("switches"):
                after_torch_import(lambda torch: _set_switches(torch, settings["switches"]))
        if settings.get("preload"):
            _preload_libraries(site_packages, settings["preload"])
    except Exception as error:
        _warn(f"the start-up hook failed ({error!r}); run `gpudoctor install` again to repair it")


def _activate_tuning() -> None:
    """Set the variables that `gpudoctor tune` has kept, unless they have lapsed or the user has chosen otherwise."""
    try:
        tuning = __import__(f"{__name__}.tuned", fromlist=["SETTINGS"]).SETTINGS
        change = find_tuning_change(tuning, os.path.dirname(os.path.dirname(__file__)))
        if change:
            text = f"the {change} has changed, so the tuned settings are off; run `gpudoctor tune`, or add --reset"
            after_torch_import(lambda torch: _warn(text))
            return
        for setting in tuning["kept"]:
            if not any(name in os.environ for name in (*setting["variables"], *setting["yields_to"])):
                ORIGINAL.update(dict.fromkeys(setting["variables"]))
                os.environ.update(setting["variables"])
    except Exception as error:
        _warn(f"the tuned settings cannot be read ({error!r}); run `gpudoctor tune --reset`")


def find_tuning_change(tuning: dict[str, Any], site_packages: str) -> str | None:
    """Return what has changed since some settings were measured: `build`, `card` or `driver`."""
    if not os.path.isdir(os.path.join(site_packages, tuning["build"])):
        return "build"
    if not all(_is_card_present(slot, pci_id) for slot, pci_id in tuning["slots"].items()):
        return "card"
    if any(stamp_of(path) != stamp for path, stamp in tuning["stamps"].items()):
        return "driver"
    return None


def stamp_of(path: str) -> str:
    """Return a text that changes when a file does. The kernel's own files have no true size or date."""
    try:
        if path.startswith(("/proc/", "/sys/")):
            with open(path, "rb") as file:
                return file.read(200).hex()
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {int(status.st_mtime)}"


def _set_variables(settings: dict[str, Any]) -> None:
    """Change this process's environment variables, and remember the user's values."""
    amd_filter = _amd_filter(settings)
    card_order: Sequence[str] = ()
    if amd_filter:
        from . import hiding

        card_order = hiding.read_card_order()
    for name, previous_value in apply(os.environ, settings, card_order).items():
        ORIGINAL.setdefault(name, previous_value)
    if amd_filter:
        hiding.watch_scripts(amd_filter, _visible_numbers(settings, amd_filter, card_order))
    if settings["guards"]:
        _guard_variables(settings["guards"])


def _guard_variables(allowed: dict[str, Sequence[str]]) -> None:
    """Keep a script from giving the GPU runtime a value that this build cannot work with.

    `os.environ` still shows what the script set. Only the C environment, which the runtime reads, does not.
    """
    putenv = os.putenv

    def guarded_putenv(key: Any, value: Any) -> None:
        name = os.fsdecode(key)
        text = os.fsdecode(value)
        base_name = name.rstrip("0123456789").rstrip("_")  # NAME_1 is NAME for one GPU.
        if base_name in allowed and text not in allowed[base_name]:
            _warn(f"ignoring {name}={text!r}: the installed build cannot run this GPU with it")
        else:
            putenv(key, value)

    os.putenv = guarded_putenv
    if hasattr(os.environ, "putenv"):  # Python 3.8 keeps its own reference to the function.
        os.environ.putenv = guarded_putenv


def _is_card_present(slot: str, pci_id: str) -> bool:
    """Return whether the card is in this machine. Where PCI devices cannot be listed, assume that it is."""
    if _read_pci_id(slot) == pci_id:
        return True
    if not os.path.isdir(_PCI_DEVICES):
        return True
    # Slots are renumbered when hardware is added, and they differ between the nodes of a cluster.
    return pci_id in map(_read_pci_id, os.listdir(_PCI_DEVICES))


def _read_pci_id(slot: str) -> str:
    """Return the ID of the device in a slot, such as `1002:73df`, or an empty string if there is none."""
    directory = f"{_PCI_DEVICES}/{slot}"
    try:
        with open(f"{directory}/vendor", "rb") as vendor, open(f"{directory}/device", "rb") as device:
            # Each file holds `0x` and four digits.
            return (vendor.read()[2:6] + b":" + device.read()[2:6]).decode()
    except OSError:
        return ""


def _preload_libraries(site_packages: str, patterns: Sequence[str]) -> None:
    """Load the shared libraries that match the patterns, so that a framework finds them by name.

    Setting LD_LIBRARY_PATH would not work, because it is read only at the start of a process.
    """
    import ctypes
    import glob

    pending = []
    for pattern in patterns:
        pending += sorted(glob.glob(os.path.join(glob.escape(site_packages), pattern)))

    # A library may need one that comes later, so try again for as long as a round loads something.
    while pending:
        failed = []
        for path in pending:
            try:
                ctypes.CDLL(os.path.normpath(path))
            except OSError:
                failed.append(path)
        if len(failed) == len(pending):
            return
        pending = failed


class _ImportWatcher:
    """An import finder that finds nothing, but applies a module's settings just before it is imported."""

    def __init__(self, modules: set[str]) -> None:
        self._pending = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name in self._pending and not _is_lookup_without_import():
            self._pending.remove(name)
            _activate(_MODULE_SETTINGS_PREFIX + name)


def _is_lookup_without_import() -> bool:
    """Return whether `importlib.util.find_spec`, and not an import, started the current search for a module.

    Libraries such as transformers use that function to ask about frameworks that they never import.
    """
    # Both kinds of search go through importlib's `_find_spec`, so look at what called it.
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_find_spec":
        frame = frame.f_back
    if frame is None or frame.f_back is None:
        return False
    caller_name: str = frame.f_back.f_code.co_name
    return caller_name == "find_spec"


def after_torch_import(action: Callable[[Any], None]) -> None:
    """Call a function with the torch module, as soon as something has imported it."""
    sys.meta_path.insert(0, _TorchLoader(action))


class _TorchLoader:
    """An import finder that finds torch as usual, and calls a function once torch has been imported."""

    def __init__(self, action: Callable[[Any], None]) -> None:
        self._action = action
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Return torch's spec, with a loader that also calls the function."""
        if name != "torch" or self._searching:
            return None
        from importlib.util import find_spec

        self._searching = True  # The search below asks every finder, including this one.
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        exec_module = spec.loader.exec_module

        def exec_module_and_act(module: ModuleType) -> None:
            exec_module(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                self._action(module)

        spec.loader.exec_module = exec_module_and_act  # type: ignore[method-assign]
        return spec


def _activate_bridge(card: str | None) -> None:
    try:
        bridge = __import__(f"{__name__}.bridge", fromlist=["activate"])
        bridge.activate(card)
    except Exception as error:
        _warn(f"the Vulkan bridge failed ({error!r}), so torch has no GPU; run `gpudoctor check`")


def _turn_cudnn_off(torch: Any) -> None:
    """Use torch's own kernels for convolutions and batch normalisation. On ROCm this turns MIOpen off."""
    torch.backends.cudnn.enabled = False


def _turn_fused_attention_off(torch: Any) -> None:
    """Compute attention with plain matrix products. Older releases of torch lack some of these functions."""
    for name in ("enable_flash_sdp", "enable_mem_efficient_sdp", "enable_cudnn_sdp"):
        if hasattr(torch.backends.cuda, name):
            getattr(torch.backends.cuda, name)(False)


SWITCHES = {"cudnn-off": _turn_cudnn_off, "fused-attention-off": _turn_fused_attention_off}
"""The changes that settings may ask for by name. Data chooses among them, and never supplies code."""


def _set_switches(torch: Any, names: Sequence[str]) -> None:
    for name in names:
        try:
            SWITCHES[name](torch)
        except Exception as error:
            _warn(f"the switch {name} failed ({error!r}); run `gpudoctor check`")


def _warn(text: str) -> None:
    if sys.stderr is not None:
        sys.stderr.write(f"gpudoctor: {text}\n")
