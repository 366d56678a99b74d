import copy
from functools import partial

import numpy as np
import pytest
import yaml

import graphmetrics as gm
from graphmetrics.accumulator import cpu


def trio():
    return {
        "acc": gm.Accuracy(num_classes=3),
        "f1": gm.F1Score(num_classes=3),
        "auc": gm.AUROC(num_classes=3),
    }


BATCH = [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7], [0.2, 0.6, 0.2]], [0, 1, 1]


def test_members_give_what_they_give_alone_and_share_a_statistic():
    alone, suite = trio(), gm.MetricCollection(trio())
    for each in (*alone.values(), suite):
        each.update(*BATCH)
    assert suite.compute() == {key: metric.compute() for key, metric in alone.items()}
    assert {name.split(".")[0] for name in suite.state()} == {"0", "2"}


def test_a_batch_that_one_member_refuses_changes_none():
    suite = gm.MetricCollection({"large": gm.AUROC(task="binary"), "strict": gm.AUC()})
    suite.update([0.2, 0.3], [0, 1])
    before = suite.state()
    with pytest.raises(ValueError, match="probabilities"):
        suite.update([0.9, -7], [0, 1])
    np.testing.assert_equal(suite.state(), before)


def test_a_member_that_is_used_elsewhere_changes_no_other():
    members = trio()
    members["f1"].update([0], [0])
    suite, other = gm.MetricCollection(members), gm.MetricCollection([members["acc"]])
    suite.update(*BATCH)
    other.update([1, 1], [1, 1])
    suite.update(*BATCH)
    for same in (suite, copy.deepcopy(suite), gm.from_bytes(suite.to_bytes())):
        assert (same["acc"].compute(), same["f1"].compute()) == (6 / 8, 5 / 7)
    members["acc"].reset()
    assert suite.compute()["f1"] == 5 / 7


def test_merging_is_all_or_nothing():
    first, second = gm.MetricCollection(trio()), gm.MetricCollection(trio())
    second.update(*BATCH)
    first.merge(second)
    first.merge(first)
    assert first.compute() == second.compute()
    before = first.state()
    with pytest.raises(ValueError, match="auc: its thresholds is None here and 5 there"):
        first.merge(gm.MetricCollection(trio() | {"auc": gm.AUROC(num_classes=3, thresholds=5)}))
    with pytest.raises(ValueError, match="cannot merge"):
        first.merge(gm.MetricCollection({"acc": gm.Accuracy(num_classes=3)}))
    np.testing.assert_equal(first.state(), before)


@pytest.mark.parametrize(
    "other",
    [
        gm.F1Score(classes=["a", "b"]),
        gm.Accuracy(classes=["b", "a"]),
        gm.Accuracy(classes=["a", "b"], top_k=2),
        gm.Accuracy(classes=["a", "b"], ignore_index=0),
        gm.Accuracy(classes=["a", "b"], task="multilabel"),
    ],
    ids=repr,
)
def test_merge_refuses_another_configuration(other):
    with pytest.raises(ValueError, match="cannot merge"):
        gm.Accuracy(classes=["a", "b"]).merge(other)


def test_names_must_differ():
    with pytest.raises(ValueError, match="same name"):
        gm.MetricCollection([gm.Accuracy(num_classes=3), gm.Accuracy(num_classes=3, top_k=2)])


def test_metrics_from_yaml():
    text = """
    - {name: F1Score, params: {average: none}}
    - accuracy
    - {name: Accuracy, alias: top2, params: {top_k: 2}}
    """
    suite = gm.from_config(yaml.safe_load(text), num_classes=3)
    suite.update(*BATCH)
    values = suite.compute()
    assert (values["Accuracy"], values["top2"], len(values["F1Score"][1])) == (2 / 3, 1, 3)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "F1Scor"}, "Did you mean 'F1Score'"),
        ({"name": "F1Score", "params": {"averge": "none"}}, "Did you mean 'average'"),
        ({"name": "F1Score", "params": {"average": "marco"}}, "Did you mean 'macro'"),
        ({"name": "F1Score", "param": {}}, "Did you mean 'params'"),
        ({"name": "RecallAtFixedPrecision"}, "needs the option 'min_precision'"),
    ],
)
def test_a_misspelling_gets_the_nearest_name(entry, message):
    with pytest.raises(ValueError, match=message):
        gm.from_config([entry])


@pytest.mark.parametrize("weights", [None, (2,), (2, 30, 40)])
def test_members_that_need_a_large_image_cut_differently_count_as_they_do_alone(weights, monkeypatch):
    monkeypatch.setattr(cpu, "PIECE", 256)
    random, options = np.random.default_rng(0), {"task": "multiclass", "num_classes": 3}
    kinds = gm.AUROC, gm.LogLoss, gm.ExactMatch, partial(gm.DiceScore, aggregation_level="samplewise")
    together, apart = (
        gm.MetricCollection([kind(**options) for kind in kinds]),
        [kind(**options) for kind in kinds],
    )
    for _ in range(2):
        batch = random.normal(size=(2, 3, 30, 40)), random.integers(0, 3, (2, 30, 40))
        weight = weights and random.random(weights)
        for each in together, *apart:
            each.update(*batch, weight)
    np.testing.assert_allclose(
        list(together.compute().values()), [each.compute() for each in apart], rtol=1e-12
    )
    before, batch[0][-1, -1, -1, -1] = together.state(), np.nan
    with pytest.raises(ValueError, match="NaN"):
        together.update(*batch)
    np.testing.assert_equal(together.state(), before)
