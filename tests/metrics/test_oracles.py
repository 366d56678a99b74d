import numpy as np
import pytest
from table import ROWS, flat

import graphmetrics as gm

pytestmark = pytest.mark.filterwarnings("ignore:The y_prob values do not sum")


def test_every_metric_and_task_has_a_row():
    wanted = {(name, task) for name, kind in gm.METRICS.items() for task in getattr(kind, "tasks", [None])}
    # Detection takes other inputs. test_detection.py holds it to pycocotools, and to the same rules.
    assert wanted == {(row.metric, row.task) for row in ROWS} | {("MeanAveragePrecision", None)}


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_against_the_oracle(row):
    for seed, (logits, weighted) in enumerate([(False, False), (False, True), (True, False), (True, True)]):
        if logits and not row.takes_logits:
            continue
        preds, target = row.batch(seed, logits=logits)
        weight = np.random.default_rng(seed).uniform(0.1, 3, len(target)) if weighted else None
        metric = row.make()
        metric.update(preds, target, weight)
        probabilities = row.probabilities(preds) if logits else preds.astype("f8")
        expected = row.oracle(probabilities, target.astype("f8") if row.data == "real" else target, weight)
        np.testing.assert_allclose(flat(metric.compute()), flat(expected), rtol=0, atol=row.tolerance)
