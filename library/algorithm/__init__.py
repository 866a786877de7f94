"""Scaffolds that kernels are built on."""
