"""Causal language models and embeddings, against numpy on each sequence alone."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
import toys
from scipy import special
from toys import cli, cli_json, counts_of, read_as, refusal

import graphmetrics as gm

V, D, T, N = 40, 8, 12, 60
RANDOM = np.random.default_rng(0)
IDS, LENGTHS = RANDOM.integers(1, V, (N, T)), np.r_[T, 1, 0, RANDOM.integers(2, T, N - 3)]
MASK = np.arange(T) < LENGTHS[:, None]
WEIGHTS = {"table": (V, D), "places": (T + 8, D), "head": (D, V)}
WEIGHTS = {name: RANDOM.normal(0, 0.5, shape).astype("f") for name, shape in WEIGHTS.items()}
MODELS = "a.onnx", "b.onnx"
PAIR = "compare", *MODELS, "data.npz"


def transformer(path, *, noise=0, batch="N", length="T", dynamic=False, causal=True, cache=True, end=None):
    """Each position sums what the mask admits up to it. The inputs are those of Optimum's exports."""
    rows = f"[{batch}, {length}]"
    past = f", float[{batch}, 2, P, 4] past_key_values_0_key" * cache
    rounded = "q, s, z = DynamicQuantizeLinear(sums) hidden = DequantizeLinear(q, s, z)"
    output, last = end or (f"float[{batch}, {length}, {V}] logits", "logits = MatMul(hidden, head)")
    text = f"""(int64{rows} input_ids, int64{rows} attention_mask, int64{rows} position_ids{past})
        => ({output}) <int64 one = {{1}}, int64[1] two = {{2}}> {{
        words = Gather(table, input_ids)  at = Gather(places, position_ids)  both = Add(words, at)
        flags = Cast<to = 1>(attention_mask)  admitted = Unsqueeze(flags, two)  seen = Mul(both, admitted)
        context = CumSum<reverse = {int(not causal)}>(seen, one)  sums = Add(context, both)
        {rounded if dynamic else "hidden = Identity(sums)"}  {last} }}"""
    table = WEIGHTS["table"] + np.random.default_rng(1).normal(0, noise, (V, D)).astype("f")
    return toys.model(text, path, **WEIGHTS | {"table": table})


def alone(path):
    """Each sequence's output, with no padding and no other sequence."""
    session = ort.InferenceSession(path)
    for ids in (IDS[row, :length][None] for row, length in enumerate(LENGTHS) if length):
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "position_ids": np.arange(ids.size)[None]}
        feed["past_key_values_0_key"] = np.zeros((1, 2, 0, 4), "f")
        yield session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})[0][0]


def by_position():
    """Each model's loss, the divergence and the agreement, wherever a token follows."""
    p, q = (np.concatenate([special.log_softmax(x[:-1].astype("f8"), 1) for x in alone(m)]) for m in MODELS)
    at = np.arange(len(p)), IDS[:, 1:][MASK[:, 1:]]
    return -p[at], -q[at], (np.exp(p) * (p - q)).sum(1), p.argmax(1) == q.argmax(1)


def padded(side="right", **more):
    shifts = (T - LENGTHS) * (side == "left")
    ids, mask = (np.array(list(map(np.roll, each, shifts))) for each in (IDS * MASK, MASK))
    return toys.arrays(input_ids=ids, attention_mask=mask.astype(int), **more)


def assert_figures(report, before, after, kl, same):
    perplexities = [report[role]["metrics"]["perplexity"] for role in ("baseline", "candidate")]
    assert perplexities == pytest.approx(np.exp([before.mean(), after.mean()]), 1e-6)
    wanted = {"kl_divergence": kl.mean(), "kl_divergence_max": kl.max(), "agreement": same.mean()}
    wanted["perplexity_ratio"] = perplexities[1] / perplexities[0]
    assert {name: report["similarity"][name] for name in wanted} == pytest.approx(wanted, 1e-5)
    assert report["baseline"]["tokens"] == len(kl)


@pytest.fixture(autouse=True)
def _models(monkeypatch):
    monkeypatch.setattr("graphmetrics.tasks.language.task._STRIP_VALUES", 5 * N * V)
    monkeypatch.setattr("graphmetrics.tasks.language.positions._PIECE", 100 * V)
    transformer("a.onnx")
    transformer("b.onnx", noise=0.1, dynamic=True)
    padded()


