"""timm/resnet18.a1_in1k (Ross Wightman, Apache-2.0) as ONNX, laid out from its published weights."""

from pathlib import Path

import numpy as np
import onnx
import zoo
from onnx import TensorProto, helper, numpy_helper

CACHE = Path(__file__).parents[2] / ".cache"


def float_model():
    """Downloads 47 MB the first time."""
    path = CACHE / "resnet18" / "resnet18.onnx"
    if not path.exists():
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        weights = hf_hub_download(
            "timm/resnet18.a1_in1k", "model.safetensors", cache_dir=CACHE / "huggingface"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(_network(load_file(weights)), path.with_suffix(".part"), format="protobuf")
        path.with_suffix(".part").replace(path)
    return path


def int8_model():
    path = CACHE / "resnet18" / "resnet18.int8.onnx"
    if not path.exists():
        feeds = [{"image": image[None]} for image in images(8)]
        zoo.quantize(float_model(), path.with_suffix(".part.onnx"), feeds).replace(path)
    return path


def images(count):
    """Normalised crops of the two photographs that scikit-learn ships: a temple and a flower."""
    from sklearn.datasets import load_sample_images

    photographs, random = load_sample_images().images, np.random.default_rng(0)
    corners = enumerate(random.integers((0, 100), (200, 320), (count, 2)))
    crops = np.stack([photographs[i % 2][y : y + 224, x : x + 224] for i, (y, x) in corners]) / 255
    crops = (crops - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(crops.transpose(0, 3, 1, 2), np.float32)


def _network(weights):
    nodes = []

    def add(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"{op}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x, conv, norm, stride):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = add("Relu", add("Add", y, shortcut))
    x = add("Flatten", add("GlobalAveragePool", x))
    nodes.append(helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], transB=1))
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(value, name) for name, value in sorted(weights.items()) if value.ndim],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
