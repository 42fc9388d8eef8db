"""Writes the small ONNX model that the proof of ONNX Runtime runs.

It encodes the Protocol Buffers messages itself, so that the user does not need the `onnx` package.
The first argument of each `_field` call is that field's number in onnx.proto.
"""

from __future__ import annotations

from typing import Any

IMAGES_SHAPE = (4, 8, 12, 12)
KERNELS_SHAPE = (16, 8, 3, 3)
DENSE_SHAPE = (10, 32)
_OUTPUT_SHAPE = (IMAGES_SHAPE[0], KERNELS_SHAPE[0], *DENSE_SHAPE)

_IR_VERSION = 8
_OPSET_VERSION = 13
_FLOAT32 = 1

# Protocol Buffers' wire types.
_VARINT = 0
_LENGTH_PREFIXED = 2


def encode_model(kernels: Any, dense: Any) -> bytes:
    """Return an ONNX file that applies Conv, Tanh and MatMul to an input named `images`."""
    graph = [
        _field(1, _encode_node("Conv", inputs=["images", "kernels"], output="features")),
        _field(1, _encode_node("Tanh", inputs=["features"], output="activations")),
        _field(1, _encode_node("MatMul", inputs=["activations", "dense"], output="output")),
        _field(2, "proof"),  # name
        _field(5, _encode_tensor("kernels", kernels)),  # initializer
        _field(5, _encode_tensor("dense", dense)),  # initializer
        _field(11, _encode_value_info("images", IMAGES_SHAPE)),  # input
        _field(12, _encode_value_info("output", _OUTPUT_SHAPE)),  # output
    ]
    operator_set = _field(2, _OPSET_VERSION)
    return _field(1, _IR_VERSION) + _field(7, b"".join(graph)) + _field(8, operator_set)


def _encode_node(operator: str, *, inputs: list[str], output: str) -> bytes:
    input_fields = b"".join(_field(1, name) for name in inputs)
    return input_fields + _field(2, output) + _field(4, operator)


def _encode_tensor(name: str, array: Any) -> bytes:
    dimensions = b"".join(_field(1, size) for size in array.shape)
    raw_data = array.astype("<f4").tobytes()
    return dimensions + _field(2, _FLOAT32) + _field(8, name) + _field(9, raw_data)


def _encode_value_info(name: str, shape: tuple[int, ...]) -> bytes:
    dimensions = b"".join(_field(1, _field(1, size)) for size in shape)
    tensor_type = _field(1, _FLOAT32) + _field(2, dimensions)
    value_type = _field(1, tensor_type)
    return _field(1, name) + _field(2, value_type)


def _field(number: int, content: int | str | bytes) -> bytes:
    """Encode one field of a message."""
    if isinstance(content, int):
        return _encode_varint(number << 3 | _VARINT) + _encode_varint(content)
    if isinstance(content, str):
        content = content.encode()
    return _encode_varint(number << 3 | _LENGTH_PREFIXED) + _encode_varint(len(content)) + content


def _encode_varint(number: int) -> bytes:
    """Encode a number seven bits at a time, lowest first. A byte's top bit says that more bytes follow."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
