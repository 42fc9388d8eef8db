"""The stand-in for torch refuses what it does not know, and offers nothing that real torch lacks."""

import json
import os
import subprocess
import sys

import pytest

LIST_NAMES = """
import inspect, json, types, torch

def describe(path, value, names):
    names[path] = []
    if callable(value) and path != "Tensor":  # Only the stand-in itself calls that constructor.
        parameters = inspect.signature(value).parameters.values()
        names[path] = [p.name for p in parameters if p.kind != p.VAR_POSITIONAL]
    if inspect.isclass(value) or type(value).__name__ == "Namespace":
        describe_members(path + ".", value, names)

def describe_members(prefix, owner, names):
    for name in dir(owner):
        value = getattr(owner, name)
        if not name.startswith("_") and not isinstance(value, types.ModuleType):
            describe(prefix + name, value, names)

names = {}
describe_members("", torch, names)
print(json.dumps(names))
"""

FIND_MISSING = """
import inspect, json, operator, sys, torch

for path, parameters in json.load(sys.stdin).items():
    try:
        value = operator.attrgetter(path)(torch)
    except AttributeError:
        print(path)
        continue
    try:
        real = inspect.signature(value).parameters
    except (TypeError, ValueError):  # It is not callable, or is written in C.
        continue
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in real.values()):
        for name in parameters:
            if name not in real:
                print(f"{path}({name})")
"""


def run_with_stand_in(directory, code):
    environment = os.environ | {"PYTHONPATH": str(directory)}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("torch.nn.Convolution", "AttributeError"),
        ("torch.randn(2).to_list()", "AttributeError"),
        ("torch.backends.cudnn.allow_tf23 = False", "AttributeError"),
        ("torch.nn.Linear(3)", "TypeError"),
        ("torch.optim.Adam([], learning_rate=0.1)", "TypeError"),
        ("torch.randn(2).to('gpu')", "RuntimeError"),
        ("torch.randn(2).to('cuda') @ torch.randn(2)", "RuntimeError"),
    ],
)
def test_a_mistaken_use_fails(stand_in_directory, statement, error):
    process = run_with_stand_in(stand_in_directory, f"import torch\n{statement}")
    assert process.stderr.splitlines()[-1].startswith(error)


@pytest.mark.real_torch
def test_real_torch_has_every_name_and_parameter(stand_in_directory, vulkan_python):
    listing = run_with_stand_in(stand_in_directory, LIST_NAMES)
    assert listing.returncode == 0, listing.stderr
    names = json.loads(listing.stdout)
    assert {"Tensor.tolist", "backends.cuda.matmul.allow_tf32", "optim.Adam.step"} <= names.keys()

    # Two inventions show that the comparison finds what is missing.
    names["nn.Invented"] = []
    names["optim.Adam"].append("invented")
    missing = subprocess.check_output(
        [vulkan_python, "-c", FIND_MISSING],
        input=json.dumps(names),
        env=os.environ | {"GPUDOCTOR_BRIDGE": "0"},
        text=True,
    )
    assert sorted(missing.split()) == ["nn.Invented", "optim.Adam(invented)"]
