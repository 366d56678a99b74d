"""`eval`, `compare` and `report` for detection, against pycocotools and painted rectangles."""

import contextlib
import copy
import io
import json
from pathlib import Path

import detectors
import numpy as np
import pytest
from detectors import FORMS, NAMES, SCENES, ULTRALYTICS, write_detector
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from toys import cli, cli_json, counts_of, read_as, refusal

import graphmetrics as gm

FIGURES = ["map", "map_50", "map_75", "map_small", "map_medium", "map_large", "mar_1", "mar_10", "mar_100"]
BOXED = "--letterbox", "--preprocess", "raw", "--interpolation", "nearest"


def saved(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def scenes(images, classes=3, seed=0, noise=0.1):
    """Truths and results, with tied scores, crowds, empty images, and ids in no order."""
    random, truths, results = np.random.default_rng(seed), [], []
    ids = (random.permutation(images) * 3).tolist()
    for image in ids:
        for _ in range(random.integers(5)):
            box = np.concatenate([random.uniform(0, 300, 2), np.exp(random.uniform(2.5, 5, 2))])
            who = {"image_id": image, "category_id": int(random.integers(classes)) * 2 + 1}
            area, crowd = 0.8 * box[2] * box[3], int(random.random() < 0.1)
            truths.append(who | {"id": len(truths) + 1, "bbox": box.tolist(), "area": area, "iscrowd": crowd})
            for spread in (noise, 4 * noise):
                found = abs(box + random.normal(size=4) * np.tile(box[2:], 2) * spread)
                results.append(
                    who | {"bbox": found.tolist(), "score": round(random.beta(0.3 / spread, 2), 1)}
                )
    return {
        "images": [{"id": n, "width": 640, "height": 640, "site": "ab"[n % 2]} for n in ids],
        "annotations": truths,
        "categories": [{"id": 2 * n + 1, "name": f"kind {'abcdefghij'[n]}"} for n in range(classes)],
    }, results


def oracle(truths, results, images=None):
    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO()
        known.dataset = copy.deepcopy(truths)
        known.createIndex()
        run = COCOeval(known, known.loadRes(copy.deepcopy(results)), "bbox")
        run.params.imgIds = images or run.params.imgIds
        run.evaluate(), run.accumulate(), run.summarize()
    return dict(zip(FIGURES, run.stats, strict=False)), run.eval["precision"][:, :, :, 0, -1]


def picked(metrics):
    return {name: metrics[name] for name in FIGURES}


@pytest.fixture
def files():
    truths, results = scenes(300)
    return truths, results, saved("results.json", results), saved("truths.json", truths)


def test_the_whole_its_classes_and_its_slices_equal_pycocotools(files):
    truths, results, *names = files
    report, (figures, precision) = cli_json("eval", *names, "--slice", "site"), oracle(truths, results)
    assert (report["task"], report["samples"]) == ("detection", 300)
    assert picked(report["metrics"]) == pytest.approx(figures, abs=1e-12)
    assert [row["map"] for row in report["classes"]] == pytest.approx(precision.mean((0, 1)), abs=1e-12)
    assert [row["map_50"] for row in report["classes"]] == pytest.approx(precision[0].mean(0), abs=1e-12)
    counted = [each["category_id"] for each in truths["annotations"] if not each["iscrowd"]]
    assert [row["support"] for row in report["classes"]] == [counted.count(n) for n in (1, 3, 5)]
    for part in report["slices"]["site"]:
        images = [each["id"] for each in truths["images"] if each["site"] == part["value"]]
        assert picked(part["metrics"]) == pytest.approx(oracle(truths, results, images)[0], abs=1e-12)
        low, high = part["intervals"]["map"]
        assert 0.02 < high - low < 0.2
    assert gm.evaluate(results, "truths.json")["metrics"] == pytest.approx(report["metrics"])


def test_shards_merge_in_any_order_and_a_run_resumes(files):
    run = "eval", *files[2:], "--slice", "site"
    whole = cli_json(*run)
    for shard in "123":
        cli(*run, "--shard", f"{shard}/3", "--state", shard)
    assert counts_of(cli_json("report", *"312")) == counts_of(whole)

    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gm.evaluate(*files[2:], slices="site", state="cut", progress=stop)
    assert counts_of(cli_json(*run, "--state", "cut", "--resume")) == counts_of(whole)
    files[0]["annotations"][0]["bbox"][0] += 1
    saved("truths.json", files[0])
    assert "have changed since" in refusal(*run, "--state", "cut", "--resume")


def test_a_stored_run_opens_whole_and_resumes(root):
    truths, results = scenes(12, 2)
    run = saved("a.json", results), saved("b.json", results[::2][1:]), saved("truths.json", truths)
    run = "compare", *run, "--slice", "site", "--threshold", "0.3"
    Path("state").write_bytes((root / "tests/golden/detection-run/compare.state").read_bytes())
    stored = cli_json("report", "state")
    assert stored["baseline"]["metrics"]["map"] == pytest.approx(oracle(truths, results)[0]["map"])
    for again in cli_json(*run), cli_json(*run, "--state", "state", "--resume"):
        assert counts_of(stored) == counts_of(again)


def test_merged_data_sets_with_the_same_image_ids_keep_their_slices_apart():
    model, alone = write_detector("m.onnx", shift=3.0), {}
    for site, names in ("north", ["0011", "0012"]), ("south", ["0014", "0015"]):
        own = {str(at): SCENES[name] for at, name in enumerate(names)}
        detectors.paint(Path(site), own)
        truths = detectors.coco_truths(own)
        truths["images"] = [each | {"site": site} for each in truths["images"]]
        run = model, saved(f"{site}.json", truths), "--images", site, *BOXED, "--slice", "site"
        alone[site] = cli_json("eval", *run, "--state", f"{site}.state")["metrics"]["map"]
    merged = cli_json("report", "north.state", "south.state")["slices"]["site"]
    assert {part["value"]: part["metrics"]["map"] for part in merged} == alone
    assert alone["north"] != alone["south"]


def one_image(*found, truths=((0, 0, 0), (1, 100, 0), (0, 200, 0), (0, 300, 0))):
    """Boxes are 50 wide and high. A truth is a class, x and y; a detection also has a score."""

    def entry(label, x, y):
        return {"image_id": 1, "category_id": label + 1, "bbox": [x, y, 50, 50]}

    labels = {
        "images": [{"id": 1, "width": 9000, "height": 500, "file_name": "one.png"}],
        "annotations": [entry(*each) | {"id": at} for at, each in enumerate(truths)],
        "categories": [{"id": 1, "name": "ant"}, {"id": 2, "name": "<b>ee"}],
    }
    return [entry(*each[:3]) | {"score": each[3]} for each in found], saved("one.json", labels)


def test_mistakes_by_kind_at_the_best_threshold_or_a_given_one():
    right, last = (0, 0, 0, 0.9), (0, 300, 0, 0.4)
    wrong = (0, 100, 0, 0.8), (0, 230, 0, 0.7), (0, 2, 0, 0.6), (1, 0, 300, 0.5), (1, 0, 400, 0.1)
    run = one_image(right, *wrong, last)
    report = gm.evaluate(*run, threshold=0.3)
    kinds = {"missed": 2, "wrong_class": 1, "badly_placed": 1, "duplicate": 1, "background": 1}
    assert report["mistakes"] == {"threshold": 0.3, "counts": kinds}
    assert [report["metrics"][name] for name in ("precision", "recall")] == pytest.approx([2 / 6, 2 / 4])
    (worst,) = report["worst_samples"]
    assert (worst["name"], worst["missed"], worst["false"]) == ("one.png", "<b>ee, ant", "3 ant, <b>ee")
    best = gm.evaluate(*one_image(right, *wrong, (0, 300, 0, 0.85)))
    assert (best["mistakes"]["threshold"], best["metrics"]["f1"]) == (0.81, pytest.approx(2 / 3))
    assert not gm.evaluate(*run, require="recall>=0.6", threshold=0.3).passed


def test_it_says_when_the_limit_cuts_objects_off():
    truths = [(0, 60 * at, 0) for at in range(120)]
    run = one_image(*((*each, 0.9) for each in truths), truths=truths)
    cut, raised = gm.evaluate(*run), gm.evaluate(*run, max_detections=200)
    assert cut["metrics"]["mar_100"] == pytest.approx(100 / 120)
    assert any("--max-detections" in each for each in cut["warnings"])
    assert (raised["metrics"]["map"], raised["metrics"]["mar_200"]) == pytest.approx((1, 1))
    assert not any("--max-detections" in each for each in raised["warnings"])


def test_it_says_when_scores_were_cut_and_when_nothing_is_found(files):
    high = [each for each in files[1] if each["score"] >= 0.3]
    report = gm.evaluate(high, "truths.json")
    assert "No score is below 0.3" in report["warnings"][0]
    asked = gm.evaluate(*files[2:], min_score=0.3)
    assert (asked["metrics"], asked["warnings"]) == (report["metrics"], [])
    empty = gm.evaluate(saved("none.json", []), "truths.json")
    assert (empty["metrics"]["map"], empty["warnings"][0][:31]) == (0, "There are no detections at all.")


def test_compare_has_paired_changes_gates_and_the_lost_objects(files):
    truths, results, *names = files
    worse = [each for each in results if each["category_id"] != 3 or each["image_id"] % 2]
    run = "compare", names[0], saved("worse.json", worse), names[1]
    report = cli_json(*run, "--max-drop", "map=0.01", "--max-class-drop", "map=0.02", code=1)
    (change,) = (each for each in report["changes"] if each["metric"] == "map")
    assert change["change"] == pytest.approx(
        oracle(truths, worse)[0]["map"] - oracle(truths, results)[0]["map"]
    )
    assert change["interval"][0] < change["change"] < change["interval"][1] < 0
    assert report["class_changes"][0]["name"] == "kind b"
    assert [gate["failed_classes"] for gate in report["gates"]] == [[], ["kind b"]]
    assert report["objects"]["lost"] > 20
    assert report["objects"]["gained"] == 0
    assert {each["lost"].lstrip("234 ") for each in report["worse_samples"]} == {"kind b"}
    same = cli_json("compare", names[0], *names, "--max-drop", "map=0")
    assert same["similarity"]["agreement"] == pytest.approx(1)


@pytest.mark.parametrize("form", FORMS)
def test_every_head_finds_the_rectangles(form):
    batch = 1 if form in ("boxes", "rows of seven") else "N"
    run = write_detector("m.onnx", form, batch=batch), detectors.write_yolo(Path("data")), *BOXED
    report = cli_json("eval", *run, *["--head", FORMS[form]] * (form == "yolox decoded"))
    assert report["metrics"]["map_75"] == pytest.approx(1)
    assert [row["support"] for row in report["classes"]] == [2, 2, 3]


@pytest.mark.parametrize("layout", ["coco", "labels", "yolo", "data.yaml", "voc"])
def test_an_ultralytics_export_needs_no_flags_on_any_layout(layout):
    root = Path("data")
    data = {
        "coco": lambda: [detectors.write_coco(root), "--images", root / "images"],
        "labels": lambda: ["--labels", detectors.write_coco(root), root / "images"],
        "yolo": lambda: [detectors.write_yolo(root)],
        "data.yaml": lambda: [detectors.write_yolo(root, split="val")],
        "voc": lambda: [detectors.write_voc(root)],
    }[layout]()
    report = cli_json("eval", write_detector("m.onnx", metadata=ULTRALYTICS, batch=2), *data)
    assert (report["metrics"]["map_75"], report["warnings"]) == (pytest.approx(1), [])
    assert sorted(row["name"] for row in report["classes"]) == sorted(NAMES)


def test_each_side_goes_back_through_its_own_transform():
    model, data = write_detector("m.onnx"), detectors.write_yolo(Path("data"))
    report = cli_json("compare", model, model, data, *BOXED, "--candidate-pad-at", "top-left")
    assert [report[side]["metrics"]["map_75"] for side in ("baseline", "candidate")] == pytest.approx([1, 1])
    stretched = cli_json("eval", model, data, "--preprocess", "raw")
    assert stretched["metrics"]["map_50"] == pytest.approx(1)
    assert "--letterbox" in stretched["warnings"][0]


def test_unstated_preprocessing_is_asked_for():
    many = {f"{at:04}": [*SCENES.values()][at % 5] for at in range(40)}
    detectors.write_yolo(Path("data"), many)
    for file in Path("data/images").iterdir():
        with Image.open(file) as image:
            Image.fromarray(np.asarray(image)[..., ::-1]).save(file)
    assert "--color bgr" in refusal("eval", write_detector("m.onnx"), "data", "--letterbox")


def test_without_labels_the_baselines_confident_detections_stand_for_them():
    detectors.paint(Path("photos"))
    models = write_detector("a.onnx"), write_detector("b.onnx", shift=7.0)
    same = cli_json("compare", models[0], models[0], "photos", *BOXED)
    assert (same["task"], same["similarity"]["agreement"]) == ("detection", pytest.approx(1))
    moved = cli_json("compare", *models, "photos", *BOXED, "--require", "agreement>=0.9", code=1)
    assert moved["similarity"]["changed"] == len(moved["worse_samples"]) > 0
    assert (moved["changes"], moved["candidate"]["metrics"]) == ([], {})
    assert [row["support"] for row in moved["similarity"]["classes"]] == [2, 2, 3]
    assert "no figure 'map'" in refusal("compare", *models, "photos", *BOXED, "--max-drop", "map=0.01")
    assert "no labelled boxes" in refusal("eval", models[0], "photos", *BOXED)


def test_boxes_of_an_image_that_exif_turns():
    truths = detectors.write_coco(Path("data"), {"1": SCENES["0011"]})
    with Image.open("data/images/1.png") as image:
        (tags := image.getexif())[0x0112] = 6
        image.load()
    image.save("data/images/1.png", exif=tags)
    report = cli_json("eval", write_detector("m.onnx"), truths, "--images", "data/images", *BOXED)
    assert report["metrics"]["map_75"] == pytest.approx(1)


def test_the_page_draws_the_boxes_and_keeps_names_as_text():
    results, truths = one_image((1, 0, 300, 0.5), truths=[(1, 100, 0)])
    Image.new("RGB", (9000, 500)).save("one.png")
    page = gm.evaluate(results, truths, images=".").render("html")
    assert '<rect x="100.0" y="0.0" width="50.0" height="50.0"/>' in page
    assert "<title>&lt;b&gt;ee 0.50: background</title>" in page
    assert "<b>ee" not in page


def test_metric_objects_keep_their_box_format_and_get_the_samples(files):
    loose = gm.MeanAveragePrecision(iou_thresholds=[0.5])
    report = gm.evaluate(*files[2:], metrics={"loose": loose}, require="loose.map>=0.1")
    assert (
        report["metrics"]["loose.map"] == loose.compute()["map"] == pytest.approx(report["metrics"]["map_50"])
    )
    assert loose.box_format == "xyxy"
    loose.save("metric.safetensors")
    merged = cli_json("report", "metric.safetensors", "--require", "map[kind a]>=0.1")
    assert (merged["task"], merged["metrics"]["map"]) == ("detection", loose.compute()["map"])
    assert [row["map"] for row in merged["classes"]] == pytest.approx(
        [c["map_50"] for c in report["classes"]]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ignore-index", "1"], "--ignore-index does not apply to detection"),
        (["--nms-iou", "0.5"], "--nms-iou is about a model's outputs"),
        (["-m", "MeanAbsoluteError", "--task", "detection"], "does not score detections"),
        (["--task", "multiclass"], "a JSON document"),
    ],
)
def test_options_that_would_do_nothing_are_refused(files, flags, message):
    assert message in refusal("eval", *files[2:], *flags)


