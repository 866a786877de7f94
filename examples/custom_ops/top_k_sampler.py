"""Sample each row's next token from its k likeliest. The shape function gives two outputs, one of them sized by k."""

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType, lang


def sampler_types(logits: TensorType, draws: TensorType, *, k: int, temperature: float) -> tuple[TensorType, ...]:
    batch, vocabulary = logits.shape
    if draws.shape != (batch,):
        raise ValueError(f"expected one draw for each row of {logits}, but got {draws}")
    if not isinstance(vocabulary, int) or not 1 <= k <= vocabulary or not temperature > 0:
        raise ValueError("expected a vocabulary of fixed size, k from 1 to that size, and a temperature above 0")
    return TensorType(DType.int64, [batch]), TensorType(DType.int64, [batch, k])


@lang.op("sample_top_k", shape=sampler_types)
def sample_top_k(
    token: lang.Output, top: lang.Output, logits: lang.Input, draws: lang.Input, *, k: int, temperature: float = 1.0
) -> None:
    """`draws` are uniform in [0, 1). `top` gets the k likeliest tokens, best first."""
    for row in lang.parallel_range(logits.shape[0]):
        scores, tokens = lang.local(logits.dtype.accumulator, [k]), lang.local(DType.int64, [k])
        for candidate in range(logits.shape[1]):  # An insertion sort that keeps only k.
            score, place = logits[row, candidate], min(candidate, k - 1)
            if candidate < k or score > scores[place]:
                while place > 0 and score > scores[place - 1]:
                    scores[place], tokens[place] = scores[place - 1], tokens[place - 1]
                    place -= 1
                scores[place], tokens[place] = score, candidate

        running_sums, total = lang.local(scores.dtype, [k]), 0
        for rank in range(k):
            total += lang.exp((scores[rank] - scores[0]) / temperature)
            running_sums[rank], top[row, rank] = total, tokens[rank]
        chosen = 0
        while chosen < k - 1 and running_sums[chosen] <= draws[row] * total:
            chosen += 1
        token[row] = tokens[chosen]


def main() -> None:
    types = [TensorType(DType.float32, ["batch", 6]), TensorType(DType.float32, ["batch"])]
    model = InferenceSession().load(Graph("sampler", lambda logits, draws: sample_top_k(logits, draws, k=3), types))
    logits = np.tile(np.log([1, 20, 2, 50, 30, 3], dtype=np.float32), (10_000, 1))
    token, top = model.execute(logits, np.random.default_rng(0).random(len(logits), np.float32))
    print("the top three:", top.to_numpy()[0])
    print("how often each token came:", (np.bincount(token.to_numpy(), minlength=6) / len(logits)).round(1))


if __name__ == "__main__":
    main()
