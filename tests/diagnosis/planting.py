"""Small seeded models, their forms from onnxruntime's own tools, and faults to plant in those."""

import logging

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from onnxruntime import quantization

CNN = """(float[N, 3, 8, 8] x) => (float[N, 5] y) {
    [conv0] c0 = Conv<pads = [1, 1, 1, 1]>(x, w0, b0)  [relu0] r0 = Relu(c0)
    [conv1] c1 = Conv<pads = [1, 1, 1, 1], group = 8>(r0, w1, b1)  [clip1] r1 = Clip(c1, zero, six)
    [conv2] c2 = Conv(r1, w2, b2)  [add] sum = Add(c2, r0)
    [pool] pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(sum)  [flatten] flat = Flatten(pooled)
    [dense] h = Gemm<transB = 1>(flat, w3, b3)  [tanh] t = Tanh(h)  [last] y = Gemm<transB = 1>(t, w4, b4)
}"""
SHAPES = (8, 3, 3, 3), (8, 1, 3, 3), (8, 8, 1, 1), (16, 128), (5, 16)
MLP = """(float[N, 32] x) => (float[N, 5] y) {
    [first] a = MatMul(x, w0)  [relu] b = Relu(a)  [second] c = MatMul(b, w1)  [tanh] d = Tanh(c)
    [last] y = MatMul(d, w2)
}"""


def build(text, weights, opset=17):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> small {text}')
    read = {name for node in model.graph.node for name in node.input}
    arrays = {name: np.asarray(each, np.float32) for name, each in weights.items() if name in read}
    model.graph.initializer.extend(numpy_helper.from_array(each, name) for name, each in arrays.items())
    return model


def cnn_weights(seed):
    random, weights = np.random.default_rng(seed), {"zero": 0, "six": 6}
    for at, (shape, gain) in enumerate(zip(SHAPES, (1.4, 3, 0.5, 0.6, 3), strict=True)):
        values = random.normal(0, gain / np.prod(shape[1:]) ** 0.5, shape)
        weights[f"w{at}"] = values - values.mean(1, keepdims=True) * (at == 3)
        weights[f"b{at}"] = random.normal(0, 0.2, shape[0])
    return weights


def mlp_weights(seed):
    random = np.random.default_rng(seed)
    return {f"w{at}": random.normal(0, 0.25 + at // 2 / 4, (32, n)) for at, n in enumerate((32, 32, 5))}


def samples(seed, count=192, shape=(3, 8, 8)):
    return np.random.default_rng(seed + 1000).standard_normal((count, *shape), np.float32)


def save(model, path, **options):
    onnx.save(model, path, **options)
    return path


def quantize(source, x, *, name="int8.onnx", **options):
    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    feeds = iter([{onnx.load(source).graph.input[0].name: x}])
    usual = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(source, source.with_name(name), Reader(), **usual | options)
    finally:
        logging.disable(logging.NOTSET)
    return source.with_name(name)


def change(path, **factors):
    """Multiplies the scales of those tensors, or adds to their zero points."""
    model = onnx.load(path)
    for tensor in (each for each in model.graph.initializer if each.name in factors):
        values, by = numpy_helper.to_array(tensor), factors.pop(tensor.name)
        changed = values * by if values.dtype.kind == "f" else values + by
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(changed, values.dtype), tensor.name))
    assert not factors
    return save(model, path)


def uneven(weights):
    """The same function, with one channel of the depthwise weights 300 times the others."""
    weights["w0"][0] /= 300
    weights["b0"][0] /= 300
    weights["w1"][0] *= 300
    return weights


def half(source, **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return save(convert_float_to_float16(onnx.load(source), **options), source.with_name("half.onnx"))


def anonymous(path):
    """Gives every inner tensor and every node another name."""
    model = onnx.load(path)
    graph, names = model.graph, {"": ""}
    names |= {port.name: port.name for port in (*graph.input, *graph.output)}
    for tensor in graph.initializer:
        tensor.name = names.setdefault(tensor.name, f"t{len(names)}")
    for at, node in enumerate(graph.node):
        node.name = f"n{at}"
        for ends in (node.input, node.output):
            ends[:] = [names.setdefault(name, f"t{len(names)}") for name in ends]
    graph.ClearField("value_info")
    return save(model, path)
