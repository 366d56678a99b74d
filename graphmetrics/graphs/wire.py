"""Just enough of protobuf's wire format to read and join ONNX graphs.

Importing `onnx` takes half a second, several times what a metric needs to start and give its first result.
Messages are plain mappings from the field numbers of `onnx.proto` to their values.
"""

from collections import defaultdict
from typing import Any

Fields = defaultdict[int, list[Any]]

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def decode(data: bytes | memoryview) -> Fields:
    """One message's fields: numbers as `int`, all else as slices of `data`. Nested messages stay encoded."""
    fields: Fields = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        kind = tag & 7
        if kind == _VARINT:
            number, at = _read_varint(data, at)
            fields[tag >> 3].append(number)
            continue
        if kind == _SIZED:
            size, at = _read_varint(data, at)
        elif kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        else:
            raise ValueError("not a protobuf message")
        if at + size > len(data):
            raise ValueError("the protobuf message is cut short")
        fields[tag >> 3].append(data[at : at + size])
        at += size
    return fields


def encode(*fields: tuple[int, int | str | bytes]) -> bytes:
    """A message from (field number, value) pairs. Encoded messages merge by concatenation."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3 | _VARINT), _varint(value % (1 << 64))]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | _SIZED), _varint(len(data)), data]
    return b"".join(parts)


def texts(fields: Fields, number: int) -> list[str]:
    return [str(value, "utf-8") for value in fields[number]]


def _read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    value = 0
    for length, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * length
        if byte < 0x80:
            return value, at + length + 1
    raise ValueError("the protobuf message is cut short")


def _varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)
