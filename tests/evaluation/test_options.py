"""One table gives the flags, the file's keys and the keywords; `compare` takes a model's for one side."""

import inspect
import pydoc
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import toys
import yaml
from toys import cli, cli_json, refusal

import graphmetrics as gm
from graphmetrics.cli import main
from graphmetrics.evaluation import api, merge
from graphmetrics.evaluation.config import gather, make_settings, read_config
from graphmetrics.evaluation.options import OPTIONS, options_of
from graphmetrics.runtime.session import Device
from graphmetrics.tasks.options import HeadOptions
from graphmetrics.tasks.registry import TASKS
from graphmetrics.tasks.task import Task

REPORT_FLAGS = {"json", "markdown", "junit", "html", "all_rows"}  # in Python, `Report.save` and `render`

# Each option about a model: its flag's words, its value in a file or in Python, and what the run is given.
OF_A_MODEL = {
    "output": ("q", "q", "q"),
    "scores": ("Logits", "logits", "logits"),
    "dequantize": ("1/4 3", [0.25, 3], (0.25, 3)),
    "class_axis": ("-1", -1, -1),
    "like": ("m.onnx", "m.onnx", "m.onnx"),
    "dtype": ("UInt8", "uint8", "uint8"),
    "shape": ("8x8,3", [8, 8, 3], [8, 8, 3]),
    "preprocess": ("unit", "unit", "unit"),
    "resize": ("8 9", [8, 9], (8, 9)),
    "crop": ("7", 7, (7,)),
    "letterbox": ("", True, True),
    "pad": ("114", 114, 114),
    "pad_at": ("Top-Left", "top-left", "top-left"),
    "head": ("YOLOX", "yolox", "yolox"),
    "box_format": ("yxyx", "yxyx", "yxyx"),
    "min_score": ("0.1", 0.1, 0.1),
    "nms_iou": ("0.5", 0.5, 0.5),
    "interpolation": ("nearest", "nearest", "nearest"),
    "color": ("bgr", "BGR", "bgr"),
    "scale": ("1/4", 0.25, (0.25,)),
    "mean": ("1 -2 3", [1, -2, 3], (1, -2, 3)),
    "std": ("2,3,4", "2,3,4", (2, 3, 4)),
    "batch_size": ("4", 4, 4),
}


class Opened(BaseException):
    """Ends a run where it would open its models."""


@pytest.fixture
def request_of(monkeypatch):
    def stop(request):
        raise Opened(request)

    def call(function, *arguments, **options):
        with pytest.raises(Opened) as stopped:
            function(*arguments, **options)
        return stopped.value.args[0]

    monkeypatch.setattr(api, "Job", stop)
    return call


def settings_of(command, **options):
    return make_settings(gather(command, options), 2 if command == "compare" else 1)


def written(text):
    Path("run.yaml").write_text(text if isinstance(text, str) else yaml.safe_dump(text))
    return "run.yaml"


def flags(command):
    return {each.name for each in main.get_command(None, command).params if each.param_type_name == "option"}


def keywords(function):
    return {
        key for key, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY
    }


def value_of(settings, name):
    return (
        settings.preprocessing.get(name)
        or getattr(settings, name, None)
        or getattr(settings.heads[0], name, None)
    )


@pytest.mark.parametrize(
    ("command", "function"), [("eval", gm.evaluate), ("compare", gm.compare), ("report", merge)]
)
def test_flags_keywords_and_keys_are_the_same_options(command, function):
    assert flags(command) - REPORT_FLAGS == keywords(function) - {"progress"}
    keys = keywords(function) - {"progress", "config", "distinct"}
    assert read_config(written(dict.fromkeys(keys, 1))).keys() == keys | {"outputs"}


@pytest.mark.parametrize("command", ["inputs", "drift"])
def test_the_commands_for_devices_have_functions(command):
    assert flags(command) - REPORT_FLAGS == keywords(getattr(gm, command))


def test_the_graphs_keywords_are_flags_with_the_same_defaults():
    for command, function in ("attach", gm.attach), ("export", gm.Metric.export):
        assert keywords(function) <= flags(command)
        for name in keywords(function) - {"score_at", "dtype"}:  # whose flags have no default in eval
            assert inspect.signature(function).parameters[name].default == OPTIONS[name].default


