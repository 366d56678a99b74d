"""The module of each metric. It loads on first use, so a program pays only for the metrics that it has."""

_MODULES = {
    "areas": "AUROC AveragePrecision EER",
    "curves": "PrecisionRecallCurve ROC",
    "decisions": "CohenKappa ConfusionMatrix ExactMatch MatthewsCorrCoef",
    "detection": "MeanAveragePrecision",
    "language": "KLDivergence Perplexity",
    "operating_points": "BestF1Threshold PrecisionAtFixedRecall RecallAtFixedPrecision "
    "SensitivityAtSpecificity SpecificityAtSensitivity",
    "probability": "BrierScore CalibrationError LogLoss",
    "profile": "ScoreProfile",
    "ratios": "Accuracy F1Score FBetaScore HammingDistance JaccardIndex NegativePredictiveValue Precision "
    "Recall Specificity StatScores",
    "regression": "CosineSimilarity MaxError MeanAbsoluteError MeanSquaredError PearsonCorrCoef R2Score "
    "SignalNoiseRatio",
    "segmentation": "DiceScore MeanIoU DiceCoefficient MIoU",
    "thresholds": "AUC ThresholdCounts",
    "transcripts": "CharErrorRate WordErrorRate OCRAccuracy",
}
HOMES = {name: f"metrics.{module}" for module, names in _MODULES.items() for name in names.split()}
# Only configurations and stored files name these.
CONFIGURED_ONLY = "DiceCoefficient", "MIoU", "OCRAccuracy"
