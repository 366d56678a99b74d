"""Evaluation metrics that ship with the model, as ONNX graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphmetrics.metrics.areas import AUROC, EER, AveragePrecision
from graphmetrics.metrics.catalogue import METRICS, from_config
from graphmetrics.metrics.collection import MetricCollection
from graphmetrics.metrics.curves import ROC, PrecisionRecallCurve
from graphmetrics.metrics.decisions import CohenKappa, ConfusionMatrix, ExactMatch, MatthewsCorrCoef
from graphmetrics.metrics.from_torchmetrics import from_torchmetrics
from graphmetrics.metrics.loading import from_bytes, load
from graphmetrics.metrics.metric import Metric
from graphmetrics.metrics.operating_points import (
    BestF1Threshold,
    PrecisionAtFixedRecall,
    RecallAtFixedPrecision,
    SensitivityAtSpecificity,
    SpecificityAtSensitivity,
)
from graphmetrics.metrics.probability import BrierScore, CalibrationError, LogLoss
from graphmetrics.metrics.ratios import (
    Accuracy,
    F1Score,
    FBetaScore,
    HammingDistance,
    JaccardIndex,
    NegativePredictiveValue,
    Precision,
    Recall,
    Specificity,
    StatScores,
)
from graphmetrics.metrics.regression import (
    CosineSimilarity,
    MaxError,
    MeanAbsoluteError,
    MeanSquaredError,
    PearsonCorrCoef,
    R2Score,
    SignalNoiseRatio,
)
from graphmetrics.metrics.segmentation import DiceScore, MeanIoU
from graphmetrics.metrics.thresholds import AUC, ThresholdCounts
from graphmetrics.version import __version__ as __version__

if TYPE_CHECKING:
    from graphmetrics.evaluation import compare, evaluate
    from graphmetrics.export.attach import attach
    from graphmetrics.export.custom import export_statistic

__all__ = [
    "AUC",
    "AUROC",
    "EER",
    "METRICS",
    "ROC",
    "Accuracy",
    "AveragePrecision",
    "BestF1Threshold",
    "BrierScore",
    "CalibrationError",
    "CohenKappa",
    "ConfusionMatrix",
    "CosineSimilarity",
    "DiceScore",
    "ExactMatch",
    "F1Score",
    "FBetaScore",
    "HammingDistance",
    "JaccardIndex",
    "LogLoss",
    "MatthewsCorrCoef",
    "MaxError",
    "MeanAbsoluteError",
    "MeanIoU",
    "MeanSquaredError",
    "Metric",
    "MetricCollection",
    "NegativePredictiveValue",
    "PearsonCorrCoef",
    "Precision",
    "PrecisionAtFixedRecall",
    "PrecisionRecallCurve",
    "R2Score",
    "Recall",
    "RecallAtFixedPrecision",
    "SensitivityAtSpecificity",
    "SignalNoiseRatio",
    "Specificity",
    "SpecificityAtSensitivity",
    "StatScores",
    "ThresholdCounts",
    "attach",
    "compare",
    "evaluate",
    "export_statistic",
    "from_bytes",
    "from_config",
    "from_torchmetrics",
    "load",
]

# These bring in more than numpy and onnxruntime, so they load on first use.
_LAZY = {
    "attach": "export.attach",
    "compare": "evaluation",
    "evaluate": "evaluation",
    "export_statistic": "export.custom",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'graphmetrics' has no attribute {name!r}")
    return getattr(import_module(f"graphmetrics.{_LAZY[name]}"), name)
