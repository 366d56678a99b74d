"""Trains and quantizes the demo's classifier, and writes the files of graphmetrics/demo.

    apt-get install dataset-fashion-mnist
    python export/train_demo.py

The network is a small depthwise-separable CNN that takes pixels from 0 to 255. Its int8 form is onnxruntime's
static quantization with that tool's defaults: one scale a tensor, and ranges from minimum to maximum.
How much that hurts depends on the learning rate, which was chosen to leave the demo some damage to find.
"""

import argparse
import gzip
import os
import tempfile
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from torch import nn

CLASSES = [
    "T-shirt",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
TEST_IMAGES = 1000
CALIBRATION_IMAGES = 256
BATCH = 64


def read_split(folder: Path, split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    def read(name: str, header: int) -> NDArray[np.uint8]:
        return np.frombuffer(
            gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())[header:], np.uint8
        )

    return read("images-idx3", 16).reshape(-1, 1, 28, 28).copy(), read("labels-idx1", 8).copy()


def convolution(inputs: int, outputs: int, size: int, *, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


def separable(inputs: int, outputs: int, *, stride: int) -> nn.Module:
    return nn.Sequential(
        convolution(inputs, inputs, 3, stride=stride, groups=inputs), convolution(inputs, outputs, 1)
    )


def train(images: NDArray[np.uint8], labels: NDArray[np.uint8], epochs: int) -> nn.Module:
    # The batch norm after the first convolution absorbs the pixels' range, so the model needs no scaling.
    model = nn.Sequential(
        convolution(1, 16, 3, stride=2),
        separable(16, 32, stride=1),
        separable(32, 64, stride=2),
        separable(64, 64, stride=1),
        separable(64, 128, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, len(CLASSES)),
    ).to(memory_format=torch.channels_last)
    x, y = torch.from_numpy(images), torch.from_numpy(labels).long()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=epochs * -(-len(x) // BATCH))
    for epoch in range(epochs):
        for rows in torch.randperm(len(x)).split(BATCH):
            loss = nn.functional.cross_entropy(model(x[rows].float()), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f} on its last batch")
    return model.eval().to(memory_format=torch.contiguous_format)


def export(model: nn.Module) -> onnx.ModelProto:
    program = torch.onnx.export(
        model,
        (torch.zeros(2, 1, 28, 28),),
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        opset_version=18,
        verbose=False,
    )
    ClearMetadataAndDocStringPass()(program.model)
    proto = program.model_proto
    proto.ir_version = 8  # the newest that old onnxruntime releases load
    onnx.helper.set_model_props(proto, {"names": repr(dict(enumerate(CLASSES)))})
    return proto


class Calibration(CalibrationDataReader):
    def __init__(self, images: NDArray[np.uint8]) -> None:
        self.feeds = iter([{"pixels": images.astype(np.float32)}])

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self.feeds, None)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the demo's classifier.")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "graphmetrics" / "demo")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--images", type=int, help="train on this many images only")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)

    images, labels = read_split(options.data, "train")
    proto = export(train(images[: options.images], labels[: options.images], options.epochs))
    options.out.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, options.out / "model.onnx")
    with tempfile.TemporaryDirectory() as scratch:
        # The quantizer leaves files beside its input.
        onnx.save(proto, source := Path(scratch, "model.onnx"))
        calibration = Calibration(images[:CALIBRATION_IMAGES])
        quantize_static(source, options.out / "model.int8.onnx", calibration)

    images, labels = read_split(options.data, "t10k")
    np.savez_compressed(options.out / "data.npz", x=images[:TEST_IMAGES], y=labels[:TEST_IMAGES])
    (options.out / "classes.txt").write_text("\n".join(CLASSES) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
