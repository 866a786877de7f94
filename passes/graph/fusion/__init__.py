"""Which graph ops share a kernel."""
