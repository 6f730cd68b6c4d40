"""Time gemmlet's float32 attention beside PyTorch's: forward, and then with the backward pass.

Shapes are batch x heads x length x d, in the strides of a transformer. The error is the largest
among the result and the three gradients, each against float64 and in norm, for one group of heads.
"""

import argparse
import functools
import math
import random
import statistics
import sys
from dataclasses import dataclass

import torch
from torch.nn.functional import scaled_dot_product_attention

import gemmlet as gl
import gemmlet.torch
from gemmlet._bench.clocks import EventClock, wall_clock


@dataclass
class Row:
    shape: tuple[int, int, int, int]
    bars: tuple[float, float] | None = None  # on a Hopper GPU: forward, and both passes
    causal: bool = False
    padded: bool = False
    group: int = 1
    biased: bool = False
    sparse: bool = False  # half of v is 0, which takes the careful route

    def __str__(self) -> str:
        notes = ["causal"] * self.causal + ["padded"] * self.padded
        notes += ["biased"] * self.biased + ["sparse v"] * self.sparse
        notes += [f"groups of {self.group}"] * (self.group > 1)
        return ", ".join(["x".join(map(str, self.shape)), *notes])


ROWS = {
    "cuda": [
        Row((4, 16, 4096, 64), (4.5, 3.5)),
        Row((2, 16, 4096, 128), (3.3, 2.8)),
        Row((2, 16, 4096, 128), (3.3, 2.8), causal=True),
        Row((8, 12, 1024, 64), (3.3, 3)),
        Row((8, 12, 1024, 64), (3.3, 3), causal=True),
        Row((64, 12, 197, 64), (2, 2)),
        Row((64, 12, 197, 64), (2, 2), padded=True),
        *(Row((64, 12, 197, d), (2, 2)) for d in (32, 80, 96)),
        Row((8, 12, 1024, 64), biased=True),
        Row((8, 12, 1024, 64), sparse=True),
        Row((1, 32, 4096, 128), causal=True, group=4),
        Row((16, 32, 256, 64), padded=True, group=4),
    ],
    "cpu": [
        Row((1, 4, 2048, 64)),
        Row((1, 12, 1024, 64), causal=True),
        Row((4, 12, 197, 64), padded=True),
    ],
}

# Beside PyTorch's error. On the CPU both sum in the same way, so chance decides which is less.
MOST_ERROR = {"cuda": 1, "cpu": 1.25}


def ours(q, k, v, mask, causal):
    return torch.ops.gemmlet.attention(q, k, v, mask, causal, None)


