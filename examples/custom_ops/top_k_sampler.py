"""Sample each row's next token from its k likeliest. The shape function gives two outputs, one of them sized by k."""

import numpy as np

from fusile import Accelerator, DType, Graph, InferenceSession, Simulator, TensorType, accelerator_count, lang

THREADS = 64  # For each row, on a GPU.
NO_TOKEN = 2**62


def sampler_types(logits: TensorType, draws: TensorType, *, k: int, temperature: float) -> tuple[TensorType, ...]:
    batch, vocabulary = logits.shape
    if draws.shape != (batch,):
        raise ValueError(f"expected one draw for each row of {logits}, but got {draws}")
    if not isinstance(vocabulary, int) or not 1 <= k <= vocabulary or not temperature > 0:
        raise ValueError("expected a vocabulary of fixed size, k from 1 to that size, and a temperature above 0")
    return TensorType(DType.int64, [batch]), TensorType(DType.int64, [batch, k])


class Best:
    """The k best tokens so far, in order. Of equal scores, the lower token comes first."""

    def __init__(self, scores: lang.Pointer, tokens: lang.Pointer, k: int) -> None:
        self.scores, self.tokens, self.k = scores, tokens, k

    def clear(self) -> None:
        for place in range(self.k):
            self.scores[place], self.tokens[place] = -np.inf, NO_TOKEN

    def offer(self, score: lang.Scalar, token: lang.Index) -> None:
        def beats(place: lang.Index) -> lang.Scalar:
            return score > self.scores[place] or (score == self.scores[place] and token < self.tokens[place])

        place = self.k - 1
        if beats(place):
            while place > 0 and beats(place - 1):
                self.scores[place], self.tokens[place] = self.scores[place - 1], self.tokens[place - 1]
                place -= 1
            self.scores[place], self.tokens[place] = score, token

    def draw(self, uniform: lang.Scalar, temperature: float) -> lang.Scalar:
        def weight(place: lang.Index) -> lang.Scalar:
            return lang.exp((self.scores[place] - self.scores[0]) / temperature)

        total = 0
        for place in range(self.k):
            total += weight(place)
        chosen, reached = 0, weight(0)
        while chosen < self.k - 1 and reached <= uniform * total:
            chosen += 1
            reached += weight(chosen)
        return self.tokens[chosen]


@lang.op("sample_top_k", shape=sampler_types)
def sample_top_k(
    token: lang.Output, top: lang.Output, logits: lang.Input, draws: lang.Input, *, k: int, temperature: float = 1.0
) -> None:
    """`draws` are uniform in [0, 1). `top` gets the k likeliest tokens, best first."""
    (batch, vocabulary), dtype = logits.shape, logits.dtype.accumulator

    def scan(best: Best, row: lang.Index, first: lang.Index, step: int) -> None:
        best.clear()
        for candidate in range(first, vocabulary, step):
            best.offer(logits[row, candidate], candidate)

    def finish(best: Best, row: lang.Index) -> None:
        token[row] = best.draw(draws[row], temperature)
        for place in range(k):
            top[row, place] = best.tokens[place]

    def on_gpu() -> None:
        """A block takes a row. Each thread keeps its own best in shared memory, and the first one merges them."""
        row, t = lang.block_idx.x, lang.thread_idx.x
        tokens = lang.dynamic_shared(DType.int64).pointer()
        scores = (tokens + THREADS * k).cast(dtype)
        best = Best(scores + t * k, tokens + t * k, k)
        scan(best, row, t, THREADS)
        lang.barrier()
        if t == 0:
            for other in range(k, THREADS * k):
                best.offer(scores[other], tokens[other])
            finish(best, row)

    if lang.target().is_gpu:
        lang.launch(on_gpu, grid_dim=batch, block_dim=THREADS, shared_mem_bytes=THREADS * k * (8 + dtype.itemsize))
        return
    for row in lang.parallel_range(batch):
        best = Best(lang.local(dtype, [k]).pointer(), lang.local(DType.int64, [k]).pointer(), k)
        scan(best, row, 0, 1)
        finish(best, row)


def main() -> None:
    types = [TensorType(DType.float32, ["batch", 6]), TensorType(DType.float32, ["batch"])]
    graph = Graph("sampler", lambda logits, draws: sample_top_k(logits, draws, k=3), types)
    logits = np.tile(np.log([1, 20, 2, 50, 30, 3], dtype=np.float32), (10_000, 1))
    draws = np.random.default_rng(0).random(len(logits), np.float32)
    token, top = InferenceSession().load(graph).execute(logits, draws)
    print("the top three:", top.to_numpy()[0])
    print("how often each token came:", (np.bincount(token.to_numpy(), minlength=6) / len(logits)).round(1))

    gpu, where = (
        (Accelerator(), "the GPU") if accelerator_count() else (Simulator(), "the simulator, as there is no GPU")
    )
    again, _ = InferenceSession([gpu]).load(graph).execute(logits[:100], draws[:100])
    print(f"on {where}: {np.sum(again.to_numpy() == token.to_numpy()[:100])} of the first 100 tokens are the same")


if __name__ == "__main__":
    main()
