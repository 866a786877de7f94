"""Named weights, mapped from safetensors and GGUF files. `loading.py` is the way in."""
