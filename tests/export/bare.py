"""A host that knows only the contract, numpy and onnxruntime.

As a script, `bare.py GRAPH.onnx...` runs each graph over GRAPH.npz and saves its outputs as GRAPH.out.npz.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

DTYPES = {"tensor(int64)": np.int64, "tensor(double)": np.float64, "tensor(int32)": np.int32}


def open_graph(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def zero_state(session):
    inputs = session.get_inputs()
    return {x.name: np.zeros(x.shape, DTYPES[x.type]) for x in inputs if x.name.startswith("state.")}


def batches(arrays, session, size=7):
    fixed = [x.shape[0] for x in session.get_inputs() if x.name in arrays and isinstance(x.shape[0], int)]
    size = fixed[0] if fixed else size
    for start in range(0, len(next(iter(arrays.values()))), size):
        yield {name: array[start : start + size] for name, array in arrays.items()}


def run(path, arrays):
    """Every output by name, one mapping a batch."""
    session = open_graph(path)
    state, results = zero_state(session), []
    names = [output.name for output in session.get_outputs()]
    for feed in batches(arrays, session):
        state |= {name: np.ones(1, np.int64) for name in state if name.endswith(".summarize")}
        results.append(dict(zip(names, session.run(None, feed | state), strict=True)))
        state = {name: results[-1][f"next_{name}"] for name in state}
    return results


if __name__ == "__main__":
    for graph in map(Path, sys.argv[1:]):
        results = run(graph, dict(np.load(graph.with_suffix(".npz"))))
        last = {name: value for name, value in results[-1].items() if isinstance(value, np.ndarray)}
        np.savez(graph.with_suffix(".out.npz"), **last)
    assert "graphmetrics" not in sys.modules
