"""A build with all that installing it would change."""

from collections.abc import Mapping
from typing import Any

import msgspec

from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.plan.candidate import CandidateBuild
from gpudoctor.resolve.available import AvailableBuild
from gpudoctor.resolve.uv import UvRequest


class Resolution(Record):
    """An available build, the request that installs it, and its effect on one environment."""

    available: AvailableBuild
    uv_request: UvRequest
    added: dict[str, str]
    removed: tuple[str, ...]
    """What only the old build used."""
    replaced: dict[str, str]
    """The present version of each package in `added` that is already installed."""
    collateral: tuple[str, ...]
    """The packages that must be upgraded because they pin something that changes."""
    overwritten: tuple[str, ...]
    """What must be installed again, because it shares files with something that goes."""
    download_bytes: int | None
    """None if a server does not tell."""
    packed_bytes: int
    """The size of all its wheels, local ones too, as far as it is known."""
    transitive_frameworks: tuple[str, ...] = ()
    """Other frameworks that come along as some package's dependency."""
    source_builds: tuple[str, ...] = ()
    """A sentence on each package that will be compiled, although other machines have a wheel of it."""
    application: dict[str, Any] = {}
    """What `describe_application` says of it."""

    @property
    def candidate(self) -> CandidateBuild:
        return self.available.candidate

    def as_json(self) -> dict[str, Any]:
        """Return the candidate as `--json` and receipts give it, with the versions that were found."""
        source = self.available.packages[0].source
        return (
            self.candidate.as_json()
            | self.application
            | {
                "reasons": self._reasons(),
                "requirements": self._requirements(),
                "source": str(source) if source else None,
                "download_bytes": self.download_bytes,
                "source_builds": list(self.source_builds),
                "changes": self.added | dict.fromkeys(self.removed),
            }
        )

    def _reasons(self) -> list[str]:
        reasons = list(self.candidate.reasons)
        if self.available.stand_in:
            reasons.append("The CPU build is not available, so PyPI's larger CUDA build is used instead.")
        for name in self.transitive_frameworks:
            reasons.append(
                f"Another package brings PyPI's {name}, which is not proven; `gpudoctor install {name}` does that."
            )
        return reasons

    def _requirements(self) -> list[str]:
        """Return the framework and its companions, then the vendor's other packages, then the rest."""
        candidate = self.candidate
        requirements = [package.pin.requirement(package.version) for package in self.available.packages]
        pinned = {pin.name for pin in candidate.pins}
        for name in (*candidate.vendor_packages, *self.uv_request.pinned_sources):
            requirement = candidate.vendor_requirement(name)
            is_requested = requirement in self.uv_request.requirements
            if is_requested and name not in pinned and requirement not in requirements:
                requirements.append(requirement)
        return [*requirements, *candidate.other_requirements]


def describe_application(request: Request, versions: Mapping[str, str]) -> dict[str, Any]:
    """Return a candidate's keys about the application: its named packages' versions, and its downgrades."""
    those_on_a_framework_first = sorted(request.origins, key=lambda name: name not in request.resolved.pins)
    projects = {project.name: project.version for project in request.projects if project.name in versions}
    packages = {name: versions[name] for name in those_on_a_framework_first if versions.get(name)}
    return {
        "application": projects | packages,
        "downgrades": msgspec.to_builtins(list(request.resolved.downgrades)),
    }
