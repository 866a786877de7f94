"""Fusile's kernels against PyTorch (cuBLAS, SDPA) and torch.compile on a GPU. A wrong result is a failure."""

import argparse
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from gpu_timing import median_times, verdict
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusile import CPU, Accelerator, DeviceContext, DType, FusileError, Graph, InferenceSession, Tensor, TensorType, ops

ROWS, COLUMNS, SIDE = 16384, 4096, 4096  # Each tensor of rows is several times as large as any L2 cache.


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[..., object]
    theirs: Callable[..., torch.Tensor]
    shapes: Sequence[Sequence[int | str]]
    dtype: torch.dtype = torch.float32
    target: float | None = 0.85  # A share of the copy bandwidth, or with `operations` of PyTorch's speed.
    operations: int | None = None  # For a case that arithmetic limits, and not memory.
    error: float = 1e-3  # What is allowed besides the last rounding, as a share of the results' deviation.
    against: str = "PyTorch"  # The contenders whose names start so, of which the fastest counts.
    ways: Mapping[str, Callable[..., torch.Tensor]] = field(default_factory=dict)  # More of them.


def cases(columns: int, side: int) -> list[Case]:
    rows, row, square, products = ["rows", columns], [columns], [side, side], 2 * side**3
    return [
        Case("bias, GELU and residual", *map(_residual, (ops.gelu, functional.gelu)), [rows, row, rows]),
        Case("softmax", ops.softmax, lambda x: torch.softmax(x, -1), [rows]),
        Case("layer norm", ops.layer_norm, lambda x, w, b: functional.layer_norm(x, row, w, b), [rows, row, row]),
        Case("bf16 matmul", ops.matmul, torch.matmul, [square, square], torch.bfloat16, 0.6, products),
        Case("f32 matmul", ops.matmul, torch.matmul, [square, square], target=None, operations=products),
        _attention("bf16 causal attention", side // 2, side // 2, torch.bfloat16),
        _attention("f32 causal attention", side // 2, side // 2, torch.float32),
        _attention("bf16 attention of one query", 1, 8 * side, torch.bfloat16),
    ]


def hopper_cases(side: int, is_rehearsal: bool) -> list[Case]:
    """Those for sm_90a, with its targets."""
    square, products = [side, side], 2 * side**3
    layers = _layer(ops.gelu, lambda x, w, bias: x @ w + bias), _layer(functional.gelu, _linear)
    backends = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
    attention = _attention("bf16 causal attention", side, side, torch.bfloat16, heads=1 if is_rehearsal else 32)
    ways = {f"PyTorch ({backend.name})": sdpa_kernel(backend)(attention.theirs) for backend in backends}
    # The product is rounded before the bias is added, which near 0 is a large part of the result.
    layer = Case("bf16 matmul, bias and GELU", *layers, [square, square, [side]], torch.bfloat16, 1, products, 0.02)
    return [
        Case("bf16 matmul", ops.matmul, torch.matmul, [square, square], torch.bfloat16, 0.95, products),
        replace(layer, against="torch.compile"),
        replace(attention, target=0.9, ways=ways),
    ]


def _linear(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.addmm(bias, x, weights)


def _layer(activation: Callable[..., Any], linear: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, weights, bias: activation(linear(x, weights, bias))


def _attention(name: str, queries: int, keys: int, dtype: torch.dtype, heads: int = 32) -> Case:
    """With the heads of a Llama of 8 billion weights. Decoding groups them, and otherwise each has its own keys."""
    is_causal, size = queries > 1, 128
    shapes = [[1, heads, queries, size], *[[1, heads if is_causal else 8, keys, size]] * 2]
    ours = partial(ops.attention, causal=is_causal)
    theirs = partial(functional.scaled_dot_product_attention, is_causal=is_causal, enable_gqa=not is_causal)
    operations = 2 * heads * queries * keys * size if is_causal else None  # Two products, over half of the scores.
    # Each weight is rounded to bf16, and the first queries' results are far larger than the others'.
    error = 1e-3 if dtype == torch.float32 else 0.15 if is_causal else 0.02
    return Case(name, ours, theirs, shapes, dtype, None, operations, error)


def _residual(activation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, bias, skipped: activation(x + bias) + skipped


class Bench:
    def __init__(self, is_rehearsal: bool, target: str | None) -> None:
        self.device, self.is_rehearsal = Accelerator(target=target), is_rehearsal
        self.context, self.torch_device = DeviceContext(self.device), "cpu" if is_rehearsal else "cuda"
        self.rows, self.columns, self.side = (4, 64, 72 if target else 32) if is_rehearsal else (ROWS, COLUMNS, SIDE)
        self.bandwidth = self.copy_bandwidth()

    def times(self, contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
        return median_times(self.context, contenders, *((1, 1) if self.is_rehearsal else (20, 7)))[0]

    def shared(self, tensor: torch.Tensor) -> Tensor:
        return Tensor.from_dlpack(tensor).to(self.device)

    def copy_bandwidth(self) -> float:
        """Bytes read and written in a second, by the faster of the driver's copy and PyTorch's elementwise kernel."""
        source, target = (torch.randn(self.rows, self.columns, device=self.torch_device) for _ in range(2))
        ours = self.shared(target), self.shared(source)
        copies = {"driver": lambda: self.context.enqueue_copy(*ours), "kernel": lambda: torch.neg(source, out=target)}
        return 2 * source.nbytes / min(self.times(copies).values())

    def check_exchange(self) -> None:
        """Tensors go both ways in the right order, even when PyTorch is busy on a stream of its own."""
        model = InferenceSession([self.device]).load(Graph("double", lambda x: x * 2, [TensorType(DType.int32, ["n"])]))
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(self.rows * self.columns, dtype=torch.int32, device="cuda")
            for _ in range(10):
                x = torch.from_dlpack(model.execute(x + 1)[0])
            assert (x == 2046).all(), "PyTorch's stream and ours ran out of order"

    def run(self, case: Case) -> None:
        sizes = [[self.rows if size == "rows" else size for size in shape] for shape in case.shapes]
        inputs = [torch.randn(size, dtype=case.dtype, device=self.torch_device) for size in sizes]
        types = [TensorType(DType[str(case.dtype).removeprefix("torch.")], shape) for shape in case.shapes]
        model = InferenceSession([self.device]).load(Graph("case", lambda *values: case.ours(*values), types))
        tensors = list(map(self.shared, inputs))

        (result,) = model.execute(*tensors)
        found = torch.from_dlpack(result.to(CPU()) if self.is_rehearsal else result)
        expected = case.theirs(*(tensor.double() for tensor in inputs))
        rounding = 2**-7 if case.dtype == torch.bfloat16 else 1e-4
        torch.testing.assert_close(found.double(), expected, rtol=rounding, atol=case.error * expected.std().item())

        compiled = torch.compile(lambda *values: case.theirs(*values), dynamic=False)
        times = self.times(
            {
                "Fusile": lambda: model.execute(*tensors),
                "PyTorch": lambda: case.theirs(*inputs),
                "torch.compile": lambda: compiled(*inputs),
                **{name: partial(way, *inputs) for name, way in case.ways.items() if _runs(way, inputs)},
            }
        )
        if case.operations is not None:
            share = min(seconds for name, seconds in times.items() if name.startswith(case.against)) / times["Fusile"]
            speed = f"{case.operations / times['Fusile'] / 1e12:.1f} TFLOP/s, {share:.0%} of {case.against}'s"
        else:
            rate = sum(tensor.nbytes for tensor in (*inputs, found)) / times["Fusile"]
            speed = f"{rate / 1e9:.0f} GB/s, {(share := rate / self.bandwidth):.0%} of a copy"
        target = "" if case.target is None else verdict(share >= case.target, f"{case.target:.0%}")
        print(f"{case.name} {sizes[0]}: {speed} {target}")
        print("    " + ", ".join(f"{name} {seconds * 1e6:.0f} µs" for name, seconds in times.items()), flush=True)


def _runs(way: Callable[..., torch.Tensor], inputs: Sequence[torch.Tensor]) -> bool:
    """A build of PyTorch may lack a backend."""
    try:
        with warnings.catch_warnings(action="ignore"):
            way(*inputs)
    except RuntimeError:
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, and PyTorch on the CPU: no real figures")
    parser.add_argument("--target", choices=["sm_90a"], help="time that target's own kernels instead")
    arguments = parser.parse_args()
    if not arguments.rehearse and not torch.cuda.is_available():
        sys.exit("this PyTorch cannot use a GPU; install its CUDA build")
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")  # No TF32, as with ours.
    bench, failed = Bench(arguments.rehearse, arguments.target), False
    print("A rehearsal: the figures mean nothing" if arguments.rehearse else torch.cuda.get_device_name())
    print(f"PyTorch {torch.__version__}; a copy moves {bench.bandwidth / 1e9:.0f} GB/s", flush=True)
    chosen = hopper_cases(bench.side, arguments.rehearse) if arguments.target else cases(bench.columns, bench.side)
    checks = {case.name: partial(bench.run, case) for case in chosen}
    if not arguments.rehearse and not arguments.target:
        checks["DLPack"] = bench.check_exchange
    for name, check in checks.items():
        torch.compiler.reset()
        try:
            check()
        except (AssertionError, FusileError, RuntimeError) as error:
            print(f"{name}: FAILED: {error}", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