def test_slips_on_the_command_line_are_named(files):
    model, data = write_detector("m.onnx"), detectors.write_yolo(Path("data"))
    assert "give the results first" in refusal("eval", "truths.json", "results.json")
    assert "with --images" in refusal("eval", model, "truths.json")
    assert "add --letterbox" in refusal("eval", model, data, "--pad", "114")
    assert "from 0 to 255" in refusal("eval", model, data, *BOXED, "--pad", "300")
    np.savez("scores.npz", preds=np.eye(3), y=np.arange(3))
    assert "--head is for detection" in refusal(
        "eval", "scores.npz", "--task", "multiclass", "--head", "rows"
    )


def test_a_fault_on_the_way_names_its_image_and_loses_nothing():
    data = detectors.write_coco(Path("data"))
    run = "eval", write_detector("m.onnx"), data, "--images", "data/images", *BOXED
    whole, good = cli_json(*run), (file := Path("data/images/0014.png")).read_bytes()
    file.write_bytes(good[:60])
    assert "0014.png" in refusal(*run, "--state", "state")
    assert cli_json("report", "state")["samples"] == 3
    file.write_bytes(good)
    assert counts_of(cli_json(*run, "--state", "state", "--resume")) == counts_of(whole)
    assert read_as(whole)["head"] == "yolov8"


