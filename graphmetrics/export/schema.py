"""What the linker knows of ONNX, written out from `onnx` so that it need not import it."""

import json
from typing import Any

import onnx
from onnx import TensorProto
from onnx.defs import OpSchema

from graphmetrics.graphs.link import OPSET
from graphmetrics.graphs.proto import DTYPES

_TYPE_ATTRIBUTES = {"to", "dtype", "output_datatype", "value"}
# The specification gives these defaults in prose only.
_DEFAULTS = {
    "ConstantOfShape": TensorProto.FLOAT,
    "QuantizeLinear": TensorProto.UINT8,
    "SequenceEmpty": TensorProto.FLOAT,
}
_CODES = {f"tensor({TensorProto.DataType.Name(code).lower()})": code for code in DTYPES}


def schema_files() -> dict[str, bytes]:
    """The descriptor of ONNX's messages, and where each result of each operator takes its dtype from."""
    names = {each.name for each in onnx.defs.get_all_schemas() if not each.domain}
    schemas = [onnx.defs.get_schema(name, OPSET) for name in sorted(names) if onnx.defs.has(name, OPSET)]
    lines = [f'"{each.name}": {json.dumps([_rule(each, out) for out in each.outputs])}' for each in schemas]
    return {
        "onnx.desc": onnx.ModelProto.DESCRIPTOR.file.serialized_pb,
        "result_types.json": ("{\n" + ",\n".join(lines) + "\n}\n").encode(),
    }


def _rule(schema: OpSchema, output: OpSchema.FormalParameter) -> dict[str, Any]:
    """The attribute that names the type, else the input that shares it, else the type itself."""
    if len(allowed := output.types & _CODES.keys()) == 1:
        return {"type": _CODES[allowed.pop()]}
    rule: dict[str, Any] = {"type": _DEFAULTS[schema.name]} if schema.name in _DEFAULTS else {}
    if shared := [at for at, each in enumerate(schema.inputs) if each.type_str == output.type_str]:
        return rule | {"input": shared[0]}
    for name in _TYPE_ATTRIBUTES & schema.attributes.keys():
        default = schema.attributes[name].default_value.i
        rule |= {"attribute": name} | ({"type": default} if default else {})
    # A sequence counts as having the dtype of its tensors.
    return rule if "type" in rule else rule | {"input": 0}
