"""A PyTorch module with a custom op in it, exported and compiled. It needs the extra `fusile[torch]`."""

import torch

from fusile import InferenceSession, lang, torch_op


@torch_op
@lang.op("softcap", shape=lambda x, limit: x)
def softcap(out: lang.Output, x: lang.Input, *, limit: float) -> None:
    lang.foreach(out, lambda at: limit * lang.tanh(x[at] / limit))


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.project = torch.nn.LayerNorm(64), torch.nn.Linear(64, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + softcap(self.project(self.norm(x)), limit=3.0).relu()


if __name__ == "__main__":
    module, x = Block().eval(), torch.randn(32, 64)
    program = torch.export.export(module, (x[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    model = InferenceSession().load(program)
    for kernel in model.kernels:
        print("kernel:", " + ".join(kernel.ops))
    with torch.no_grad():
        torch.testing.assert_close(torch.from_dlpack(model.execute(x)[0]), module(x))
        torch.testing.assert_close(torch.compile(module, backend="fusile")(x), module(x))
    print("torch.export and torch.compile both match eager PyTorch")
