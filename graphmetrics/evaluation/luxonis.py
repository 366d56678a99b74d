"""The outputs and metrics that a luxonis-train configuration asks for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphmetrics.options import suggestion

# Each predefined model's head, its default metrics, their parameters, and whether it adds a confusion matrix.
_PREDEFINED: dict[str, tuple[str, list[str], dict[str, Any], bool]] = {
    "ClassificationModel": ("ClassificationHead", ["F1Score", "Accuracy", "Recall"], {}, True),
    "SegmentationModel": ("DDRNetSegmentationHead", ["JaccardIndex", "F1Score"], {}, True),
    "AnomalyDetectionModel": (
        "DiscSubNetHead",
        ["JaccardIndex"],
        {"task": "multiclass", "num_classes": 2},
        False,
    ),
}
# What the other predefined models give, and the metrics of those kinds of output.
_OTHER_MODELS = {
    **dict.fromkeys(
        ("DetectionModel", "FOMOModel", "KeypointDetectionModel", "InstanceSegmentationModel"), "detections"
    ),
    "OCRRecognitionModel": "text",
    "EmbeddingsModel": "embeddings",
}
_OTHER_METRICS = {
    **dict.fromkeys(("MeanAveragePrecision", "ObjectKeypointSimilarity"), "detections"),
    **dict.fromkeys(("ClosestIsPositiveAccuracy", "MedianDistances"), "embeddings"),
    "OCRAccuracy": "text",
}


def luxonis_outputs(model: Mapping[str, Any], path: Path) -> tuple[dict[str, Any], list[str]]:
    """Each scored node's options, by the name of its output, and a note for each node that is left out."""
    nodes = [node for node in model.get("nodes") or [] if isinstance(node, Mapping)]
    if predefined := model.get("predefined_model"):
        nodes.append(_head_of(predefined, path))
    outputs, notes = {}, []
    for node in (node for node in nodes if node.get("metrics") and not node.get("remove_on_export")):
        name = str(node.get("alias") or node.get("name"))
        listed = [each.get("name") if isinstance(each, Mapping) else each for each in node["metrics"]]
        if kind := next((_OTHER_METRICS[each] for each in listed if each in _OTHER_METRICS), None):
            notes.append(f"The node {name} of {path} is not scored: there are no metrics for {kind}.")
        else:
            exported = (node.get("params") or {}).get("export_output_names") or [name]
            outputs[str(exported[0])] = {"metrics": node["metrics"]}
    if notes and not outputs:
        raise ValueError(" ".join(notes))
    return outputs, notes


def _head_of(predefined: Mapping[str, Any], path: Path) -> dict[str, Any]:
    name, params = str(predefined.get("name")).partition(":")[0], predefined.get("params") or {}
    if name in _OTHER_MODELS:
        raise ValueError(f"{path}: a {name} gives {_OTHER_MODELS[name]}, for which there are no metrics")
    if name not in _PREDEFINED:
        raise ValueError(f"{path}: there is no predefined model {name!r}. {suggestion(name, _PREDEFINED)}")
    head, metrics, shared, has_matrix = _PREDEFINED[name]
    shared = dict(params.get("metrics_params", shared) or {})
    shared |= {
        key: params[key] for key in ("per_class_metrics", "torchmetrics_task") if params.get(key) is not None
    }
    listed = params.get("metrics", metrics) or []
    entries = [{"name": each, "params": shared} for each in ([listed] if isinstance(listed, str) else listed)]
    if has_matrix and params.get("enable_confusion_matrix", True):
        entries.append({"name": "ConfusionMatrix", "params": params.get("confusion_matrix_params") or {}})
    return {
        "name": params.get("head", head),
        "params": params.get("head_params"),
        "metrics": entries if predefined.get("include_metrics", True) else [],
    }
