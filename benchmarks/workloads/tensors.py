"""What the programs on PyTorch share."""

from functools import wraps

import torch

from workloads import Arrays

ARRAYS = Arrays(
    lambda x: (x if x.is_complex() else x.double()).numpy(force=True),
    torch.cuda.synchronize if torch.cuda.is_available() else lambda: None,
    torch.cuda.empty_cache,
)


def seeded(build):
    """It builds on the device, and is given the type too. Its random values are float32's."""

    @wraps(build)
    def program(s, *arguments):
        torch.manual_seed(0)
        with torch.device(s.device):
            return build(s, getattr(torch, s.dtype), *arguments)

    return program


def inference(model, *inputs):
    model.eval()
    return torch.inference_mode()(lambda: model(*inputs))


def training(model, loss, *watched):
    """With a rate of 0 and one seed, every step has the same gradients. It gives those watched."""
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0)

    def step():
        torch.manual_seed(0)
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        return torch.cat([x.grad.ravel() for x in watched])

    return step
