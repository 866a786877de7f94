"""The graph DSL."""
