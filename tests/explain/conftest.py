import pytest
from msgspec.structs import replace

from gpudoctor.catalog.describe import describe
from gpudoctor.explain import explain
from gpudoctor.model.machine import InstalledTorch, Python

_BACKENDS = {"cu": "cuda", "ro": "rocm", "xp": "xpu", "cp": "cpu", "vu": "vulkan"}


def _installed(version):
    line = version.partition("+")[2]
    return InstalledTorch(version, _BACKENDS[line[:2]], line[4:] if line.startswith("rocm") else None)


@pytest.fixture
def machine_of(catalog):
    """A machine as someone describes it in a bug report."""

    def make(gpus=(), os="linux", torch=None, env=None, packages=None):
        installed = torch and _installed(torch)
        python = Python("3.12.3", packages=packages or {}, torch=installed)
        return replace(describe(gpus, os, python, catalog), variables=env or {})

    return make


@pytest.fixture
def causes(catalog, machine_of):
    def ask(text, **description):
        return [finding.cause for finding in explain(text, machine_of(**description), catalog)]

    return ask
