"""What each page's examples need beside the demo's files. Each writes files, and may give variables."""

import json
import shutil
from pathlib import Path

import detectors
import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image

ROOT = Path(__file__).parent.parent
NAMES = ["cat", "dog", "fox"]


def installed(path):
    if not (ROOT / ".cache" / path).exists():
        pytest.skip(f".cache/{path} is absent; `make setup` installs it")
    return ROOT / ".cache" / path


def tutorial():
    return {"PYTHONPATH": installed("tutorial"), "HF_HUB_CACHE": ROOT / ".cache/huggingface"}


def providers():
    (driver,) = installed("lavapipe/share/vulkan/icd.d").glob("*.json")
    software = {"VK_ICD_FILENAMES": driver, "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": 1}
    with np.load("data.npz") as data:
        few = {name: data[name][:20] for name in data}
    np.savez("data.npz", **few)
    return {"PYTHONPATH": installed("provider-plugins"), **software}


def hosts():
    if not all(map(shutil.which, ("micromamba", "npm", "cc"))):
        pytest.skip("needs micromamba, npm and cc")
    for folder in "runtime", "models":
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("node_modules"))
    np.save("preds.npy", np.eye(10, dtype="f4"))
    np.save("target.npy", np.arange(10))


def two_detectors():
    """They stand for YOLOX, and take blue first as it does."""
    detectors.write_yolo(Path("photos"))
    Path("photos/classes.txt").write_text("\n".join(detectors.NAMES))
    names = {"names": str(dict(enumerate(detectors.NAMES[::-1])))}
    detectors.write_detector("yolox.onnx", "yolox", metadata=names)
    detectors.write_detector("yolox.int8.onnx", "yolox", metadata=names, shift=3)


def detector_files():
    two_detectors()
    detectors.write_detector("yolo11n.onnx", metadata=detectors.ULTRALYTICS)
    detectors.write_yolo(Path(), split="val")
    truths = detectors.write_coco(Path("coco"))
    Path("results.json").write_text(json.dumps(detectors.coco_results()))
    arrays = detectors.as_a_device_feeds(truths, Path("coco/images"), centred=True)
    Path("frames").mkdir()
    for name, array in (arrays | {"images": arrays["images"] / 255}).items():
        np.save(f"frames/{name}.npy", array)
    shutil.copytree(ROOT / "runtime", "runtime", ignore=shutil.ignore_patterns("node_modules"))
    Path("runtime/js/node_modules").symlink_to(installed("onnxruntime-js/node_modules"))


def _save_model(path, outputs, body, inputs="float[N, 3, 16, 16] image", **weights):
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g ({inputs}) => ({outputs}) {{{body}}}'
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(w), name) for name, w in weights.items()
    )
    onnx.save(model, path)


def language_models():
    Path("gpt2").mkdir()
    words, body = (
        np.random.default_rng(0).normal(size=(100, 8)),
        "h = Gather(e, input_ids) logits = MatMul(h, w)",
    )
    for name, table in ("model", words), ("int8", words.round(2)):
        _save_model(
            f"gpt2/{name}.onnx", "float[N, T, 100] logits", body, "int64[N, T] input_ids", e=table, w=table.T
        )


def data_files():
    """Red cats, green dogs and blue foxes, in each layout that the page shows."""
    pooled, maps = "p = GlobalAveragePool(image) species = Flatten(p)", "parts = Conv(image, w)"
    same = np.eye(3)[..., None, None]
    _save_model("classifier.onnx", "float[N, 3] species", pooled)
    _save_model("segmenter.onnx", "float[N, 3, 16, 16] parts", maps, w=same)
    _save_model(
        "two_heads.onnx", "float[N, 3] species, float[N, 3, 16, 16] parts", f"{pooled} {maps}", w=same
    )
    Path("animals.txt").write_text("\n".join(NAMES))
    rows = []
    for index in range(6):
        label, name = index % 3, f"{index}.png"
        picture = Image.fromarray(np.full((16, 16, 3), 255 * np.eye(3)[label], np.uint8))
        mask = Image.fromarray(np.full((16, 16), label, np.uint8))
        for folder, each in (
            (f"val/{NAMES[label]}", picture),
            ("scenes/images", picture),
            ("scenes/masks", mask),
        ):
            Path(folder).mkdir(parents=True, exist_ok=True)
            each.save(f"{folder}/{name}")
        rows.append((f"val/{NAMES[label]}/{name}", NAMES[label], ("north", "south")[index % 2], name))

    def table(path, header, line):
        Path(path).write_text("\n".join([header, *(line.format(*row) for row in rows)]))

    table("val.csv", "path,label,site", "{0},{1},{2}")
    table("heads.csv", "path,species,part_masks", "{0},{1},scenes/masks/{3}")
    table("results.csv", "label,prediction", "{1},{1}")
    table("truth.csv", "id,label", "{3},{1}")
    rows.reverse()
    table("preds.csv", "id,prediction", "{3},{1}")
    labels = np.arange(6) % 3
    logits = np.eye(3, dtype="f4")[labels] * 8 - 4
    np.save("logits.npy", logits)
    np.save("labels.npy", labels)
    np.savez("runs.npz", float=logits, int8=np.int8(logits * 16), y=labels)
    steps = {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": False, "do_resize": False}
    Path("preprocessor_config.json").write_text(json.dumps(steps))


def transcribers():
    """Both spell the class whose number is nearest to each value. They read and hear "ab" and "b a"."""
    paths, texts = np.array([[2, 0, 3, 3, 0], [3, 1, 2, 2, 0]]), ["ab", "b a"]
    nearest = "column = Unsqueeze(values, last) gaps = Sub(column, classes) far = Abs(gaps) y = Neg(far) }"
    graphs = {
        "ocr": "(float[N, 1, 1, 5] x) => (float[N, 5, 4] y) { values = Flatten(x)",
        "asr": "(float[N, T] values) => (float[N, T, 4] y) {",
    }
    for name in "ocr", "asr", "asr.int8":
        model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graphs[name[:3]]} {nearest}')
        constants = {"last": np.array([2]), "classes": np.arange(4, dtype="f4")}
        model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in constants.items())
        onnx.save(model, f"{name}.onnx")
    for at, path in enumerate(paths):
        Image.fromarray(np.uint8([path])).save(f"{at}.png")
    Path("lines.csv").write_text("path,text\n0.png,ab\n1.png,b a\n")
    Path("alphabet.txt").write_text(" \na\nb\n")
    Path("vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "A": 2, "B": 3}))
    np.savez("speech.npz", x=np.float32(paths), text=texts)
    Path("heard.csv").write_text("text,whisper\na b,a a\nb,b\n")
    Path("rec_gt.txt").write_text("0.png\ta\n1.png\ta a\n")
    text = "g (float[N, 3, H, W] x) => (float[N, W, 3] y) { most = ReduceMax<axes=[2], keepdims=0>(x)"
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> {text} y = Transpose<perm=[0, 2, 1]>(most) }}'
    )
    onnx.helper.set_model_props(model, {"character": "a"})
    onnx.save(model, "rec.onnx")


NEEDS = {
    "README.md": two_detectors,
    "docs/data.md": data_files,
    "docs/detectors.md": detector_files,
    "docs/language.md": language_models,
    "docs/providers.md": providers,
    "docs/speech.md": transcribers,
    "docs/tutorial.md": tutorial,
    "runtime/README.md": hosts,
}
