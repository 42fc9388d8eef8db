"""A Dockerfile that builds without a GPU, and the `docker run` flags that hand it one."""

import contextlib
import importlib.metadata
import json
import re
import shlex
from collections.abc import Sequence

from gpudoctor.catalog import Catalog
from gpudoctor.catalog.describe import describe
from gpudoctor.catalog.names import find_gpu
from gpudoctor.export import pyproject
from gpudoctor.export.containers import ContainerNeed, needs_of
from gpudoctor.export.stack import Stack, comment, heading, variables_to_set
from gpudoctor.index.settings import local_path
from gpudoctor.model.errors import GpuDoctorError, UsageError
from gpudoctor.model.machine import Backend, Gpu, Machine, Python
from gpudoctor.model.record import Record
from gpudoctor.model.versions import numbers
from gpudoctor.plan import plan
from gpudoctor.plan.requests import parse_requests
from gpudoctor.plan.shared_runtime import align_runtimes
from gpudoctor.text import strip_escapes, without_logins

_TAG = "gpu-stack"
_OLDEST_PYTHON = "3.10"
_PROCESSORS = {"x86_64": "amd64", "aarch64": "arm64"}
_UV = "uv>=0.13.15,<0.14"
_ABOUT_THE_HOST = re.compile(r".*_VISIBLE_DEVICES|CUDA_DEVICE_ORDER")
"""These number one host's cards, so they go on `docker run` and not into the image."""


_INSTALL_TOOLS = "python3 -m venv /opt/tools && /opt/tools/bin/pip install --no-cache-dir"


class Image(Record):
    """A Dockerfile, and the commands that build and run it."""

    dockerfile: str
    build: tuple[str, ...]
    run: tuple[str, ...]
    warnings: tuple[str, ...]


def render(
    stacks: Sequence[Stack],
    machine: Machine,
    with_gpudoctor: bool,
    mirrors: Sequence[tuple[str, str]],
    catalog: Catalog,
) -> Image:
    """Return the image. `with_gpudoctor` lets gpudoctor install the stack, with its hook and a receipt."""
    needs = needs_of(stacks, machine.system.os, catalog)
    build = _build_command(machine, with_gpudoctor)
    run = _run_command(stacks, machine, needs)
    lines = [*heading(stacks), "#", comment(shlex.join(build)), comment(shlex.join(run))]
    lines += [comment(need.note) for need in needs if need.note]
    if with_gpudoctor:
        lines.append(
            "# Building the image does not test the GPU. To test it, add `gpudoctor check --deep` to `docker run`."
        )
    lines += _empty_environment(stacks[0].python, needs, with_gpudoctor)
    warnings: list[str] = []
    if with_gpudoctor:
        instruction, warnings = _install_with_gpudoctor(stacks, machine, mirrors, catalog)
        lines += [*map(comment, warnings), instruction]
    else:
        lines += [_install_with_uv(stacks), *_env_instructions(stacks)]
    lines += ["", "WORKDIR /workspace", 'CMD ["python"]', ""]
    return Image("\n".join(lines), build, run, tuple(warnings))


def _build_command(machine: Machine, with_gpudoctor: bool) -> tuple[str, ...]:
    cpu = machine.system.cpu
    # Docker would build for the processor that it runs on, which may be a Mac's.
    flags = [f"--platform=linux/{_PROCESSORS.get(cpu, cpu)}"]
    if with_gpudoctor:
        flags += ["--build-context", f"gpudoctor={_own_source()}"]
    return ("docker", "build", *flags, "-t", _TAG, ".")


def _run_command(
    stacks: Sequence[Stack], machine: Machine, needs: Sequence[ContainerNeed]
) -> tuple[str, ...]:
    flags: list[str] = []
    for need in needs:
        flags += need.flags
    if "--device=/dev/dri" in flags:
        # A group's name means nothing in the image, so the host's number is given where it is known.
        for node in machine.nodes:
            if node.gid and node.path.startswith(("/dev/kfd", "/dev/dri")):
                flags.append(f"--group-add={node.gid}")
    for name, value in variables_to_set(stacks).items():
        if _ABOUT_THE_HOST.fullmatch(name):
            flags.append(f"--env={name}={value}")
    return ("docker", "run", "--rm", "-it", *dict.fromkeys(flags), _TAG)


def _empty_environment(python: str, needs: Sequence[ContainerNeed], with_gpudoctor: bool) -> list[str]:
    """Return the instructions from the base image to an empty, active venv."""
    base_python = max(python, _OLDEST_PYTHON, key=numbers)  # uv fetches an older one
    images = [need.image for need in needs if need.image] or [f"python:{base_python}-slim"]
    if with_gpudoctor:
        tools = f"RUN --mount=type=bind,from=gpudoctor,target=/tmp/gpudoctor \\\n    {_INSTALL_TOOLS} /tmp/gpudoctor"
    else:
        tools = f"RUN {_INSTALL_TOOLS} {shlex.quote(_UV)}"
    return [
        "",
        f"FROM {images[0]}",
        "",
        _system_packages(needs),
        "",
        tools,
        f"RUN /opt/tools/bin/uv venv --no-cache --seed --python {python} /opt/venv",
        'ENV VIRTUAL_ENV=/opt/venv PATH="/opt/venv/bin:$PATH:/opt/tools/bin"',
        "",
    ]


def _run_instruction(*commands: str) -> str:
    return "RUN " + " \\\n    && ".join(commands)


