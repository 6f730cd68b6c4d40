"""The kinds of work that can be measured. Each function names a row; nothing runs until `build`.

Shapes are m x n x k. A layout has a letter for `a` and one for `b`: N for a C-ordered matrix,
T for the transpose of one, C for its conjugate transpose and R for its conjugate.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np

import gemmlet as gl

from . import peers
from .arenas import Arena, Shape, conj_flags, is_complex
from .checks import Check, convert_check, product_check, sample, symv_check
from .clocks import Call, Mode
from .peers import Peers

_CALLS_PER_SAMPLE = 500


@dataclass(frozen=True)
class Trial:
    """Operands, and calls on them that return their results."""

    ours: "partial[Any]"
    peers: Peers
    check: Check
    outputs: Sequence[Any] = ()  # filled with NaN before each check
    limits: Peers = field(default_factory=dict)  # move as many bytes, and have no result
    flops: int = 0
    nbytes: int = 0
    wall_repeats: int = 0  # if not 0, so many calls make a sample on the wall clock
    chooses_device: bool = False  # `ours` is timed as written, without `device=`
    shares: Mapping[str, float] = field(default_factory=dict)  # of the work, if a peer does part
    via: Call | None = None  # another way to `ours`, which is checked and timed in its place
    mode: Mode = nullcontext  # in which that runs. It needs `wall_repeats`


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable[[Arena], Trial]
    bars: Mapping[str, float] = field(default_factory=dict)
    charted: bool = False

    def bar(self, **bars: float) -> Self:
        """Ask for a speed relative to the fastest contender whose name begins with each key."""
        return replace(self, bars=bars)

    def chart(self, charted: bool = True) -> Self:
        return replace(self, charted=charted)


def length_name(count: int) -> str:
    return (
        f"2^{count.bit_length() - 1}" if count >= 1 << 20 and count.bit_count() == 1 else str(count)
    )


def _product_name(m: int, n: int, k: int, dtype: str, layout: str = "NN", batch: int = 0) -> str:
    name = f"{dtype} " + (f"{m}³" if m == n == k > 32 else "x".join(map(length_name, (m, n, k))))
    return (
        name
        + (f" {layout}" if layout != "NN" else "")
        + (f", batch {length_name(batch)}" if batch else "")
    )


def flops_of(multiplications: int, dtype: str) -> int:
    return (8 if is_complex(dtype) else 2) * multiplications


def _matrix(arena: Arena, shape: Shape, dtype: str, layout: str) -> Any:
    if layout in "NR":
        return arena.random(shape, dtype)
    return arena.random((*shape[:-2], shape[-1], shape[-2]), dtype).mT


def product(
    m: int,
    n: int,
    k: int,
    dtype: str = "float32",
    layout: str = "NN",
    *,
    batch: int = 0,
    floor: bool = False,
    spread: float = 0,
) -> Row:
    """`gemm` or `gemm_batched` into `out`, on normal data times exp(`spread` * normal data).

    `floor` marks work that memory bounds rather than arithmetic.
    """

    def build(arena: Arena) -> Trial:
        lead = (batch,) if batch else ()
        a = _matrix(arena, (*lead, m, k), dtype, layout[0])
        b = _matrix(arena, (*lead, k, n), dtype, layout[1])
        if spread:
            for operand in (a, b):
                operand *= math.e ** (spread * arena.random(operand.shape, dtype))
        out = arena.empty((*lead, m, n), dtype)
        nbytes = max(batch, 1) * (m * k + k * n + m * n) * gl.empty(0, dtype).dtype.itemsize
        conj = "".join(name for name, letter in zip("ab", layout, strict=True) if letter in "CR")
        return Trial(
            partial(gl.gemm_batched if batch else gl.gemm, a, b, out=out, **conj_flags(conj)),
            arena.product_peers(a, b, out, conj),
            product_check(arena, a, b, dtype, conj=conj),
            [out],
            limits=arena.floor(nbytes) if floor else {},
            flops=0 if floor else flops_of(max(batch, 1) * m * n * k, dtype),
            nbytes=nbytes,
        )

    name = _product_name(m, n, k, dtype, layout, batch)
    return Row(name + (f" of z1·exp({spread:g}·z2)" if spread else ""), build)


def _hard_data(kind: str, m: int, n: int, k: int) -> tuple[Any, Any]:
    base = {"-inf mask": "positive", "whole": "integers", "audio": "normal", "pixels": "positive"}
    x, y = gl.testing.hard_inputs(base.get(kind, kind), m, n, k)
    if kind == "-inf mask":
        x[~np.tri(m, k, k // 2, bool)] = -np.inf
    elif kind == "whole":
        x[:, 0] = y[0] = 4001
    elif kind == "audio":
        x, y = (np.rint(6000 * z).clip(-32768, 32767) for z in (x, y))
    elif kind == "pixels":
        x, y = np.rint(255 * x) / 255, y - 0.5
    return x, y


def hard_product(m: int, n: int, k: int, kind: str) -> Row:
    """float32 data of a kind in `gl.testing.HARD_INPUTS`, or of another in `_hard_data`."""

    def build(arena: Arena) -> Trial:
        x, y = _hard_data(kind, m, n, k)
        a, b, out = arena.values(x), arena.values(y), arena.empty((m, n), "float32")
        return Trial(
            partial(gl.gemm, a, b, out=out),
            arena.product_peers(a, b, out),
            product_check(arena, a, b, "float32"),
            [out],
            flops=2 * m * n * k,
        )

    return Row(f"{_product_name(m, n, k, 'float32')}, {kind}", build)


def layer(m: int, n: int, k: int, dtype: str, activation: Literal["relu", "gelu"] | None) -> Row:
    """A linear layer with a bias, on PyTorch tensors."""

    def build(arena: Arena) -> Trial:
        from torch.nn import functional

        x, w, bias = (arena.random(shape, dtype) for shape in ((m, k), (n, k), (n,)))
        w *= k**-0.5
        out = arena.empty((m, n), dtype)
        activations: dict[str | None, Callable[[Any], Any]] = {
            None: lambda y: y,
            "relu": partial(functional.relu, inplace=True),
            "gelu": partial(functional.gelu, approximate="tanh"),
        }
        theirs = activations[activation]
        return Trial(
            partial(gl.gemm, x, w.T, bias=bias, activation=activation, out=out),
            {"PyTorch": lambda: theirs(functional.linear(x, w, bias))},
            product_check(arena, x, w.T, dtype, (bias,), activation=theirs),
            [out],
            flops=2 * m * n * k,
        )

    return Row(
        f"{_product_name(m, n, k, dtype, 'NT')}, bias{f' and {activation}' if activation else ''}",
        build,
    )


def tiny_batch(
    m: int, n: int, k: int, dtype: str = "float32", layout: str = "NN", *, elements: int = 1 << 25
) -> Row:
    """As many small products as give the largest operand so many `elements`."""
    batch = elements // max(m * k, k * n, m * n)
    return product(m, n, k, dtype, layout, batch=batch, floor=True)


def interleaved_batch(batch: int, m: int, n: int, k: int) -> Row:
    """A batch whose `a` and result are stored as (m, batch, ...), as a product quantiser's are."""

    def build(arena: Arena) -> Trial:
        a = arena.random((m, batch, k), "float32").swapaxes(0, 1)
        b = arena.random((batch, k, n), "float32")
        out = arena.empty((m, batch, n), "float32").swapaxes(0, 1)
        nbytes = 4 * batch * (m * k + k * n + m * n)
        return Trial(
            partial(gl.gemm_batched, a, b, out=out),
            arena.product_peers(a, b, out),
            product_check(arena, a, b, "float32"),
            [out],
            limits=arena.floor(nbytes),
            nbytes=nbytes,
        )

    return Row(f"{_product_name(m, n, k, 'float32', batch=batch)}, interleaved", build)


