"""Generated calls. The examples are the same in every run."""

import math

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import gemmlet as gl
from cases import Case
from operands import FLOATS, Buffer, assert_equal, exact, integers, put, view_of
from problems import Problem, is_exact
from targets import KERNELS, takes_everything


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # they are small already, and shrinking on a broken GPU is slow
        suppress_health_check=list(HealthCheck),
    )


floats = st.sampled_from(FLOATS)
layouts = st.tuples(
    st.sampled_from(["", "col"]),
    st.sampled_from(["", "", "padded", "aligned", "strided", "gapped"]),
    st.sampled_from(["", "", "", "interleaved", "batch_last", "reversed", "upside_down", "wild"]),
).map(" ".join)
terms = st.sampled_from([None, None, "full", "matrix", "row", "column", "scalar"])


@st.composite
def gemm_cases(draw):
    sides = st.sampled_from([*range(1, 18), 24, 31, 32, 33, 48, 64, 65, 0])
    shape = [draw(sides), draw(sides), draw(sides)]
    shape[draw(st.integers(0, 2))] += draw(st.sampled_from([0, 0, 96, 515]))
    c = draw(terms | st.just("out"))
    return Case(
        *shape,
        batch=tuple(draw(st.lists(st.integers(1, 3), max_size=2))),
        dtype=draw(floats),
        b_dtype=draw(st.none() | floats),
        out_dtype=draw(st.none() | floats),
        term_dtype=None if c == "out" else draw(st.none() | floats),
        **{name: draw(layouts) for name in ("a", "b", "out", "term")},
        trans="".join(name for name in "abc" if draw(st.booleans())),
        shared=draw(st.sampled_from(["", "a", "b"])),
        shifted=draw(st.sampled_from(["", "a", "b", "c", "bias", "out"])),
        c=c,
        bias=draw(terms),
        alpha=draw(st.sampled_from([1.0, -2.0, 0.5, 0.3, 0.0])),
        beta=draw(st.sampled_from([None, -1.5, 0.0])) if c else None,
        activation=draw(st.sampled_from([None, None, "relu", "gelu"])),
        precision=draw(st.sampled_from(["full", "full", "ieee", "tf32", "half"])),
    )


@examples(120)
@given(case=gemm_cases())
def test_any_gemm_on_every_kernel(device, case):
    problem = Problem(case, device, is_exact(case))
    for kernel in KERNELS[device]:
        assert problem.run(device, kernel) or not takes_everything(device, kernel), kernel


ARENA = integers(256)


def place_in_arena(draw, shape):
    """(start, shape, strides) of any view of the arena. Views often meet, themselves included."""
    strides = [draw(st.integers(-12, 12)) for _ in shape]
    reach = [stride * (length - 1) for stride, length in zip(strides, shape, strict=True)]
    return draw(st.integers(0, 40)) - sum(r for r in reach if r < 0), shape, strides


def check_aliasing(device, call, reference, inputs, out):
    """With every operand in one buffer, `out` gets the right values and nothing else changes."""
    memory, expected = Buffer(ARENA, device), ARENA.copy()
    views = [memory.view(*place) for place in inputs]
    if len(np.unique(view_of(np.arange(len(ARENA)), *out))) < math.prod(out[1]):
        with pytest.raises(ValueError, match="overlap"):
            call(*views, out=memory.view(*out))
    else:
        view_of(expected, *out)[...] = reference(*(exact(view_of(ARENA, *p)) for p in inputs))
        call(*views, out=memory.view(*out))
    assert_equal(memory.read(), expected)


@examples(200)
@given(data=st.data(), iterated=st.booleans())
def test_gemm_with_any_strides_and_aliasing(device, data, iterated):
    count, m, n, k = (data.draw(st.integers(1, 4)) for _ in range(4))
    shapes = [(count, m, k), (count, k, n), (count, m, n), (n,), (count, m, n)]
    a, b, c, bias, out = (place_in_arena(data.draw, shape) for shape in shapes)

    def call(a, b, c, bias, out):
        gl.gemm_batched(a, b, c, beta=2, bias=bias, out=out, iterated=iterated, device=device)

    inputs = [a, b, data.draw(st.sampled_from([c, out])), bias]
    check_aliasing(device, call, lambda a, b, c, bias: a @ b + 2 * c + bias, inputs, out)


@examples(60)
@given(
    data=st.data(), n=st.integers(1, 8), r=st.sampled_from([(), (1,), (3,)]), lower=st.booleans()
)
def test_symv_with_any_strides_and_aliasing(device, data, n, r, lower):
    *inputs, out = (place_in_arena(data.draw, shape) for shape in [(n, n), *[(n, *r)] * 3])

    def call(a, x, y, out):
        gl.symv(a, x, y, lower=lower, out=out, device=device)

    def reference(a, x, y):
        upper = np.triu(a.T if lower else a)
        return (upper + np.triu(upper, 1).T) @ x + y

    check_aliasing(device, call, reference, inputs, out)


@examples(60)
@given(data=st.data(), shape=arrays.array_shapes(min_dims=0, max_dims=4, max_side=4))
def test_convert_with_any_strides_and_aliasing(device, data, shape):
    source, out = (place_in_arena(data.draw, shape) for _ in range(2))

    def call(x, out):
        gl.convert(x, "float32", out=out, device=device)

    check_aliasing(device, call, lambda x: x, [source], out)


@examples(60)
@given(
    shapes=arrays.mutually_broadcastable_shapes(
        signature=np.matmul.signature, min_side=0, max_side=4, max_dims=3
    ),
    dtype=floats,
)
def test_matmul_broadcasts_as_numpy_does(device, shapes, dtype):
    a, b = (integers(shape, dtype, seed) for seed, shape in enumerate(shapes.input_shapes))
    assert_equal(gl.matmul(put(a, device), put(b, device), device=device), exact(a) @ exact(b))


@examples(60)
@given(data=st.data(), shape=arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
def test_chains_of_views_match_numpy(device, data, shape):
    expected = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    view = gl.asarray(expected, device=device)
    for _ in range(2):
        axes = data.draw(st.permutations(range(expected.ndim)))
        expected, view = expected.transpose(axes), view.transpose(*axes)
        index = data.draw(arrays.basic_indices(expected.shape, allow_newaxis=True))
        expected, view = np.asarray(expected[index]), view[index]
    assert_equal(view, expected)
    assert_equal(view.astype("float64"), expected)
