"""Every metric and task, with an outside oracle: scikit-learn, SciPy, Keras or direct counting."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jiwer
import numpy as np
from scipy import special, stats
from sklearn import metrics as sk

import graphmetrics as gm

C = 4
TASK_OPTIONS = {"binary": {}, "multiclass": {"num_classes": C}, "multilabel": {"num_labels": C}}


@dataclass
class Row:
    """`oracle(probabilities, target, weight)` gives what `flat(metric.compute())` must be."""

    metric: str
    task: str | None
    oracle: Callable
    options: dict = field(default_factory=dict)
    data: str = ""
    tolerance: float = 1e-9
    takes_logits: bool = True

    def __str__(self):
        return "-".join([self.metric, self.task or self.data, *(f"{k}={v}" for k, v in self.options.items())])

    def make(self, **options):
        task = {"task": self.task, **TASK_OPTIONS[self.task]} if self.task else {}
        return gm.METRICS[self.metric](**task, **self.options, **options)

    def batch(self, seed, size=120, logits=False):
        """Scores on a grid of 1/64, which every float dtype holds, and which no default bucket mixes."""
        rng, kind = np.random.default_rng(seed), self.task or self.data
        inner = (6,) if self.data == "masks" else ()
        shape = (size, *inner) if kind == "binary" else (size, C, *inner)
        if kind == "tokens":  # 0 pads, anywhere in a row
            target = rng.integers(0, 5, (size, 40)) * (np.arange(40) < rng.integers(0, 41, (size, 1)))
            preds = np.where(rng.random(target.shape) < 0.8, target, rng.integers(0, 5, target.shape))
            return preds[:, :35].astype("f4"), target
        if kind == "real":
            target = rng.integers(-200, 200, shape) / 64
            return (target + rng.integers(-64, 64, shape) / 64).astype("f4"), target.astype("f4")
        if kind == "amounts":
            return tuple((rng.integers(least, 64, shape) / 64).astype("f4") for least in (0, 1))
        if kind == "multiclass":
            target = rng.integers(0, C, (size, *inner))
            truth = np.moveaxis(np.eye(C)[target], -1, 1)
            if logits:
                return (rng.normal(size=shape) + truth).astype("f4"), target
            counts = rng.multinomial(
                64, np.moveaxis(special.softmax(rng.normal(size=shape) + truth, 1), 1, -1)
            )
            return np.ascontiguousarray(np.moveaxis(counts / 64, -1, 1), "f4"), target
        target = rng.integers(0, 2, shape)
        scores = (rng.integers(1, 48, shape) + 16 * target) / 64
        return (scores * 8 - 4 if logits else scores).astype("f4"), target

    def probabilities(self, logits):
        logits = logits.astype("f8")
        return special.softmax(logits, 1) if self.task == "multiclass" else special.expit(logits)


def flat(result):
    """Any result as one vector."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return np.concatenate([flat(each) for each in result])
    return np.asarray(result, "f8").reshape(-1)


def decided(p, y):
    return p.argmax(1) if p.ndim > y.ndim else (p > 0.5).astype(int)


def columns(p, y):
    """Each class against the rest."""
    return zip(
        p.reshape(len(p), -1).T, (np.eye(C)[y] if p.ndim > y.ndim else y).reshape(len(p), -1).T, strict=True
    )


def of_decisions(score, **options):
    return lambda p, y, w: score(y, decided(p, y), sample_weight=w, **options)


def outcomes(p, y, w):
    matrices = sk.multilabel_confusion_matrix(y, decided(p, y), sample_weight=w)[-1 if p.ndim == 1 else 0 :]
    tn, fp, fn, tp = matrices.reshape(-1, 4).T
    return tp, fp, tn, fn


def from_outcomes(formula, average):
    def oracle(p, y, w):
        counts = outcomes(p, y, w)
        each = formula(*counts)
        return {
            "micro": formula(*(count.sum() for count in counts)),
            "macro": each.mean(),
            "weighted": np.average(each, weights=counts[0] + counts[3]),
            "none": (each.mean(), each),
        }[average]

    return oracle


def per_class(score):
    return lambda p, y, w: (score(p, y, w).mean(), score(p, y, w))


def each_column(score, reduce=list):
    return lambda p, y, w: reduce([score(truth, scores, sample_weight=w) for scores, truth in columns(p, y)])


def by_field(results):
    return list(zip(*results, strict=True))


def roc(truth, scores, sample_weight):
    return sk.roc_curve(truth, scores, sample_weight=sample_weight, drop_intermediate=False)


