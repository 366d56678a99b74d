"""A Fashion-MNIST classifier in float and int8, with the first 1,000 test images."""

from pathlib import Path

FOLDER = Path(__file__).parent
FILES = ("model.onnx", "model.int8.onnx", "data.npz", "classes.txt", "LICENSE.fashion-mnist")
