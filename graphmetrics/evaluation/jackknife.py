"""95% intervals for figures of records, which are slow to weigh: each group is left out once.

Average precision reads high where classes have few objects. Halves of the data read higher still, which shows
by how much, and an interval reaches down that far.
"""

from collections.abc import Sequence

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.estimates import Estimate, Estimates, central, half_samples
from graphmetrics.metrics.metric import Metric
from graphmetrics.tasks.rows import Resampler

_GROUPS, _HALVES, _DRAWS = 48, 8, 999
# The bias over its growth when the data is halved, as it falls about with the root of the data's size.
_BIAS = 1 / (2**0.5 - 1)


def jackknife(
    resampler: Resampler, metrics: Sequence[Metric], members: Sequence[Array], random: "np.random.Generator"
) -> tuple[Estimates, Estimates]:
    """The figures of the whole and by class, for one model's metric or for two."""
    keys, hashes = np.concatenate(members).T
    count = min(len(keys), _GROUPS)
    groups = np.lexsort((keys, hashes)).argsort() % count
    halves = random.permuted(np.tile(np.arange(count) % 2, (_HALVES, 1)), axis=1)
    weights = np.vstack([1 - np.eye(count + 1, count, -1), halves, 1 - halves])
    found = [resampler.figures(metric, keys, groups, weights) for metric in metrics]
    whole, by_class, support = found[0]
    return (
        {name: _estimate([each.whole[name] for each in found], support.sum(), random) for name in whole},
        {name: _estimate([each.by_class[name] for each in found], support, random) for name in by_class},
    )


def _estimate(models: Sequence[Array], support: Array, random: "np.random.Generator") -> Estimate:
    """From each model's figure under the weights above. It is a share of `support` things."""
    figures = np.stack([*models, models[-1] - models[0]], 1)
    values, ones = figures[0], [1] * (figures.ndim - 2)
    without, halved = np.split(np.nan_to_num(figures[1:] - values), [-2 * _HALVES])
    freedom = max(len(without) - 1, 1)
    noise = np.sqrt(without.var(0) * freedom) * random.standard_t(freedom, (_DRAWS, 1, *ones))
    right, wrong = half_samples(random, 2, _DRAWS, len(models), *ones)
    prior = (right * (1 - values[:-1]) - wrong * values[:-1]) / (support + right + wrong)
    bounds = central(values + noise + np.concatenate([prior, prior[:, -1:] - prior[:, :1]], 1), values)
    bias = _BIAS * halved.mean(0)
    bounds[..., 0] -= bias.clip(0)
    bounds[-1, ..., 1] -= bias[-1].clip(max=0)  # a change reads low where the baseline's bias is the greater
    return Estimate(values[:-1], bounds[:-1].clip(0, 1), bounds[-1].clip(-1, 1))
