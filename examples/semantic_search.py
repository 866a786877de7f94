"""Rank sentences against a query with all-MiniLM-L6-v2. The first run downloads the model (90 MB).

pip install ".[examples]"
python examples/semantic_search.py "How do I make bread rise?" [--sentences FILE]
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fusile import FusileError, InferenceSession, Model

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
except ImportError as missing:
    sys.exit(f'This example needs {missing.name}. In the checkout, run: pip install ".[examples]"')

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LONGEST = 512
BATCH = 32
SENTENCES = [
    "Let the dough rest somewhere warm until the yeast has doubled its size.",
    "Young dogs need several small meals a day, with plenty of protein.",
    "The central bank raised interest rates to slow inflation.",
    "A compiler translates source code into instructions that a processor can run.",
    "The night train to Vienna leaves from platform nine.",
    "Tomato plants want full sun and deep, regular watering.",
    "She scored twice in the second half to win the final.",
    "Jupiter's largest moon is bigger than the planet Mercury.",
]


def load_tokenizer() -> Callable[[str], list[int]]:
    """Without the file's own padding and truncation. Version 1 of `tokenizers` compiles a tokenizer before use."""
    settings = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text("utf-8"))
    tokenizer = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": None}))
    ready = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def tokenize(text: str) -> list[int]:
        *start, end_marker = map(int, ready.encode(text).ids)
        return [*start[: LONGEST - 1], end_marker]

    return tokenize


def embed(model: Model, tokenize: Callable[[str], list[int]], texts: list[str]) -> np.ndarray:
    """One unit vector for each text: the mean over its tokens."""
    rows = [tokenize(text) for text in texts]
    length = max(map(len, rows))
    ids = np.array([row + [0] * (length - len(row)) for row in rows])
    mask = np.array([[1] * len(row) + [0] * (length - len(row)) for row in rows])
    (tokens,) = model.execute({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    pooled = (tokens.to_numpy() * mask[..., None]).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def search(query: str, sentences: list[str]) -> None:
    tokenize = load_tokenizer()
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")

    start = time.perf_counter()
    model = InferenceSession().load(path)  # One compilation serves every batch and length.
    print(f"Compiled to {len(model.kernels)} kernel launches in {time.perf_counter() - start:.1f} s", file=sys.stderr)

    batches = [sentences[first : first + BATCH] for first in range(0, len(sentences), BATCH)]
    scores = np.concatenate([embed(model, tokenize, batch) for batch in batches]) @ embed(model, tokenize, [query])[0]
    for number in np.argsort(-scores)[:10]:
        print(f"{scores[number]:6.3f}  {sentences[number]}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences against a query.")
    parser.add_argument("query", nargs="?", default="How do I make bread rise?")
    parser.add_argument("--sentences", metavar="FILE", type=Path, help="a UTF-8 text file with one sentence a line")
    arguments = parser.parse_args()
    try:
        lines = arguments.sentences.read_text("utf-8-sig").splitlines() if arguments.sentences else SENTENCES
        sentences = [line.strip() for line in lines if line.strip()]
        if not sentences:
            sys.exit(f"error: {arguments.sentences} has no sentences")
        search(arguments.query, sentences)
    except (FusileError, OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
