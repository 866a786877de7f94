"""What the tests in pytorch/ share. Eager PyTorch is their reference."""

import numpy as np
import torch
from torch.utils import _pytree as pytree

from fusile.engine.sources import import_source
from fusile.frontend.torch.tensors import array_of
from fusile.ir.interpreter import interpret
from support import load, outputs

AUTO = torch.export.Dim.AUTO


class Function(torch.nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.used = function, torch.nn.ModuleList(modules)

    def forward(self, *args):
        return self.function(*self.used, *args)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def export(function, *inputs, dynamic=None):
    """`dynamic` has PyTorch's `dynamic_shapes` for each input."""
    module = function if isinstance(function, Function) else Function(function)
    return torch.export.export(module.eval(), inputs, dynamic_shapes=dynamic and (tuple(dynamic),))


def assert_matches(actual, expected, tolerance=1e-5):
    """Our outputs against a tree of PyTorch's. The tolerance grows with the rounding of a 16-bit float."""
    leaves = [(path, leaf) for path, leaf in pytree.tree_leaves_with_path(expected) if leaf is not None]
    for ours, (path, leaf) in zip(actual, leaves, strict=True):
        theirs, name = array_of(torch.as_tensor(leaf)), pytree.keystr(path)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, name)
        else:
            bound = max(tolerance, 2 * torch.finfo(torch.as_tensor(leaf).dtype).eps)
            np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), bound, bound, err_msg=name)


def check(function, *input_sets, dynamic=None, compiled=False, tolerance=1e-5, file=None):
    """Export for the first set of inputs, and compare on all of them. The interpreter runs it, unless `compiled`."""
    module = function if isinstance(function, Function) else Function(function)
    program = export(module, *(x.clone() for x in input_sets[0]), dynamic=dynamic)
    if file is not None:
        torch.export.save(program, program := file)
    model = load(program) if compiled else import_source(program).module
    for inputs in input_sets:
        arrays = [*map(array_of, inputs)]
        with torch.no_grad():
            assert_matches(
                outputs(model, *arrays) if compiled else interpret(model, arrays), module(*inputs), tolerance
            )
    return model
