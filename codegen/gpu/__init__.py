"""Code for NVIDIA GPUs: PTX for each grid, and host code that launches it."""