def mirrored_product(m: int, n: int, k: int) -> Row:
    """A NumPy `a` with its columns reversed, against our own time on a contiguous copy of it."""

    def build(arena: Arena) -> Trial:
        a, b = arena.random((m, k), "float32")[:, ::-1], arena.random((k, n), "float32")
        out = arena.empty((m, n), "float32")
        return Trial(
            partial(gl.gemm, a, b, out=out),
            {"contiguous": partial(gl.gemm, a.copy(), b, out=out, device=arena.device)},
            product_check(arena, a, b, "float32"),
            [out],
            nbytes=4 * (m * k + k * n + m * n),
        )

    return Row(f"{_product_name(m, n, k, 'float32')}, columns reversed", build)


def mixed_product(n: int, a_dtype: str, out_dtype: str) -> Row:
    """A product with a float32 `b`. cuBLAS has no such types, so PyTorch casts round it."""

    def build(arena: Arena) -> Trial:
        a, b = arena.random((n, n), a_dtype), arena.random((n, n), "float32")
        out = arena.empty((n, n), out_dtype)
        return Trial(
            partial(gl.gemm, a, b, out=out),
            {"PyTorch": lambda: arena.cast(arena.cast(a, "float32") @ b, out_dtype)},
            product_check(arena, a, b, out_dtype),
            [out],
            flops=2 * n**3,
        )

    return Row(f"{a_dtype} times float32 {n}³, {out_dtype} result", build)


