"""From torch modules to ONNX, and from a metric to a model that measures itself."""
