"""ONNX in, ONNX out: rewrites that keep the answer, and the check that they did."""
