"""Adds the guard to one run of `pip install`, and explains what it did.

A constraints file cannot do this job: pip needs its absolute path, applies it after the build is gone, and
passes it on to the environments in which it builds source packages. So the constraints are given to pip's
resolver directly. pip has no public interface for that. If its internals are not as expected, the guard says
so and pip goes on without it.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any, Iterator

from . import builds, report_failure, say
from .companions import CompanionFinder

_REASONS_SHOWN = 3
_REINSTALL = "--force-reinstall and --ignore-installed would replace it; add --no-deps to leave it out."
_WAYS_OUT = (
    "`gpudoctor install PACKAGE` looks for a build that suits both the package and the GPU.",
    "To let pip do it anyway, set the variable GPUDOCTOR_GUARD=0. `gpudoctor detach` removes this guard.",
)


@contextlib.contextmanager
def _failure_is_reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report_failure(error)


def guard_pip() -> None:
    """Wrap the entry point of pip's commands. Tools that only borrow pip's resolver do not pass through it."""
    if builds.belongs_to_another_python():
        return
    command_class = importlib.import_module("pip._internal.cli.base_command").Command
    main = command_class.main

    def guarded_main(command: Any, *arguments: Any, **keywords: Any) -> Any:
        guard = None
        with _failure_is_reported():
            if command.name == "install":
                guard = _InstallGuard(command)
        status = main(command, *arguments, **keywords)
        if guard is not None:
            with _failure_is_reported():
                guard.explain(succeeded=not status)
        return status

    command_class.main = guarded_main


class _InstallGuard:
    """Constrains one install command, and records where that made a difference."""

    def __init__(self, command: Any) -> None:
        installed = builds.installed_versions()
        self._builds = builds.builds_in_place(installed)
        self._pins: dict[str, str] = {}
        self._rivals: dict[str, str] = {}
        for build in self._builds:
            for name, version in build["pins"].items():
                if installed.get(name) == version:
                    self._pins[name] = version
            for name in build["rivals"]:
                if name not in installed:
                    self._rivals[name] = build["package"]
        self._companions = CompanionFinder(self._builds, self._pins)
        self._refused: dict[str, list[str]] = {}  # for each package, the requests that were not granted
        self._looked_for: set[str] = set()
        self._to_install: set[str] = set()
        if self._builds:
            command.make_resolver = functools.partial(self._make_resolver, command.make_resolver)

    def explain(self, succeeded: bool) -> None:
        """Say what the guard refused or chose. It says nothing if it made no difference."""
        if succeeded:
            self._companions.explain(self._to_install)
        lines = []
        for name, reasons in self._refused.items():
            headline = self._describe_rule(name)
            if headline:
                lines.append(headline)
                lines += [f"  {reason}" for reason in reasons[:_REASONS_SHOWN]]
        if lines:
            say("\n  ".join([*lines, *_WAYS_OUT]))

    def _describe_rule(self, name: str) -> str | None:
        if name in self._pins:
            return (
                f"pip may not replace {name} {self._pins[name]}, which gpudoctor installed for this machine."
            )
        if name in self._rivals:
            return f"pip may not install {name}, because it would overwrite {self._rivals[name]}."
        if name in self._companions.chosen:
            return f"pip may only install {name} {self._companions.chosen[name]}, which matches the installed build."
        return None

    def _make_resolver(self, make_resolver: Any, *arguments: Any, **keywords: Any) -> Any:
        resolver = make_resolver(*arguments, **keywords)
        with _failure_is_reported():
            options = keywords["options"]
            # pip fills the environment of a source package's build with --prefix.
            installs_elsewhere = options.target_dir or options.prefix_path or options.root_path
            if not installs_elsewhere:
                self._attach(resolver, keywords["finder"], options)
        return resolver

    def _attach(self, resolver: Any, finder: Any, options: Any) -> None:
        resolver.resolve = functools.partial(self._resolve, resolver.resolve, self._constraints(), options)
        self._companions.attach(finder)
        factory = getattr(resolver, "factory", None)  # The legacy resolver has none.
        if factory is not None:
            factory.find_candidates = functools.partial(self._find_candidates, factory.find_candidates)

    def _constraints(self) -> list[Any]:
        lines = [f"{name}<0" for name in self._rivals]
        for name, version in self._pins.items():
            operator = "==" if "+" in version else "==="  # `==2.13.0` would also take `2.13.0+cpu`
            lines.append(f"{name}{operator}{version}")
        parse = importlib.import_module("pip._internal.req.constructors").install_req_from_line
        return [parse(line, comes_from="gpudoctor's guard", constraint=True) for line in lines]

    def _resolve(
        self,
        resolve: Any,
        constraints: list[Any],
        options: Any,
        requested: Any,
        *arguments: Any,
        **keywords: Any,
    ) -> Any:
        with _failure_is_reported():
            if options.upgrade:
                self._note_upgrades(requested)
        reinstalls = options.force_reinstall or options.ignore_installed
        try:
            result = resolve([*requested, *constraints], *arguments, **keywords)
        except Exception:
            if reinstalls:
                for name in sorted(self._looked_for & self._pins.keys()):
                    self._refuse(name, _REINSTALL)
            raise
        with _failure_is_reported():
            self._to_install = {
                builds.normalise_name(each.name) for each in result.all_requirements if each.name
            }
        if reinstalls:
            self._stop_swap_of_same_version()
        return result

    def _stop_swap_of_same_version(self) -> None:
        """Stop pip where no constraint can, as for a llama-cpp-python that was compiled for the GPU."""
        for build in self._builds:
            name = build["package"]
            if build.get("shares_version") and name in self._to_install:
                self._refuse(name, _REINSTALL)
                exceptions = importlib.import_module("pip._internal.exceptions")
                raise exceptions.InstallationError(f"{name} would be replaced by another build.")

    def _note_upgrades(self, requested: Any) -> None:
        for requirement in requested:
            name = builds.normalise_name(requirement.name or "")
            if name in self._pins and not requirement.constraint:
                self._refuse(name, f"--upgrade leaves it as it is; use `gpudoctor install {name} --upgrade`.")

    def _find_candidates(self, find_candidates: Any, *arguments: Any, **keywords: Any) -> Any:
        # Only the explanation depends on this, and the resolver calls it thousands of times.
        with contextlib.suppress(Exception):
            identifier = keywords["identifier"]
            self._note_conflicts(identifier.partition("[")[0], keywords["requirements"][identifier])
        return find_candidates(*arguments, **keywords)

    def _note_conflicts(self, name: str, requirements: Any) -> None:
        """Record the requirements on a package that the guard does not let pip meet."""
        self._looked_for.add(name)
        allowed = self._pins.get(name) or self._companions.wanted.get(name)
        if allowed is None and name not in self._rivals:
            return
        for requirement in requirements:
            file, line = requirement.get_candidate_lookup()
            if line is None:
                if str(file.version) != allowed:
                    self._refuse(name, f"A file or URL gives {name} {file.version}.")
            elif allowed is None or not line.specifier.contains(allowed, prereleases=True):
                needed_by = getattr(line.comes_from, "name", None)
                asker = f"A version of {needed_by} needs" if needed_by else "You asked for"
                self._refuse(name, f"{asker} {name}{line.specifier}.")

    def _refuse(self, name: str, reason: str) -> None:
        reasons = self._refused.setdefault(name, [])
        if reason not in reasons:
            reasons.append(reason)
