"""Flash attention on a GPU. `flash.py` is the place to start."""
