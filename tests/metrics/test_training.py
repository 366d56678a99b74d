"""`to_torchmetrics`, held to the metric that it wraps."""

import copy
import io
import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchmetrics
from coco import scene
from table import DISTINCT, flat

import graphmetrics as gm

RNG = np.random.default_rng(0)
TARGET = torch.arange(60) % 3
LOGITS = (
    torch.tensor(RNG.normal(size=(60, 3)) * np.linspace(1, 9, 60)[:, None]).float() + torch.eye(3)[TARGET]
)


def suite():
    by_class = gm.F1Score(num_classes=3, average="none")
    return gm.MetricCollection(
        {"auroc": gm.AUROC(num_classes=3), "f1": by_class, "roc": gm.ROC(num_classes=3)}
    )


CASES = {
    "accuracy": (lambda: gm.Accuracy(num_classes=3), LOGITS, TARGET),
    "suite": (suite, LOGITS, TARGET),
    "moments": (gm.PearsonCorrCoef, LOGITS[:, 0] + 1000, LOGITS.sum(1)),
    "unsized": (lambda: gm.AUC(multi_label=True), LOGITS.sigmoid(), torch.eye(3)[TARGET]),
    "boxes": (lambda: gm.MeanAveragePrecision(box_format="xywh"), *scene(1, images=60)),
}
cases = pytest.mark.parametrize(("make", "preds", "target"), CASES.values(), ids=CASES)


def value_of(metric, *batch):
    metric.update(*batch)
    return metric.compute()


def without_means(value):
    if isinstance(value, dict):
        return [*map(without_means, value.values())]
    return value[1] if isinstance(value, tuple) and isinstance(value[-1], dict) else value


def assert_same(found, expected):
    np.testing.assert_allclose(flat(found), flat(without_means(expected)), rtol=1e-9, atol=1e-12)


def gathering(*others):
    """Options that stand in for a process group, in which the others send their states."""
    for other in others:
        other.persistent(True)
    return {
        "distributed_available_fn": lambda: True,
        "dist_sync_fn": lambda own, group: [*(other.state_dict()["state"] for other in others), own],
    }


@cases
def test_a_call_gives_the_batch_and_counts_it(make, preds, target):
    wrapped = gm.to_torchmetrics(make())
    assert isinstance(wrapped, torchmetrics.Metric)
    for _ in range(2):
        for part in slice(25), slice(25, None):
            assert_same(wrapped(preds[part], target[part]), value_of(make(), preds[part], target[part]))
        assert_same(wrapped.compute(), value_of(make(), preds, target))
        wrapped.reset()


@pytest.mark.slow
@pytest.mark.parametrize("row", DISTINCT, ids=str)
def test_every_metric_syncs(row):
    first, second = row.batch(0), row.batch(1)
    other, whole = gm.to_torchmetrics(row.make()), row.make()
    assert_same(other(*map(torch.tensor, first)), value_of(whole, *first))
    wrapped = gm.to_torchmetrics(row.make(), **gathering(other))
    assert_same(value_of(wrapped, *second), value_of(whole, *second))
    assert all(figure.compute().shape == () for _, figure in wrapped.items())
    if without_means(value := whole.compute()) is not value and isinstance(value, tuple):
        assert_same(next(wrapped.items())[1].compute(), value[0])


@cases
def test_syncing_merges_and_leaves_the_own_state(make, preds, target):
    idle, other = gm.to_torchmetrics(make()), gm.to_torchmetrics(make())
    other.update(preds[:25], target[:25])
    wrapped = gm.to_torchmetrics(make(), **gathering(idle, other))
    wrapped.update(preds[25:40], target[25:40])
    assert_same(wrapped.compute(), value_of(make(), preds[:40], target[:40]))
    assert_same(value_of(wrapped, preds[40:], target[40:]), value_of(make(), preds, target))
    other.merge_state(wrapped)
    assert_same(other.compute(), wrapped.compute())