def equal_error(truth, scores, sample_weight):
    fpr, tpr, _ = roc(truth, scores, sample_weight)
    closest = np.abs(fpr - (1 - tpr)).round(12).argmin()
    return (fpr[closest] + 1 - tpr[closest]) / 2


def best_point(goal, constraint, floor):
    def oracle(truth, scores, sample_weight):
        w, points = np.ones(len(truth)) if sample_weight is None else sample_weight, []
        for t in np.unique(scores):
            tp, fp = w @ ((scores >= t) * truth), w @ ((scores >= t) * (1 - truth))
            positives, negatives = w @ truth, w @ (1 - truth)
            rates = {"precision": tp / (tp + fp), "recall": tp / positives, "specificity": 1 - fp / negatives}
            rates["f1"] = 2 * tp / (tp + fp + positives)
            if rates[constraint] >= floor:
                points.append((round(rates[goal], 12), round(rates[constraint], 12), t))
        value, _, threshold = max(points)
        return value, threshold

    return oracle


def calibration(norm):
    def oracle(p, y, w):
        confidence, hit = (p.max(1), p.argmax(1) == y) if p.ndim == 2 else (p, y)
        w, bins = np.ones(len(y)) if w is None else w, np.minimum((confidence * 8).astype(int), 7)
        gaps = [abs(np.average((hit - confidence)[bins == b], weights=w[bins == b])) for b in set(bins)]
        shares = [w[bins == b].sum() / w.sum() for b in set(bins)]
        return {"l1": np.dot(gaps, shares), "l2": np.dot(np.square(gaps), shares) ** 0.5, "max": max(gaps)}[
            norm
        ]

    return oracle


def flattened(score, **options):
    def oracle(p, y, w):
        w = None if w is None else np.repeat(w, y[0].size)
        return score(y.reshape(-1), p.reshape(-1), sample_weight=w, **options)

    return oracle


def pixels(score, **options):
    return lambda p, y, w: flattened(score, **options)(decided(p, y), y, w)


def channel_pixels(score):
    return lambda p, y, w: np.mean([pixels(score)(p[:, c], y[:, c], w) for c in range(C)])


def image_means(score, pool):
    def oracle(p, y, w):
        w, guesses = np.ones(len(y)) if w is None else w, decided(p, y)
        if p.ndim == 2:  # a binary image with nothing in it has no score
            y, guesses, w = (each[(y + guesses).any(1)] for each in (y, guesses, w))
        images = [score(truth, guess, average=None) for truth, guess in zip(y, guesses, strict=True)]
        if pool:
            return np.average(np.concatenate(images), weights=np.repeat(w, [len(each) for each in images]))
        return np.average([each.mean() for each in images], weights=w)

    return oracle


def threshold_counts(p, y, w):
    thresholds = (np.arange(9) / 8).astype("f4")
    above, w = p[None] > thresholds[:, None, None], np.ones(len(y)) if w is None else w
    cells = (above & (y == 1), above & (y == 0), ~above & (y == 0), ~above & (y == 1))
    return [*(np.einsum("tnl,n->tl", cell, w) for cell in cells), thresholds]


def keras_auc(**options):
    def oracle(p, y, w):
        import keras

        metric = keras.metrics.AUC(**options)
        metric.update_state(y, p.astype("f4"), None if w is None else w[:, None] * np.ones(p.shape))
        return float(metric.result())

    return oracle


def pearson(p, y, w):
    covariances = [np.cov(a, b, aweights=w) for a, b in zip(p.T, y.T, strict=True)]
    return [c[0, 1] / np.sqrt(c[0, 0] * c[1, 1]) for c in covariances]


def cosines(p, y, w):
    return np.average(np.diag(sk.pairwise.cosine_similarity(p, y)), weights=w)


def decibels(p, y, w):
    return np.average(10 * np.log10(np.square(y).sum(1) / np.square(y - p).sum(1)), weights=w)


def edits(count):
    def oracle(p, y, w):
        texts = [[" ".join(f"w{n:.0f}" for n in row if n) for row in side] for side in (p, y)]
        errors, lengths = np.array([count(*pair) for pair in zip(*texts, strict=True)]).T
        return np.average(errors, weights=w) / np.average(lengths, weights=w)

    return oracle


def by_jiwer(predicted, label):
    found = jiwer.process_words(label, predicted)
    return found.substitutions + found.deletions + found.insertions, len(label.split())


def by_torchmetrics(predicted, label):
    from torchmetrics.functional.text import edit_distance

    letters = [text.replace("w", "").replace(" ", "") for text in (predicted, label)]
    return int(edit_distance(*letters)), len(letters[1])


