"""What the tests of the switch's kernels for PyTorch share."""

from collections import Counter

import pytest

from support.attention import Case
from support.dropin import rows

torch = pytest.importorskip("torch")

PLAIN = Case((2, 4, 37, 16), (2, 4, 48, 16))
GROUPED = Case((2, 4, 37, 16), (2, 2, 48, 16))
# No fused kernel of PyTorch's takes these, on any device.
UNFUSED = Case((2, 4, 9, 7), (2, 2, 11, 7), (2, 2, 11, 5), mask=(2, 1, 9, 11))


def tensors(case, device, seed=0):
    """q, k, v, the gradient of the result, and the mask."""
    arrays = [x if x is None else torch.tensor(x, device=device) for x in case.arrays(seed)]
    return [x.requires_grad_() for x in arrays[:3]] + arrays[3:]


def attend(q, k, v, mask=None, **options):
    if q.shape[-3] != k.shape[-3]:
        options["enable_gqa"] = True
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, **options)


def derive(function, q, k, v, grad, mask, **options):
    out = function(q, k, v, mask, **options)
    return [out.detach(), *torch.autograd.grad(out, (q, k, v), grad)]


def outcomes(report):
    """How many calls of attention had each routine and outcome, which is "taken" or a reason."""
    counts = Counter()
    for routine, _, _, calls, outcome in rows(report):
        if routine.startswith("torch."):
            reason = "taken" if outcome.startswith("taken") else outcome.partition(": ")[2]
            counts[routine.removeprefix("torch."), reason] += calls
    return dict(counts)


def taken(on):
    """The routines of attention that were taken, with their counts."""
    return {name: n for (name, why), n in outcomes(on.report()).items() if why == "taken"}
