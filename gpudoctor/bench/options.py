"""What the user asks of a run, and the check that the options make sense together."""

import math
import re
from pathlib import Path

from gpudoctor.model.errors import UsageError
from gpudoctor.model.record import Record

_DEVICE_NUMBER = re.compile(r"(?:(?:cuda|xpu|gpu):)?([0-9]{1,6})")


class BenchOptions(Record, kw_only=True):
    """The options of `gpudoctor bench`."""

    timeout: float
    framework: str | None = None
    quick: bool = False
    only: tuple[str, ...] = ()
    """The tasks to run. Empty means all."""
    devices: tuple[int, ...] = ()
    """The numbers of the devices to measure. Empty means all."""
    cpu_only: bool = False
    stress_minutes: float | None = None
    distributed: bool = False
    processes: int | None = None
    save: Path | None = None
    against: Path | None = None

    def __post_init__(self) -> None:
        minutes = self.stress_minutes
        if minutes is not None and not 0 < minutes < math.inf:
            raise UsageError(
                f"--stress takes a number of minutes above 0, not {minutes:g}.", "For example: --stress 10"
            )
        if self.processes and not self.distributed:
            raise UsageError("--processes belongs to --distributed.", "Add --distributed.")
        if self.distributed and (minutes or self.only or self.devices):
            raise UsageError(
                "--distributed cannot be combined with other tests.",
                "Leave out --stress, --only and any --device but cpu.",
            )


def options_for_script(options: BenchOptions) -> BenchOptions:
    """Return the options with which a script is measured. Refuse those that suit only bench's own tasks."""
    given = {
        "--only": options.only,
        "--device": options.devices or options.cpu_only,
        "--stress": options.stress_minutes,
        "--distributed": options.distributed,
        "--save": options.save,
        "--against": options.against,
        "--framework": options.framework not in (None, "torch"),
    }
    refused = [name for name, value in given.items() if value]
    if refused:
        raise UsageError(
            f"{refused[0]} is for bench's own models, and not for a script.",
            "Leave it out. The script must use torch, and chooses its own device.",
        )
    return BenchOptions(timeout=options.timeout, framework="torch")


def split_values(values: list[str] | None) -> tuple[str, ...]:
    """Return the distinct values of an option that may be repeated or hold a list, in lower case."""
    words = []
    for value in values or ():
        for word in value.split(","):
            words.append(word.strip().lower())
    return tuple(dict.fromkeys(words))


def device_numbers(names: tuple[str, ...]) -> tuple[int, ...]:
    """Return the sorted numbers in names such as `0` and `cuda:1`. `cpu` alone has none."""
    if names == ("cpu",):
        return ()
    numbers = set()
    for name in names:
        match = _DEVICE_NUMBER.fullmatch(name)
        if match is None:
            raise UsageError(
                f"--device takes devices' numbers, or cpu alone, not {','.join(names)!r}.",
                "For example: --device 0",
            )
        numbers.add(int(match[1]))
    return tuple(sorted(numbers))
