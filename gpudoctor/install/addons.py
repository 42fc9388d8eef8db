"""The add-ons' part in an install: the questions that only they raise, and compiling one against the staged torch."""

from typing import Literal

from gpudoctor.catalog.addons import Addon, AddonSource
from gpudoctor.install.context import InstallContext
from gpudoctor.install.stage import StagedBuild
from gpudoctor.install.toolchain import compile_variables, missing_tool
from gpudoctor.model.addon import PackageVerdict
from gpudoctor.model.events import Question
from gpudoctor.plan.addons import AddonHost
from gpudoctor.resolve.addons import ConsentByFlags
from gpudoctor.resolve.reasons import reason_for
from gpudoctor.resolve.uv import Uv
from gpudoctor.resolve.uv_errors import SEE_THE_LOG, UvError


class AddonConsent:
    """Asks, once for each add-on, before a long compile or a community member's binaries. `--yes` answers neither."""

    def __init__(self, context: InstallContext) -> None:
        self._context = context
        self._answers: dict[tuple[str, str], bool] = {}

    def objection(self, addon: Addon, source: AddonSource, host: AddonHost) -> str | None:
        """Return why a source may not be used, or None if it may."""
        if source.kind == "compile":
            return self._objection_to_compiling(addon, host)
        text = (
            f"{addon.name} has no official wheel for {host.title} here. {source.publisher}, a "
            f"community member, has built one, at {source.url}. It would have the same access to your computer as you. "
            "Install it?"
        )
        if self._context.options.allow_community_wheels or self._ask("community-wheel", addon, text):
            return None
        return f"--allow-community-wheels installs the one that {source.publisher}, a community member, has built"

    def objection_in_a_dry_run(self, addon: Addon, source: AddonSource, host: AddonHost) -> str | None:
        """Return why a source may not be used, without asking the user: only a flag counts as consent."""
        options = self._context.options
        flags = ConsentByFlags(options.allow_compile, options.allow_community_wheels)
        return flags.objection(addon, source, host) or self.objection(addon, source, host)

    def _objection_to_compiling(self, addon: Addon, host: AddonHost) -> str | None:
        missing = missing_tool(host, self._context.target.machine.python)
        if missing:
            return f"compiling it needs {missing}"
        text = (
            f"{addon.name} has no wheel for {host.title}. Compile it here, which takes {addon.compile_time}?"
        )
        if self._context.options.allow_compile or self._ask("compile", addon, text):
            return None
        return f"--allow-compile compiles it, which takes {addon.compile_time}"

    def _ask(self, kind: Literal["compile", "community-wheel"], addon: Addon, text: str) -> bool:
        if (kind, addon.name) not in self._answers:
            self._answers[kind, addon.name] = self._context.reporter.confirm(Question(kind, text))
        return self._answers[kind, addon.name]


def compile_addons(staged: StagedBuild, uv: Uv, context: InstallContext) -> dict[str, PackageVerdict]:
    """Compile, in the clone, the add-ons that the user has agreed to. Return a verdict on each that did not build."""
    failures = {}
    host = staged.candidate.addon_host
    for choice in staged.candidate.addons:
        if choice.action != "compile" or host is None:
            continue
        context.reporter.step(f"Compiling {choice.name}")
        variables = compile_variables(host, staged.clone.python.parent)
        try:
            uv.build_in_place(staged.clone.python, choice.requirement, variables)
        except UvError as error:
            context.reporter.note(error.log)
            problem = reason_for(error).text.replace(SEE_THE_LOG, "its log is above")
            failures[choice.name] = PackageVerdict("failed", problem)
    return failures
