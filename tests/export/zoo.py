"""Small models that break naive attaching, one for each way in which real ones do."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def build(text, weights=None, *, opset=17, ir=8, metadata=None, listed=False):
    """From ONNX's text syntax. A weight given as a shape is random; `listed` makes them inputs too."""
    model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["" : {opset}]> model {text}')
    random = np.random.default_rng(1)
    for name, value in (weights or {}).items():
        array = (
            random.normal(size=value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
        )
        tensor = numpy_helper.from_array(array, name)
        model.graph.initializer.append(tensor)
        if listed:
            model.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, array.shape))
    helper.set_model_props(model, metadata or {})
    return model


def save(model, folder, name="model.onnx", **options):
    path = Path(folder) / name
    onnx.save(model, path, **options)
    return path


def linear(*, last="Identity", classes=5, **options):
    text = f"(float[N, 8] x) => (float[N, {classes}] y) {{ z = Gemm(x, weight, bias)  y = {last}(z) }}"
    return build(text, {"weight": (8, classes), "bias": (classes,)}, **options)


def convnet(**options):
    """Conv and BatchNormalization fuse, with other bits, only while their weights count as constants."""
    text = """(float[N, 3, 16, 16] x) => (float[N, 5] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, kernel)
        n = BatchNormalization(c, gamma, beta, mean, variance)
        r = Relu(n)
        p = GlobalMaxPool(r)
        f = Flatten(p)
        z = Gemm(f, dense, bias)
        y = Softmax(z)
    }"""
    weights = {"kernel": (16, 3, 3, 3), "gamma": (16,), "beta": (16,), "mean": (16,), "dense": (16, 5)}
    weights |= {"bias": np.zeros(5, np.float32), "variance": np.linspace(20, 90, 16, dtype=np.float32)}
    return build(text, weights, **options)


def fixed_batch():
    text = "(float[1, 2, 4] x) => (float[1, 5] y) { f = Reshape(x, flat)  y = MatMul(f, dense) }"
    return build(text, {"flat": np.array([1, 8]), "dense": (8, 5)})


def stale_batch():
    return build("(float[N, 8] x) => (float[1, 5] y) { y = MatMul(x, dense) }", {"dense": (8, 5)})


def segmenter(*, channels=4, tail="y = Identity(z)", output="float[N, 4, H, W]", size="H, W", **options):
    text = f"(float[N, 3, {size}] x) => ({output} y) {{ z = Conv(x, kernel)  {tail} }}"
    return build(text, {"kernel": (channels, 3, 1, 1)}, **options)


def half(*, opset=17, ir=8):
    """Scores as [1, C, 1, 1] float16, as the ONNX model zoo's SqueezeNet has them."""
    text = """(float16[1, 3, 8, 8] x) => (float16[1, 1000, 1, 1] y) {
        c = Conv(x, kernel)  p = GlobalAveragePool(c)  y = Relu(p)
    }"""
    kernel = np.random.default_rng(2).normal(size=(1000, 3, 1, 1)).astype(np.float16)
    return build(text, {"kernel": kernel}, opset=opset, ir=ir)


def half_softmax(*, opset=12):
    """Conversion past opset 12 wraps Softmax in reshapes, which moves where float16 is rounded."""
    text = """(float16[N, 3, 8, 8] x) => (float16[N, 6, 1, 1] y) {
        c = Conv(x, kernel)  r = Relu(c)  y = Softmax(r)
    }"""
    kernel = np.random.default_rng(2).normal(size=(6, 3, 8, 8)).astype(np.float16)
    return build(text, {"kernel": kernel / 4}, opset=opset, ir=7)


def quantized_output(*, last="Softmax", scale=1 / 256, zero_point=0, classes=5, **options):
    text = f"""(float[N, 8] x) => (uint8[N, {classes}] y) {{
        z = MatMul(x, dense)  p = {last}(z)  y = QuantizeLinear(p, scale, zero)
    }}"""
    weights = {"dense": (8, classes), "scale": np.float32(scale), "zero": np.uint8(zero_point)}
    return build(text, weights, **options)


def quantized_ir3():
    """The quantizer adds initializers that IR 3 would need listed as inputs, and leaves the IR version."""
    text = """(float[N, 8] x) => (float[N, 5] y) {
        q = QuantizeLinear(x, scale, middle)
        z = QLinearMatMul(q, scale, middle, dense, scale, middle, wide, middle)
        y = DequantizeLinear(z, wide, middle)
    }"""
    dense = np.random.default_rng(3).integers(64, 192, (8, 5), np.uint8)
    weights = {"dense": dense, "scale": np.float32(0.03), "wide": np.float32(0.1), "middle": np.uint8(128)}
    return build(text, weights, opset=10, ir=3)


def quantize(source, target, feeds):
    """A QDQ model from onnxruntime's own quantizer."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(remaining, None)

    remaining = iter(feeds)
    quantization.quantize_static(source, target, Reader(), quant_format=quantization.QuantFormat.QDQ)
    return target


def argmax(*, keepdims=0, **options):
    text = f"""(float[N, 8] x) => (int64[N{", 1" * keepdims}] label) {{
        z = MatMul(x, dense)  label = ArgMax<axis = 1, keepdims = {keepdims}>(z)
    }}"""
    return build(text, {"dense": (8, 5)}, **options)


def two_heads():
    text = """(float[N, 8] x) => (float[N, 5] kind, float[N, 3] colour) {
        kind = MatMul(x, a)  colour = MatMul(x, b)
    }"""
    return build(text, {"a": (8, 5), "b": (8, 3)})


def clashing_names():
    """Its inner tensors, its weights and its nodes use the contract's names."""
    text = """(float[N, 8] label) => (float[N, 5] preds) {
        [target] target = MatMul(label, weight)
        [preds] MulticlassAccuracy = Neg(target)
        yes = Constant<value = bool {1}>()
        preds = If(yes) <
            then_branch = a () => (float[N, 5] accuracy) { accuracy = Neg(MulticlassAccuracy) },
            else_branch = b () => (float[N, 5] other) { other = Identity(target) }
        >
    }"""
    return build(text, {"weight": (8, 5)})


def text_classifier():
    text = """(int64[N, tokens] input_ids, int64[N, tokens] attention_mask) => (float[N, 2] logits) {
        vectors = Gather(embeddings, input_ids)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, last)
        kept = Mul(vectors, column)
        pooled = ReduceSum<keepdims = 0>(kept, second)
        hidden = Tanh(pooled)
        logits = Gemm(hidden, dense, bias)
    }"""
    weights = {"embeddings": (100, 16), "dense": (16, 2), "bias": (2,)}
    weights |= {"last": np.array([2]), "second": np.array([1])}
    return build(text, weights, opset=14, ir=7, metadata={"id2label": '{"0": "NEGATIVE", "1": "POSITIVE"}'})


def scikit_learn(estimator, labels=("setosa", "versicolor", "virginica"), **options):
    """The export, the iris measurements and their class indices. `estimator` is left fitted."""
    from skl2onnx import to_onnx
    from sklearn.datasets import load_iris

    x, y = load_iris(return_X_y=True)
    x, y = x[:, :2].astype(np.float32), y % len(labels)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return to_onnx(estimator.fit(x, np.array(labels)[y]), x, **options), x, y
