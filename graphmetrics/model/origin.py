"""What an output's values are, read off the operators that made them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmetrics.model.file import Model, Node, Shape

# These keep the kind of their first input: a probability stays one, and so does a logit or an index.
_IN_PLACE = {"Identity", "Cast", "CastLike", "Dropout", "QuantizeLinear", "DequantizeLinear", "ZipMap"}
_RESAMPLING = {"Resize", "Upsample", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"}
_RESHAPING = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "ReduceMean", "DepthToSpace"}
_SELECTING = {"Slice", "Gather", "Split", "ArrayFeatureExtractor"}
_LINEAR = {"Gemm", "MatMul", "Conv", "ConvTranspose", "BatchNormalization", "FusedGemm", "FusedMatMul"}
_INTEGER_LINEAR = {
    "MatMulInteger",
    "ConvInteger",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "DynamicQuantizeMatMul",
}
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Sigmoid", "HardSigmoid", "Relu", "LeakyRelu", "Tanh", "Clip"}
_MOST_AFTER_LAYER = 4
_DECISIONS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_CLASSIFIERS = {"LinearClassifier", "TreeEnsembleClassifier", "SVMClassifier"}
# Where an operator that writes quantized values takes their scale; the zero point follows it.
_SCALE_AT = {
    "QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QLinearAdd": 6, "QLinearMul": 6, "QGemm": 7,
    "QLinearSoftmax": 3, "QLinearSigmoid": 3, "QLinearGlobalAveragePool": 3, "QLinearAveragePool": 3,
    "QLinearConcat": 0,
}  # fmt: skip


@dataclass
class Origin:
    """The last operator that computes anything, and the ones between it and the output, last first."""

    node: Node | None
    tensor: str
    passed: list[Node] = field(default_factory=list)

    @property
    def op(self) -> str:
        return "" if self.node is None else _plain(self.node.op)

    def __str__(self) -> str:
        if self.node is None:
            return "no operator computes it"
        passed = dict.fromkeys(node.op for node in reversed(self.passed) if node.op != "Identity")
        return f"the last operator is {self.node.op}" + (f" (then {', '.join(passed)})" if passed else "")

    @property
    def selects(self) -> bool:
        return any(node.op in _SELECTING for node in self.passed)

    @property
    def decides(self) -> bool:
        return self.op in _DECISIONS

    @property
    def is_index(self) -> bool:
        if self.node is None:
            return False
        if self.op in _CLASSIFIERS:
            return self.tensor == self.node.outputs[0]
        return self.op in ("ArgMax", "ArgMin") or (self.op == "TopK" and self.tensor == self.node.outputs[1])


def trace(model: Model, tensor: str) -> Origin:
    passed: list[Node] = []
    through = _IN_PLACE | _RESAMPLING | _RESHAPING | _SELECTING | {"Transpose"}
    node = model.source(tensor)
    while node is not None and _plain(node.op) in through and node.inputs and node not in passed:
        passed.append(node)
        tensor = node.inputs[0]
        node = model.source(tensor)
    return Origin(node, tensor, passed)


def kind_of_scores(model: Model, origin: Origin) -> str:
    """Whether they are "probabilities" or "logits"; "auto" where the operator does not tell."""
    node = origin.node
    if node is None:
        return "auto"
    if origin.op in ("Softmax", "Sigmoid", "HardSigmoid") or origin.decides:
        return "probabilities"
    if origin.op in _CLASSIFIERS and node.text("post_transform").startswith(("LOGISTIC", "SOFTMAX")):
        return "probabilities"
    if origin.op == "LinearClassifier" and node.text("post_transform") in ("", "NONE"):
        return "logits"
    if origin.op == "SVMClassifier" and node.attribute("prob_a"):
        return "probabilities"
    if origin.op == "Normalizer" and node.text("norm") == "L1":
        return "probabilities"
    # One channel cut from log-probabilities is not a logit, though a whole row of them is.
    if origin.op == "LogSoftmax" and not origin.selects:
        return "logits"
    return "logits" if _is_linear(model, origin) else "auto"


def softmax_axis(model: Model, origin: Origin, rank: int) -> int | None:
    """The output's axis along which a final softmax runs, if only transposes lie between."""
    if origin.node is None or origin.op not in ("Softmax", "LogSoftmax"):
        return None
    modern = (model.opset or 0) >= 13
    axis = origin.node.integer("axis", -1 if modern else 1) % rank
    # Before opset 13, Softmax ran over all the axes from `axis` on.
    if not modern and axis != rank - 1:
        return None
    return _followed(axis, rank, origin.passed, lambda node: node.op in _IN_PLACE | _RESAMPLING) or None


