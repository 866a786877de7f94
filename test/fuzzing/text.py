"""Mutations of text and of bytes."""

import re

_TOKEN = re.compile(r'"[^"\n]*"|[%!#@^]?[A-Za-z_][\w.]*|%\d+|\d+(?:\.\d+)?(?:e[-+]?\d+)?|->|=>|\s+|.')
NUMBERS = [0, 1, 2, 3, 4, 5, 7, 9, 64, 1000, 10**5, 2**31 - 1, 2**32, 2**62, 2**63 - 1, -1, -2, -5, -(2**31), -(2**63)]
_ODD = ["", "1e999", "nan", "1.5", "9" * 30, "none", '""', '"\\FF"', '"{}%s"', "[]", "[[1]]", "n", "lane", "d7", "é"]
# How likely a token is to change. Keywords and punctuation seldom get past the parser.
_WEIGHTS = {r"\d|d\d|n\Z": 10, r'["%]': 4, r"\w+\.|true|false|u?i\d|f\d": 2, r"\w": 0.3, r"\S": 0.05, "": 0.01}
_ARITHMETIC = ["({} + {})", "({} - {})", "({} * {})", "({} mod {})", "({} floordiv {})", "min({}, {})", "max({}, {})"]


def _kind(token):
    """Tokens of one kind can stand for each other, so that more mutants get past the parser."""
    if re.fullmatch(r"u?i\d+|b?f\d+|float\d*|u?int\d+|double|bool", token):
        return "dtype"
    if token[0].isalpha():
        return "op" if "." in token else "word"
    return "number" if token[0].isdigit() else token[0]


def mutate_text(text, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        text = rng.choice([_mutate_token] * 5 + [_mutate_everywhere] * 3 + [_mutate_line])(text, rng) or "\n"
    return text


def _replacement(token, tokens, rng):
    if token.isdigit() and rng.random() < 0.7:
        return str(rng.choice(NUMBERS))
    if re.fullmatch(r"\d+|d\d|n", token) and rng.random() < 0.7:
        return rng.choice(_ARITHMETIC).format(token, rng.choice([*NUMBERS, token, "n"]))
    alike = sorted({other for other in tokens if _kind(other) == _kind(token)})
    if _kind(token) == "dtype":
        alike += ["i1", "ui8", "i64", "f16", "bf16", "f64", "i7", "index"]
    nested = rng.choice(["(", "[", "{", "-", "min("]) * 3000 + token
    return rng.choice(alike if rng.random() < 0.75 else [*_ODD, *rng.choices(tokens, k=8), token * 2, nested])


def _mutate_token(text, rng):
    tokens = _TOKEN.findall(text)
    weights = [next(weight for pattern, weight in _WEIGHTS.items() if re.match(pattern, token)) for token in tokens]
    (place,) = rng.choices(range(len(tokens)), weights)
    tokens[place] = _replacement(tokens[place], tokens, rng)
    return "".join(tokens)


def _mutate_everywhere(text, rng):
    """A size or a type that changes throughout leaves the IR consistent."""
    tokens = _TOKEN.findall(text)
    old = rng.choice([x for x in tokens if x.isdigit() or _kind(x) == "dtype" or x == "n"] or tokens)
    new = _replacement(old, tokens, rng)
    return "".join(new if token == old else token for token in tokens) if len(new) < 100 else text


def _mutate_line(text, rng):
    lines = text.splitlines(keepends=True)
    line = rng.randrange(len(lines))
    if rng.random() < 0.7:
        lines.insert(rng.randrange(len(lines)), lines[line])
    if rng.random() < 0.7:
        del lines[line]
    return "".join(lines)


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        place = rng.randrange(len(content))
        flipped = bytes([content[place] ^ 1 << rng.randrange(8)])
        start = rng.randrange(len(content))
        content[place : place + 1] = rng.choice([flipped] * 6 + [b"\xff", b"\0", b"", content[start : start + 12]])
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.03 else content)
