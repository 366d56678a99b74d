"""The candidate in float, with a switch at each quantizer, so that one session tries any set of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper
from onnx.helper import make_node

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis.network import OURS, Network, Probe
from graphmetrics.diagnosis.quantizers import OPEN, Bounds, Lattice, Quantizer
from graphmetrics.export.opsets import metric_at
from graphmetrics.graphs.link import Graph
from graphmetrics.runtime.steps import run_step

Feed = dict[str, Array]
CONTRIB = "com.microsoft"  # has 16-bit codes at any opset
HALF_LIMIT = 65504.0


class Change(NamedTuple):
    remedy: str
    lattice: Lattice | None = None


AS_IT_IS, FLOAT = Change(""), Change("float")
Plan = Mapping[Quantizer, Change]  # any other quantizer is off


class Distortion(NamedTuple):
    """What a quantizer does to the float model's values. The first seven are those of `RoundingError`."""

    signal: float
    noise: float
    magnitude: float
    outside: float
    entries: float
    below: float
    above: float
    faint: float = 0  # see `FaintChannels`

    @property
    def snr_db(self) -> float:
        with np.errstate(all="ignore"):
            return float(10 * np.log10(np.float64(self.signal) / self.noise))


def _port(each: Quantizer, what: str) -> str:
    return f"{OURS}switch/{each.codes}/{what}"


def _bounds(each: Quantizer, bounds: Bounds) -> Feed:
    return {_port(each, end): np.array(x, np.float32) for end, x in zip(("low", "high"), bounds, strict=True)}


def _switches(each: Quantizer, change: Change) -> Feed:
    if change is FLOAT:
        return {}
    if each.rounded is not None and each.exact is not None:
        if change.lattice:
            return {each.codes: change.lattice.decode(change.lattice.encode(each.exact))}
        return {one.codes: one.rounded for one in (each, *each.biases) if one.rounded is not None}
    feed, lattice = {_port(each, "on"): np.array(True)}, change.lattice or each.lattice
    if lattice and lattice.is_plain and lattice.limits:
        # A repair brings a folded Relu back, if its range would not do that work.
        low, high = np.clip(lattice.bounds, *(each.fold if change.lattice else OPEN))
        zero = np.array(lattice.zero.item() - lattice.limits[0], np.uint16)
        feed |= _bounds(each, (low, high))
        feed |= {_port(each, "scale"): lattice.scale.astype("f4").reshape(()), _port(each, "zero"): zero}
    return feed


def _clip(each: Quantizer, result: str) -> NodeProto:
    assert each.enter
    return make_node("Clip", [each.enter.input[0], _port(each, "low"), _port(each, "high")], [result])


def _pair(each: Quantizer, result: str) -> list[NodeProto]:
    """The candidate's own two nodes."""
    assert each.enter
    enter, end = NodeProto(), NodeProto()
    for node, original in ((enter, each.enter), (end, each.exits[0])):
        node.CopyFrom(original)
        node.ClearField("name")
    names = {name: _port(each, f"made{at}") for at, name in enumerate(enter.output)}
    enter.output[:], end.output[:] = names.values(), [result]
    end.input[:] = [enter.output[0], *(names.get(name, name) for name in end.input[1:])]
    return [enter, end]


def _switch(each: Quantizer) -> list[NodeProto]:
    on, off, clipped, codes = (_port(each, what) for what in ("rounded", "exact", "clipped", "codes"))
    rounding = _pair(each, on)
    if each.lattice and each.lattice.is_plain:
        grid = [_port(each, "scale"), _port(each, "zero")]
        rounding = [
            _clip(each, clipped),
            make_node("QuantizeLinear", [clipped, *grid], [codes], domain=CONTRIB),
            make_node("DequantizeLinear", [codes, *grid], [on], domain=CONTRIB),
        ]
    branches: dict[str, Any] = {
        key: helper.make_graph(nodes, key, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])
        for key, nodes, name in (("then_branch", rounding, on), ("else_branch", [_clip(each, off)], off))
    }
    return [make_node("If", [_port(each, "on")], [each.codes], **branches)]