def _followed(axis: int, rank: int, passed: list[Node], keeps: Callable[[Node], bool]) -> int | None:
    """Where an axis lies after those nodes, if each is a transpose or `keeps` the axes in their places."""
    for node in reversed(passed):
        if node.op == "Transpose":
            order = node.integers("perm") or list(reversed(range(rank)))
            if len(order) != rank:
                return None
            axis = order.index(axis)
        elif not keeps(node):
            return None
    return axis


def layer_axis(model: Model, origin: Origin, shape: Shape) -> tuple[int, str] | None:
    """The output's axis on which the last linear layer put its outputs, and that layer's operator."""
    passed, node = list(origin.passed), origin.node
    for _ in range(_MOST_AFTER_LAYER):
        if node is None or _plain(node.op) not in _ELEMENTWISE:
            break
        # The other operand is a bias or a scale, or else a branch of the same shape.
        behind = [trace(model, name) for name in node.inputs if name]
        inner = next((each for each in behind if each.op not in ("", "Constant")), behind[0])
        passed, node = [*passed, *inner.passed], inner.node
    if node is None or _plain(node.op) not in _LINEAR | _INTEGER_LINEAR:
        return None
    rank = len(shape)
    axis = 1
    if "MatMul" in node.op or "Gemm" in node.op:
        # x @ W has its outputs last, and W @ x before that. A product of two activations tells nothing.
        operands = node.inputs[0], node.inputs[3 if node.op in ("QLinearMatMul", "QGemm") else 1]
        first, second = (_is_matrix_of_weights(model, name) for name in operands)
        if first == second:
            return None
        axis = rank - 1 - first
    # Exporters flatten a sequence for Gemm, and fold the result back.
    folds = node.op == "Gemm" and rank and shape[-1] in model.sizes(node.inputs[1])
    keeping = _IN_PLACE | _RESAMPLING | ({"Reshape"} if folds else set())
    found = _followed(axis, rank, passed, lambda later: _plain(later.op) in keeping)
    return (found, node.op) if found and found > 0 else None


def _is_matrix_of_weights(model: Model, tensor: str) -> bool:
    """Whether it is more than a vector, and no input's values reach it."""
    inputs, seen, left = {port.name for port in model.inputs}, set[str](), [tensor]
    while left and left[-1] not in inputs:
        if (name := left.pop()) not in seen and (node := model.source(name)) and node.op != "Shape":
            left += filter(None, node.inputs)
        seen.add(name)
    return not left and len(model.sizes(tensor)) != 1


def quantization(model: Model, origin: Origin, rank: int) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The scale and zero point of an integer output, as float32 that broadcasts against it."""
    chain = [*origin.passed, *filter(None, [origin.node])]
    for at, node in enumerate(chain):
        if node.op == "DequantizeLinear":
            return None
        if node.op == "DynamicQuantizeLinear":
            raise ValueError("its scale changes with every batch; export the model with a float output")
        if node.op not in _SCALE_AT:
            continue
        scale_name, zero_name = [*node.inputs[_SCALE_AT[node.op] :], "", ""][:2]
        if not scale_name:
            return None
        scale = model.constant(scale_name)
        zero = model.constant(zero_name) if zero_name else np.zeros(())
        if scale is None or zero is None:
            raise ValueError("its scale is not a constant; export the model with a float output")
        shape = [1] * rank if scale.size > 1 else []
        if shape:
            if scale.ndim > 1 or any(later.op not in _IN_PLACE for later in chain[:at]):
                raise ValueError(
                    "its scale varies by block or moved axis; export the model with a float output"
                )
            shape[node.integer("axis", 1)] = -1
        return scale.astype(np.float32).reshape(shape), zero.astype(np.float32).reshape(shape)
    return None


def class_labels(model: Model, origin: Origin) -> tuple[list[int] | list[str], str] | None:
    """The labels that ZipMap or a scikit-learn classifier gives its columns, and that operator."""
    nodes = [*origin.passed, origin.node]
    if origin.node is not None and origin.op == "Normalizer":
        nodes.append(trace(model, origin.node.inputs[0]).node)
    for node in filter(None, nodes):
        labels = (
            node.texts("classlabels_strings")
            or node.integers("classlabels_int64s")
            or node.integers("classlabels_ints")
        )
        if labels:
            return labels, node.op
    return None


def _is_linear(model: Model, origin: Origin, depth: int = 3) -> bool:
    """A linear layer, perhaps with its bias or its scale as nodes of their own."""
    if origin.op in _LINEAR | _INTEGER_LINEAR:
        return True
    if origin.node is None or origin.op not in ("Add", "Mul") or depth == 0:
        return False
    terms = [trace(model, name) for name in origin.node.inputs if name]
    if origin.op == "Mul":
        # Any other product may be a gate, or a rescaling into [0, 1].
        return any(term.op in _INTEGER_LINEAR for term in terms)
    return any(_is_linear(model, term, depth - 1) for term in terms)


def _plain(op: str) -> str:
    return "Gemm" if op == "QGemm" else op.removeprefix("QLinear")
