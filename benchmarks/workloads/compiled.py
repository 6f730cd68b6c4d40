"""A model under torch.compile."""

import torch

from workloads.tensors import ARRAYS, seeded

__all__ = ["ARRAYS"]


@seeded
def mlp(s, dtype):
    width = s(8192)
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(width, width), torch.nn.GELU())]
    model, x = torch.nn.Sequential(*layers).to(dtype), torch.randn(s(4096), width).to(dtype)
    model = model if dtype == torch.float64 else torch.compile(model)
    return torch.no_grad()(lambda: model(x))
