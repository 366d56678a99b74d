"""Link the `npu` profile's steps, and freeze the result: vendors' tools do not follow computed shapes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphmetrics.graphs.link import CONTROL_FLOW, Fragment, Graph, Operand, Shape, Value

Evaluate = Callable[[bytes, dict[str, NDArray[Any]]], Sequence[NDArray[Any]]]

_NPU_STEPS = {path.stem for path in (Path(__file__).parent / "npu").glob("*.onnx")}
_SEGMENT_SUMS = {"CountClasses", "CountPairs", "SegmentSum"}
_FP16_END = np.float32(65504)


class NpuGraph(Graph):
    """Takes each step from `npu/` if it is there. With `scatters`, segment sums stay ScatterElements."""

    buckets_any_edges = True

    def __init__(self, *, scatters: bool = False) -> None:
        super().__init__()
        self._swapped = _NPU_STEPS - _SEGMENT_SUMS if scatters else _NPU_STEPS
        self._zeros: dict[str, NDArray[Any]] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        self._zeros[name] = np.zeros(np.array(shape, int), dtype)
        return super().input(name, dtype, shape)

    def steps(self, step: str | Fragment, *arguments: Operand) -> dict[str, Value]:
        return super().steps(f"npu/{step}" if step in self._swapped else step, *arguments)

    def frozen(self, outputs: Mapping[str, Value], evaluate: Evaluate) -> tuple[Graph, dict[str, Value]]:
        """The same graph with constants for all that the inputs' values do not affect, and less idle nodes.

        `evaluate` runs a model on the CPU. Float constants are clipped to the range of fp16.
        """
        nodes = dict(self._nodes)
        if any(operator in CONTROL_FLOW for operator, _, _ in nodes):
            raise ValueError("the npu profile has fixed shapes, so it cannot hold a branch or a loop")
        constants, shapes = self._evaluated(evaluate)
        graph = Graph()
        graph._inputs = self._inputs
        new = {name: Value(name, zeros.dtype) for name, zeros in self._zeros.items()}
        for name, array in constants.items():
            new[name] = graph.value(array.clip(-_FP16_END, _FP16_END) if array.dtype == np.float32 else array)
        made_from: dict[tuple[str, Value], Value] = {}
        for (operator, inputs, attributes), results in nodes.items():
            first = results[0]
            if first.name in constants:
                continue
            if operator == "Concat":
                inputs = tuple(name for name in inputs if 0 not in shapes[name])
            shape, source = shapes[first.name], new[inputs[0]]
            reshapes = operator in ("Reshape", "Squeeze", "Unsqueeze")
            if (reshapes or operator in ("Concat", "Expand", "Slice")) and shape == shapes[inputs[0]]:
                new[first.name] = source
            elif reshapes:
                source = made_from.get(("Reshape", source), source)
                new[first.name] = graph.reshape(source, *shape)
                made_from["Reshape", new[first.name]] = source
            elif operator == "Not" and ("Not", source) in made_from:
                new[first.name] = made_from["Not", source]
            else:
                operands = [new[name] if name else Value("", first.dtype) for name in inputs]
                added = graph._add(operator, operands, attributes, len(results))
                new.update(zip((value.name for value in results), added, strict=True))
                made_from[operator, added[0]] = source
        return graph, {name: new[value.name] for name, value in outputs.items()}

    def _evaluated(self, evaluate: Evaluate) -> tuple[dict[str, NDArray[Any]], dict[str, tuple[int, ...]]]:
        """The value of every constant tensor, and the shape of every tensor."""
        fixed = {value.name: value for value in self._constants.values()}
        varying: list[Value] = []
        for (operator, inputs, _), results in self._nodes.items():
            if operator == "Shape" or all(name in fixed for name in inputs if name):
                fixed |= {value.name: value for value in results}
            else:
                varying += results
        asked = [*fixed.values(), *(self._add("Shape", [value], ())[0] for value in varying)]
        arrays = evaluate(self.serialize({f"asked{n}": value for n, value in enumerate(asked)}), self._zeros)
        constants = dict(zip(fixed, arrays, strict=False))
        shapes = {name: array.shape for name, array in (constants | self._zeros).items()}
        shapes |= {
            v.name: tuple(dims.tolist()) for v, dims in zip(varying, arrays[len(fixed) :], strict=True)
        }
        return constants, shapes