def theirs(q, k, v, mask, causal, function=scaled_dot_product_attention):
    return function(q, k, v, mask, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def either(*arguments):
    return theirs(*arguments, function=gemmlet.torch.scaled_dot_product_attention)


def operands(row, device):
    batch, heads, length, d = row.shape
    q, k, v, grad = (
        torch.randn(batch, length, count, d, device=device).transpose(1, 2)
        for count in (heads, heads // row.group, heads // row.group, heads)
    )
    lengths = torch.randint(length // 2, length + 1, (batch, 1, 1, 1), device=device)
    mask = torch.arange(length, device=device) < lengths if row.padded else None
    if row.biased:
        mask = torch.randn(1, heads, length, length, device=device)
    return q, k, v.relu() if row.sparse else v, grad, mask, row.causal


def forward(attend, q, k, v, grad, *options):
    return attend(q, k, v, *options)


def both(attend, q, k, v, grad, *options):
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    out = attend(*inputs, *options)
    return out.detach(), *torch.autograd.grad(out, inputs, grad)


def error(attend, row, q, k, v, grad, mask, causal):
    def sample(x):
        return x[-1:, -row.group :] if x.shape[1] == q.shape[1] else x[-1:, -1:]

    results = both(attend, q, k, v, grad, mask, causal)
    wide = [sample(x).double() for x in (q, k, v, grad)]
    if row.biased:
        mask = mask.double()
    exact = both(theirs, *wide, mask if mask is None else mask[-1:, -row.group :], causal)
    errors = [(sample(x) - y).norm() / y.norm() for x, y in zip(results, exact, strict=True)]
    return torch.stack(errors).max().item()


def time_beside(clock, attend, run, arguments, effort):
    """The seconds of `attend`, and its speed."""
    calls = {f.__name__: functools.partial(run, f, *arguments) for f in (attend, theirs)}
    seconds, their_seconds = clock(calls, effort).values()
    return seconds, their_seconds / seconds


def time_random_shapes(clock, count, device):
    """Through gemmlet.torch, which hands PyTorch the calls that it is not predicted to win."""
    draw, speeds = random.Random(0), {forward: [], both: []}
    while len(speeds[both]) < count:
        group, causal = draw.choice([1, 1, 4]), draw.random() < 0.4
        batch, heads, length = (round(2 ** draw.uniform(*x)) for x in [(0, 7), (0, 4), (4, 12)])
        shape = batch, heads * group, length, draw.choice([16, 32, 40, 64, 64, 80, 96, 128])
        if math.prod(shape[:3]) * max(length, 4 * shape[3]) > 2e8:
            continue
        row = Row(shape, None, causal, not causal and draw.random() < 0.4, group)
        for run, found in speeds.items():
            found.append((time_beside(clock, either, run, operands(row, device), 0)[1], str(row)))
    for run, found in speeds.items():
        median, (worst, name) = statistics.median(x for x, _ in found), min(found)
        print(f"{count} random shapes, {run.__name__}: median {median:.2f}x,", end=" ")
        print(f"worst {worst:.2f}x ({name})")


def compare_activations(path, device):
    """Returns whether every error is small enough."""
    ratios = []
    for causal, tensors in torch.load(path, device).values():
        exact = both(theirs, *tensors.double(), None, causal)
        results = zip(
            *(both(f, *tensors, None, causal) for f in (ours, theirs)), exact, strict=True
        )
        ratios.append([((x - z).norm() / (y - z).norm()).item() for x, y, z in results])
    for name, found in zip(("out", "dq", "dk", "dv"), zip(*ratios, strict=True), strict=True):
        median = statistics.median(found)
        print(f"{name}: the error over PyTorch's has median {median:.2f}, most {max(found):.2f}")
    return all(x <= MOST_ERROR[device] for layer in ratios for x in layer)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=ROWS, default="cuda")
    parser.add_argument("--effort", type=float, default=1, help="scales the time for each row")
    parser.add_argument("--random", type=int, metavar="N", help="also time N random shapes")
    parser.add_argument("--activations", metavar="FILE", help="from activations.py")
    options = parser.parse_args()
    device = options.device
    if device == "cuda" and len(gl.devices()) == 1:
        parser.error("there is no GPU; try --device cpu")
    torch.manual_seed(0)
    clock = functools.partial(wall_clock, finish=int)
    if device == "cuda":  # the flush must outlast the host's work for both passes
        clock = EventClock(torch, flush_bytes=8 << 30)

    print(f"float32 attention on {gl.device_info(device).name}")
    print(f"{'':36} forward ms  speed   both ms  speed    error  PyTorch's")
    right = True
    for row in ROWS[device]:
        arguments = operands(row, device)
        errors = [error(attend, row, *arguments) for attend in (ours, theirs)]
        line, speeds = f"{row!s:37}", []
        for run in forward, both:
            seconds, speed = time_beside(clock, ours, run, arguments, options.effort)
            speeds.append(speed)
            line += f"{1e3 * seconds:10.3f} {speed:5.2f}x"
        verdict = ""
        if row.bars:
            meets = all(speed >= bar for speed, bar in zip(speeds, row.bars, strict=True))
            verdict = f"{'meets' if meets else 'MISSES'} {row.bars[0]}x and {row.bars[1]}x"
        if not errors[0] <= MOST_ERROR[device] * errors[1]:
            verdict, right = "WRONG", False
        print(f"{line} {errors[0]:8.1e} {errors[1]:10.1e}  {verdict}", flush=True)
    if options.random:
        time_random_shapes(clock, options.random, device)
    if options.activations:
        right &= compare_activations(options.activations, device)
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
