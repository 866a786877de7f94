"""What a launch costs from Python, for a kernel that does next to nothing."""

import argparse

import numpy as np
from gpu_timing import median_times, verdict

from fusile import Accelerator, DeviceContext, DType, Graph, InferenceSession, Tensor, TensorType, lang


@lang.kernel
def add(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    i = lang.block_idx.x * lang.block_dim.x + lang.thread_idx.x
    if i < out.shape[0]:
        out[i] = a[i] + b[i]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--calls", type=int, default=500, help="few enough that the driver's queue never fills")
    arguments = parser.parse_args()

    device = Accelerator()
    context = DeviceContext(device)
    out, a, b = (Tensor.from_numpy(np.ones(256, np.float32)).to(device) for _ in range(3))
    model = InferenceSession([device]).load(Graph("add", lambda a, b: a + b, [TensorType(DType.float32, ["n"])] * 2))
    contenders = {
        "enqueue_function": lambda: context.enqueue_function(add, out, a, b, grid_dim=1, block_dim=256),
        "model.execute": lambda: model.execute(a, b),
        "replay": model.capture(a, b),
    }
    try:
        import torch
    except ImportError:
        torch = None
    if torch is not None and torch.cuda.is_available():
        theirs = [torch.from_dlpack(tensor) for tensor in (out, a, b)]
        contenders["torch.add"] = lambda: torch.add(theirs[1], theirs[2], out=theirs[0])

    on_gpu, on_host = median_times(context, contenders, arguments.calls, arguments.rounds)
    for name in contenders:
        target = verdict(max(on_host[name], on_gpu[name]) < 10e-6, "10 µs") if name == "enqueue_function" else ""
        print(f"{name:<18}{on_host[name] * 1e6:6.1f} µs on the host, {on_gpu[name] * 1e6:6.1f} µs by events  {target}")


if __name__ == "__main__":
    main()