@pytest.mark.parametrize("side", ["right", "left"])
def test_padding_changes_nothing_even_for_a_dynamic_model(side):
    padded(side)
    report, found = cli_json(*PAIR), by_position()
    assert (report["task"], report["class_changes"], report["warnings"]) == ("language", [], [])
    assert_figures(report, *found)
    alike, kl = report["similarity"], found[2]
    for name, share in ("kl_divergence_p99", 0.99), ("kl_divergence_p99_9", 0.999):
        assert alike[name] == pytest.approx(np.quantile(kl, share, method="inverted_cdf"), 0.05)
    for name in "kl_divergence", "perplexity_ratio", "agreement":
        assert alike["intervals"][name][0] < alike[name] < alike["intervals"][name][1]
    row, place = np.argwhere(MASK[:, 1:])[kl.argmax()]
    worst, shift = report["worst_samples"][0], (T - LENGTHS[row]) * (side == "left")
    assert (worst["index"], worst["position"]) == (row, place + 1 + shift)
    assert worst["token"] == IDS[row, place + 1]
    assert worst["candidate_loss"] == pytest.approx(found[1][kl.argmax()], 1e-5)


@pytest.mark.parametrize("form", [{}, {"length": T + 4}, {"batch": 7, "length": T}, {"cache": False}])
def test_batches_and_fixed_shapes_change_nothing(form):
    transformer("b.onnx", noise=0.1)
    wanted = by_position()
    transformer("b.onnx", noise=0.1, **form)
    assert_figures(gm.compare(*MODELS, padded("left")), *wanted)


def test_an_interval_is_over_sequences():
    losses, rows = by_position()[0], np.nonzero(MASK[:, 1:])[0]
    sums, counts = np.bincount(rows, losses), np.bincount(rows)
    error = np.sqrt(np.sum((sums - counts * losses.mean()) ** 2)) / len(losses)
    report = gm.evaluate("a.onnx", "data.npz")
    assert report.metrics == {"perplexity": pytest.approx(np.exp(losses.mean()), 1e-6)}
    assert np.ptp(np.log(report.intervals["perplexity"])) == pytest.approx(3.92 * error, rel=0.25)
    assert report.worst_samples[0]["loss"] == pytest.approx(losses.max(), 1e-6)


def test_a_model_against_itself():
    alike = gm.compare("a.onnx", "a.onnx", "data.npz", no_labels=True).similarity
    assert {alike[name] for name in alike if name.startswith("kl_")} == {0}
    assert alike["agreement"] == alike["perplexity_ratio"] == 1


def test_gates_slices_shards_and_pages():
    padded(site=np.arange(N) % 2)
    run = *PAIR, "--slice", "site", "--require", "agreement>0.1", "--require", "kl_divergence_max<9"
    whole = cli_json(*run, "--html", "r.html", "--markdown", "r.md")
    odd = np.nonzero(MASK[:, 1:])[0] % 2 == 1
    assert whole["slices"]["site"][1]["metrics"]["kl_divergence"] == pytest.approx(
        by_position()[2][odd].mean(), 1e-5
    )
    assert "kl_divergence_p99" in Path("r.html").read_text()
    for shard in "12":
        cli(*run, "--shard", f"{shard}/2", "--state", shard)
    assert counts_of(cli_json("report", "2", "1", *run[-4:])) == counts_of(whole)
    gates = "--require", "kl_divergence_p99<1e-4", "--require", "kl_divergence<1e-4"
    report = cli_json(*PAIR, *gates, "--max-drop", "perplexity=-50%", code=1)
    assert [gate["passed"] for gate in report["gates"]] == [False] * 3


def test_labels_say_which_tokens_count():
    padded(labels=np.where(MASK & (np.arange(T) > 3), IDS, -100))
    late = np.nonzero(MASK[:, 1:])[1] >= 3
    assert_figures(cli_json(*PAIR), *(each[late] for each in by_position()))
    padded(y=np.roll(IDS, -1, 1))
    assert "must repeat the tokens unshifted" in refusal(*PAIR)
    assert_figures(cli_json(*PAIR, "--labels", "input_ids"), *by_position())


def test_an_iterable_of_any_lengths_saved_logits_and_further_metrics():
    wanted = by_position()
    stream = ({"input_ids": ids[:length]} for ids, length in zip(IDS, LENGTHS, strict=True) if length)
    assert_figures(gm.compare(*MODELS, stream), *wanted)
    logits = np.zeros((N, T, V), "f")
    logits[MASK] = np.concatenate([*alone("b.onnx")])
    np.save("logits.npy", logits)
    np.save("shares.npy", special.softmax(logits, 2))
    for saved in "logits.npy", "shares.npy":
        assert_figures(gm.compare("a.onnx", saved, "data.npz"), *wanted)
    first = gm.evaluate("b.onnx", "data.npz", save_predictions="kept", metrics=["Accuracy"]).metrics
    assert first["Accuracy"] == pytest.approx(np.mean((logits[:, :-1].argmax(2) == IDS[:, 1:])[MASK[:, 1:]]))
    assert gm.evaluate("kept", "data.npz", metrics=["Accuracy"]).metrics == first
    assert "padded on the right" in refusal("eval", "logits.npy", padded("left"), "--task", "language")
    report = gm.evaluate("logits.npy", toys.arrays(input_ids=IDS), task="language")
    assert report["tokens"] == N * (T - 1)


