"""95% intervals by the Bayesian bootstrap: each group of whole samples gets a random weight in each draw.

Two models share their weights, so the interval of a change is a paired one. Counts also get half a sample of
prior, which makes a recall's interval Jeffreys': 10 right out of 10 is not taken for certainty.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod

import numpy as np

from graphmetrics.data.columns import Array
from graphmetrics.evaluation.estimates import Estimate, Estimates, central, half_samples
from graphmetrics.evaluation.jackknife import jackknife
from graphmetrics.evaluation.sums import Groups
from graphmetrics.metrics.rows import FN, FP, TP
from graphmetrics.tasks.rows import Arrays, Estimator, Estimators, Resampler
from graphmetrics.tasks.task import Suite, significant

_CHUNK_VALUES = 1 << 20
_CHUNK_CLASSES = 2048
_FEWEST, _MANY = 10, 100  # groups: for any interval of a sum, and for the plain bootstrap's to hold
_PRIOR_DRAWS, _SLIGHT = 111, 16.0


def _median(draws: Array) -> Array:
    """Of an odd number. numpy's own takes 10 ms to import what it needs."""
    middle: Array = np.sort(draws, axis=0)[len(draws) // 2]
    return middle


class Bootstrap:
    """`views` are what comes before a block's name for each model, such as "0." and "1."."""

    def __init__(self, groups: Groups, metrics: Mapping[str, Suite], seed: int, *, dense: bool) -> None:
        self._groups, self._metrics, self._dense = groups, metrics, dense
        self._of_records: dict[tuple[str, ...], tuple[Estimates, Estimates]] = {}
        self._random = np.random.default_rng(seed)
        self._drawn_weights: dict[bool, Array] = {}
        blocks = groups.blocks.values()
        self._used = np.atleast_1d(np.any([each.reshape(len(each), -1).any(1) for each in blocks], axis=0))
        self._draws = 999 if all(each.shape[1] <= 200 for each in blocks) else 399

    def _weights(self, estimator: Estimator) -> Array:
        if (key := estimator.counts) not in self._drawn_weights:
            # Few groups make a spread that is itself uncertain; this widens it about as Student's t does.
            groups = len(self._used) if estimator.counts and not self._dense else self._used.sum()
            weights = self._random.standard_exponential((self._draws, self._used.sum()), np.float32)
            weights **= np.float32(min(2.0, 1 + 2.3 / max(groups - 1, 1)))
            if not estimator.counts and weights.size:  # a sum's figure may depend on the number of samples
                weights /= weights.mean(1, keepdims=True)
            # With few bits in each weight, sums of counts are exact however BLAS shares them among threads.
            self._drawn_weights[key] = ((np.floor(weights * 256) + 0.5) / 256).astype(np.float64)
        return self._drawn_weights[key]

    def _rows(self, estimator: Estimator, views: Sequence[str], classes: Array | None = None) -> list[Array]:
        """Of the models that have the block."""
        found = (self._groups.blocks.get(view + estimator.block) for view in views)
        blocks = [each for each in found if each is not None]
        if classes is not None and estimator.counts:
            blocks = [each[:, classes] * (classes != estimator.left_out)[:, None] for each in blocks]
        return [each[self._used].astype(float, copy=False) for each in blocks]

    def _resampled(
        self, estimator: Estimator, rows: Array, weights: Array, *, prior: bool = False
    ) -> dict[str, Array]:
        step, parts = max(1, _CHUNK_VALUES // prod(rows.shape[1:])), []
        held = np.flatnonzero(rows[..., [TP, FN]].any((0, 2))) if estimator.counts else np.zeros(0, int)
        # A prior for a class that is never predicted would decide its precision alone.
        predicted = held[rows[:, held][..., [TP, FP]].any((0, 2))] if len(held) else held
        takers = predicted if len(predicted) else held
        for start in range(0, len(weights), step):
            sums = np.tensordot(weights[start : start + step], rows, 1)
            if prior and len(held):  # one for the whole, not one for each class, which would bias the means
                where = (
                    np.arange(len(sums)),
                    self._random.choice(takers, len(sums)),
                )
                # Half a right sample, and half a wrong one, which is both a false positive and a miss.
                sums[(*where, slice(FN + 1))] += half_samples(self._random, len(sums), 2)[:, [0, 1, 1]]
            elif prior and estimator.shares:  # the same at every threshold, or the best would have the least
                sums += half_samples(self._random, len(sums), *[1] * (sums.ndim - 2), sums.shape[-1])
            elif estimator.over_classes:  # a class whose samples are left out goes with them
                draws, classes = np.nonzero((sums[..., TP] + sums[..., FN])[:, held] == 0)
                sums[draws, held[classes]] = 0
            parts.append(estimator.figures(sums))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def estimates(self, estimators: Estimators, views: Sequence[str]) -> Estimates:
        found: Estimates = {}
        for estimator in estimators:
            if isinstance(estimator, Resampler):
                found |= self._records(estimator, views)[0]
                continue
            if len(models := self._rows(estimator, views)) < len(views):
                continue
            values = self._with_change(estimator, models, np.ones((1, len(models[0]))))
            drawn = self._drawn(estimator, models, values)
            for name, (value,) in values.items():
                bounds = central(drawn[name], value)
                if not estimator.counts:
                    value, bounds = (np.vectorize(significant)(each) for each in (value, bounds))
                    bounds = bounds if estimator.shares or len(models[0]) >= _FEWEST else bounds * np.nan
                    # Samples that all agree, as with no error at all, show nothing of the spread.
                    bounds[:-1][bounds[:-1, 0] == bounds[:-1, 1]] = np.nan
                found[name] = Estimate(value[:-1], bounds[:-1], bounds[-1])
        return found

    def _drawn(self, estimator: Estimator, models: Sequence[Array], values: Arrays) -> dict[str, Array]:
        """The bootstrap's draws, mended where it is known to be too narrow."""
        groups, resampled = len(models[0]), partial(self._with_change, estimator, models)
        drawn = resampled(self._weights(estimator), prior=True)
        if estimator.counts:
            sizes = np.count_nonzero(models[0][..., TP] + models[0][..., FN], axis=0)
            sizes = sizes[sizes > 0] if estimator.over_classes else sizes[:0]
        else:
            sizes = np.array([groups] * (groups >= _FEWEST and not estimator.shares))
        few = bool((sizes < _MANY).any())
        priors: dict[str, Array] = {}
        if estimator.counts and groups and (few or len(models) > 1):
            # The prior alone, made slight and its effect magnified, as a small class would absorb it.
            slight = resampled(np.full((_PRIOR_DRAWS, groups), _SLIGHT), prior=True)
            priors = {name: at + _SLIGHT * (slight[name] - at) for name, at in values.items()}
        for name, without in resampled(1 - np.eye(groups)).items() if few else ():
            centre = _median((priors or drawn)[name])
            drawn[name] = centre + self._widened(drawn[name], without, sizes)
        for name, each in priors.items():
            # A change that rests on a few samples needs a whole sample each way (Bonett and Price).
            drawn[name][:, -1] += np.resize(each[:, -1] - _median(each[:, -1]), self._draws)
        return drawn

    def _with_change(
        self, estimator: Estimator, models: Sequence[Array], weights: Array, *, prior: bool = False
    ) -> dict[str, Array]:
        """By figure, `[draws, models + 1]`: each model's, then the last one's less the first's."""
        found = [self._resampled(estimator, rows, weights, prior=prior) for rows in models]
        return {
            name: np.stack([*(each[name] for each in found), found[-1][name] - found[0][name]], 1)
            for name in found[0]
        }

    def _widened(self, draws: Array, without: Array, sizes: Array) -> Array:
        """Deviations as wide as the jackknife's, which has the figure `without` each group.

        A class of one sample has the same ratio in every draw, while leaving it out does change the mean.
        """
        deviations: Array = draws - _median(draws)
        # The jackknife takes a class of n labels for one of n - 1, but is right about false positives.
        share = np.sqrt(np.sum(1 / sizes) / np.sum(1 / np.maximum(sizes - 1, 1)))
        variance = np.nan_to_num(without.var(0)) * (len(without) + 1.5) * share
        lacking = np.sqrt(np.maximum(variance - deviations.var(0), 0))
        deviations += lacking * self._random.standard_normal((len(draws), 1))
        return deviations

    def by_class(self, estimators: Estimators, views: Sequence[str], classes: Array) -> Estimates:
        """Counts are cut into sets of 2,048 `classes`. Other rows serve only up to that many."""
        found: Estimates = {}
        for estimator in estimators:
            if isinstance(estimator, Resampler):
                found |= self._records(estimator, views)[1]
                continue
            weights, parts = self._weights(estimator), []
            for start in range(0, len(classes), _CHUNK_CLASSES):
                models = self._rows(estimator, views, classes[start : start + _CHUNK_CLASSES])
                if len(models) == len(views):
                    parts.append(self._of_classes(estimator, models, weights))
            for name in parts[0] if parts else ():
                values, intervals, changes = zip(*(part[name] for part in parts), strict=True)
                found[name] = Estimate(
                    np.concatenate(values, 1), np.concatenate(intervals, 1), np.concatenate(changes)
                )
        return found

    def _of_classes(self, estimator: Estimator, models: Sequence[Array], weights: Array) -> Estimates:
        exact, drawn = [estimator.figures(rows.sum(0)[None]) for rows in models], []
        for rows in models:
            sums = np.tensordot(weights, rows, 1)
            for outcome in (TP, FP, FN) if estimator.counts else ():
                sums[..., outcome] += half_samples(self._random, *sums.shape[:2])
            drawn.append(estimator.figures(sums))
        found = {}
        for name in exact[0]:
            values, draws = (np.stack([each[name] for each in part], 1) for part in (exact, drawn))
            paired = len(models) > 1
            change = (
                central(draws[:, -1] - draws[:, 0], values[0, -1] - values[0, 0])
                if paired
                else np.zeros((0, 2))
            )
            found[name] = Estimate(values[0], central(draws, values[0]), change)
        return found

    def _records(self, resampler: Resampler, views: Sequence[str]) -> tuple[Estimates, Estimates]:
        if (key := (resampler.block, *views)) not in self._of_records and self._groups.members:
            metrics = [suite[resampler.block] for view in views if (suite := self._metrics[view])]
            self._of_records[key] = jackknife(resampler, metrics, self._groups.members, self._random)
        return self._of_records.get(key, ({}, {}))