def test_every_option_about_an_output_reaches_its_head():
    listed = {name for name, option in options_of("eval").items() if "output" in option.about}
    assert listed == {field.name for field in fields(HeadOptions)}


@pytest.mark.parametrize(
    ("command", "function"), [("eval", gm.evaluate), ("compare", gm.compare), ("report", merge)]
)
def test_help_shows_each_option(command, function):
    text, shown = (
        pydoc.render_doc(function, renderer=pydoc.plaintext),
        " ".join(cli(command, "-h").stdout.split()),
    )
    assert "min_support: int = 1" in text
    assert "**" not in text
    for option in options_of(command).values():
        assert option.help in text
        assert option.help in shown or option.only == "Python"
    assert shown.count("--baseline-") == text.count("for one side") == (command == "compare")


@pytest.mark.parametrize("side", ["baseline", "candidate"])
@pytest.mark.parametrize("name", OF_A_MODEL)
def test_an_option_for_one_side_in_every_spelling(request_of, side, name):
    words, value, expected = OF_A_MODEL[name]
    key, at = f"{side}_{name}", side == "candidate"
    line = ["compare", "a", "b", "data", f"--{key.replace('_', '-')}", *words.split()]
    settings = request_of(main, line, standalone_mode=False).settings
    assert [value_of(each, name) for each in (settings.sides[at], settings.sides[1 - at], settings)] == [
        expected,
        None,
        None,
    ]
    assert request_of(gm.compare, "a", "b", "data", **{key: value}).settings == settings
    for document in {key: value}, {side: {name: value}}:
        assert request_of(gm.compare, "a", "b", "data", config=written(document)).settings == settings


def test_those_are_all_the_options_about_a_model():
    sided = {name.removeprefix("baseline_") for name in keywords(gm.compare) if name.startswith("baseline_")}
    assert sided == {*OF_A_MODEL, "provider", "provider_options"}


def test_a_side_wins_over_what_is_shared(request_of):
    config = written("mean: 1\nstd: 2\nclasses: [a, b]\ncandidate: {preprocessing: {mean: 3, std: 4}}")
    line = (
        f"compare a b data --config {config} --mean 5 --candidate-std 6 --letterbox --no-candidate-letterbox"
    )
    settings = request_of(main, line.split(), standalone_mode=False).settings
    baseline, candidate = settings.sides
    assert settings.preprocessing == baseline.preprocessing == {"letterbox": True, "mean": (5,), "std": (2,)}
    assert candidate.preprocessing == {"letterbox": False, "mean": (3,), "std": (6,)}
    assert candidate.heads == baseline.heads == (HeadOptions(classes=["a", "b"]),)


def test_a_sides_recipe_replaces_the_shared_normalisation():
    options = {"resize": 9, "scale": 0.5, "mean": 1, "candidate_preprocess": "raw", "candidate_std": 2}
    baseline, candidate = settings_of("compare", **options).sides
    assert baseline.preprocessing == {"resize": (9,), "scale": (0.5,), "mean": (1,)}
    assert candidate.preprocessing == {"resize": (9,), "std": (2,)}


def test_each_output_can_have_its_sides():
    config = written("outputs: {a: {scores: logits, candidate: {output: qa}}, b: {candidate_scores: labels}}")
    baseline, candidate = settings_of("compare", config=config, candidate_scores="probabilities").sides
    assert [(head.output, head.scores) for head in baseline.heads] == [("a", "logits"), ("b", None)]
    assert [(head.output, head.scores) for head in candidate.heads] == [
        ("qa", "probabilities"),
        ("b", "labels"),
    ]
    with pytest.raises(ValueError, match="choose with --output"):
        settings_of("compare", config=config, baseline_output="z")
    (head,) = settings_of("compare", config=config, baseline_output="z", output="a").sides[0].heads
    assert (head.output, head.scores) == ("z", "logits")


def test_one_model_has_one_side():
    settings = settings_of("eval", mean=1, output="y")
    (side,) = settings.sides
    assert (side.preprocessing, side.heads) == (settings.preprocessing, settings.heads)


