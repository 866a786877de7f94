"""ONNX's node tests, run through `fusile.onnx_backend`. `make conformance` runs them all."""