def distances(m: int, n: int, k: int) -> Row:
    """Squared distances between m and n points, on PyTorch tensors."""

    def build(arena: Arena) -> Trial:
        import torch

        q, x = arena.random((m, k), "float32"), arena.random((n, k), "float32")
        qq, xx = (q * q).sum(1), (x * x).sum(1)
        column, out = qq[:, None], arena.empty((m, n), "float32")
        return Trial(
            partial(gl.gemm, q, x.T, column, alpha=-2, bias=xx, activation="relu", out=out),
            {"PyTorch": lambda: torch.addmm(xx, q, x.T, alpha=-2, out=out).add_(column).relu_()},
            product_check(arena, q, x.T, "float32", (column, xx), alpha=-2, activation=torch.relu),
            [out],
            flops=2 * m * n * k,
        )

    return Row(f"squared distances {m}x{n}x{k}", build)


def product_list(count: int, shortest: int, longest: int, dtype: str = "float32") -> Row:
    """Separately allocated products of random shapes, beside a loop in the arrays' own library."""

    def build(arena: Arena) -> Trial:
        rng = random.Random(0)
        shapes = [[rng.randint(shortest, longest) for _ in "mnk"] for _ in range(count)]
        a = [arena.random((m, k), dtype) for m, _, k in shapes]
        b = [arena.random((k, n), dtype) for _, n, k in shapes]
        out = [arena.empty((m, n), dtype) for m, n, _ in shapes]
        name, mm = "NumPy", np.matmul
        if not isinstance(out[0], np.ndarray):
            name, mm = "PyTorch", peers.optional("torch").mm
        checks = {i: product_check(arena, a[i], b[i], dtype) for i in sample(count, 24)}
        return Trial(
            partial(gl.gemm_batched, a, b, out=out),
            {name: lambda: [mm(x, y, out=z) for x, y, z in zip(a, b, out, strict=True)]},
            lambda results: max(check(results[i]) for i, check in checks.items()),
            out,
            flops=2 * sum(map(math.prod, shapes)),
            wall_repeats=1,
        )

    sides = f"{shortest} to {longest}" if shortest < longest else longest
    return Row(f"{dtype} list of {count}, sides {sides}", build)


def symv(n: int, *, lower: bool = False, layout: str = "N") -> Row:
    """float32 `symv`, whose bits must also repeat."""

    def build(arena: Arena) -> Trial:
        # The two triangles differ, so reading the wrong one fails the check.
        a, x = _matrix(arena, (n, n), "float32", layout), arena.random((n,), "float32")
        first, second = (arena.values(gl.symv(a, x, lower=lower)) for _ in range(2))
        if not (first == second).all():
            raise AssertionError("two calls gave different bits")
        out, nbytes = arena.empty((n,), "float32"), 2 * n * (n + 1)
        return Trial(
            partial(gl.symv, a, x, lower=lower, out=out),
            arena.symv_peers(a, x, out, lower),
            symv_check(arena, a, x, lower),
            [out],
            limits=arena.read_floor(nbytes),
            nbytes=nbytes,
        )

    order = ", Fortran order" if layout == "T" else ""
    return Row(f"symv {n}, {'lower' if lower else 'upper'}{order}", build)


