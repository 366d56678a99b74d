"""The tasks by name, and what each one puts into an exported graph."""

from typing import Any


def task_names() -> tuple[str, ...]:
    return "binary", "multiclass", "multilabel", "regression"


def graph_metrics(task: str | None, count: int | None) -> list[dict[str, Any]]:
    """The entries for `from_config` that a graph gets by default, named as in the reports of `eval`."""
    if task == "regression":
        return [{"alias": "mse", "name": "MeanSquaredError"}, {"alias": "mae", "name": "MeanAbsoluteError"}]
    suffix, params = ("", {}) if task == "binary" or count == 1 else ("_macro", {"average": "macro"})
    return [
        {"alias": "accuracy", "name": "Accuracy"},
        {"alias": f"f1{suffix}", "name": "F1Score", "params": params},
        {"alias": f"iou{suffix}", "name": "JaccardIndex", "params": params},
    ]


def are_indices(task: str | None, scores: str | None) -> bool:
    """Whether such predictions are class indices, and so have no axis of classes."""
    return scores == "labels" and task != "multilabel"
