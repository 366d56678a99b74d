"""What users store: state files, which are safetensors, and exported graphs. See docs/formats.md."""

import json
import re
import zlib
from collections.abc import Mapping
from typing import Any

from graphmetrics.graphs.proto import parse, text
from graphmetrics.runtime.buffers import Arrays

FORMAT = 1
FORMAT_KEY, _CONFIG_KEY = "graphmetrics.format", "graphmetrics.config"
_CHECKSUM_KEY, _BLANK = "graphmetrics.crc32", b"00000000"
_CHECKSUM = re.compile(rb'"graphmetrics\.crc32"\s*:\s*"(.{8})', re.DOTALL)


def describe(config: Mapping[str, Any]) -> dict[str, str]:
    return {FORMAT_KEY: str(FORMAT), _CONFIG_KEY: json.dumps(config, allow_nan=False)}


def seal(arrays: Arrays, metadata: Mapping[str, str]) -> bytes:
    """A safetensors file with a checksum in its metadata."""
    from safetensors.numpy import save

    data = save(arrays, {**metadata, _CHECKSUM_KEY: _BLANK.decode()})
    found = _find_checksum(data)
    assert found is not None
    return b"".join([data[: found.start(1)], _checksum(data, found), memoryview(data)[found.end(1) :]])


def require_intact(data: bytes) -> None:
    """Raises `ValueError` if a safetensors file has a checksum, and does not match it."""
    if (found := _find_checksum(data)) and found[1] != _checksum(data, found):
        raise ValueError("it is cut short or damaged: its contents do not match its checksum")


def _find_checksum(data: bytes) -> re.Match[bytes] | None:
    return _CHECKSUM.search(data, 8, min(len(data), 8 + int.from_bytes(data[:8], "little")))


def _checksum(data: bytes, found: re.Match[bytes]) -> bytes:
    """The CRC-32 of the whole file, with zeros in the place of its own digits."""
    start = zlib.crc32(data[: found.start(1)] + _BLANK)
    return b"%08x" % zlib.crc32(memoryview(data)[found.end(1) :], start)


def unpack(data: bytes | memoryview) -> tuple[dict[str, Any], dict[str, str], Arrays | None]:
    """The configuration and metadata of a state file or an exported graph, and a state file's tensors."""
    if len(data) > 8 and data[8] == ord("{") and not any(data[5:8]):
        metadata, arrays = _read_safetensors(bytes(data))
    else:
        metadata, arrays = _read_onnx(data), None
    if FORMAT_KEY not in metadata:
        kind = "an ONNX model with no metrics attached" if arrays is None else "another program's safetensors"
        raise ValueError(f"it is {kind}, not a graphmetrics state or graph")
    if metadata[FORMAT_KEY] != str(FORMAT):
        raise ValueError(
            f"it has format {metadata[FORMAT_KEY]}, newer than the {FORMAT} that this release reads. "
            "Upgrade graphmetrics"
        )
    try:
        return json.loads(metadata[_CONFIG_KEY]), metadata, arrays
    except (KeyError, ValueError) as error:
        raise ValueError("its configuration is damaged") from error


def _read_safetensors(data: bytes) -> tuple[dict[str, str], Arrays]:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    require_intact(data)
    try:
        arrays = load(data)
    except SafetensorError as error:
        raise ValueError(f"it is cut short or damaged ({error})") from error
    except (KeyError, TypeError):
        return {}, {}  # a dtype that numpy lacks: somebody's weights
    # The library reads metadata from paths only.
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return header.get("__metadata__") or {}, arrays


def _read_onnx(data: bytes | memoryview) -> dict[str, str]:
    try:
        model = parse(data)
        if model.HasField("graph"):
            return {text(entry.key): text(entry.value) for entry in model.metadata_props}
    except ValueError:
        pass
    raise ValueError("it is neither a state file nor an ONNX graph, or it is cut short")
