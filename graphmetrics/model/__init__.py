"""What an `.onnx` file says about itself, for `attach`, `inspect` and `eval`. Nothing here imports `onnx`."""

from graphmetrics.model.file import Model, Port, Shape, format_shape, read_model

__all__ = ["Model", "Port", "Shape", "format_shape", "read_model"]