def test_what_would_give_a_wrong_perplexity_is_refused():
    for form in {}, {"dynamic": True}, {"batch": 1}:
        transformer("masked.onnx", causal=False, cache=False, **form)
        assert "depends on later tokens" in refusal("eval", "masked.onnx", "data.npz")
    untried = transformer("untried.onnx", cache=False, dynamic=True, batch=1)
    assert "--task language if it is causal" in refusal("eval", untried, "data.npz")
    assert cli_json("compare", "a.onnx", untried, "data.npz")["task"] == "language"
    assert "a sequence has 12" in refusal("eval", transformer("short.onnx", length=10), "data.npz")
    assert "--threshold does not apply" in refusal(*PAIR, "--threshold", "0.3")
    assert "may be padding or text" in refusal("eval", "a.onnx", toys.arrays(input_ids=IDS * MASK))
    assert "1 for a token" in refusal("eval", "a.onnx", toys.arrays(input_ids=IDS, attention_mask=MASK * 2))
    assert "name it attention_mask" in refusal("eval", "a.onnx", toys.arrays(input_ids=IDS, real=MASK))
    assert "into rows" in refusal("eval", "a.onnx", toys.arrays(input_ids=IDS.ravel()))
    assert "holds -3" in refusal("eval", "a.onnx", toys.arrays(input_ids=np.where(IDS == 5, -3, IDS)))


def test_a_faint_look_ahead_is_refused():
    last = (
        "all = ReduceMean<axes = [1]>(words) less = Constant<value = float {0.05}>() faint = Mul(all, less)"
        " mixed = Add(hidden, faint) logits = MatMul(mixed, head)"
    )
    transformer("masked.onnx", cache=False, end=(f"float[N, T, {V}] logits", last))
    assert "depends on later tokens" in refusal("eval", "masked.onnx", "data.npz")


def test_one_padded_sequence_among_many_needs_a_mask():
    ids = RANDOM.integers(1, V, (N, 20))
    ids[-1, 3:] = 0
    for each in ids, ids[:, ::-1]:
        assert "may be padding or text" in refusal("eval", "a.onnx", toys.arrays(input_ids=each))
    assert "one token a row" in refusal("eval", "a.onnx", toys.arrays(input_ids=IDS[:, :1]))


@pytest.mark.parametrize(
    ("name", "text"),
    [("t.txt", "Hello, you.\nMore"), ("t.jsonl", '{"text": "Hi"}'), ("t.jsonl", '{"input_ids": [1, 2]}')],
)
def test_text_must_be_tokenized(name, text):
    Path(name).write_text(text)
    assert "save your tokenizer's output" in refusal("eval", "a.onnx", name)


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="'input_ids' differ in length"):
        gm.evaluate("a.onnx", {"input_ids": [[1, 2], [3]]})


def test_the_data_may_name_the_tokens_where_the_model_does_not():
    text = f"(int64[N, T] x) => (float[N, T, {V}] y) {{ words = Gather(table, x) y = MatMul(words, head) }}"
    toys.model(text, "plain.onnx", table=WEIGHTS["table"], head=WEIGHTS["head"])
    scores = special.log_softmax(WEIGHTS["table"].astype("f8") @ WEIGHTS["head"], 1)
    wanted = np.exp(-scores[IDS[:, :-1], IDS[:, 1:]][MASK[:, 1:]].mean())
    assert gm.evaluate("plain.onnx", padded("left")).metrics == {"perplexity": pytest.approx(wanted, 1e-6)}
    assert gm.evaluate("plain.onnx", {"x": IDS, "y": np.roll(IDS, -1, 1)}).task == "multiclass"


def test_a_function_beside_a_model_takes_the_inputs_that_it_needs():
    def of_tokens(ids):
        both = WEIGHTS["table"][ids] + WEIGHTS["places"][: ids.shape[1]]
        return (both.cumsum(1) + both) @ WEIGHTS["head"]

    for function in of_tokens, lambda attention_mask, input_ids: special.softmax(of_tokens(input_ids), 2):
        assert gm.compare("a.onnx", function, padded("left")).similarity["kl_divergence_max"] < 1e-6


