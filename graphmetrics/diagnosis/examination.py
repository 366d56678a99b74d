"""A baseline and a candidate, matched and ranked on a few samples."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis import remedies
from graphmetrics.diagnosis.formats import in_pairs
from graphmetrics.diagnosis.matching import SMALL, match_activations, match_weights
from graphmetrics.diagnosis.network import OURS, Network, Probe
from graphmetrics.diagnosis.quantizers import Quantizer, blame_biases, find_quantizers
from graphmetrics.diagnosis.samples import Sampler
from graphmetrics.diagnosis.search import Search
from graphmetrics.diagnosis.simulation import Plan, Simulation
from graphmetrics.evaluation.job import Block
from graphmetrics.tasks.rows import Json

# Work is counted in entries of tensors, so that what is tried does not depend on the machine's speed.
_TRIAL_WORK, _RANKING_WORK, _SEARCH_WORK = 8e7, 1.6e10, 2e9
_FEWEST_TO_SPLIT = 8


class Examination:
    def __init__(self, job: Sampler, tick: Callable[[], None]) -> None:
        """Raises ValueError for models that are not related. `tick` is called for each trial."""
        self.job, self._tick, size = job, tick, len(job.rows)
        self.baseline, self.candidate = (Network.read(each.model.path) for each in job.runners)
        self.quantizers, self.unmatched, self.format = list[Quantizer](), 0, "the baseline's"
        (block,) = job.load(job.spread(job.rows, 1))
        inputs = job.feed(block, 0)
        tensors = inputs | Probe(self.baseline, self.baseline.floats()).tensors(inputs)
        self._work = _work(self.baseline, tensors) / (job.runners[0].batch_size or 1)
        self._positions = {name: at for at, name in enumerate([*inputs, *self.baseline.producers()])}
        if job.runners[0].sha256() != job.runners[1].sha256():
            self._match(tensors, job.feed(block, 1))
        most = int(np.clip(_SEARCH_WORK / self._work, 128, 2048))
        # The rows that a search may use, and those of them that every trial runs on.
        self.rows = job.rows if size < _FEWEST_TO_SPLIT else job.spread(job.rows, min(size // 2, most))
        self.blocks: list[Block] = []
        self.add(job.load(job.spread(self.rows, int(np.clip(_TRIAL_WORK / self._work, 8, 256)))))

    def add(self, blocks: list[Block]) -> None:
        """Samples for the trials, before any has run."""
        self.blocks += blocks
        self.samples = sum(len(each.seen) for each in self.blocks)
        self._of_baseline = self.job.predictions(self.blocks, 0)
        self.real_damage = self.job.damage(self._of_baseline, self.blocks)
        if self.quantizers:
            errors = self._simulation.errors((self.job.feed(each, 1) for each in self.blocks), self._ranks)
            self._errors = {each: errors[each] for each in self.quantizers if each in errors}

    def _match(self, tensors: Mapping[str, Array], feed: dict[str, Array]) -> None:
        first, second = self.job.runners
        self.network, self.format = in_pairs(self.candidate)
        found, self.unmatched = find_quantizers(self.network)
        if (share := match_weights(self.baseline, first.model.path, self.network, found)) < 0.5:
            raise ValueError(
                f"{second.name} was not made from {first.name}: {1 - share:.0%} of its weights are not "
                "there. Name first the float model that the quantizer or converter was given"
            )
        self.quantizers = [each for each in found if each.kind == "activation" or each.exact is not None]
        for each in self.quantizers:
            blame_biases(each)
        self._simulation = Simulation(self.network, self.quantizers)
        run, activations = self._simulation.inputs(), self._simulation.activations
        batches = [each.batch_size or 1 for each in (first, second)]
        self._ranks = match_activations(
            self.baseline, tensors, self.network, activations, lambda: run(feed), batches
        )
        self.unmatched += sum(not each.tensor for each in activations)
        self.unmatched += sum(
            e.exact is None and e.rounded.size >= SMALL for e in found if e.rounded is not None
        )

    @cached_property
    def _under(self) -> Callable[[Plan], object]:
        return self._simulation.switchboard()

    @cached_property
    def _in_float(self) -> list[list[Array]]:
        return self.job.predictions(self.blocks, 1, self._under({}))

    def _damage(self, plan: Plan) -> float:
        self._tick()
        return self.job.damage(self._in_float, self.blocks, self._under(plan))

    def damage_in_float(self) -> float:
        """What is left with every quantizer off."""
        return self.job.damage(self._of_baseline, self.blocks, self._under({}))

    @cached_property
    def search(self) -> Search:
        singly = len(self._errors) * self.samples * self._work < _RANKING_WORK
        return Search(self._errors, self._damage, singly=singly)

    def layers(self) -> list[Json]:
        layers = []
        for each, (damage, measured) in self.search.ranking().items():
            errors, node = self._errors[each], next(iter(each.nodes), None)
            place = each.tensor if each.kind == "activation" or node is None else node.output[0]
            layers.append(
                {
                    "tensor": name_of(each),
                    "node": node and (node.name or node.op_type),
                    "kind": each.kind,
                    "damage": damage,
                    "snr_db": errors.snr_db,
                    "clipped": errors.outside / errors.entries,
                    "cause": remedies.cause(each, errors),
                    "position": self._positions.get(place),
                    "measured": measured,
                    "shared_with": [name_of(twin) for twin in each.twins if twin.tensor != each.tensor],
                }
            )

        def rank(layer: Json) -> tuple[float, ...]:
            """What follows an overflow may only have inherited it."""
            overflows = layer["cause"] == remedies.OVERFLOWS and (
                layer["damage"] > 0 or not layer["measured"]
            )
            return -np.inf if overflows else -layer["damage"], layer["position"] or 0

        return sorted(layers, key=rank)


def name_of(each: Quantizer) -> str:
    return each.tensor or (each.enter.input[0] if each.enter else each.codes).removeprefix(OURS)


def _work(network: Network, tensors: Mapping[str, Array]) -> float:
    """A multiplication with its addition takes about a fiftieth of the time of a tensor's entry."""
    work = float(sum(each.size for each in tensors.values()))
    for node in network.nodes:
        if node.op_type in ("Conv", "MatMul", "Gemm") and node.output[0] in tensors:
            result, weights = tensors[node.output[0]], network.constants.get(node.input[1], np.ones(1))
            work += result.size * weights.size / result.shape[1 if node.op_type == "Conv" else -1] / 50
    return work
