"""Gets a model's configuration, and nothing else of it: no weights, and no code."""

from __future__ import annotations

import json
import os
from typing import Any, NoReturn

import huggingface_hub
import transformers

from ..channel import Failure, describe_error, send

_FILE_NAME = "config.json"
_MAX_BYTES = 16 << 20
_MAX_LAYERS = 1000
_CODE_KEYS = ("auto_map", "attn_implementation", "_attn_implementation", "experts_implementation")
"""These can name code on the Hub."""


def load_config(model: str) -> Any:
    """Return the configuration in a directory, in a file, or under a name on the Hub. Raises Failure."""
    fields = _read_fields(_locate(model))
    # Building a model must not fetch anything, such as a backbone's weights or a kernel.
    huggingface_hub.constants.HF_HUB_OFFLINE = True

    model_type = fields.get("model_type")
    if not isinstance(model_type, str):
        _refuse("not-a-model", f"its {_FILE_NAME} has no model_type, so it is not a transformers model")
    if model_type not in transformers.CONFIG_MAPPING:
        if "auto_map" in fields:
            _refuse("remote-code", "it needs code from its own repository, which fit never runs")
        _refuse(
            "unknown-type", f"transformers {transformers.__version__} does not know its type, {model_type!r}"
        )

    if fields.pop("quantization_config", None):
        send(quantized=True)
    try:
        config = transformers.CONFIG_MAPPING[model_type].from_dict(_without_code_keys(fields))
    except Exception as error:
        _refuse("not-a-model", f"its {_FILE_NAME} is not valid ({describe_error(error)})")
    return config


def _refuse(cause: str, detail: str) -> NoReturn:
    send(cause=cause)
    raise Failure(detail)


def _locate(model: str) -> str:
    """Return the path of the configuration's file, after downloading it if the model is a name."""
    if os.path.isdir(model):
        return os.path.join(model, _FILE_NAME)
    if os.path.isfile(model):
        return model
    try:
        return str(huggingface_hub.hf_hub_download(model, _FILE_NAME))
    except Exception as error:
        _refuse("not-fetched", f"its {_FILE_NAME} could not be fetched ({describe_error(error)})")


def _read_fields(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
        fields = json.loads(content)  # This also reads UTF-16, and skips a byte order mark.
        if not isinstance(fields, dict):
            raise ValueError("it holds no JSON object")
    except (OSError, ValueError, RecursionError) as error:
        _refuse("not-a-model", f"{path} cannot be read ({describe_error(error)})")
    return fields


def _without_code_keys(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields without those that name code, at any depth. Refuse a model that is too deep to trace."""
    kept = {}
    for key, value in fields.items():
        if key.endswith(("layers", "n_layer")) and isinstance(value, int) and value > _MAX_LAYERS:
            raise ValueError(f"{key} is above the limit of {_MAX_LAYERS}")
        if key not in _CODE_KEYS:
            kept[key] = _without_code_keys(value) if isinstance(value, dict) else value
    return kept