def test_other_models_of_tokens_stay_classifiers():
    inputs = {"input_ids": IDS, "attention_mask": IDS * 0 + 1, "position_ids": np.indices(IDS.shape)[1]}
    transformer("masked.onnx", causal=False, cache=False)
    assert gm.evaluate("masked.onnx", inputs | {"labels": IDS[::-1]}).task == "multiclass"
    transformer("tagger.onnx", cache=False, end=(f"float[N, T, {D}] logits", "logits = Identity(hidden)"))
    assert gm.evaluate("tagger.onnx", inputs | {"labels": IDS % D}).task == "multiclass"


def test_other_runtimes():
    session, wanted = ort.InferenceSession("b.onnx"), by_position()
    gm.inputs("a.onnx", padded("left"), "inputs", format="npy")
    Path("outputs").mkdir()
    for line in Path("inputs/input_list.txt").read_text().splitlines():
        files = dict(each.split(":=") for each in line.split())
        (logits,) = session.run(None, {name: np.load(f"inputs/{file}") for name, file in files.items()})
        np.save(Path("outputs", Path(files["input_ids"]).name), logits)
    for candidate in session, "outputs":
        assert_figures(gm.compare("a.onnx", candidate, "data.npz"), *wanted)
    uniform = gm.evaluate(lambda ids: np.zeros((*ids.shape, V), "f"), "data.npz", task="language")
    assert uniform.metrics["perplexity"] == pytest.approx(V)


@pytest.mark.slow
def test_diagnose_goes_by_the_divergence():
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic("a.onnx", "b.onnx")
    report = gm.diagnose(*MODELS, "data.npz")
    assert {"table", "head"} <= {layer["tensor"] for layer in report.layers}
    assert report["damage"] == pytest.approx(report.similarity["kl_divergence"], rel=0.3)


@pytest.mark.slow
def test_perplexity_attached_to_the_model():
    cli("attach", "a.onnx", "out.onnx", "--ignore-index", "-100")
    session = ort.InferenceSession("out.onnx")
    feed = {p.name: np.zeros(1, "i8" if "int" in p.type else "f8") for p in session.get_inputs()}
    feed |= {"input_ids": IDS, "attention_mask": MASK.astype(int), "position_ids": np.indices(IDS.shape)[1]}
    feed["past_key_values_0_key"] = np.zeros((N, 2, 0, 4), "f")
    feed["target"] = np.c_[np.where(MASK, IDS, -100)[:, 1:], np.full(N, -100)]
    assert session.run(["perplexity"], feed)[0] == pytest.approx(np.exp(by_position()[0].mean()), 1e-6)


def test_saved_states_of_both_metrics_open_and_go_on():
    golden = Path(__file__).parent.parent / "golden"
    perplexity = gm.load(golden / "perplexity-state-1.safetensors")  # of tokens at 1/2 and 1/8
    assert perplexity.compute() == pytest.approx(4)
    perplexity.update(np.zeros((1, 2, 9)), [[0, 1]])
    assert perplexity.compute() == pytest.approx(6)
    divergence = gm.load(golden / "divergence-state-1.safetensors")  # of rows at log 4 and 0
    assert divergence.compute() == pytest.approx(np.log(2))
    divergence.update([[1.0, 0]], [[0.5, 0.5]])
    assert divergence.compute() == pytest.approx(np.log(2))


def encoders(name="last_hidden_state", **form):
    end = f"float[N, {form.get('length', 'T')}, {D}] {name}", f"{name} = Identity(hidden)"
    transformer("a.onnx", cache=False, causal=False, end=end, **form)
    transformer("b.onnx", cache=False, causal=False, end=end, noise=0.1, dynamic=not form, **form)


@pytest.mark.parametrize(("side", "length"), [("right", None), ("left", "T"), ("right", T + 4)])
def test_embeddings_are_compared_over_unpadded_positions(side, length):
    encoders(**{"length": "T"} if length else {})
    p, q = (np.concatenate([*alone(each)]).astype("f8") for each in MODELS)
    encoders(**{"length": length} if length else {})
    report = gm.compare(*MODELS, padded(side, label=np.arange(N) % D))
    cosines = (p * q).sum(1) / np.linalg.norm(p, axis=1) / np.linalg.norm(q, axis=1)
    wanted = {"cosine_similarity": cosines.mean(), "cosine_similarity_min": cosines.min()}
    wanted["snr_db"] = np.mean(10 * np.log10((p * p).sum(1) / ((p - q) ** 2).sum(1)))
    wanted["max_error"] = abs(p - q).max()
    alike = report.similarity
    assert {name: alike[name] for name in report["figures"]} == pytest.approx(wanted, 1e-5)
    assert alike["intervals"]["snr_db"][0] < alike["snr_db"] < alike["intervals"]["snr_db"][1]
    assert (report.task, report.changes, report.class_changes, alike["classes"]) == ("embedding", [], [], [])
    assert report.worst_samples[0]["index"] == np.nonzero(MASK)[0][cosines.argmin()]


