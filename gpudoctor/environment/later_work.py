"""Works out how much of a change can be taken back without breaking what was installed after it.

Both `undo` and the recovery of an interrupted install go by this.
"""

import os
import platform
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from packaging.requirements import Requirement

from gpudoctor.environment import metadata
from gpudoctor.environment.distributions import Distribution, read_distributions
from gpudoctor.environment.workspace import DIRECTORY_NAME
from gpudoctor.model.record import Record
from gpudoctor.model.versions import satisfies
from gpudoctor.system import files


class PastChange(Record):
    """A change to an environment, and where its files are now. The keys are entries, as in a journal."""

    prefix: Path
    before: Mapping[str, Path]
    """The entries that the change took out."""
    after: Mapping[str, Path]
    """The entries that it brought."""
    modified: frozenset[str]
    """The entries that someone else has written since."""
    time_ns: int


class Reversal(Record):
    """What taking a change back would do."""

    removed: dict[str, str] = {}
    restored: dict[str, str] = {}
    kept: dict[str, str] = {}
    """Why each of these packages is not taken back."""
    later: tuple[str, ...] = ()
    """The packages that were installed after the change."""
    needed_entries: frozenset[str] = frozenset()
    """The entries that must be as the change made them."""
    foreign_entries: frozenset[str] = frozenset()
    """The entries that now belong to a later package."""
    unexplained: tuple[str, ...] = ()
    """The modified entries that no later package accounts for."""
    obstacles: tuple[str, ...] = ()
    """Why the change cannot be taken back without breaking something."""

    @property
    def kept_entries(self) -> frozenset[str]:
        return self.needed_entries | self.foreign_entries


class _ReceiptPackages(Record):
    packages: dict[str, str]


def is_gpudoctors(entry: str) -> bool:
    """Return whether an entry is gpudoctor's own bookkeeping, hook or guard, which it may always replace."""
    path = Path(entry)
    return path.parts[0] == DIRECTORY_NAME or path.name.startswith("_gpudoctor")


def plan_reversal(change: PastChange, keep_needed: bool = True) -> Reversal:
    """Return what taking a change back would do. Without `keep_needed`, later packages' needs are only reported."""
    for entry in (*change.after, *change.before):
        if entry.endswith(metadata.DIRECTORY_SUFFIXES):
            return _ReversalPlanner(change, Path(entry).parent).plan(keep_needed)
    return Reversal(unexplained=_unexplained(change, ()))


def describe_kept(kept: Mapping[str, str]) -> str:
    """Return the packages that stay, with the reasons, for a sentence."""
    return ", ".join(f"{name} ({reason})" for name, reason in kept.items())


