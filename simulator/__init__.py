"""Executes PTX on the CPU, with checks."""