@pytest.mark.parametrize(
    ("key", "results", "truths", "kind"),
    [
        ("coco100 boxes", "coco100/*fakebbox100_results.json", "coco100/instances_val2014_100.json", "bbox"),
        ("coco100 masks", "coco100/*fakesegm100_results.json", "coco100/instances_val2014_100.json", "segm"),
        ("keypoints", "keypoints/*_results.json", "keypoints/person_keypoints_val50.json", "keypoints"),
    ],
)
def test_cocos_own_results(shared_data, key, results, truths, kind):
    folder = shared_data / "detection"
    expected = json.loads((folder / "reference.json").read_text())[key]
    report = cli_json("eval", next(folder.glob(results)), folder / truths, "--iou-type", kind)
    assert {name: report["metrics"][name] for name in expected} == pytest.approx(expected, abs=1e-9)
    same = cli_json("compare", *[next(folder.glob(results))] * 2, folder / truths, "--iou-type", kind)
    assert {each["change"] for each in same["changes"]} == {0}
    assert len(same["warnings"]) == 2 * len(report["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["", ".v8", ".e2e", ".triple"])
@pytest.mark.parametrize("labels", ["instances.json", ""])
def test_yolox_nano_on_photographs(shared_data, form, labels):
    photos, models = shared_data / "detection/photos", shared_data / "detection/models"
    run = (
        photos / labels,
        "--preprocess",
        "yolox",
        "--nms-iou",
        "0.65",
        *["--images", photos / "images"] * bool(labels),
    )
    model = models / f"yolox_nano{form}.onnx"
    report = cli_json(
        "compare", model, models / "yolox_nano.int8.onnx", *run, "--max-drop", "map=0.01", code=1
    )
    found = [report[side]["metrics"]["map"] for side in ("baseline", "candidate")]
    assert found == pytest.approx([0.365, 0.130], abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "images"), [(2, 40), (10, 100)])
@pytest.mark.parametrize("kept", [0.9, 0.1])
def test_intervals_cover_the_figures_of_far_more_data(classes, images, kept):
    def figures(count, seed):
        truths, results = scenes(count, classes, seed)
        fewer = [each for each in results if each["bbox"][0] % 1 < kept]
        return gm.compare(results, fewer, saved("truths.json", truths))

    def ends(report):
        (change,) = (each for each in report["changes"] if each["metric"] == "map")
        return [change["interval"], report["baseline"]["intervals"]["map"]], [
            change["change"],
            change["baseline"],
        ]

    true = np.array(ends(figures(10_000, 1000))[1])
    low, high = np.array([ends(figures(images, seed))[0] for seed in range(40)]).transpose(2, 0, 1)
    assert ((low <= true) & (true <= high)).mean(0).min() >= 0.85


def test_a_few_objects_all_found_are_not_taken_for_certainty():
    report = gm.evaluate(detectors.coco_results(), saved("truths.json", detectors.coco_truths()))
    # Jeffreys' interval for 7 out of 7 starts at 0.71.
    lows = [report.intervals[name][0] for name in ("precision", "recall")]
    assert lows == pytest.approx([0.71, 0.71], abs=0.08)
