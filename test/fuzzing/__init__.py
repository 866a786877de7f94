"""Mutated IR text and ONNX files must end in a result or a `FusileError`. `python -m fuzzing` runs any number."""
