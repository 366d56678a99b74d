"""The points that the page draws, against values worked out by hand."""

import json

import numpy as np
import pytest

import graphmetrics as gm
from graphmetrics.tasks.charts import classification_charts, regression_charts


def charts_of(task, scores, labels, **options):
    members = {"_roc": gm.ROC(task=task, **options), "_pr": gm.PrecisionRecallCurve(task=task, **options)}
    if task != "multilabel":
        members["_reliability"] = gm.CalibrationError(task=task, **options)
    suite = gm.MetricCollection(members)
    suite.update(np.array(scores, "f"), np.array(labels))
    return classification_charts(task, {"model": suite})


def test_binary_reliability_gives_the_share_of_positives_and_each_bins_size():
    roc, _, reliability = charts_of("binary", [0.1, 0.1, 0.1, 0.9], [0, 0, 1, 1])
    assert roc["series"] == {"model": [[0, 0], [0, 0.5], [1, 1]]}
    assert reliability["y"]["label"] == "share of positives"
    assert reliability["series"] == {"model": [[0.1, 0.333, 0.75], [0.9, 1, 0.25]]}
    assert "75%" in reliability["note"]


def test_a_class_with_no_samples_has_a_note_in_place_of_its_curves():
    roc, pr, reliability = charts_of("multiclass", [[0.7, 0.2, 0.1], [0.2, 0.5, 0.3]], [0, 1], num_classes=3)
    for chart in (roc, pr):
        assert [bool(each["series"]["model"]) for each in chart["classes"]] == [True, True, False]
        assert [bool(each["note"]) for each in chart["classes"]] == [False, False, True]
    assert reliability["y"]["label"] == "share right"


def test_multilabel_has_no_reliability_chart():
    charts = charts_of("multilabel", [[0.7, 0.2], [0.2, 0.6]], [[1, 0], [0, 1]], num_labels=2)
    assert [chart["title"] for chart in charts] == ["ROC", "Precision and recall"]


def test_without_curves_a_note_says_how_to_get_them():
    (chart,) = classification_charts("multiclass", {})
    assert "--curves" in chart["note"]


def test_residuals_keep_errors_far_smaller_than_the_values():
    fit, residuals = regression_charts({"model": np.array([[1, 1 + 8e-6], [2, 2], [3, np.inf]])}, 50)
    assert fit["series"] == {"model": [[1, 1.000008], [2, 2]]}
    assert fit["x"]["range"] == fit["y"]["range"]
    np.testing.assert_allclose(residuals["series"]["model"], [[1, 8e-6], [2, 0]])
    assert residuals["y"]["range"] == pytest.approx([-8.8e-6, 8.8e-6])
    assert "2 of the 50" in residuals["note"]


@pytest.mark.parametrize("points", [[[0, 0]], [[5, 5], [5, 5]], [[-1e30, 1e30]], [[np.nan, 1]], []])
def test_every_axis_has_a_length(points):
    for chart in regression_charts({"model": np.array(points, "f")}, len(points)):
        json.dumps(chart, allow_nan=False)
        axes = [chart[axis]["range"] for axis in "xy" if axis in chart]
        assert all(low < high for low, high in axes)
        assert axes or chart["note"]
