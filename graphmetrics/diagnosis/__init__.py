"""Finds the tensors whose quantization cost a model its accuracy, and repairs them."""
