"""Makes a plan's changes in a QDQ model."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto
from onnx.helper import make_node

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis.network import Network
from graphmetrics.diagnosis.quantizers import OPEN, Lattice, Quantizer
from graphmetrics.diagnosis.simulation import CONTRIB, FLOAT, Change, Plan

_BY_CHANNEL, _SIXTEEN_BITS = 13, 21  # the opsets that brought them


def completed(plan: Plan, quantizers: Sequence[Quantizer], network: Network) -> dict[Quantizer, Change]:
    """onnxruntime quantizes float weights as it loads them, unless their node's result is in float too."""
    readers, more = network.readers(), dict[Quantizer, Change]()
    weights = [each for each, change in plan.items() if change is FLOAT and each.axis is not None]
    results = {node.output[0] for each in weights for end in each.exits for node in readers[end.output[0]]}
    results |= {
        node.output[0] for name in results for node in readers[name] if node.op_type in ("Relu", "Clip")
    }
    for each in quantizers:
        if each.lattice and any(one.enter and one.enter.input[0] in results for one in each.members):
            more[each] = FLOAT
    return {**plan, **more}


def added_bytes(each: Quantizer, change: Change) -> int:
    """To the weights and their scales."""
    if each.exact is None or each.lattice is None:
        return 0

    def size(lattice: Lattice | None, entries: int) -> int:
        if lattice is None:
            return 4 * entries
        low, high = lattice.limits or (0, 255)
        return int(high - low).bit_length() * entries // 8 + lattice.scale.nbytes + lattice.zero.nbytes

    return size(change.lattice, each.exact.size) - size(each.lattice, each.exact.size)


def rewritten(candidate: Network, quantizers: Sequence[Quantizer], plan: Plan) -> Network:
    """Scales may be shared, so each changed tensor gets new ones."""
    network, nodes = candidate.at_least(_BY_CHANNEL), dict[str, list[NodeProto]]()
    taken = network.constants.keys() | network.producers().keys()

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def change(each: Quantizer, lattice: Lattice | None) -> None:
        stem = each.tensor or each.codes
        grid = [
            network.constant(fresh(f"{stem}_{what}"), x)
            for what, x in zip(("scale", "zero_point"), lattice or (), strict=False)
        ]
        domain = CONTRIB if lattice and lattice.zero.itemsize == 2 and network.opset < _SIXTEEN_BITS else None
        axis = lattice.axis if lattice and lattice.scale.ndim else None
        if domain:
            network.import_domain(domain)

        def like(node: NodeProto, source: str) -> NodeProto:
            operator = node.op_type if lattice else "Identity"
            return make_node(operator, [source, *grid], node.output, node.name, domain=domain, axis=axis)

        nodes.update({end.output[0]: [like(end, end.input[0])] for end in each.exits})
        nodes[each.codes] = []
        if each.exact is not None:
            network.constant(each.codes, lattice.encode(each.exact) if lattice else each.exact)
        elif each.enter:
            source, (low, high) = each.enter.input[0], lattice.bounds if lattice else OPEN
            if low < each.fold[0] or high > each.fold[1] * 1.0001:
                ends = [network.constant(fresh(f"{stem}_bound"), np.float32(end)) for end in each.fold]
                kind, inputs = ("Relu", [source]) if each.fold == (0, np.inf) else ("Clip", [source, *ends])
                source = fresh(f"{stem}_clipped")
                nodes[each.codes].append(make_node(kind, inputs, [source], source))
            nodes[each.codes].append(like(each.enter, source))

    lattices: dict[Quantizer | None, Lattice | None] = {
        one: plan[each].lattice if each in plan else one.lattice
        for each in quantizers
        for one in each.members
    }
    changed = [one for each in plan for one in each.members]
    for each in changed:
        change(each, lattices[each])
    for weight, bias in ((each, one) for each in quantizers for one in each.biases):
        if bias.exact is not None and (weight in changed or bias.given in changed):
            change(bias, _for_bias(bias.exact, lattices.get(bias.given), lattices[weight]))
    network.replace(nodes)
    _bypass(network, [node for each in nodes.values() for node in each if node.op_type == "Identity"])
    return network


def _for_bias(values: Array, given: Lattice | None, weights: Lattice | None) -> Lattice | None:
    """Integer kernels take a bias's scale to be the product of the other two."""
    if given is None or weights is None or given.scale.size > 1 or weights.block:
        return None
    sizes = np.abs(values).ravel() if weights.scale.size > 1 else np.abs(values).max()
    scale = np.asarray(np.maximum(given.scale.item() * weights.scale.squeeze(), sizes / 2**30), np.float32)
    return Lattice(scale, np.zeros(scale.shape, np.int32), values.ndim - 1)


def _bypass(network: Network, identities: Sequence[NodeProto]) -> None:
    sources = {node.output[0]: node.input[0] for node in identities}
    for node in network.nodes:
        for at, name in enumerate(node.input):
            while name in sources:
                name = node.input[at] = sources[name]
    network.replace({})
