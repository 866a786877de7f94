"""What `fusile.onnx_backend` offers."""
