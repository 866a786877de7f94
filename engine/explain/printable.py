"""Showing a model's names safely. It imports nothing, so that running a cached model can use it."""


def printable(text: str) -> str:
    """Spell out the characters with which a name could move the cursor, or hide or reorder what follows it."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
