"""What a model predicts, counted without labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphmetrics.graphs.link import Graph, Value
from graphmetrics.metrics.metric import Metric
from graphmetrics.options import number, one_of, whole_number
from graphmetrics.runtime.buffers import Arrays
from graphmetrics.statistics.profile import VALUE_EDGES, PredictionCounts, Unlabelled
from graphmetrics.statistics.statistic import State

_NO_TARGET = np.zeros(1, np.int8)


@dataclass(kw_only=True, eq=False, repr=False)
class ScoreProfile(Metric):
    """Histograms of the predicted classes and their confidence, of the objects a frame, or of real values.

    It needs no target, and `graphmetrics.drift` compares two. A sample that holds NaN or an infinity is
    counted as such, and in no histogram. With `scores="auto"`, scores are logits if any lies outside [0, 1].

    Args:
        task: "binary", "multiclass", "multilabel", "regression" or "detection".
        num_classes: The number of classes, labels or real outputs.
        threshold: The probability above which a label is predicted, or a detection counts.
    """

    task: str | None = None
    num_classes: int | None = None
    threshold: float = 0.5

    higher_is_better = None

    def _configure(self) -> PredictionCounts | None:
        one_of("task", self.task, None, "binary", "multiclass", "multilabel", "regression", "detection")
        self.threshold = number("threshold", self.threshold, 0, 1)
        if self.num_classes is not None:
            whole_number("num_classes", self.num_classes, 1)
        lone = self.task == "binary" or (self.task == "regression" and not self.classes)
        count = self.num_classes or (1 if lone else len(self.classes or ()))
        if not count:
            return None
        task = self.task or ("binary" if count == 1 else "multiclass")
        if task in ("binary", "multiclass") and (task == "binary") != (count == 1):
            raise ValueError(f"a {task} task cannot have a class count of {count}")
        if self.classes and len(self.classes) not in (count, count + (task == "binary")):
            raise ValueError(f"classes has {len(self.classes)} names, but the class count is {count}")
        self.task, self.num_classes = task, count
        scores = "probabilities" if task in ("regression", "detection") else self.scores
        threshold = 0.5 if task in ("regression", "multiclass") or scores == "labels" else self.threshold
        return PredictionCounts(Unlabelled.of(task, count, self.class_axis or 1, scores), threshold)

    def _from_model(self, count: int | None, names: Sequence[str] | None, task: str | None) -> dict[str, Any]:
        names, own = self.given["classes"] or names, self.given["num_classes"]
        if not (own or count or names):
            raise ValueError("the model's output does not show its class count. Give --classes")
        if own and count and own != count:
            raise ValueError(f"ScoreProfile has a class count of {own}, but the model's output has {count}")
        return {"task": self.given["task"] or task, "num_classes": own or count, "classes": names or None}

    @property
    def counted(self) -> PredictionCounts:
        assert isinstance(self.statistic, PredictionCounts)
        return self.statistic

    @property
    def scores_objects(self) -> bool:
        """Whether its confidence is counted for each object, and not for each sample."""
        return self.task == "detection"

    @property
    def class_names(self) -> list[str]:
        """A name that stands twice gains its index."""
        names = [*(self.classes or map(str, range(self.counted.sizes.get("classes", 0))))]
        names = [f"not {names[0]}", *names] if self.task == "binary" and len(names) == 1 else names
        seen = Counter(names)
        return [name if seen[name] == 1 else f"{name} ({at})" for at, name in enumerate(names)]

    def update(self, preds: Any, target: Any = None, sample_weight: Any = None) -> None:
        """Counts one batch. `target` is not read."""
        super().update(preds, _NO_TARGET, sample_weight)

    def summarize(self, graph: Graph, state: State) -> dict[str, Value]:
        """Each histogram as shares. The value is the first."""
        counted, found = self.counted, {}
        for name in counted.sizes:
            *others, counts = (state[counted.slot_name(prefix, name)] for prefix in counted.kinds)
            if others:
                outside = graph.step("Take", state["in_range"], np.zeros(1, np.int64))
                counts = graph.step("Choose", outside, counts, *others)
            rows = graph.reshape(
                graph.cast(counts, float), counted.inputs.width if name == "values" else 1, -1
            )
            found[name] = graph.reshape(graph.step("Shares", rows), -1)
        return found | {"value": next(iter(found.values())), "counts": state["finite"]}

    def _present(self, results: Arrays) -> dict[str, Any]:
        bad, good = results["counts"].tolist()
        found = {"samples": bad + good, "nan": bad} | {name: results[name] for name in self.counted.sizes}
        if "classes" in found:
            return found | {"classes": dict(zip(self.class_names, results["classes"].tolist(), strict=True))}
        return found | {"values": results["values"].reshape(-1, len(VALUE_EDGES) + 1), "edges": VALUE_EDGES}

    @property
    def kind(self) -> str:
        """What the scores are: as stated, or else as the samples so far show."""
        if (stated := self.counted.inputs.scores) != "auto":
            return stated
        return "logits" if self._read(lambda: self.view()["in_range"][0]) else "probabilities"

    def histograms(self, kind: str) -> Arrays:
        """The counts, with scores of an unstated kind read as `kind`. "finite" has the bad and the good."""
        counted, state = self.counted, self._read(self.snapshot)
        prefix = f"{kind}." * (len(counted.kinds) > 1)
        return {"finite": state["finite"]} | {n: state[counted.slot_name(prefix, n)] for n in counted.sizes}


def require_task(output: str, task: str, scores: str) -> None:
    """Without labels, only a Sigmoid shows what a lone value is. As a logit, a quantity fills one cell."""
    if task == "binary" and scores in ("auto", "logits"):
        raise ValueError(
            f"the output {output!r} may be a score or a quantity, and no labels tell which; "
            "pass --task binary or --task regression"
        )
