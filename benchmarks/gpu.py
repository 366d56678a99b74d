"""Updates on a GPU: graphmetrics' providers and eager modules beside torchmetrics, all fed CUDA tensors.

Needs a CUDA build of torch. Without one it runs the eager modules and torchmetrics on the CPU, and says so.
"""

from functools import partial

import numpy as np
import torch
import torchmetrics

import graphmetrics as gm
from benchmarks.timing import duration, heading, race, row
from graphmetrics.eager import EagerMetric
from graphmetrics.runtime import providers

IMAGENET, VOC = ({"task": "multiclass", "num_classes": count} for count in (1000, 21))
CASES = [
    ("Accuracy", IMAGENET, (256, 1000)),
    ("Accuracy", IMAGENET | {"top_k": 5}, (256, 1000)),
    ("ConfusionMatrix", VOC, (2, 21, 256, 256)),
    ("PrecisionRecallCurve", {"task": "binary", "thresholds": 200}, (65536,)),
]


def main(seed=0, only=""):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    names = [name for name in ("cuda", "webgpu") if name in providers.installed()]
    hardware = torch.cuda.get_device_name() if device == "cuda" else "the CPU, for want of a CUDA device"
    heading(f"One update, with torch on {hardware}", "metric", "preds", *names, "eager", "torchmetrics")
    torch.manual_seed(seed)
    for name, options, shape in CASES:
        if only.lower() not in name.lower():
            continue
        preds = torch.rand(shape, device=device)
        target = torch.randint(options.get("num_classes", 2), shape[:1] + shape[2:], device=device)
        make = partial(gm.METRICS[name], **options, scores="probabilities")
        metrics = {provider: make(provider=provider) for provider in names}
        eager, theirs = EagerMetric(make()), getattr(torchmetrics, name)(**options).to(device)
        state = eager.empty(device=device)
        require_same(make(), metrics, eager(state, preds, target), preds, target)
        updates = {key: metric.update for key, metric in metrics.items()}
        updates |= {"eager": partial(eager, state), "torchmetrics": theirs.update}
        times = race({key: partial(finish, update, preds, target) for key, update in updates.items()}, 0.5)
        top = f", top {options['top_k']}" if "top_k" in options else ""
        row(name + top, list(shape), *(duration(times[key]) for key in updates))


def require_same(reference, metrics, eager_state, preds, target):
    """A time counts only if the work was done on the provider, and done right."""
    reference.update(preds, target)
    for metric in metrics.values():
        metric.update(preds, target)
        (placement,) = metric.placement().values()
        assert not placement.on_cpu, placement
        np.testing.assert_equal(metric.state(), reference.state())
    np.testing.assert_equal(
        {f"0.{key}": x.cpu().numpy() for key, x in eager_state.items()}, reference.state()
    )


def finish(update, preds, target):
    update(preds, target)
    if preds.is_cuda:
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()
