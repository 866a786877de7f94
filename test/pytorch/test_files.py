"""`.pt2` files, the compile cache, and life without PyTorch."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree

from fusile import FusileError, InferenceSession
from fusile.engine.cache import lookup
from fusile.tools.cli import main
from pytorch_support import AUTO, assert_matches, check, export, randn
from support import outputs


def saved(path, module):
    with path.open("wb") as file:
        torch.export.save(torch.export.export(module, (randn(2, 4),), dynamic_shapes=[{0: AUTO}]), file)
    return path


def python(code, *arguments):
    finished = subprocess.run([sys.executable, "-P", "-c", code, *arguments], capture_output=True, text=True)
    return finished.stdout + finished.stderr


def test_the_command_line_and_a_warm_load(tmp_path):
    layer = nn.Linear(4, 3)
    path = saved(tmp_path / "un modèle.PT2", layer)
    np.save(tmp_path / "x.npy", randn(5, 4).numpy())
    main(["run", str(path), "--input", f"input={tmp_path / 'x.npy'}", "-o", str(tmp_path / "y.npz")])
    assert_matches([np.load(tmp_path / "y.npz")["output0"]], layer(randn(5, 4)))
    code = "import sys, fusile; fusile.InferenceSession().load(sys.argv[1]); print({'torch', 'xdsl'} & {*sys.modules})"
    assert python(code, path) == "set()\n"


def test_sizes_of_0_and_1_work_after_decomposing(tmp_path):
    def function(x):
        return torch.cat([x.transpose(0, 1).reshape(-1, 4).exp().sqrt_(), x[:, :, None].tril().flatten(0, 2)])

    inputs = [[randn(*sizes, 4)] for sizes in ((2, 3), (1, 5), (4, 1), (0, 2))]
    dims = {0: torch.export.Dim("batch", max=9), 1: torch.export.Dim("length", max=9)}
    check(function, *inputs, dynamic=[dims], file=tmp_path / "model.pt2")


def test_new_weights_under_the_same_name_are_seen(tmp_path):
    for _ in range(2):
        layer = nn.Linear(4, 3).bfloat16().float()
        model = InferenceSession().load(saved(tmp_path / "model.pt2", layer))
        assert_matches(outputs(model, randn(3, 4)), layer(randn(3, 4)))


def test_an_operator_that_is_defined_in_python_is_not_keyed_by_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(lookup, "is_unchanged", lambda: True)
    factor, library = 2, torch.library.Library("composite", "FRAGMENT")
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", lambda x: x * factor, "CompositeImplicitAutograd")
    torch.export.save(export(torch.ops.composite.scale.default, randn(3)), tmp_path / "model.pt2")
    for factor in (2, 3):
        assert_matches(outputs(InferenceSession().load(tmp_path / "model.pt2"), randn(3)), randn(3) * factor)


def test_a_file_loads_without_the_class_of_its_results(tmp_path):
    @dataclasses.dataclass
    class Results:
        logits: torch.Tensor
        hidden: tuple

    torch.export.register_dataclass(Results, serialized_type_name="elsewhere.Results")
    torch.export.save(export(lambda x: Results(x.exp().relu_(), (x + 1,)), randn(3)), tmp_path / "model.pt2")
    pytree._deregister_pytree_node(Results)
    model = InferenceSession().load(tmp_path / "model.pt2")
    assert model.output_names == ["logits", "hidden.0"]
    assert_matches(outputs(model, randn(3)), [randn(3).exp(), randn(3) + 1])
    assert "elsewhere.Results" not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE


def test_bad_files(tmp_path):
    layer = nn.Linear(4, 3)
    content = saved(tmp_path / "model.pt2", layer).read_bytes()
    torch.save(layer.state_dict(), tmp_path / "weights.pt")
    weights = layer.weight.detach().numpy().tobytes()
    for damaged, message in (
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "is a Git LFS pointer"),
        (b"", "cut short"),
        (content[: len(content) // 2], "cut short"),
        (content.replace(weights, weights[::-1]), "is damaged: .*weight"),
        ((tmp_path / "weights.pt").read_bytes(), "holds no exported program"),
    ):
        (tmp_path / "bad.pt2").write_bytes(damaged)
        with pytest.raises(FusileError, match=message):
            InferenceSession().load(tmp_path / "bad.pt2")


def test_without_pytorch(tmp_path):
    path = saved(tmp_path / "model.pt2", nn.ReLU())
    code = "import sys; sys.modules['torch'] = None; from fusile.tools.cli import main; main(['explain', sys.argv[1]])"
    printed = python(code, path)
    assert "needs PyTorch" in printed and "fusile[torch]" in printed and "Traceback" not in printed


def test_nothing_else_imports_pytorch():
    code = """
import sys
from fusile import *
InferenceSession().load(Graph("sine", ops.sin, [TensorType(DType.float32, [2])]))
print("torch" in sys.modules)
"""
    assert python(code) == "False\n"