@pytest.mark.parametrize(
    ("name", "last"),
    [
        ("image_embeds", "image_embeds = Identity(x)"),
        ("sentence_embedding", "sentence_embedding = Identity(x)"),
        ("y", "y = LpNormalization(x)"),
        ("y", "n = ReduceL2<axes = [1]>(x) c = Clip(n, tiny) y = Div(x, c)"),
        ("y", "s = Mul(x, x) t = ReduceSum(s, one) m = Max(t, tiny) r = Sqrt(m) y = Div(x, r)"),
    ],
)
def test_an_embedding_is_not_taken_for_classes(name, last):
    text = f"(float[N, 16] x) => (float[N, 16] {name}) {{ {last} }}"
    toys.model(text, "a.onnx", tiny=np.array(1e-9, "f"), one=np.array([1]))
    x, y = toys.noisy_scores(50, 16)
    toys.arrays(x=x, y=y)
    report = cli_json("compare", "a.onnx", "a.onnx", "data.npz", "--require", "cosine_similarity_min>0.999")
    assert read_as(report)["task"] == "embedding"
    assert "--task multiclass" in refusal("eval", "a.onnx", "data.npz")
    assert "task  embedding" in cli("inspect", "a.onnx").stdout
    assert "embedding has no default metrics" in refusal("attach", "a.onnx")
    report = cli_json("eval", "a.onnx", "data.npz", "--task", "multiclass", "--scores", "logits")
    assert report["metrics"]["accuracy"] == np.mean(x.argmax(1) == y)


def test_saved_embeddings():
    np.save("p.npy", [[1.0, 0], [0, 2]])
    np.save("q.npy", [[1.0, 1], [0, 1]])
    alike = gm.compare("p.npy", "q.npy", toys.arrays(site=[0, 1]), task="embedding").similarity
    assert alike["cosine_similarity"] == pytest.approx((0.5**0.5 + 1) / 2)
    x, y = toys.noisy_scores(50, 16)
    np.save("p.npy", x / np.linalg.norm(x, axis=1, keepdims=True))
    assert "--task embedding" in refusal("compare", "p.npy", "p.npy", toys.arrays(y=y))


def test_two_zero_vectors_do_not_count_and_one_does():
    p, q = np.array([[1.0, 0], [0, 0], [0, 1]]), np.array([[1.0, 0.003], [0, 0], [0, 1]])
    np.save("p.npy", p)
    np.save("q.npy", q)
    run = "compare", "p.npy", "q.npy", toys.arrays(site=[0, 1, 2]), "--task", "embedding"
    assert cli_json(*run)["similarity"]["cosine_similarity_min"] == pytest.approx(1 / np.hypot(1, 0.003))
    assert "0.9999955" in cli(*run).stdout.partition("Worst")[0]
    np.save("q.npy", q + 1e-3)
    assert cli_json(*run)["similarity"]["cosine_similarity_min"] == 0


def test_a_feature_map_has_a_vector_at_each_pixel():
    text = "(float[N, 4, 5, 5] x) => (float[N, 4, 5, 5] embeds) { embeds = Conv(x, w) }"
    toys.model(text, "a.onnx", w=np.eye(4, dtype="f")[..., None, None])
    data = toys.arrays(x=RANDOM.normal(size=(9, 4, 5, 5)).astype("f"))
    assert "1 (Conv puts its outputs on axis 1)" in cli("compare", "a.onnx", "a.onnx", data).stdout


@pytest.mark.parametrize(("length", "bounded"), [(20, []), (30, ["p99"]), (210, ["p99", "p99_9"])])
def test_a_percentile_has_an_interval_once_four_tokens_lie_beyond_it(length, bounded):
    random = np.random.default_rng(0)
    logits, ids = random.normal(size=(20, length, V)).astype("f"), random.integers(V, size=(20, length))
    alike = gm.compare(logits, logits.round(1), {"input_ids": ids}, task="language").similarity
    tails = {name: ends for name, ends in alike["intervals"].items() if "p99" in name}
    assert [name.removeprefix("kl_divergence_") for name in tails] == bounded
    assert all(
        low <= alike[name] <= high <= alike["kl_divergence_max"] for name, (low, high) in tails.items()
    )
