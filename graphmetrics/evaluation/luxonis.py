"""The outputs and metrics that a luxonis-train configuration asks for."""

import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphmetrics.options import suggestion

_MAP, _READER = "MeanAveragePrecision", "OCRCTCHead"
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
    "DetectionModel": ("EfficientBBoxHead", [_MAP], {}, False),
    "KeypointDetectionModel": ("EfficientKeypointBBoxHead", ["ObjectKeypointSimilarity", _MAP], {}, False),
    "InstanceSegmentationModel": ("PrecisionSegmentBBoxHead", [_MAP], {}, False),
    "OCRRecognitionModel": (_READER, ["OCRAccuracy"], {}, False),
}
_ALPHABETS = {
    "english": string.ascii_letters,
    "english_lowercase": string.ascii_lowercase,
    "numeric": string.digits,
    "alphanumeric": string.ascii_letters + string.digits,
    "alphanumeric_lowercase": string.ascii_lowercase + string.digits,
    "punctuation": f" {string.punctuation}",
    "ascii": f" {string.punctuation}{string.ascii_letters}{string.digits}",
}
# What the heads match that give more than boxes.
_IOU_TYPES = {"EfficientKeypointBBoxHead": "keypoints", "PrecisionSegmentBBoxHead": "segm"}
# What the other predefined models give, and the metrics of those kinds of output.
_OTHER_MODELS = {"FOMOModel": "points", "EmbeddingsModel": "embeddings"}
_OTHER_METRICS = {
    **dict.fromkeys(("ClosestIsPositiveAccuracy", "MedianDistances"), "embeddings"),
    "ObjectKeypointSimilarity": "keypoints but MeanAveragePrecision",
}


def luxonis_outputs(
    model: Mapping[str, Any], path: Path, chosen: str | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Each scored node's options, by the name of its output, and notes on what is left out.

    A detector has labels of its own kind, so it is scored if it is `chosen` or the only node.
    """
    nodes = [node for node in model.get("nodes") or [] if isinstance(node, Mapping)]
    if predefined := model.get("predefined_model"):
        nodes.append(_head_of(predefined, path))
    outputs, detectors, notes = {}, {}, []
    for node in (node for node in nodes if node.get("metrics") and not node.get("remove_on_export")):
        name, listed = str(node.get("alias") or node.get("name")), [*map(_name, node["metrics"])]
        kind = next((_OTHER_METRICS[each] for each in listed if each in _OTHER_METRICS), None)
        kind = "points" if node.get("name") == "FOMOHead" else kind
        if kind != "points" and any(each.startswith(_MAP) for each in listed):
            detectors[name] = node
        elif node.get("name") == _READER:
            outputs["output_ocr_ctc"] = _reader(node, path)
        elif kind:
            notes.append(f"The node {name} of {path} is not scored: there are no metrics for {kind}.")
        else:
            exported = (node.get("params") or {}).get("export_output_names") or [name]
            outputs[str(exported[0])] = {"metrics": node["metrics"]}
    for name, node in detectors.items():
        if name == chosen or (len(detectors) == 1 and not outputs):
            return _detector(name, node, path, notes)
    notes += [
        f"The node {name} of {path} is a detector: score it with --output {name}." for name in detectors
    ]
    if notes and not outputs:
        raise ValueError(" ".join(notes))
    return outputs, notes


def _name(metric: Any) -> str:
    return str(metric.get("name") if isinstance(metric, Mapping) else metric)


def _reader(node: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Its classes are the blank, the sorted alphabet, and one for other characters unless it drops those."""
    params = node.get("params") or {}
    alphabet, drops = params.get("alphabet"), params.get("ignore_unknown", True)
    alphabet = _ALPHABETS.get(alphabet) if isinstance(alphabet, str) else alphabet
    if not alphabet:
        raise ValueError(f"{path}: expected an alphabet, as a list or as one of {', '.join(_ALPHABETS)}")
    return {
        "task": "ctc",
        "metrics": node["metrics"],
        "classes": ["", *sorted(map(str, alphabet)), *["<UNK>"] * (not drops)],
        "unknown": "drop" if drops else "replace",
        "fold_case": False,
    }


def _detector(
    name: str, node: Mapping[str, Any], path: Path, notes: list[str]
) -> tuple[dict[str, Any], list[str]]:
    metrics = [each for each in node["metrics"] if _name(each).startswith(_MAP)]
    if others := [_name(each) for each in node["metrics"] if each not in metrics]:
        notes.append(f"The node {name} of {path} is scored without {' and '.join(others)}.")
    params = {"conf_thres": 0.25, "iou_thres": 0.45} | (node.get("params") or {})
    notes.append(
        f"luxonis-train's own mAP keeps only each box's best class, and cuts as --min-score "
        f"{params['conf_thres']} --nms-iou {params['iou_thres']} would. This one does not follow it."
    )
    kind = {"iou_type": _IOU_TYPES[node["name"]]} if node.get("name") in _IOU_TYPES else {}
    return {name: {"task": "detection", "metrics": metrics} | kind}, notes


def _head_of(predefined: Mapping[str, Any], path: Path) -> dict[str, Any]:
    name, params = str(predefined.get("name")).partition(":")[0], predefined.get("params") or {}
    if name in _OTHER_MODELS:
        raise ValueError(f"{path}: the {name} gives {_OTHER_MODELS[name]}, for which there are no metrics")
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
    own = {"alphabet": "english"} | {k: params[k] for k in ("alphabet", "ignore_unknown") if k in params}
    return {
        "name": params.get("head", head),
        "params": (own if head == _READER else {}) | (params.get("head_params") or {}),
        "metrics": entries if predefined.get("include_metrics", True) else [],
    }