def test_the_same_samples_on_two_processes_are_refused():
    other = gm.to_torchmetrics(gm.Accuracy(num_classes=3))
    other.update(LOGITS, TARGET)
    wrapped = gm.to_torchmetrics(gm.Accuracy(num_classes=3), **gathering(other))
    wrapped.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="count twice"):
        wrapped.compute()


@cases
def test_copies_and_checkpoints_go_on_alone(make, preds, target):
    model, fresh = (torch.nn.ModuleDict({"metric": gm.to_torchmetrics(make())}) for _ in "ab")
    wrapped, file = model["metric"], io.BytesIO()
    wrapped.update(preds[:25], target[:25])
    assert not model.state_dict()
    wrapped.persistent(True)
    torch.save(model.state_dict(), file)
    fresh["metric"].update(preds, target)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    whole = value_of(make(), preds, target)
    for other in (
        wrapped.clone(),
        copy.deepcopy(model)["metric"],
        pickle.loads(pickle.dumps(wrapped)),
        fresh.metric,
    ):
        before = [figure.compute() for _, figure in other.items()]
        assert_same(value_of(other, preds[25:], target[25:]), whole)
        assert [figure.compute() for _, figure in other.items()] != before
    assert_same(wrapped.compute(), value_of(make(), preds[:25], target[:25]))


def test_a_checkpoint_of_another_metric_is_refused():
    saved, wrapped = (gm.to_torchmetrics(gm.Accuracy(num_classes=3, top_k=k)) for k in (2, 1))
    saved.persistent(True)
    expected = wrapped(LOGITS, TARGET)
    with pytest.raises(ValueError, match="top_k"):
        wrapped.load_state_dict(saved.state_dict())
    assert wrapped.compute() == expected


def test_a_batch_is_read_on_the_scale_of_its_stream():
    wrapped = gm.to_torchmetrics(gm.Accuracy(task="binary"))
    wrapped(torch.tensor([-4.0, 5, -2], requires_grad=True), torch.tensor([0, 1, 0]))
    assert wrapped(torch.tensor([0.2]), torch.tensor([1])) == 1


def test_casts_leave_counts_and_values_whole():
    model = torch.nn.ModuleDict({"errors": gm.to_torchmetrics(gm.MeanAbsoluteError())})
    assert value_of(model.errors, torch.tensor([70_001.0]), torch.zeros(1)) == 70_001
    assert model.half().to(torch.float16).errors.set_dtype(torch.float16).compute() == 70_001
    assert value_of(model.errors, torch.ones(1), torch.zeros(1)) == 35_001


def test_the_state_travels_on_the_metrics_device():
    def gather(own, group):
        raise RuntimeError(f"{own.dtype} on {own.device}")

    wrapped = gm.to_torchmetrics(gm.MaxError(), dist_sync_fn=gather, distributed_available_fn=lambda: True)
    assert wrapped.to("meta")(LOGITS, LOGITS).device.type == "meta"
    with pytest.raises(RuntimeError, match="uint8 on meta"):
        wrapped.compute()


def test_members_of_torchmetrics_collection_keep_their_own_states():
    ours = [gm.Accuracy(task="binary"), gm.Recall(task="binary", threshold=0.2)]
    members = [*map(gm.to_torchmetrics, ours), torchmetrics.classification.BinaryPrecision()]
    collection = torchmetrics.MetricCollection(members).clone(prefix="val_")
    for batch in ([0.9, 0.1], [1, 0]), ([0.3, 0.3], [1, 1]):  # the first leaves equal counts
        collection.update(*map(torch.tensor, batch))
    assert collection.compute() == {
        "val_BinaryAccuracy": 0.5,
        "val_BinaryRecall": 1,
        "val_BinaryPrecision": 1,
    }
    forced = torchmetrics.MetricCollection(members[:2], compute_groups=[["BinaryAccuracy", "BinaryRecall"]])
    with pytest.raises(ValueError, match="compute_groups"):
        value_of(forced, torch.ones(1), torch.ones(1))


