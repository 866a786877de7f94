"""Measuring: benchmarks, profiles, and the peaks that they are held against."""