def _system_packages(needs: Sequence[ContainerNeed]) -> str:
    install = "DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends"
    commands = ["apt-get update"]
    packages: list[str] = []
    for need in needs:
        packages += need.packages
        if need.repository:
            commands.append(f"{install} software-properties-common gpg-agent")
            commands.append(f"add-apt-repository -y {need.repository}")
    commands.append(f"{install} {' '.join(dict.fromkeys(packages))}")
    return _run_instruction(*commands, "rm -rf /var/lib/apt/lists/*")


def _env_instructions(stacks: Sequence[Stack]) -> list[str]:
    instructions = []
    for name, value in variables_to_set(stacks).items():
        if not _ABOUT_THE_HOST.fullmatch(name):
            instructions.append(f"ENV {name}={_quoted(value)}")
    return instructions


def _install_with_uv(stacks: Sequence[Stack]) -> str:
    """Install through a pyproject.toml, the only form that ties a package to its index."""
    arguments = ""
    for line in pyproject.tables(stacks, {}).splitlines():
        if line:
            arguments += f" \\\n        {shlex.quote(line)}"
    return _run_instruction(
        "mkdir /opt/stack && cd /opt/stack",
        f"printf '%s\\n'{arguments} \\\n        > pyproject.toml",
        "uv pip install --no-cache --compile-bytecode -r pyproject.toml",
    )


def _install_with_gpudoctor(
    stacks: Sequence[Stack], machine: Machine, mirrors: Sequence[tuple[str, str]], catalog: Catalog
) -> tuple[str, list[str]]:
    """Return the instruction, and a warning for each build that a description of the card does not lead to."""
    by_backend: dict[Backend, list[Stack]] = {}
    for stack in stacks:
        by_backend.setdefault(stack.backend, []).append(stack)
    commands = []
    warnings = []
    for backend, group in by_backend.items():
        packages = _package_arguments(group, catalog)
        cards = _card_arguments(group, catalog)
        described = describe(cards, machine.system.os, Python(machine.python.version), catalog)
        warnings += _other_build_warnings(group, packages, described, catalog)
        arguments = list(packages)
        for stack in group:
            arguments += stack.application
        arguments += ["--backend", backend, "--os", machine.system.os]
        for card in cards:
            arguments += ["--gpu", card]
        for original, mirror in mirrors:
            arguments.append(f"--mirror={original}={without_logins(mirror)}")
        if any(stack.risky for stack in group):
            arguments.append("--allow-resets")
        commands.append(f"UV_NO_CACHE=1 gpudoctor install {shlex.join(arguments)} --no-verify --yes")
    return _run_instruction(*commands), warnings


def _package_arguments(stacks: Sequence[Stack], catalog: Catalog) -> list[str]:
    arguments = []
    for stack in stacks:
        for package in stack.packages:
            if package.name in catalog.front_ends:
                arguments.append(f"{package.name}[{stack.framework}]{package.specifier}")
            elif package.pinned:
                arguments.append(package.name + package.specifier)
    return arguments


def _card_arguments(stacks: Sequence[Stack], catalog: Catalog) -> list[str]:
    cards = []
    for stack in stacks:
        for gpu in stack.gpus:
            cards.append(_describe_card(gpu, catalog))
    return list(dict.fromkeys(cards))


def _other_build_warnings(
    stacks: Sequence[Stack], packages: list[str], described: Machine, catalog: Catalog
) -> list[str]:
    by_framework = {stack.framework: stack for stack in stacks}
    requests = parse_requests(packages, catalog, stacks[0].backend)
    warnings = []
    for request in align_runtimes(described, requests, catalog):
        wanted = by_framework[request.framework]
        candidates = plan(described, request, catalog).candidates
        if not candidates or wanted.packages[0].has_suffix:
            continue
        title = candidates[0].build.title
        if title != wanted.name:
            warnings.append(
                f"The image cannot know the host's driver, so it gets {title}, not {wanted.name}."
            )
    return warnings


def _describe_card(gpu: Gpu, catalog: Catalog) -> str:
    """Return the words for --gpu that mean this card. Its PCI ID is best: the Vulkan bridge finds it by that."""
    name = " ".join(strip_escapes(gpu.name).split())
    for text in filter(None, (gpu.pci_id, name, gpu.arch)):
        is_plain = text == text.strip() and text.isprintable()
        with contextlib.suppress(UsageError):
            if is_plain and find_gpu(text, catalog).arch == gpu.arch:
                return text
    raise GpuDoctorError(f"The database cannot describe {gpu.name}.", "Name the card with --gpu.")


def _quoted(value: str) -> str:
    if not value.isprintable():
        raise GpuDoctorError(
            f"A Dockerfile cannot hold the value {value!r}.", "Describe the machine with --gpu."
        )
    return '"' + re.sub(r'["$\\]', r"\\\g<0>", value) + '"'


def _own_source() -> str:
    """Return where this gpudoctor was installed from. Its name on PyPI is not ours, so that is never used."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError, ValueError, LookupError):
        origin = json.loads(importlib.metadata.distribution("gpudoctor").read_text("direct_url.json") or "")
        url = without_logins(origin["url"])
        directory = local_path(url)
        if directory and (directory / "pyproject.toml").is_file():
            return str(directory)
        if directory is None and "vcs_info" in origin:
            return f"{url.removesuffix('.git')}.git#{origin['vcs_info']['commit_id']}"
    return "/path/to/a/clone/of/gpudoctor"