def test_values_by_class_are_those_of_torchmetrics():
    options = {"task": "multiclass", "num_classes": 3, "average": "none"}
    ours, theirs = (
        value_of(torchmetrics.wrappers.ClasswiseWrapper(each, ["cat", "dog", "fox"]), LOGITS, TARGET)
        for each in (gm.to_torchmetrics(gm.Recall(**options)), torchmetrics.Recall(**options))
    )
    torch.testing.assert_close(ours, theirs, check_dtype=False, rtol=1e-6, atol=0)


def test_arithmetic_and_direction():
    metric = gm.MeanSquaredError()
    squared, absolute = gm.to_torchmetrics(metric), gm.to_torchmetrics(gm.MeanAbsoluteError())
    assert (squared**0.5 + 2 * absolute)(torch.tensor([3.0]), torch.zeros(1)) == 9
    assert not metric.has_samples
    assert (squared.higher_is_better, gm.to_torchmetrics(gm.R2Score()).higher_is_better) == (False, True)


@cases
def test_plots(make, preds, target):
    from matplotlib.figure import Figure

    wrapped = gm.to_torchmetrics(make())
    values = [wrapped(preds[:25], target[:25]), wrapped(preds[25:], target[25:])]
    first = next(wrapped.items())[1]
    assert wrapped.plot(ax=Figure().subplots())[1].lines[0].get_ydata()[0] == first.compute()
    drawn = wrapped.plot(values, ax=Figure().subplots())[1].lines[0].get_ydata()
    assert list(drawn) == [first.pick(value) for value in values]


def test_it_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; import graphmetrics as gm; gm.to_torchmetrics"
    assert (
        "pip install torchmetrics"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def run_under_lightning(rank, port):
    """One of two processes. The first validation is uneven, and in the second, rank 1 counts nothing."""
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Started(LightningEnvironment):
        creates_processes_externally, main_address, main_port = True, "127.0.0.1", port

        def local_rank(self):
            return rank

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.metrics = torch.nn.ModuleDict(
                {key: gm.to_torchmetrics(case[0]()) for key, case in CASES.items()}
            )
            self.stepwise = gm.to_torchmetrics(gm.Accuracy(num_classes=3), dist_sync_on_step=True)

        def validation_step(self, span):
            part = slice(*span.tolist())
            for key, metric in self.metrics.items():
                if part.stop > part.start:
                    metric(CASES[key][1][part], CASES[key][2][part])
                if key in ("suite", "boxes"):
                    self.log_dict(metric, batch_size=1)
                else:
                    self.log(key, metric, batch_size=1)

    model = Model()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        plugins=[Started()],
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    whole = {key: value_of(make(), *batch) for key, (make, *batch) in CASES.items()}
    boxes, members = whole.pop("boxes"), whole.pop("suite")
    expected = whole | boxes | {"auroc": members["auroc"], "f1": members["f1"][0]}
    for spans in ([[0, 7], [7, 20]], [[20, 21], [21, 60]]), ([[0, 30], [30, 60]], [[0, 0], [0, 0]]):
        loader = torch.utils.data.DataLoader(torch.tensor(spans[rank]), batch_size=None)
        assert trainer.validate(model, loader, verbose=False) == [pytest.approx(expected, nan_ok=True)]
    assert trainer.world_size == 2
    part = slice(20) if rank else slice(20, None)
    assert model.stepwise(LOGITS[part], TARGET[part]) == whole["accuracy"]
    for key, (make, *batch) in CASES.items():  # rank 1 does not even take a step
        if not rank:
            model.metrics[key].update(*batch)
        assert_same(model.metrics[key].compute(), value_of(make(), *batch))
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes_under_lightning_give_the_value_of_one(tmp_path, monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    ranks = [subprocess.Popen([sys.executable, __file__, rank, str(port)], cwd=tmp_path) for rank in "01"]
    try:
        assert [each.wait(180) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()


if __name__ == "__main__":
    run_under_lightning(*map(int, sys.argv[1:]))
