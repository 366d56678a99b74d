"""Evaluation metrics that ship with the model, as ONNX graphs.

`evaluate` scores a model, `compare` shows what changed between two, and `diagnose` finds and repairs the
cause. `attach` puts metrics into a model's file. `METRICS` lists the metrics, such as `F1Score`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# At once, to turn onnxruntime's telemetry off and to report a damaged install.
import graphmetrics.runtime.loader  # noqa: F401
from graphmetrics.metrics import names as _metrics
from graphmetrics.version import __version__ as __version__

# Each name loads its module on first use.
_HOMES = {name: module for name, module in _metrics.HOMES.items() if name not in _metrics.CONFIGURED_ONLY} | {
    "METRICS": "metrics.catalogue",
    "Metric": "metrics.metric",
    "MetricCollection": "metrics.collection",
    "attach": "export.attach",
    "compare": "evaluation",
    "diagnose": "diagnosis.api",
    "drift": "evaluation.drift",
    "evaluate": "evaluation",
    "export_statistic": "export.custom",
    "from_bytes": "metrics.loading",
    "from_config": "metrics.catalogue",
    "from_torchmetrics": "metrics.from_torchmetrics",
    "inputs": "evaluation.inputs",
    "load": "metrics.loading",
    "to_torchmetrics": "training",
}

# Type checkers follow only plain imports. A test holds these to the same names.
if TYPE_CHECKING:
    from graphmetrics.diagnosis.api import diagnose as diagnose
    from graphmetrics.evaluation import compare as compare
    from graphmetrics.evaluation import evaluate as evaluate
    from graphmetrics.evaluation.drift import drift as drift
    from graphmetrics.evaluation.inputs import inputs as inputs
    from graphmetrics.export.attach import attach as attach
    from graphmetrics.export.custom import export_statistic as export_statistic
    from graphmetrics.metrics.areas import AUROC as AUROC
    from graphmetrics.metrics.areas import EER as EER
    from graphmetrics.metrics.areas import AveragePrecision as AveragePrecision
    from graphmetrics.metrics.catalogue import METRICS as METRICS
    from graphmetrics.metrics.catalogue import from_config as from_config
    from graphmetrics.metrics.collection import MetricCollection as MetricCollection
    from graphmetrics.metrics.curves import ROC as ROC
    from graphmetrics.metrics.curves import PrecisionRecallCurve as PrecisionRecallCurve
    from graphmetrics.metrics.decisions import CohenKappa as CohenKappa
    from graphmetrics.metrics.decisions import ConfusionMatrix as ConfusionMatrix
    from graphmetrics.metrics.decisions import ExactMatch as ExactMatch
    from graphmetrics.metrics.decisions import MatthewsCorrCoef as MatthewsCorrCoef
    from graphmetrics.metrics.detection import MeanAveragePrecision as MeanAveragePrecision
    from graphmetrics.metrics.from_torchmetrics import from_torchmetrics as from_torchmetrics
    from graphmetrics.metrics.language import KLDivergence as KLDivergence
    from graphmetrics.metrics.language import Perplexity as Perplexity
    from graphmetrics.metrics.loading import from_bytes as from_bytes
    from graphmetrics.metrics.loading import load as load
    from graphmetrics.metrics.metric import Metric as Metric
    from graphmetrics.metrics.operating_points import BestF1Threshold as BestF1Threshold
    from graphmetrics.metrics.operating_points import PrecisionAtFixedRecall as PrecisionAtFixedRecall
    from graphmetrics.metrics.operating_points import RecallAtFixedPrecision as RecallAtFixedPrecision
    from graphmetrics.metrics.operating_points import SensitivityAtSpecificity as SensitivityAtSpecificity
    from graphmetrics.metrics.operating_points import SpecificityAtSensitivity as SpecificityAtSensitivity
    from graphmetrics.metrics.probability import BrierScore as BrierScore
    from graphmetrics.metrics.probability import CalibrationError as CalibrationError
    from graphmetrics.metrics.probability import LogLoss as LogLoss
    from graphmetrics.metrics.profile import ScoreProfile as ScoreProfile
    from graphmetrics.metrics.ratios import Accuracy as Accuracy
    from graphmetrics.metrics.ratios import F1Score as F1Score
    from graphmetrics.metrics.ratios import FBetaScore as FBetaScore
    from graphmetrics.metrics.ratios import HammingDistance as HammingDistance
    from graphmetrics.metrics.ratios import JaccardIndex as JaccardIndex
    from graphmetrics.metrics.ratios import NegativePredictiveValue as NegativePredictiveValue
    from graphmetrics.metrics.ratios import Precision as Precision
    from graphmetrics.metrics.ratios import Recall as Recall
    from graphmetrics.metrics.ratios import Specificity as Specificity
    from graphmetrics.metrics.ratios import StatScores as StatScores
    from graphmetrics.metrics.regression import CosineSimilarity as CosineSimilarity
    from graphmetrics.metrics.regression import MaxError as MaxError
    from graphmetrics.metrics.regression import MeanAbsoluteError as MeanAbsoluteError
    from graphmetrics.metrics.regression import MeanSquaredError as MeanSquaredError
    from graphmetrics.metrics.regression import PearsonCorrCoef as PearsonCorrCoef
    from graphmetrics.metrics.regression import R2Score as R2Score
    from graphmetrics.metrics.regression import SignalNoiseRatio as SignalNoiseRatio
    from graphmetrics.metrics.segmentation import DiceScore as DiceScore
    from graphmetrics.metrics.segmentation import MeanIoU as MeanIoU
    from graphmetrics.metrics.thresholds import AUC as AUC
    from graphmetrics.metrics.thresholds import ThresholdCounts as ThresholdCounts
    from graphmetrics.metrics.transcripts import CharErrorRate as CharErrorRate
    from graphmetrics.metrics.transcripts import WordErrorRate as WordErrorRate
    from graphmetrics.training import to_torchmetrics as to_torchmetrics
else:
    __all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphmetrics' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"graphmetrics.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
