"""What an `.onnx` file says about itself, for `attach`, `inspect` and `eval`. Nothing here imports `onnx`."""

from graphmetrics.model.file import Model, Port, Shape, format_shape, read_model
from graphmetrics.model.head import Head, UnscorableError, read_head

__all__ = ["Head", "Model", "Port", "Shape", "UnscorableError", "format_shape", "read_head", "read_model"]
