"""Pretrained models, as PyTorch modules and as exported files. The benchmarks and the long tests share them."""

import functools
import os
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fusile-real-models")
FORMATS = {"pt2": ".pt2", "onnx": ".onnx", "torchscript-onnx": ".torchscript.onnx"}


class Logits(torch.nn.Module):
    """A transformers model as a function from one tensor to one tensor."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Without a mask, transformers looks for packed sequences with an op that the TorchScript exporter lacks.
        mask = {} if x.is_floating_point() else {"attention_mask": torch.ones_like(x)}
        return self.model(x, **mask).logits


@dataclass(frozen=True)
class RealModel:
    """Its input is called `x`. It takes images by the batch, or tokens by batch and length."""

    repository: str
    takes_tokens: bool = False

    @functools.cached_property
    def module(self) -> torch.nn.Module:
        if self.takes_tokens:
            model = transformers.AutoModelForCausalLM.from_pretrained(self.repository, use_cache=False)
        else:
            model = transformers.AutoModelForImageClassification.from_pretrained(self.repository)
        return Logits(model).eval()

    def sample(self, batch: int, length: int = 16) -> torch.Tensor:
        seeded = torch.Generator().manual_seed(0)
        if self.takes_tokens:
            return torch.randint(50257, (batch, length), generator=seeded)
        return torch.randn(batch, 3, 224, 224, generator=seeded)

    def file(self, kind: str) -> Path:
        """The model in one of `FORMATS`. It is exported once for each version of PyTorch and transformers."""
        folder = FOLDER / f"torch-{torch.__version__}-transformers-{transformers.__version__}"
        path = folder / (self.repository.partition("/")[2] + FORMATS[kind])
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch, warnings.catch_warnings(action="ignore"):
                self._exporter(kind)(Path(scratch, path.name))
                Path(scratch, path.name).replace(path)
        return path

    def _exporter(self, kind: str) -> Callable[[Path], object]:
        axes = {0: "batch", 1: "length"} if self.takes_tokens else {0: "batch"}
        dims = [{axis: torch.export.Dim(name, max=1024) for axis, name in axes.items()}]
        example = (self.sample(2),)
        if kind == "pt2":
            return functools.partial(torch.export.save, torch.export.export(self.module, example, dynamic_shapes=dims))
        names = {"input_names": ["x"], "output_names": ["logits"]}
        options = {"dynamic_shapes": dims, "external_data": False, "verbose": False}
        if kind == "torchscript-onnx":
            options = {"dynamo": False, "dynamic_axes": {"x": axes}}
        return functools.partial(torch.onnx.export, self.module, example, **names, **options)


RESNET_50 = RealModel("microsoft/resnet-50")
VIT_BASE = RealModel("google/vit-base-patch16-224")
DISTILGPT2 = RealModel("distilbert/distilgpt2", takes_tokens=True)


class Encoder(torch.nn.Module):
    """A BERT model with the inputs and the output of its ONNX file."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state


def minilm_file() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_module() -> torch.nn.Module:
    options = {"add_pooling_layer": False, "attn_implementation": "sdpa"}
    return Encoder(transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", **options)).eval()
