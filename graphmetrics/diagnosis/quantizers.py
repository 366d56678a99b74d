"""The places where a model rounds a tensor."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis.formats import ROUNDS, channel_axis
from graphmetrics.diagnosis.network import Network, attributes

Bounds = tuple[float, float]
OPEN: Bounds = -math.inf, math.inf

# These give some of their input's values, so they take codes as they take floats.
_MOVES = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Gather", "Slice", "Split"}
_MOVES |= {"MaxPool", "Resize", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"}
_KEEP_GRID = _MOVES | {"Concat", "Relu", "Clip", "Pad", "ReduceMax", "GlobalMaxPool"}


class Lattice(NamedTuple):
    """The values `(code - zero) * scale`. Several scales lie along `axis`, each for a `block` if given."""

    scale: Array
    zero: Array
    axis: int = 1
    block: int = 0

    @property
    def limits(self) -> Bounds | None:
        """The least and the greatest code; None for 8-bit floats."""
        sign, found, bits = self.zero.dtype.name.partition("int")
        least = 0 if sign or not found else -(1 << int(bits) - 1)
        return (least, least + (1 << int(bits)) - 1) if found else None

    @property
    def bounds(self) -> Bounds:
        if self.limits is None:
            return OPEN
        low, high = ((code - self.zero.astype(float)) * self.scale for code in self.limits)
        return float(low.min()), float(high.max())

    @property
    def is_plain(self) -> bool:
        return self.scale.size == 1 and self.limits is not None

    def spread(self, shape: tuple[int, ...]) -> list[Array]:
        """The scale and the zero point of each entry of a tensor."""
        found = [each.astype(np.float32) for each in (self.scale, self.zero)]
        for at, each in enumerate(found):
            if each.size > 1 and self.block:
                found[at] = each.take(np.arange(shape[self.axis]) // self.block, self.axis)
            else:
                found[at] = each.reshape(
                    [-1] + [1] * (len(shape) - 1 - self.axis % len(shape)) if each.size > 1 else ()
                )
        return [np.broadcast_to(each, shape) for each in found]

    def encode(self, values: Array) -> Array:
        scale, zero = self.spread(values.shape)
        codes = np.clip(np.rint(values / scale) + zero, *self.limits) if self.limits else values / scale
        return np.asarray(codes).astype(self.zero.dtype)

    def decode(self, codes: Array) -> Array:
        scale, zero = self.spread(codes.shape)
        return np.asarray((codes.astype(np.float32) - zero) * scale)


@dataclass(eq=False)
class Quantizer:
    codes: str  # the candidate's name for the rounded tensor
    enter: NodeProto | None  # makes the codes, unless they are stored
    exits: list[NodeProto]  # make floats of them
    lattice: Lattice | None  # None for floats, and for scales that are computed
    rounded: Array | None = None  # a weight's values in the candidate
    exact: Array | None = None  # and in the baseline
    axis: int | None = None  # of a weight's output channels
    biases: list["Quantizer"] = field(default_factory=list)
    given: "Quantizer | None" = None  # a bias's scale depends on this, its node's input
    misread: dict[str, Array] = field(default_factory=dict)  # biases as they come out under its scale
    fold: Bounds = OPEN  # those of a Relu or a Clip that was left to the quantizer
    twins: list["Quantizer"] = field(default_factory=list)  # round the same values to the same lattice again
    tensor: str = ""  # the baseline's name for it
    nodes: list[NodeProto] = field(default_factory=list)  # the baseline's that make or read it

    @property
    def kind(self) -> str:
        return "activation" if self.rounded is None else "weight"

    @property
    def members(self) -> list["Quantizer"]:
        return [self, *self.twins]


def find_quantizers(network: Network) -> tuple[list[Quantizer], int]:
    """Without biases and twins, which belong to others; and how many more cannot be switched off."""
    readers, found, stuck = network.readers(), [], 0

    def exits(tensor: str) -> list[NodeProto] | None:
        """None if something needs the codes themselves."""
        ends: list[NodeProto] = []
        for node in readers[tensor]:
            moved = [exits(each) for each in node.output] if node.op_type in _MOVES else [None]
            if node.input[:1] != [tensor] or (None in moved and not _leaves(node)):
                return None
            ends += [node] if _leaves(node) else [each for branch in moved for each in branch or ()]
        return None if tensor in network.outputs else ends

    made = {node.output[0]: node for node in network.nodes if _enters(node)}
    for codes in (*network.constants, *made):
        enter = made.get(codes)
        if not (ends := exits(codes)):
            stuck += enter is not None
            continue
        each = Quantizer(codes, enter, ends, _lattice(network, ends[0], enter, network.constants.get(codes)))
        if enter is None:
            values = network.constants[codes]
            if each.lattice is None and ends[0].op_type != "Cast":
                continue
            each.rounded = each.lattice.decode(values) if each.lattice else values
        elif enter.input[0] in network.constants and each.lattice:
            each.exact = network.constants[enter.input[0]]
            each.rounded = each.lattice.decode(each.lattice.encode(each.exact))
        found.append(each)
    return _grouped(found, network), stuck


def _enters(node: NodeProto) -> bool:
    is_cast = node.doc_string == ROUNDS and node.attribute[0].i == TensorProto.FLOAT16
    return is_cast or node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")


def _leaves(node: NodeProto) -> bool:
    return node.op_type == "DequantizeLinear" or (node.doc_string == ROUNDS and not _enters(node))


def _lattice(
    network: Network, end: NodeProto, enter: NodeProto | None, codes: Array | None
) -> Lattice | None:
    given = [network.constants.get(name) for name in end.input[1:] if name]
    if not given or any(each is None for each in given):
        return None
    kind = attributes(enter).get("output_dtype") if enter else None
    dtype = helper.tensor_dtype_to_np_dtype(kind or TensorProto.UINT8) if codes is None else codes.dtype
    both: list[Any] = [*given, np.zeros((), dtype)]
    return Lattice(both[0], both[1], attributes(end).get("axis", 1), attributes(end).get("block_size", 0))


def _grouped(found: list[Quantizer], network: Network) -> list[Quantizer]:
    giving = {end.output[0]: each for each in found for end in each.exits}
    leaders, producers = {each: each for each in found}, network.producers()
    for node in network.nodes:
        given, weight, bias = (giving.get(name) for name in [*node.input, "", "", ""][:3])
        if weight and weight.rounded is not None and weight.rounded.ndim > 1:
            weight.axis = channel_axis(node.op_type, node)
            if (
                weight.axis is not None
                and bias
                and bias.lattice
                and not bias.enter
                and leaders.pop(bias, None)
            ):
                weight.biases, bias.given = [*weight.biases, bias], given
    reading: dict[str, Quantizer] = {}
    for each in found:
        if each.kind == "weight" or each.enter is None or each.lattice is None:
            continue
        sources = [source := each.enter.input[0]]
        for name in sources:
            if name in producers and producers[name].op_type in _KEEP_GRID:
                sources += producers[name].input
        for other in filter(None, [*map(giving.get, sources), reading.setdefault(source, each)]):
            if other.kind == each.kind and other.lattice and other.lattice.bounds == each.lattice.bounds:
                first, *later = sorted({leaders[other], leaders[each]}, key=found.index)
                for member in later[0].members if later else ():
                    leaders[member], member.twins = first, []
                    first.twins.append(member)
    return [each for each in found if leaders.get(each) is each]


def blame_biases(weight: Quantizer) -> None:
    """An 8-bit kernel takes a bias's scale to be its input's times its weights', whatever the file says.

    Where they differ and the weights are sound, the harm is the input's.
    """
    for bias in weight.biases:
        lattices = [each.lattice for each in (bias.given, weight, bias) if each and each.lattice]
        if len(lattices) < 3 or any(each.zero.itemsize > 1 or each.block for each in lattices[:2]):
            continue
        factor = lattices[0].scale.max() * lattices[1].scale.ravel() / lattices[2].scale.ravel()
        sound = (
            weight.exact is not None
            and np.abs(weight.rounded - weight.exact).max() <= lattices[1].scale.max()
        )
        if sound and bias.given and not np.allclose(factor, 1, 0.02):
            bias.given.misread[bias.codes], bias.rounded = np.asarray(bias.rounded * factor, np.float32), None