def perplexity(p, y, w):
    return np.exp(sk.log_loss(y, special.softmax(p, 1), sample_weight=w))


def divergence(shares):
    return lambda p, y, w: np.average(stats.entropy(shares(p), shares(y.astype("f8")), axis=1), weights=w)


def regression(score, **options):
    return lambda p, y, w: score(y, p, sample_weight=w, **options)


def rows():
    by_sklearn = {
        "Precision": (sk.precision_score, {}),
        "Recall": (sk.recall_score, {}),
        "F1Score": (sk.f1_score, {}),
        "FBetaScore": (sk.fbeta_score, {"beta": 2.0}),
        "JaccardIndex": (sk.jaccard_score, {}),
    }
    by_formula = {
        "Specificity": lambda tp, fp, tn, fn: tn / (tn + fp),
        "NegativePredictiveValue": lambda tp, fp, tn, fn: tn / (tn + fn),
    }
    points = {
        "PrecisionAtFixedRecall": ("precision", "recall", {"min_recall": 0.61}),
        "RecallAtFixedPrecision": ("recall", "precision", {"min_precision": 0.37}),
        "SensitivityAtSpecificity": ("recall", "specificity", {"min_specificity": 0.61}),
        "SpecificityAtSensitivity": ("specificity", "recall", {"min_sensitivity": 0.61}),
        "BestF1Threshold": ("f1", "precision", {}),
    }
    for task in TASK_OPTIONS:
        row, binary = partial(Row, task=task), task == "binary"
        for average in ("micro",) if binary else ("micro", "macro", "weighted", "none"):
            theirs = "binary" if binary else None if average == "none" else average
            for name, (score, options) in by_sklearn.items():
                oracle = of_decisions(score, average=theirs, **options)
                yield row(
                    name,
                    oracle=oracle if theirs else per_class(oracle),
                    options={"average": average, **options},
                )
            for name, formula in by_formula.items():
                yield row(name, oracle=from_outcomes(formula, average), options={"average": average})
        hamming = of_decisions(sk.hamming_loss)
        yield row("HammingDistance", oracle=hamming)
        yield row("Accuracy", oracle=lambda p, y, w, loss=hamming: 1 - loss(p, y, w))
        yield row(
            "StatScores",
            oracle=lambda p, y, w: np.array([*(c := outcomes(p, y, w)), c[0] + c[3]]).T,
            options={"average": "none"},
        )
        matrix = sk.multilabel_confusion_matrix if task == "multilabel" else sk.confusion_matrix
        yield row("ConfusionMatrix", oracle=of_decisions(matrix))
        yield row("MatthewsCorrCoef", oracle=pixels(sk.matthews_corrcoef))

        binned = partial(row, tolerance=2e-3)
        yield binned("AUROC", oracle=each_column(sk.roc_auc_score, np.mean))
        yield binned(
            "AUROC",
            oracle=each_column(partial(sk.roc_auc_score, max_fpr=0.3), np.mean),
            options={"max_fpr": 0.3},
        )
        yield binned("AveragePrecision", oracle=each_column(sk.average_precision_score, np.mean))
        # On logits these differ from the oracle wherever two scores share a bucket.
        on_grid = partial(row, takes_logits=False)
        yield on_grid("AUROC", oracle=each_column(sk.roc_auc_score, np.mean), options={"thresholds": 65})
        uneven = {"thresholds": [0.001, *(np.arange(1, 65) / 64)[::-1].tolist()]}
        yield on_grid(
            "AveragePrecision", oracle=each_column(sk.average_precision_score, np.mean), options=uneven
        )
        yield on_grid("EER", oracle=each_column(equal_error, np.mean), options={"average": "macro"})
        yield on_grid("ROC", oracle=each_column(roc, by_field), tolerance=2e-3)
        yield on_grid(
            "PrecisionRecallCurve", oracle=each_column(sk.precision_recall_curve, by_field), tolerance=2e-3
        )
        for name, (goal, constraint, options) in points.items():
            oracle = each_column(best_point(goal, constraint, *options.values() or [0]), by_field)
            yield on_grid(name, oracle=oracle, options=options, tolerance=2e-3)

        for name, score in (("MeanIoU", sk.jaccard_score), ("DiceScore", sk.f1_score)):
            oracle = pixels(score, average="binary" if binary else "macro")
            yield row(name, oracle=channel_pixels(score) if task == "multilabel" else oracle, data="masks")
        for name, score in (("LogLoss", sk.log_loss), ("BrierScore", sk.brier_score_loss)):
            yield row(name, oracle=regression(score) if task == "multiclass" else flattened(score))
        if task != "multilabel":
            yield row("CohenKappa", oracle=of_decisions(sk.cohen_kappa_score))
            for norm in ("l1", "l2", "max"):
                yield row("CalibrationError", oracle=calibration(norm), options={"n_bins": 8, "norm": norm})

    row = partial(Row, task="multiclass")
    yield row("Accuracy", oracle=of_decisions(sk.balanced_accuracy_score), options={"average": "macro"})
    # scikit-learn gives ties to the highest index, so the classes are reversed for it.
    top_2 = partial(sk.top_k_accuracy_score, k=2)
    yield row(
        "Accuracy", oracle=lambda p, y, w: top_2(C - 1 - y, p[:, ::-1], sample_weight=w), options={"top_k": 2}
    )
    for options in ({"weights": "linear"}, {"weights": "quadratic"}):
        yield row("CohenKappa", oracle=of_decisions(sk.cohen_kappa_score, **options), options=options)
    for options in ({"normalize": each} for each in ("true", "pred", "all")):
        yield row("ConfusionMatrix", oracle=of_decisions(sk.confusion_matrix, **options), options=options)
    yield row(
        "ExactMatch", oracle=lambda p, y, w: np.average((decided(p, y) == y).all(1), weights=w), data="masks"
    )
    samplewise = {"aggregation_level": "samplewise"}
    yield row("MeanIoU", oracle=image_means(sk.jaccard_score, pool=True), options=samplewise, data="masks")
    yield row("DiceScore", oracle=image_means(sk.f1_score, pool=False), options=samplewise, data="masks")
    foreground = pixels(sk.f1_score, average="macro", labels=range(1, C))
    yield row("DiceScore", oracle=foreground, options={"include_background": False}, data="masks")

    oracle = image_means(partial(sk.f1_score, labels=[1]), pool=False)
    yield Row("DiceScore", "binary", oracle, samplewise, data="masks")

    row = partial(Row, task="multilabel")
    yield row("ExactMatch", oracle=of_decisions(sk.accuracy_score))
    for options in ({"average": "micro"}, {"average": "weighted"}):
        yield row("AUROC", oracle=regression(sk.roc_auc_score, **options), options=options, tolerance=2e-3)

    row = partial(Row, task=None, data="multilabel", takes_logits=False)
    yield row(
        "ThresholdCounts",
        oracle=threshold_counts,
        options={"thresholds": 9, "multi_label": True, "num_labels": C},
    )
    for options in (
        *(
            {"curve": c, "summation_method": m}
            for c in ("ROC", "PR", "PRGAIN")
            for m in ("interpolation", "minoring", "majoring")
        ),
        {"num_thresholds": 7},
        {"thresholds": [0.7, 0.2, 0.25]},
        {"label_weights": [1.0, 0.0, 2.0, 0.5]},
        {"multi_label": True, "num_labels": C, "label_weights": [1.0, 0.0, 2.0, 0.5]},
    ):
        yield row("AUC", oracle=keras_auc(**options), options=options, tolerance=1e-5)

    row = partial(Row, task=None, data="real", takes_logits=False)
    yield row("MeanAbsoluteError", oracle=regression(sk.mean_absolute_error))
    yield row("MeanSquaredError", oracle=regression(sk.mean_squared_error))
    roots = regression(sk.root_mean_squared_error, multioutput="raw_values")
    yield row("MeanSquaredError", oracle=roots, options={"squared": False, "num_outputs": C})
    yield row("MaxError", oracle=lambda p, y, w: sk.max_error(y.reshape(-1), p.reshape(-1)))
    for options in ({"multioutput": each} for each in ("uniform_average", "variance_weighted", "raw_values")):
        yield row("R2Score", oracle=regression(sk.r2_score, **options), options={"num_outputs": C, **options})
    yield row("PearsonCorrCoef", oracle=pearson, options={"num_outputs": C})
    yield row("CosineSimilarity", oracle=cosines, options={"reduction": "mean"})
    yield row("SignalNoiseRatio", oracle=decibels)
    yield row("KLDivergence", oracle=divergence(np.exp), options={"log_prob": True})
    yield row("KLDivergence", oracle=divergence(np.asarray), data="amounts")
    yield row("Perplexity", oracle=perplexity, data="multiclass", options={"scores": "logits"})

    row = partial(Row, task=None, options={"ignore_index": 0}, data="tokens", takes_logits=False)
    yield row("CharErrorRate", oracle=edits(by_torchmetrics))
    yield row("WordErrorRate", oracle=edits(by_jiwer))


ROWS = list(rows())
# One row for each metric, task and statistic.
DISTINCT = list({(row.metric, row.make().statistic): row for row in ROWS}.values())
