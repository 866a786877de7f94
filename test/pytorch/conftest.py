import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_pytorch():
    torch.manual_seed(0)
    torch.compiler.reset()
