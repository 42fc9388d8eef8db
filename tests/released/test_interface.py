"""No released flag, JSON key, exit status or part of `gpudoctor.api` is lost."""

import json

import pytest

from gpudoctor import api
from tests.released import interface, scenarios
from tests.released.losses import find_lost_keys, find_lost_values
from tests.released.trees import read_json

COMMANDS = read_json("commands.json")
API = read_json("api.json")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags_and_arguments(command):
    released = COMMANDS[command]
    current = interface.describe_command(*command.split()[1:])
    assert find_lost_values(released, current) == []
    for position in current["arguments"].keys() - released["arguments"].keys():
        assert "optional" in current["arguments"][position]["traits"]


@pytest.mark.parametrize("scenario", scenarios.SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_commands_keep_their_json_keys_and_exit_statuses(scenario, world):
    released = read_json(f"json/{scenario.__name__}.json")
    results = dict(scenario(world))
    losses = []
    for name, expected in released.items():
        result = results[name]
        if result.code != expected["status"]:
            losses.append(
                f"{name}: the status was {expected['status']}, and is {result.code}: {result.stderr}"
            )
        if name in ("bench", "bench-against"):
            expected["json"]["notes"] = []  # it has one only while this machine is busy
        for path, kind in find_lost_keys(expected["json"], json.loads(result.stdout)):
            losses.append(f"{name}: {path} ({kind}) is gone")
    assert losses == []


def test_the_library_keeps_its_names_parameters_and_fields():
    assert find_lost_values(API, interface.describe_api()) == []


def test_the_library_requires_no_new_argument():
    released = interface.find_required_parameters(API)
    for owner, parameters in interface.find_required_parameters(interface.describe_api()).items():
        if owner in released:
            assert parameters <= released[owner], owner


def test_errors_keep_their_attributes(tmp_path):
    installation = api.Installation(tmp_path, None, (), (), (), ())
    error = api.InstallError(api.UsageError("It failed.", "Try again."), installation)
    assert (error.message, error.hint, error.installation) == ("It failed.", "Try again.", installation)
    assert api.Interrupted(installation).installation == installation


@pytest.mark.parametrize(
    ("current", "lost"),
    [
        ({"gpus": [{"mib": 8, "slot": "a", "new": 1}], "new": 1}, []),
        ({"gpus": [{"mib": 8}]}, [("$.gpus[].slot", "key")]),
        ({"gpus": [{"mib": 8.5, "slot": None}]}, [("$.gpus[].mib", "integer")]),
    ],
)
def test_a_lost_key_or_type_is_found_and_an_addition_is_not(current, lost):
    assert find_lost_keys({"gpus": [{"mib": 4, "slot": None}]}, current) == lost


@pytest.mark.parametrize(
    ("current", "lost"),
    [
        ({"names": ["-q", "--yes", "-y"], "position": 1, "new": 1}, []),
        ({"names": ["--yes"], "position": 1}, ["$.names lacks '-y'"]),
        ({"names": ["-y", "--yes"], "position": 2}, ["$.position was 1, and is 2"]),
        ({"position": 1}, ["$.names is gone"]),
    ],
)
def test_a_lost_value_is_found_and_an_addition_is_not(current, lost):
    assert find_lost_values({"names": ["-y", "--yes"], "position": 1}, current) == lost
