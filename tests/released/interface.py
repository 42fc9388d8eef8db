"""Describes the command line and `gpudoctor.api` as plain data."""

import inspect
import os
import re
import subprocess
import sys
import types
import typing

import msgspec

from gpudoctor import api


def describe_command(*words):
    """Return the options, arguments and subcommands that a command's --help lists."""
    help_text = subprocess.run(
        [sys.executable, "-m", "gpudoctor", *words, "--help"],
        env=os.environ | {"COLUMNS": "100", "NO_COLOR": "1"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    options = {}
    for entry in _list_entries(help_text, "Options"):
        names = re.findall(r"(?<!\S)--?[\w-]+", entry)
        takes_value = entry.split()[-1] != names[-1]
        for name in names:
            options[name] = {"names": names, "takes_value": takes_value, "choices": _list_choices(entry)}

    # An argument goes by its position, because users never type its name.
    arguments = {}
    usage = re.findall(r"\S+", help_text.partition("\n\n")[0].partition("[OPTIONS]")[2])
    listed = dict(enumerate(_list_entries(help_text, "Arguments")))
    for position, word in enumerate(usage):
        choices = _list_choices(word)
        if "|" in listed.get(position, ""):  # from typer 0.29 on, the usage line leaves them out
            choices = _list_choices(listed[position])
        arguments[str(position)] = {"choices": choices, "traits": _list_traits(word)}

    subcommands = _list_entries(help_text, "Commands")
    return {"options": options, "arguments": arguments, "subcommands": subcommands}


def _list_entries(help_text, title):
    """Return the first column of one section of the help."""
    section = help_text.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  (\S+(?: \S+)*)", section, re.MULTILINE)


def _list_choices(text):
    found = re.search(r"<(.+)>", text)
    return found[1].split("|") if found else []


def _list_traits(usage_word):
    traits = []
    if usage_word.startswith("["):
        traits.append("optional")
    if "..." in usage_word:
        traits.append("repeats")
    return traits


def describe_api():
    """Return a description of each name in `api.__all__`."""
    described = {}
    for name in api.__all__:
        value = getattr(api, name)
        if inspect.isclass(value):
            described[name] = _describe_class(value)
        else:
            described[name] = _describe_function(value)
    return described


def _describe_class(cls):
    if typing.is_typeddict(cls):
        keys = {name: _describe_type(hint) for name, hint in typing.get_type_hints(cls).items()}
        return {"keys": keys, "always_present": sorted(cls.__required_keys__)}
    if issubclass(cls, BaseException):
        bases = [base.__name__ for base in cls.__mro__[1:] if _is_public(base)]
        return {"bases": bases, "constructor": _describe_function(cls.__init__)}
    return {
        "frozen": cls.__struct_config__.frozen,
        "parameters": _describe_parameters(cls),
        "members": _describe_members(cls),
    }


def _is_public(cls):
    return cls.__module__ == "builtins" or cls.__name__ in api.__all__


def _describe_members(cls):
    """Return a record's public methods and properties."""
    members = {}
    for name, member in inspect.getmembers(cls):
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            members[name] = {"property": _describe_type(typing.get_type_hints(member.fget)["return"])}
        elif inspect.isfunction(member):
            members[name] = _describe_function(member)
    return members


def _describe_function(function):
    returned = typing.get_type_hints(function)["return"]
    return {"parameters": _describe_parameters(function), "returns": _describe_type(returned)}


def _describe_parameters(function_or_record):
    """Return the parameters of a function, or the fields of a record."""
    hints = typing.get_type_hints(function_or_record)
    parameters = {}
    for position, parameter in enumerate(inspect.signature(function_or_record).parameters.values()):
        if parameter.name == "self":
            continue
        described = {"type": _describe_type(hints[parameter.name])}
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            described["by_name"] = True
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            described["repeats"] = True
        if parameter.kind is not parameter.KEYWORD_ONLY:
            described["position"] = position
        if isinstance(parameter.default, msgspec.Struct):
            described["default"] = "a record"
        elif parameter.default is not parameter.empty:
            described["default"] = repr(parameter.default)
        parameters[parameter.name] = described
    return parameters


def _describe_type(hint):
    """Return a dict with a key for each type that the hint allows, so that a wider hint is an addition."""
    if hint is None:
        hint = types.NoneType
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        allowed = {}
        for argument in arguments:
            allowed |= _describe_type(argument)
        return allowed
    if origin is typing.Literal:
        return {"Literal": list(arguments)}
    if origin is not None or isinstance(hint, list):  # a list holds the parameters of a Callable
        name = origin.__name__ if origin else "arguments"
        parts = [part for part in arguments or hint if part is not ...]
        return {name: {str(position): _describe_type(part) for position, part in enumerate(parts)}}
    if issubclass(hint, msgspec.Struct) and not _is_public(hint):
        # Callers reach this record through a public one, so its fields are promised and its name is not.
        return {"record": _describe_class(hint)}
    return {hint.__name__: True}


def find_required_parameters(described, path="api"):
    """Return the names that a caller must give, for each function and record in a description."""
    required = {}
    if not isinstance(described, dict):
        return required
    if "parameters" in described:
        required[path] = set()
        for name, parameter in described["parameters"].items():
            if "default" not in parameter and "repeats" not in parameter:
                required[path].add(name)
    for key, value in described.items():
        required |= find_required_parameters(value, f"{path}.{key}")
    return required
