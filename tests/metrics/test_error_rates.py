"""Error rates of strings and of ragged lists. Padded ids have their rows in table.py."""

import tracemalloc

import jiwer
import numpy as np
import onnxruntime as ort
import pytest
import torch
from rapidfuzz.distance import Levenshtein
from torchmetrics import MetricCollection, text

import graphmetrics as gm
from graphmetrics.accumulator import cpu
from graphmetrics.eager import EagerMetric
from graphmetrics.metrics.rows import RowCounter, from_rows

PREDS = ["the cat sat on  the mat", " naïve café\tété ", "", "007", "日本語のテキスト 😀", "extra words"]
LABELS = ["the cat sat on a mat", "naive cafe\xa0été", "silence", "7", "日本語テキスト 😃", ""]


def both(**options):
    return gm.MetricCollection({"cer": gm.CharErrorRate(**options), "wer": gm.WordErrorRate(**options)})


def fed(metric, *batch):
    metric.update(*batch)
    return metric


def texts(seed, count, letters="ab c", longest=(3, 30, 100, 400)):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, rng.choice(longest, count))
    return ["".join(letters[at] for at in rng.integers(0, len(letters), size)) for size in sizes]


def test_against_torchmetrics_and_jiwer():
    theirs = MetricCollection({"cer": text.CharErrorRate(), "wer": text.WordErrorRate()})
    ours = fed(gm.from_torchmetrics(theirs), PREDS, LABELS).compute()
    assert ours == pytest.approx({key: float(value) for key, value in theirs(PREDS, LABELS).items()})
    preds, labels = texts(0, 50), texts(1, 50)
    assert fed(gm.CharErrorRate(strip=True), preds, labels).compute() == jiwer.cer(labels, preds)
    assert fed(gm.WordErrorRate(), preds, labels).compute() == jiwer.wer(labels, preds)
    assert fed(gm.WordErrorRate(), "one two", "one too").compute() == 0.5


@pytest.mark.parametrize("letters", ["ab c", "a", "aaaaaaaaab ", "a\0\x1c\x7f \n", "aé語\ud800\u2003\x85"])
@pytest.mark.parametrize("piece", [2**16, 64])
def test_each_row_is_its_pairs_distance(letters, piece, monkeypatch):
    monkeypatch.setattr(cpu, "PIECE", piece)
    preds, labels, suite = texts(2, 200, letters), texts(3, 200, letters), both(threads=2)
    rows = RowCounter(suite, None).update(preds, labels)
    for key, split in ("cer", list), ("wer", str.split):
        pairs = zip(map(split, preds), map(split, labels), strict=True)
        assert rows[key].tolist() == [[Levenshtein.distance(a, b), len(b)] for a, b in pairs]
        assert from_rows(suite[key], rows[key].sum(0)[None])[0] == suite[key].compute()


def test_strings_take_every_verb(tmp_path):
    whole = fed(both(), PREDS + PREDS[:2], LABELS + LABELS[:2]).compute()
    first = fed(both(), np.array(PREDS[:2]), tuple(LABELS[:2]), 2)
    first.save(tmp_path / "state")
    merged = gm.load(tmp_path / "state")
    merged.merge(fed(both(), PREDS[2:], np.array(LABELS[2:], object)))
    assert merged.compute() == whole
    for key, metric in both().members.items():
        eager = EagerMetric(metric)
        state = eager(eager.empty(), PREDS, LABELS, torch.tensor([2, 2, 1, 1, 1, 1]))
        assert eager.summary(state) == whole[key]


def test_strings_in_a_training_loop():
    metric = gm.to_torchmetrics(gm.WordErrorRate())
    assert (metric(["a b"], ["a c"]), metric(["a b"], ["a b"]), metric.compute()) == (0.5, 0, 0.25)


def test_ids_in_lists_arrays_and_the_exported_graph(tmp_path):
    preds, labels = [[5, 2**31 - 1, 7], [], [1]], [[5, 7], [3, 3], [1]]
    padded = np.array([[5, 2**31 - 1, 7], [-1, -1, -1], [-100, 1, -1]]), np.array([[5, 7], [3, 3], [1, -100]])
    for batch in (preds, labels), padded, ([*map(torch.tensor, preds)], torch.tensor(padded[1])):
        assert fed(gm.WordErrorRate(ignore_index=-100), *batch).compute() == 3 / 5
    assert fed(gm.WordErrorRate(), np.zeros((3, 0)), labels).compute() == 1
    gm.WordErrorRate(ignore_index=-100).export(tmp_path / "wer.onnx")
    session = ort.InferenceSession(tmp_path / "wer.onnx")
    state = {
        "state.0.total": np.zeros(1),
        "state.0.weight": np.zeros(1),
        "state.0.invalid": np.zeros(1, "i8"),
    }
    assert session.run(["WordErrorRate"], state | {"preds": padded[0], "target": padded[1]}) == [3 / 5]


@pytest.mark.parametrize(
    ("preds", "labels", "message"),
    [
        (["a", "b"], ["a"], "2 and 1 sequences"),
        (["a", None], ["a", "b"], "must all be strings"),
        (["a"], [[1]], "must all be strings"),
        ([b"a"], [b"a"], "must all be strings"),
        ([1, 2], [1, 2], "rows of token ids"),
        (np.arange(2), np.arange(2), "a row of token ids for each sample"),
        (np.zeros((2, 3, 4)), np.zeros((2, 3)), "a row of token ids for each sample"),
        ([[1, -100], []], [[1], []], "holds -100, but token ids"),
        (np.array([[1, -100]]), np.array([[1]]), "holds -100, but token ids"),
        (np.array([[1]]), np.array([[2**32]]), "target holds 4294967296"),
        (["a" * 100_001], ["a"], "limit of 100,000"),
        (np.ones((1, 100_001)), np.ones((1, 1)), "limit of 100,000"),
    ],
)
def test_what_is_refused(preds, labels, message):
    with pytest.raises(ValueError, match=message):
        both().update(preds, labels)


def test_targets_with_no_tokens_have_no_rate():
    assert np.isnan(fed(gm.WordErrorRate(), ["a"], [" "]).compute())


def test_one_long_pair_does_not_pad_the_short_ones():
    long, short = "abc" * 33_000, ["abd"] * 5000
    metric = fed(gm.CharErrorRate(), "a", "a")
    tracemalloc.start()
    metric.update([long, *short], ["abc", *short])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20
    assert metric.compute() == (len(long) - 3) / (1 + 3 * 5001)


def test_ocr_accuracy_counts_wrong_places_with_no_alignment():
    suite = gm.from_config(["OCRAccuracy"])
    suite.update(["abc", "", "abd", "ab", "bc", "xbcde", "ba"], ["abc", "", "abc", "abc", "abc", "abc", "ab"])
    assert suite.compute() == {"OCRAccuracy": (2 / 7, {"rank_0": 2 / 7, "rank_1": 2 / 7, "rank_2": 1 / 7})}
