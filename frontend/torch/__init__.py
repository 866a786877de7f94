"""Importing PyTorch programs. Each ATen operator is one function over the graph DSL.

PyTorch is optional, so `files` does not import it until it has a program to read.
"""