class Simulation:
    def __init__(self, network: Network, quantizers: Sequence[Quantizer]) -> None:
        """Of a network from `in_pairs`."""
        self._network, self._quantizers = network, quantizers
        self.activations = [one for each in quantizers if each.kind == "activation" for one in each.members]

    def _float(self, instead: Callable[[Quantizer], list[NodeProto]]) -> tuple[Network, list[str]]:
        """With those nodes for each activation's quantizer; and the constants that may be given anew."""
        network, changes, defaults = self._network.copy(), dict[str, list[NodeProto]](), Feed()
        for each in (one for first in self._quantizers for one in (*first.members, *first.biases)):
            changes |= {
                end.output[0]: [make_node("Identity", end.input[:1], end.output)] for end in each.exits
            }
            if each.exact is None:
                changes[each.codes] = instead(each)
                defaults |= _switches(each, AS_IT_IS) | _bounds(each, each.fold)
                defaults[_port(each, "on")] = np.array(False)
            else:
                changes[each.codes], defaults[each.codes] = [], each.exact
        network.constants |= defaults
        network.import_domain(CONTRIB)
        network.replace(changes)
        return network, list(defaults)

    def inputs(self) -> Callable[[Feed], dict[Quantizer, Array]]:
        """Gives what reaches each activation's quantizer, under the folds as they are at the call."""
        network, variable = self._float(lambda each: [_clip(each, each.codes)])
        known = network.producers().keys() | {each.name for each in network.shell.graph.input}
        sources = {e: e.enter.input[0] for e in self.activations if e.enter and e.enter.input[0] in known}
        probe = Probe(network, sources.values(), variable)

        def run(feed: Feed) -> dict[Quantizer, Array]:
            folds = {name: x for each in self.activations for name, x in _bounds(each, each.fold).items()}
            found = probe.tensors(feed | {name: x for name, x in folds.items() if name in network.constants})
            return {each: found[name] for each, name in sources.items() if name in found}

        return run

    def switchboard(self) -> Callable[[Plan], Callable[[Sequence[str], Feed], list[Any]]]:
        """Gives, for a plan, what stands for the candidate's `session.run`."""
        network, variable = self._float(_switch)
        probe = Probe(network, (), variable)
        usual = {one: _switches(one, AS_IT_IS) for each in self._quantizers for one in each.members}

        def under(plan: Plan) -> Callable[[Sequence[str], Feed], list[Any]]:
            switches = Feed()
            for each, change in plan.items():
                for one in each.members:
                    switches |= usual[one] | one.misread if change is AS_IT_IS else _switches(one, change)
            switches = {name: x for name, x in switches.items() if name in network.constants}
            return lambda outputs, feed: probe.run(outputs, switches | feed)

        return under

    def errors(self, feeds: Iterable[Feed], ranks: Mapping[Quantizer, int]) -> dict[Quantizer, Distortion]:
        """The statistics are steps in the model's graph, so a call gives a few numbers for each tensor."""
        network, _ = self._float(lambda each: [_clip(each, each.codes)])
        graph, results = Graph(), {}
        watched = [each for each in self.activations if each in ranks and each.codes in network.producers()]
        for each in watched:
            network.nodes += _pair(each, _port(each, "rounded"))
            both = [graph.input(name, "f4", []) for name in (each.codes, _port(each, "rounded"))]
            found = graph.steps("RoundingError", *(graph.reshape(x, -1) for x in both), *_reach(each))
            # A sequence or a list of boxes has its channels last.
            views = [graph.reshape(both[0], 0, 0, -1)] * (ranks[each] > 1)
            views += [graph.transpose(both[0], 0, 2, 1)] * (ranks[each] == 3)
            faint = [graph.reshape(graph.step("FaintChannels", view), 1) for view in views]
            results[_port(each, "errors")] = graph.concatenate(*found.values(), *faint)
        steps = Network(metric_at(onnx.load_from_string(graph.serialize(results)), network.opset))
        network.nodes += steps.nodes
        network.constants = self._network.constants | network.constants | steps.constants
        for name in network.producers():
            network.constants.pop(name, None)
        probe, totals, calls = Probe(network, results), np.zeros((len(watched), 8)), 0
        for feed in feeds if watched else ():
            calls += 1
            for total, row in zip(totals, probe.run(probe.exposed, feed), strict=True):
                total[:5], total[5:7] = total[:5] + row[:5], np.fmax(total[5:7], row[5:7])
                total[7] += row[7:].max(initial=0)
        totals[:, 7] /= max(calls, 1)
        errors = {each: Distortion(*total.tolist()) for each, total in zip(watched, totals, strict=True)}
        return errors | {
            each: errors_of(each.exact, each.rounded, _reach(each))
            for each in self._quantizers
            if each.exact is not None and each.rounded is not None
        }


def _reach(each: Quantizer) -> Sequence[np.float32]:
    """Values beyond it are clipped, and not just rounded."""
    if each.lattice is None:
        return np.float32(-HALF_LIMIT), np.float32(HALF_LIMIT)
    (low, high), step = each.lattice.bounds, float(each.lattice.scale.max())
    return np.float32(low - step / 2), np.float32(high + step / 2)


def errors_of(exact: Array, rounded: Array, reach: Sequence[np.float32] = ()) -> Distortion:
    given = (np.asarray(x, np.float32) for x in (exact.ravel(), rounded.ravel(), *(reach or OPEN)))
    return Distortion(*np.concatenate([*run_step("RoundingError", *given).values()]).tolist())
