"""Rebuild the ready graphs in models/: `python export/build_models.py [FOLDER]`. Needs no torch."""

import sys
from pathlib import Path

import graphmetrics as gm


def imagenet(path: Path) -> None:
    task = {"task": "multiclass", "num_classes": 1000}
    metrics = {
        "top1": gm.Accuracy(**task),
        "top5": gm.Accuracy(top_k=5, **task),
        "f1_macro": gm.F1Score(average="macro", **task),
    }
    gm.MetricCollection(metrics).export(path)


def ten_classes(path: Path) -> None:
    task = {"task": "multiclass", "num_classes": 10}
    metrics = {
        "accuracy": gm.Accuracy(**task),
        "f1": gm.F1Score(average="none", **task),
        "confusion": gm.ConfusionMatrix(**task),
    }
    gm.MetricCollection(metrics).export(path)


def binary(path: Path) -> None:
    kinds = {"precision": gm.Precision, "recall": gm.Recall, "f1": gm.F1Score, "auroc": gm.AUROC}
    gm.MetricCollection({key: kind(task="binary") for key, kind in kinds.items()}).export(path)


def binary_mask(path: Path) -> None:
    metrics = {"iou": gm.JaccardIndex(task="binary"), "dice": gm.F1Score(task="binary")}
    gm.MetricCollection(metrics).export(path, shape=("batch", "height", "width"))


def voc_segmentation(path: Path) -> None:
    task = {"task": "multiclass", "num_classes": 21, "ignore_index": 255}
    metrics = {
        "pixel_accuracy": gm.Accuracy(**task),
        "mean_iou": gm.JaccardIndex(**task),
        "iou": gm.JaccardIndex(average="none", **task),
    }
    gm.MetricCollection(metrics).export(path, shape=("batch", 21, "height", "width"))


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "models"
    for recipe in (imagenet, ten_classes, binary, binary_mask, voc_segmentation):
        recipe(folder / f"{recipe.__name__}.onnx")
        print(f"wrote {folder / recipe.__name__}.onnx")