class _ReversalPlanner:
    """Compares the distributions before a change (old), after it (new) and now (current)."""

    def __init__(self, change: PastChange, site_packages: Path) -> None:
        self._change = change
        self._site_packages = site_packages
        self._entries = {*change.before, *change.after}
        python = _python_version(change.prefix, site_packages)
        self._old = _distributions(change.before, python)
        self._new = _distributions(change.after, python)
        self._current = read_distributions(change.prefix / site_packages, python)
        self._changed = self._old.keys() | self._new.keys()
        self._later = {name: each for name, each in self._current.items() if self._is_later(each)}
        self._kept: dict[str, str] = {}
        self._entries_by_package: dict[str, set[str]] = {}

    def plan(self, keep_needed: bool) -> Reversal:
        """Decide which packages stay."""
        foreign: set[str] = set()
        for name, distribution in self._later.items():
            foreign |= self._entries_of(distribution) & self._change.modified
            if name in self._changed:
                self._kept[name] = "it was installed again later"
                foreign |= self._changed_entries_of(name)
        self._keep_packages_that_share(foreign)
        needs = list(self._unmet_needs(keep_needed))

        needed: set[str] = set()
        for name in self._kept:
            needed |= self._changed_entries_of(name)
        obstacles = [*self._build_obstacles(), *self._restored_obstacles()]
        if not keep_needed:
            obstacles += needs
        taken_back = sorted(self._changed - self._kept.keys())
        to_remove = [name for name in taken_back if name in self._current and name not in self._old]
        return Reversal(
            removed={name: self._current[name].version for name in to_remove},
            restored={name: self._old[name].version for name in taken_back if name in self._old},
            kept=dict(sorted(self._kept.items())),
            later=tuple(sorted(self._later)),
            needed_entries=frozenset(needed - foreign),
            foreign_entries=frozenset(foreign),
            unexplained=_unexplained(self._change, needed | foreign, self._build_entries()),
            obstacles=tuple(dict.fromkeys(obstacles)),
        )

    def _is_later(self, distribution: Distribution) -> bool:
        entry = str(self._site_packages / distribution.info.name)
        if entry in self._entries:
            return entry in self._change.modified
        # An installer makes this directory again, whatever times it gives to the files.
        is_newer = distribution.info.lstat().st_mtime_ns >= self._change.time_ns
        return is_newer or distribution.name in self._changed

    def _unmet_needs(self, keep: bool) -> Iterator[str]:
        """Yield each need of a later package, direct or not, that taking the change back would leave unmet."""
        pending = [(name, "", name) for name in (*self._later, *self._kept)]
        seen = set()
        while pending:
            name, extra, origin = pending.pop(0)
            if (name, extra) in seen or name not in self._current:
                continue
            seen.add((name, extra))
            dependant = self._current[name]
            for requirement in dependant.requires(extra, self._current):
                needed = metadata.canonical_name(requirement.name)
                if self._would_be_lost(needed, requirement, dependant):
                    yield f"{origin} needs {needed} {self._current[needed].version}"
                    if keep:
                        self._kept[needed] = f"{origin} needs it"
                        sharing = self._keep_packages_that_share(self._changed_entries_of(needed))
                        pending += [(other, "", origin) for other in sharing]
                if needed in self._kept or needed not in self._changed:
                    pending += [(needed, each, origin) for each in ("", *requirement.extras)]

    def _would_be_lost(self, name: str, requirement: Requirement, dependant: Distribution) -> bool:
        if name not in self._changed or name in self._kept:
            return False
        if name not in self._old:
            return True
        old, current = self._old[name], self._current[name]
        # torchvision's requirement names only a release of torch, but it was compiled for one build of that.
        suffix = _suffix(dependant)
        is_for_this_build = bool(suffix) and suffix == _suffix(current) and suffix != _suffix(old)
        return is_for_this_build or (_meets(current, requirement) and not _meets(old, requirement))

    def _keep_packages_that_share(self, entries: set[str]) -> list[str]:
        """Keep the packages with files in these entries, since an entry moves whole. Return their names."""
        added = []
        pending = sorted(entries)
        while pending:
            entry = pending.pop()
            for name in sorted(self._changed - self._kept.keys()):
                if entry in self._changed_entries_of(name):
                    self._kept[name] = f"it shares {Path(entry).name} with a package that stays"
                    pending += sorted(self._changed_entries_of(name))
                    added.append(name)
        return added

    def _build_obstacles(self) -> Iterator[str]:
        """Yield why a framework's own package would stay, which would leave its receipt and hook untrue."""
        for name in sorted(self._kept.keys() & self._build_packages()):
            yield f"{name} has to stay: {self._kept[name]}"

    def _restored_obstacles(self) -> Iterator[str]:
        """Yield the requirements of the packages that come back, which the ones that stay would not meet."""
        for name in sorted(self._old.keys() - self._kept.keys()):
            for requirement in self._old[name].requires("", self._kept):
                needed = metadata.canonical_name(requirement.name)
                was_met = _meets(self._old.get(needed), requirement)
                if was_met and not _meets(self._current.get(needed), requirement):
                    yield (
                        f"{name} {self._old[name].version} needs {needed}{requirement.specifier} as it was, "
                        f"but that has to stay as it is: {self._kept[needed]}"
                    )

    def _build_packages(self) -> set[str]:
        names: set[str] = set()
        for entry, path in (*self._change.before.items(), *self._change.after.items()):
            if Path(entry).match(f"{DIRECTORY_NAME}/receipt*.json"):
                names.update(_receipt_packages(path))
        return names

    def _build_entries(self) -> set[str]:
        entries: set[str] = set()
        for name in self._build_packages() & self._later.keys():
            entries |= self._changed_entries_of(name)
        return entries

    def _changed_entries_of(self, name: str) -> set[str]:
        """Return the entries of the change that hold the old or the new files of a package."""
        if name not in self._entries_by_package:
            entries: set[str] = set()
            for distribution in filter(
                None, (self._old.get(name), self._new.get(name), self._later.get(name))
            ):
                entries |= self._entries_of(distribution)
            self._entries_by_package[name] = entries
        return self._entries_by_package[name]

    def _entries_of(self, distribution: Distribution) -> set[str]:
        names = {distribution.info.name}
        for recorded in distribution.record:
            names.add(recorded if recorded.startswith("..") else recorded.partition("/")[0])
        return {os.path.normpath(self._site_packages / name) for name in names} & self._entries


def _unexplained(
    change: PastChange, explained: Collection[str], of_the_build: Iterable[str] = ()
) -> tuple[str, ...]:
    """Return the modified entries that are no later package's. A build that was installed again counts too."""
    entries = change.modified.difference(explained) | change.modified.intersection(of_the_build)
    return tuple(sorted(entry for entry in entries if not is_gpudoctors(entry)))


def _distributions(entries: Mapping[str, Path], python: str) -> dict[str, Distribution]:
    found = {}
    for entry, path in entries.items():
        if entry.endswith(metadata.DIRECTORY_SUFFIXES):
            name = metadata.name_of(path.name)
            found[name] = Distribution(name, path, python)
    return found


def _receipt_packages(path: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode(files.read_bytes(path), type=_ReceiptPackages).packages
    except msgspec.DecodeError:
        return {}


def _meets(distribution: Distribution | None, requirement: Requirement) -> bool:
    if distribution is None:
        return False
    return not requirement.specifier or satisfies(distribution.version, requirement.specifier)


def _suffix(distribution: Distribution) -> str:
    return distribution.version.partition("+")[2]


def _python_version(prefix: Path, site_packages: Path) -> str:
    """Return an environment's version of Python, for markers, without starting it: it may be half changed."""
    conda_records = " ".join(path.name for path in prefix.glob("conda-meta/python-3*.json"))
    evidence = f"{files.read(prefix / 'pyvenv.cfg')}\n{conda_records}\n{site_packages.parent.name}"
    match = re.search(r"(?m)^(?:version\w* = |python-?)(3\.\d+(?:\.\d+)?)", evidence)
    return match[1] if match else platform.python_version()
