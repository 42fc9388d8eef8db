"""What `check`, `fix` and `install` say about the application whose directory they run in."""

from gpudoctor.catalog import Catalog
from gpudoctor.environment.recipes import recipe_here
from gpudoctor.model.machine import Backend, Machine
from gpudoctor.model.record import Record
from gpudoctor.model.request import Request
from gpudoctor.plan import plan


class ApplicationAdvice(Record):
    """How to use a well-known application with the build that suits this machine."""

    name: str
    requirements: str | None
    """Its requirements file for this machine."""
    start: str
    """The command that starts it, with the flags that keep it from installing another torch."""
    advice: str


def application_advice(
    machine: Machine, catalog: Catalog, backend: Backend | None = None
) -> ApplicationAdvice | None:
    """Return the advice for the application in the current directory, by default for the card's best backend."""
    recipe = recipe_here()
    if recipe is None:
        return None
    if backend is None:
        best = plan(machine, Request(), catalog).best
        backend = best.backend if best else None
    system = machine.system.os
    requirements = recipe.requirements_file(system, backend)
    return ApplicationAdvice(
        name=recipe.name,
        requirements=str(requirements) if requirements else None,
        start=recipe.start_command(system, backend),
        advice=recipe.advice,
    )
