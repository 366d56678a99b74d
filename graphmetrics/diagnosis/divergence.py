"""For one model on two providers: the node at which their values part."""

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.diagnosis.examination import Examination
from graphmetrics.diagnosis.network import Probe
from graphmetrics.diagnosis.samples import Sampler
from graphmetrics.diagnosis.simulation import errors_of
from graphmetrics.tasks.rows import Json

_APART = 1e-3  # 30 dB; float16's rounding stays far below it


def parting(examined: Examination) -> list[Json]:
    """Layers, led by the first that parts. Damage is what a node adds to its inputs' relative error."""
    job, networks = examined.job, (examined.baseline, examined.candidate)
    names = networks[1].producers()
    shared = [name for name in networks[0].floats() if name in names]
    probes = [
        Probe(network, shared, (), device, _batch(job, side))
        for side, (network, device) in enumerate(zip(networks, job.request.devices, strict=True))
    ]
    sums: dict[str, Array] = {}
    for block in examined.blocks:
        exact, other = (probe.tensors(job.feed(block, side)) for side, probe in enumerate(probes))
        for name in (name for name in exact if name in other and exact[name].shape == other[name].shape):
            kept = np.isfinite(exact[name])  # a mask may hold -inf
            sums[name] = sums.get(name, 0) + np.array(errors_of(exact[name][kept], other[name][kept])[:2])
    errors, layers = dict[str, float](), list[Json]()
    for node in networks[0].nodes:
        before = max((errors.get(name, 0) for name in node.input), default=0)
        errors |= dict.fromkeys(node.output, before)
        for name in sums.keys() & node.output:
            signal, noise = sums[name].tolist()
            errors[name] = error = np.inf if np.isnan(noise) else noise / (signal or 1)
            first = error > _APART and not any(each["cause"] for each in layers)
            layers.append(
                {
                    "tensor": name,
                    "node": node.name or node.op_type,
                    "kind": "activation",
                    "damage": error - before if error > before else 0.0,
                    "snr_db": float(-10 * np.log10(error)) if error else np.inf,
                    "clipped": 0.0,
                    "cause": "the two first part here" * first,
                    "position": len(layers),
                    "measured": True,
                    "shared_with": [],
                }
            )
    return sorted(layers, key=lambda each: (not each["cause"], -each["damage"]))


def _batch(job: Sampler, side: int) -> dict[str, int]:
    runner = job.runners[side]
    free = [port.shape[0] for port in runner.model.inputs if port.shape]
    return {name: runner.batch_size or 1 for name in free if isinstance(name, str)}
