"""The three dialects and the mathematics under them."""
