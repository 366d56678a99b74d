"""Evaluation metrics that ship with the model, as ONNX graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# At once, to turn onnxruntime's telemetry off and to report a damaged install.
import graphmetrics.runtime.loader  # noqa: F401
from graphmetrics.version import __version__ as __version__

if TYPE_CHECKING:
    from graphmetrics.diagnosis.api import diagnose
    from graphmetrics.evaluation import compare, evaluate
    from graphmetrics.evaluation.drift import drift
    from graphmetrics.evaluation.inputs import inputs
    from graphmetrics.export.attach import attach
    from graphmetrics.export.custom import export_statistic
    from graphmetrics.metrics.areas import AUROC, EER, AveragePrecision
    from graphmetrics.metrics.catalogue import METRICS, from_config
    from graphmetrics.metrics.collection import MetricCollection
    from graphmetrics.metrics.curves import ROC, PrecisionRecallCurve
    from graphmetrics.metrics.decisions import CohenKappa, ConfusionMatrix, ExactMatch, MatthewsCorrCoef
    from graphmetrics.metrics.detection import MeanAveragePrecision
    from graphmetrics.metrics.from_torchmetrics import from_torchmetrics
    from graphmetrics.metrics.language import KLDivergence, Perplexity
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
    from graphmetrics.metrics.profile import ScoreProfile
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
    from graphmetrics.metrics.transcripts import CharErrorRate, WordErrorRate
    from graphmetrics.training import to_torchmetrics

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
    "CharErrorRate",
    "CohenKappa",
    "ConfusionMatrix",
    "CosineSimilarity",
    "DiceScore",
    "ExactMatch",
    "F1Score",
    "FBetaScore",
    "HammingDistance",
    "JaccardIndex",
    "KLDivergence",
    "LogLoss",
    "MatthewsCorrCoef",
    "MaxError",
    "MeanAbsoluteError",
    "MeanAveragePrecision",
    "MeanIoU",
    "MeanSquaredError",
    "Metric",
    "MetricCollection",
    "NegativePredictiveValue",
    "PearsonCorrCoef",
    "Perplexity",
    "Precision",
    "PrecisionAtFixedRecall",
    "PrecisionRecallCurve",
    "R2Score",
    "Recall",
    "RecallAtFixedPrecision",
    "ScoreProfile",
    "SensitivityAtSpecificity",
    "SignalNoiseRatio",
    "Specificity",
    "SpecificityAtSensitivity",
    "StatScores",
    "ThresholdCounts",
    "WordErrorRate",
    "attach",
    "compare",
    "diagnose",
    "drift",
    "evaluate",
    "export_statistic",
    "from_bytes",
    "from_config",
    "from_torchmetrics",
    "inputs",
    "load",
    "to_torchmetrics",
]

# Each name loads its module on first use, so a program pays only for the metrics that it has.
_MODULES = {
    "diagnosis.api": "diagnose",
    "evaluation": "compare evaluate",
    "evaluation.drift": "drift",
    "evaluation.inputs": "inputs",
    "export.attach": "attach",
    "export.custom": "export_statistic",
    "metrics.areas": "AUROC EER AveragePrecision",
    "metrics.catalogue": "METRICS from_config",
    "metrics.collection": "MetricCollection",
    "metrics.curves": "ROC PrecisionRecallCurve",
    "metrics.decisions": "CohenKappa ConfusionMatrix ExactMatch MatthewsCorrCoef",
    "metrics.detection": "MeanAveragePrecision",
    "metrics.from_torchmetrics": "from_torchmetrics",
    "metrics.language": "KLDivergence Perplexity",
    "metrics.loading": "from_bytes load",
    "metrics.metric": "Metric",
    "metrics.operating_points": "BestF1Threshold PrecisionAtFixedRecall RecallAtFixedPrecision "
    "SensitivityAtSpecificity SpecificityAtSensitivity",
    "metrics.probability": "BrierScore CalibrationError LogLoss",
    "metrics.profile": "ScoreProfile",
    "metrics.ratios": "Accuracy F1Score FBetaScore HammingDistance JaccardIndex "
    "NegativePredictiveValue Precision Recall Specificity StatScores",
    "metrics.regression": "CosineSimilarity MaxError MeanAbsoluteError MeanSquaredError "
    "PearsonCorrCoef R2Score SignalNoiseRatio",
    "metrics.segmentation": "DiceScore MeanIoU",
    "metrics.thresholds": "AUC ThresholdCounts",
    "metrics.transcripts": "CharErrorRate WordErrorRate",
    "training": "to_torchmetrics",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"graphmetrics.{module}"), name))
    raise AttributeError(f"module 'graphmetrics' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
