"""The ways to make IR: the graph DSL, the kernel language and importers."""
