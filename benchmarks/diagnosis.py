"""The time and memory of `graphmetrics diagnose`, from process start, on 250 quantized tensors."""

import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from benchmarks.timing import CORES, duration, heading, row

BLOCKS, WIDTH, SIDE = 49, 64, 112
# VmHWM, unlike ru_maxrss, does not start from the parent's size.
_RUN = """
import json, sys, time, graphmetrics as gm
layers = gm.diagnose(*sys.argv[1:], scale="1/255").layers
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([len(layers), layers[0]["tensor"], time.process_time(), int(peak) // 1024]))
"""


def network(rng):
    """Residual blocks of a depthwise and a pointwise convolution, on maps of 28 x 28."""
    nodes, weights = [], []

    def add(operator, *inputs, shape=None, gain=1.0, **options):
        name = f"{operator}{len(nodes)}"
        if shape:
            values = rng.normal(0, gain / np.prod(shape[1:]) ** 0.5, shape).astype("f4")
            weights.append(numpy_helper.from_array(values, f"{name}.weight"))
        nodes.append(
            helper.make_node(operator, [*inputs, *[f"{name}.weight"] * bool(shape)], [name], **options)
        )
        return name

    x = add("Conv", "x", shape=(WIDTH, 3, 4, 4), strides=[4, 4])
    for _ in range(BLOCKS):
        y = add("Relu", add("Conv", x, shape=(WIDTH, 1, 3, 3), group=WIDTH, pads=[1] * 4))
        x = add("Add", x, add("Conv", y, shape=(WIDTH, WIDTH, 1, 1), gain=0.2))
    scores = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), shape=(100, WIDTH), gain=3, transB=1)
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in (("x", (3, SIDE, SIDE)), (scores, (100,)))
    ]
    graph = helper.make_graph(nodes, "blocks", *ports, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main(seed, only):
    rng, faulty = np.random.default_rng(seed), "Add60"
    images = rng.integers(0, 256, (2000, 3, SIDE, SIDE), np.uint8)

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": images[:8].astype("f4") / 255}])

        def get_next(self):
            return next(self.feeds, None)

    heading(f"diagnose, on {CORES} cores", "samples", "tensors", "time", "processor time", "memory")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("float.onnx", "int8.onnx", "data.npz")]
        onnx.save(network(rng), files[0])
        logging.disable(logging.WARNING)
        fault = {"TensorQuantOverrides": {faulty: [{"rmin": np.float32(-500), "rmax": np.float32(500)}]}}
        quantization.quantize_static(*files[:2], Reader(), per_channel=True, extra_options=fault)
        for count in (200, 2000):
            np.savez(files[2], x=images[:count])
            began = time.perf_counter()
            printed = subprocess.run(
                [sys.executable, "-c", _RUN, *files], capture_output=True, check=True
            ).stdout
            tensors, worst, processor, peak = json.loads(printed)
            assert worst == faulty
            row(
                f"{count:,}",
                tensors,
                duration(time.perf_counter() - began),
                duration(processor),
                f"{peak} MiB",
            )
