"""onnxruntime sessions, state buffers and state files. Nothing here imports torch or onnx."""
