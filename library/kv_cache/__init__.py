"""Caches of keys and values, contiguous and paged, which are updated in place."""