def _conversion(arena: Arena, x: Any, out: Any, dtype: str) -> Trial:
    nbytes = 6 * math.prod(x.shape)
    return Trial(
        partial(gl.to_half if dtype == "float16" else gl.from_half, x, out=out),
        arena.convert_peers(x, out),
        convert_check(arena, x, dtype),
        [out],
        limits=arena.floor(nbytes),
        nbytes=nbytes,
    )


def half_conversion(name: str, count: int, offsets: tuple[int, int] = (0, 0)) -> Row:
    """`to_half` or `from_half`, with input and output starting `offsets` elements into buffers."""
    source, target = {"to_half": ("float32", "float16"), "from_half": ("float16", "float32")}[name]

    def build(arena: Arena) -> Trial:
        x = arena.random((count + offsets[0],), source)[offsets[0] :]
        return _conversion(
            arena, x, arena.empty((count + offsets[1],), target)[offsets[1] :], target
        )

    where = f", offsets {offsets[0]} and {offsets[1]}" if any(offsets) else ""
    return Row(f"{name} {length_name(count)}{where}", build)


def transposed_to_half(rows: int, cols: int) -> Row:
    def build(arena: Arena) -> Trial:
        x = _matrix(arena, (rows, cols), "float32", "T")
        return _conversion(arena, x, arena.empty((rows, cols), "float16"), "float16")

    return Row(f"to_half of a transposed {rows}x{cols}", build)


def round_trip(m: int, n: int, k: int, layout: str = "NN", *, numpy: bool = True) -> Row:
    """NumPy arrays in and a new one out, through the GPU."""

    def build(arena: Arena) -> Trial:
        a = _matrix(arena, (m, k), "float32", layout[0])
        b = _matrix(arena, (k, n), "float32", layout[1])
        return Trial(
            partial(gl.matmul, a, b, device=arena.device),
            peers.cupy_round_trip(a, b) | ({"NumPy": partial(np.matmul, a, b)} if numpy else {}),
            product_check(arena, a, b, "float32"),
            # The link carries both directions at once, so the busier one is its limit.
            limits=peers.pcie_transfer(max(a.nbytes + b.nbytes, 4 * m * n)),
            flops=2 * m * n * k,
        )

    return Row(f"{_product_name(m, n, k, 'float32', layout)}, NumPy in and out", build)


def placement(n: int) -> Row:
    """`device=None` on NumPy arrays, against naming either device."""

    def build(arena: Arena) -> Trial:
        a, b = arena.random((n, n), "float32"), arena.random((n, n), "float32")
        return Trial(
            partial(gl.matmul, a, b),
            {f"explicit {d}": partial(gl.matmul, a, b, device=d) for d in ("cpu", "cuda")},
            product_check(arena, a, b, "float32"),
            flops=2 * n**3,
            wall_repeats=max(1, 1024 // n),
            chooses_device=True,
        )

    return Row(f"{_product_name(n, n, n, 'float32')}, device=None", build)


def one_call(n: int, library: str, *, with_out: bool = True) -> Row:
    """The cost of a call: many n x n products in a row, on "NumPy", "PyTorch" or "CuPy" arrays."""

    def build(arena: Arena) -> Trial:
        a, b, out = (arena.random((n, n), "float32") for _ in range(3))
        operands = peers.cupy_views(a, b, out) if library == "CuPy" else [a, b, out]
        module, function = {"PyTorch": ("torch", "mm")}.get(library, (library.lower(), "matmul"))
        theirs = getattr(peers.optional(module), function)
        keywords = {"out": operands[2]} if with_out else {}
        return Trial(
            partial(gl.matmul, *operands[:2], **keywords),
            {library: partial(theirs, *operands[:2], **keywords)},
            product_check(arena, a, b, "float32"),
            [out],
            wall_repeats=_CALLS_PER_SAMPLE,
            chooses_device=True,
        )

    return Row(f"one {n}x{n} call on {library} arrays{', with out' if with_out else ''}", build)