@pytest.mark.parametrize(
    ("words", "baseline", "candidate"),
    [
        ("--candidate-provider-option b=2", ("cuda", {"a": "1"}), ("cuda", {"a": "1", "b": "2"})),
        (
            "--candidate-provider cuda --baseline-provider-option a=2",
            ("cuda", {"a": "2"}),
            ("cuda", {"a": "1"}),
        ),
        (
            "--candidate-provider qnn --candidate-provider-option b=2",
            ("cuda", {"a": "1"}),
            ("qnn", {"b": "2"}),
        ),
        ("--baseline-provider cpu", ("cpu", None), ("cuda", {"a": "1"})),
    ],
)
def test_provider_options_go_with_their_provider(request_of, monkeypatch, words, baseline, candidate):
    monkeypatch.setattr(Device, "is_cpu", False)  # which would look for the provider here
    line = f"compare a b data --provider cuda --provider-option a=1 {words}"
    request = request_of(main, line.split(), standalone_mode=False)
    assert request.devices == request.metrics_devices == (Device(*baseline), Device(*candidate))


def test_a_file_holds_gates_and_names_files_relative_to_itself():
    run = toys.colours(), toys.class_folders({"ant": 2, "cat": 3})
    Path("conf").mkdir()
    Path("conf/run.yaml").write_text("require: [accuracy<0]\nstate: run.state\nseed: 7")
    report = cli_json("eval", *run, "--config", "conf/run.yaml", "-m", "kappa=CohenKappa", code=1)
    assert (report["seed"], "kappa" in report["metrics"], Path("conf/run.state").exists()) == (7, True, True)
    Path("conf/steps.json").write_text("{}")
    Path("conf/run.yaml").write_text("candidate: {preprocess: steps.json}")
    assert read_config("conf/run.yaml")["candidate_preprocess"] == Path("conf/steps.json")
    assert "write over" in refusal(
        "compare", run[0], *run, "--config", "conf/run.yaml", "--json", "conf/steps.json"
    )
    assert "write over" in refusal("eval", *run, "--config", written("state: model.onnx"))


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (gm.compare, {"candidate_maen": 1}, "Did you mean 'candidate_mean'"),
        (gm.compare, {"sead": None}, "Did you mean 'seed'"),
        (gm.compare, {"candidate_color": "bgrr"}, "candidate_color cannot be 'bgrr'. Did you mean 'bgr'"),
        (gm.compare, {"baseline_std": 0}, "the baseline: expected numbers other than 0 for std"),
        (gm.compare, {"candidate_batch_size": 0}, "candidate_batch_size of 1 or more"),
        (gm.compare, {"candidate_provider_options": "a=1"}, "must be a dict"),
        (
            gm.compare,
            {"config": "candidate: {maen: 1}"},
            "candidate: unknown option 'maen'. Did you mean 'mean'",
        ),
        (gm.compare, {"config": "candidate: {classes: a}"}, "candidate: unknown option 'classes'"),
        (gm.compare, {"config": "candidate: {mean: 1}\ncandidate_mean: 2"}, "candidate_mean is given twice"),
        (gm.evaluate, {"candidate_mean": 1}, "use compare"),
        (gm.evaluate, {"config": "baseline: {mean: 1}"}, "use compare"),
        (gm.evaluate, {"seed": -1}, "seed of 0 or more"),
        (gm.evaluate, {"checkpoint_every": float("nan")}, "0 or more"),
        (gm.evaluate, {"resume": "no"}, "true or false"),
        (gm.evaluate, {"json": "a.json"}, "unknown option 'json'"),
        (merge, {"distnct": True}, "Did you mean 'distinct'"),
    ],
)
def test_a_mistake_is_named_before_any_model_is_read(function, options, cause):
    options = {key: written(value) if key == "config" else value for key, value in options.items()}
    with pytest.raises(ValueError, match=cause):
        function("a", "b", **options)


def test_a_task_that_is_registered_later_is_a_choice(monkeypatch):
    monkeypatch.setitem(TASKS, "toy", Task)
    assert settings_of("eval", task="Toy").heads[0].task == "toy"
    assert "toy" in cli("export", "-h").stdout


@pytest.mark.parametrize(
    ("code", "unloaded"),
    [
        ("import graphmetrics as gm; gm.compare", {"click", "yaml"}),
        ("import graphmetrics.cli.export", {"graphmetrics.data.masks", "graphmetrics.evaluation.config"}),
    ],
)
def test_the_table_loads_nothing_that_is_not_needed(code, unloaded):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert not unloaded & set(loaded.split())
