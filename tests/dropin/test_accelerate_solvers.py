"""Each solve and factorisation of cuBLAS and cuSOLVER, with gemmlet in between and without."""

import itertools
import re

import numpy as np
import pytest

import gemmlet as gl
from gemmlet.testing import assert_backward_stable
from solver_calls import SIGNATURES, Solvers, is_batched
from support import driver
from support.dropin import TYPES, counts, rows
from support.operands import assert_equal, nans, normal
from support.solver_caller import Call, routines

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("pools")]
every_type = pytest.mark.parametrize("dtype", TYPES)

LAYOUTS = ["", "padded", "", "gapped", "padded gapped"]
STACK_SIDES = [1, 2, 3, 5, 8, 9, 16, 23, 32]


@pytest.fixture(scope="module")
def solvers():
    try:
        return Solvers()
    except FileNotFoundError as error:
        pytest.skip(str(error))


def sizes(name, longest=300):
    """Batches and sides, for each kernel, with a layout for each."""
    sides = [*STACK_SIDES, 33, 100, 150] if is_batched(name) else [1, 3, 12, 32, 33, 130, 300, 2200]
    for n, layout in zip(sides, itertools.cycle(LAYOUTS)):
        if n <= longest:
            yield (1 if not is_batched(name) else 70 if n <= 32 else 3), n, layout


def positive(batch, n, dtype):
    root = normal((batch, n, n + 8), "float64", seed=n)
    return (root @ root.mT / n + np.eye(n)).astype(dtype)


def triangle(n, upper):
    return np.tri(n, dtype=bool).T if upper else np.tri(n, dtype=bool)


def factored(a):
    lu, pivots = gl.linalg.lu_factor(a, device="cpu")
    return {"a": lu, "pivots": pivots + 1}


def twice(solvers, name, a, layout="", compared=slice(None), **given):
    """gemmlet's results and the original's, whose status and info must agree."""
    writes_padding = "gesvdj" in name
    theirs = Call(solvers, name, a, layout, **given)(guarded=not writes_padding)
    with gl.accelerate(always=True) as on:
        ours = Call(solvers, name, a, layout, **given)()
    assert counts(on) == (1, 0), on.report()
    assert ours["status"] == theirs["status"] == 0
    np.testing.assert_array_equal(
        ours["info"][compared], theirs["info"][compared], f"info of {a.shape}"
    )
    return ours, theirs


def assert_close(ours, theirs, units=300):
    """Each matrix, beside its largest element."""
    ours, theirs = (x.reshape(len(x), -1) for x in (ours, theirs))
    bound = units * np.finfo(ours.dtype).eps * np.abs(theirs).max(axis=1, keepdims=True)
    assert (np.abs(ours - theirs) <= bound).all(), ours.shape


@every_type
@pytest.mark.parametrize("name", routines("trsm"))
def test_triangular_solves(solvers, name, dtype):
    options = itertools.cycle(itertools.product((0, 1), (0, 1), (0, 1, 2), (0, 1)))
    for (batch, n, layout), cols in itertools.product(sizes(name), (1, 2, 7, 20, 45)):
        right, upper, trans, unit = next(options)
        whole = (normal((batch, n, n), dtype) / n + 2 * np.eye(n)).astype(dtype)
        read = triangle(n, upper) & ~(np.eye(n, dtype=bool) & bool(unit))
        a, b = np.where(read, whole, np.nan), normal((batch, n, cols), dtype)
        given = {"side": right, "uplo": upper, "trans": trans, "diag": unit}
        ours, theirs = twice(solvers, name, a, layout, b=b.mT if right else b, **given)
        assert_equal(ours["a"], a)
        assert_close(ours["b"], theirs["b"], 30)


@every_type
@pytest.mark.parametrize("name", routines("trsm"))
def test_a_diagonal_of_zero_or_infinity_divides_as_usual(solvers, name, dtype):
    for (batch, n, _), value in itertools.product(sizes(name, 130), (0, np.inf)):
        a, b = positive(batch, n, dtype), normal((batch, n, 2), dtype)
        a[0, -1, -1] = value
        ours, theirs = (x["b"] for x in twice(solvers, name, a, b=b))
        assert_equal(ours[0, -1], theirs[0, -1])
        ours[0, -1] = theirs[0, -1] = 1
        assert_close(ours, theirs)


@every_type
@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("name", routines("potrf"))
def test_cholesky(solvers, name, upper, dtype):
    for batch, n, layout in sizes(name, 2200):
        inside = triangle(n, upper)
        a = np.where(inside, positive(batch, n, dtype), 1e6 * normal((batch, n, n), dtype))
        ours, theirs = (x["a"] for x in twice(solvers, name, a, layout, uplo=upper))
        assert_equal(ours[:, ~inside], a[:, ~inside])
        assert_close(ours[:, inside], theirs[:, inside], 30)


@every_type
@pytest.mark.parametrize("value", [-1, 0, np.nan])
@pytest.mark.parametrize("name", routines("potrf"))
def test_cholesky_fails_at_the_same_pivot(solvers, name, value, dtype):
    for batch, n, layout in sizes(name):
        a, k = positive(batch, n, dtype), 2 * n // 3
        a[-1, k, :k], a[-1, k, k] = 0, value
        ours, theirs = twice(solvers, name, a, layout)
        is_overlooked = np.isnan(value) and is_batched(name)
        assert ours["info"].tolist() == [0] * (batch - 1) + [0 if is_overlooked else k + 1]
        assert not ours["a"][-1, k, k] > 0
        for part in np.s_[-1:, :k, :k], np.s_[:-1]:
            if a[part].size:
                assert_close(np.tril(ours["a"][part]), np.tril(theirs["a"][part]), 30)


@every_type
def test_cholesky_of_an_infinite_variance(solvers, dtype):
    for batch, n, layout in sizes("?potrfBatched"):
        a = positive(batch, n, dtype)
        a[:, n // 2, n // 2] = np.inf
        ours, theirs = (np.tril(x["a"]) for x in twice(solvers, "?potrfBatched", a, layout))
        assert_equal(np.isposinf(ours), np.isposinf(a))
        assert_close(*(np.where(np.isposinf(a), 1, x) for x in (ours, theirs)), 30)


@every_type
@pytest.mark.parametrize("name", routines("potrs"))
def test_solves_by_cholesky(solvers, name, dtype):
    widths = [1] if is_batched(name) else [1, 9, 40]
    for (batch, n, layout), cols, upper in itertools.product(sizes(name), widths, (0, 1)):
        factor = np.linalg.cholesky(positive(batch, n, dtype), upper=bool(upper))
        a, b = np.where(triangle(n, upper), factor, np.nan), normal((batch, n, cols), dtype)
        ours, theirs = twice(solvers, name, a, layout, b=b, uplo=upper)
        assert_equal(ours["a"], a)
        assert_close(ours["b"], theirs["b"], 100)


def with_clear_pivots(batch, m, n, dtype):
    """Rounding cannot change which rows these choose."""
    a = normal((batch, m, n), dtype) / max(m, n) + 8 * np.eye(m, n, dtype=dtype)
    order = np.random.default_rng(m).random((batch, m, 1)).argsort(axis=1)
    return np.take_along_axis(a, order, axis=1)


@every_type
@pytest.mark.parametrize("name", routines("getrf"))
def test_lu(solvers, name, dtype):
    for batch, n, layout in sizes(name, 2200):
        for m in [n] if is_batched(name) or n > 300 else [n, n + 5, (n + 1) // 2]:
            ours, theirs = twice(solvers, name, with_clear_pivots(batch, m, n, dtype), layout)
            assert_equal(ours["pivots"], theirs["pivots"])
            assert_close(ours["a"], theirs["a"], 30)
        if n <= 300:
            a = normal((batch, n, n), dtype)
            ours, _ = twice(solvers, name, a, layout)
            assert_backward_stable((ours["a"], ours["pivots"] - 1), "lu_factor", a)


@every_type
@pytest.mark.parametrize("name", routines("getrf"))
def test_lu_of_a_singular_matrix_is_completed(solvers, name, dtype):
    for batch, n, layout in sizes(name):
        a = with_clear_pivots(batch, n, n, dtype)
        a[0, :, n // 2], a[1:2] = 0, 0
        ours, theirs = twice(solvers, name, a, layout)
        assert ours["info"][0] == n // 2 + 1
        assert_backward_stable((ours["a"][:1], ours["pivots"][:1] - 1), "lu_factor", a[:1])
        assert_equal(ours["pivots"][1:], theirs["pivots"][1:])
        assert_equal(ours["a"][1:2], theirs["a"][1:2])
        assert np.isfinite(theirs["a"]).all()


@every_type
@pytest.mark.parametrize("name", routines("getrs"))
def test_solves_by_lu(solvers, name, dtype):
    for (batch, n, layout), cols, trans in itertools.product(sizes(name), (1, 11, 40), (0, 1)):
        a, b = with_clear_pivots(batch, n, n, dtype), normal((batch, n, cols), dtype)
        given = factored(a) | {"b": b, "trans": trans * (1 + n % 2)}
        ours, theirs = twice(solvers, name, layout=layout, **given)
        assert_equal(ours["a"], given["a"])
        assert_equal(ours["pivots"], given["pivots"])
        assert_close(ours["b"], theirs["b"], 50)


@every_type
@pytest.mark.parametrize("name", routines("getri", "matinv"))
def test_inverses(solvers, name, dtype):
    for batch, n, layout in sizes(name, 300 if "getri" in name else 32):
        a = with_clear_pivots(batch, n, n, dtype)
        given = factored(a) if "getri" in name else {"a": a}
        given["a"][0, :, n // 2] = 0
        ours, theirs = twice(solvers, name, layout=layout, b=nans(a.shape, dtype), **given)
        assert ours["info"][0] == n // 2 + 1 and not np.isfinite(ours["b"][0]).all()
        assert_equal(ours["a"], given["a"])
        assert_close(ours["b"][1:], theirs["b"][1:], 50)


@every_type
@pytest.mark.parametrize("name", routines("syev"))
def test_eigenvalues(solvers, name, dtype):
    for (batch, n, layout), upper in itertools.product(sizes(name, 32), (0, 1)):
        whole, job = positive(batch, n, dtype) - 2, int(upper or n % 2)
        a = np.where(triangle(n, upper), whole, 1e6)
        ours, theirs = twice(solvers, name, a, layout, uplo=upper, job=job)
        assert_close(ours["values"], theirs["values"])
        if job:
            assert_backward_stable((ours["values"], ours["a"]), "eigh", whole)


def room_for_vectors(a):
    batch, m, n = a.shape
    return {"u": nans((batch, m, m), a.dtype), "v": nans((batch, n, n), a.dtype)}


@every_type
def test_singular_values(solvers, dtype):
    for (batch, n, layout), m in itertools.product(sizes("Batched", 32), (2, 8, 32)):
        a, job = normal((batch, m, n), dtype), int(m != 8 or n % 2 == 0)
        ours, theirs = twice(solvers, "?gesvdjBatched", a, layout, job=job, **room_for_vectors(a))
        assert_close(ours["values"], theirs["values"])
        if job:
            assert_backward_stable((ours["u"], ours["values"], ours["v"].mT), "svd", a)
            for key in "u", "v":
                assert_close(*(np.abs(x[key][..., 0]) for x in (ours, theirs)), 1e5)


@every_type
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", routines("syev", "gesvdj"))
def test_a_spectrum_that_is_not_finite(solvers, name, value, dtype):
    for batch, n, _ in list(sizes(name, 32))[1:]:
        a = positive(batch, n, dtype)
        a[0, -1, 0] = value
        ours, theirs = twice(solvers, name, a, compared=np.s_[1:], **room_for_vectors(a))
        # The original's number is arbitrary, and it lets some infinities pass.
        assert bool(ours["info"][0]) == (np.isnan(value) and "jBatched" not in name)
        if np.isnan(value):
            assert bool(ours["info"][0]) == bool(theirs["info"][0])
        assert not np.isfinite(ours["values"][0]).all()
        if batch > 1:
            assert_close(ours["values"][1:], theirs["values"][1:])


def tall_and_wide(name, dtype):
    for (batch, n, layout), m in itertools.product(sizes(name, 32), (1, 4, 14, 32)):
        yield normal((batch, m, n), dtype) + 8 * np.eye(m, n, dtype=dtype), layout


@every_type
@pytest.mark.parametrize("name", routines("geqrf"))
def test_reflectors(solvers, name, dtype):
    for a, layout in tall_and_wide(name, dtype):
        ours, theirs = twice(solvers, name, a, layout)
        assert_close(ours["a"], theirs["a"])
        assert_close(ours["values"], theirs["values"])


@every_type
def test_q_from_reflectors(solvers, dtype):
    for a, layout in tall_and_wide("?orgqr", dtype):
        a = a[..., : a.shape[1]]
        given = Call(solvers, "?geqrf", a)()
        for k in {a.shape[2], (a.shape[2] + 1) // 2}:
            ours, theirs = twice(solvers, "?orgqr", given["a"], layout, values=given["values"], k=k)
            assert_close(ours["a"], theirs["a"], 30)


def example(name, n, batch=5):
    """Operands that suit any routine."""
    a = positive(batch if is_batched(name) else 1, n, "float32")
    given = {"a": a, "k": n, "pivots": np.tile(np.arange(1, n + 1), (len(a), 1))}
    given["b"] = normal((len(a), n, n if "getri" in name or "matinv" in name else 1))
    given |= room_for_vectors(a) | {"values": np.ones((len(a), n), "float32")}
    return {key: x for key, x in given.items() if key in SIGNATURES[name]}


@pytest.mark.parametrize("name", SIGNATURES)
def test_illegal_and_empty_calls_are_the_original_s(solvers, name):
    wrong = {"n": [-1, 0], "lda": [3], "ldb": [3], "uplo": [5], "trans": [7], "batch": [-1]}
    if name.endswith("getrf"):
        wrong["n"] = [0]  # cuSOLVER's own kernel faults on -1
    for key in sorted(wrong.keys() & SIGNATURES[name]):
        for value in wrong[key]:
            given = example(name, 4) | {key: value}
            first, plain, hooked = (Call(solvers, name, **given) for _ in "abc")
            first()  # which may report the error that an earlier bad call left
            expected = plain()
            with gl.accelerate(always=True) as on:
                outcome = hooked()
            assert counts(on) == (0, 1), on.report()
            assert outcome["status"] == expected["status"], (key, value)
            assert outcome["info"].tolist() == expected["info"].tolist(), (key, value)
    for legal in name, "?potrf":  # so that no later test meets such an error
        Call(solvers, legal, **example(legal, 4))()


@pytest.mark.parametrize(
    ("name", "n", "given", "why"),
    [
        ("?trsm_v2", 4, {"alpha": 2}, "alpha is not 1"),
        ("?getrfBatched", 4, {"pivots": 0}, "it has no pivots"),
        ("?syevjBatched", 33, {}, "a side is over 32"),
        ("?potrf", 300, {}, "NVIDIA's routine is as fast"),
    ],
)
def test_reasons_to_pass_on(solvers, name, n, given, why):
    given = example(name, n) | given
    theirs = Call(solvers, name, **given)()
    with gl.accelerate() as on:
        ours = Call(solvers, name, **given)()
    assert [row[4] for row in rows(on.report())] == [f"passed on: {why}"]
    assert_equal(ours.get("b", ours["a"]), theirs.get("b", theirs["a"]))


@pytest.mark.usefixtures("solvers")
def test_unsorted_values_are_the_original_s(run_python):
    run_python("""
        from solver_calls import Solvers
        from support.solver_caller import Call

        solvers = Solvers()
        assert not solvers.cusolver.cusolverDnXsyevjSetSortEig(solvers.settings["syevj"], 0)
        with gl.accelerate(always=True) as on:
            outcome = Call(solvers, "?syevjBatched", np.diag([3.0, 1, 2])[None])()
        assert outcome["values"].tolist() == [[3, 1, 2]] and "unsorted" in on.report()
    """)


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_captured_call_gives_the_same_bits(solvers, name):
    cuda = driver.bindings()
    stream = driver.checked(cuda.cuStreamCreate(1))
    is_small = name in routines("syev", "gesvdj", "qr", "matinv")
    for n in [6] if is_small else [6, 140]:
        eager, captured = (Call(solvers, name, **example(name, n)) for _ in range(2))
        before = captured.read()["a"]
        solvers.use_stream(int(stream))
        with gl.accelerate(always=True) as on:
            expected, graph = eager(), driver.captured(stream, captured.queue)
        solvers.use_stream(0)
        assert counts(on) == (2, 0), on.report()
        assert_equal(captured.read()["a"], before)
        runnable = driver.checked(cuda.cuGraphInstantiate(graph, 0))
        driver.checked(cuda.cuGraphLaunch(runnable, stream))
        for key, values in captured.read().items():
            assert_equal(values, expected[key])


@pytest.mark.parametrize("name", [name for name in SIGNATURES if "qr" not in name])
def test_a_checked_call_gives_the_same_bits(solvers, name):
    given = example(name, 6) | {"uplo": 1}
    expected, _ = twice(solvers, name, **given)
    with gl.accelerate(always=True, check=True) as on:
        checked = Call(solvers, name, **given)()
    assert float(re.findall(r"x  (\S+)$", on.report(), re.M)[-1]) < 1e-5, on.report()
    for key in expected.keys() - ({"a"} if "svd" in name else set()):
        assert_equal(checked[key], expected[key])


@pytest.mark.parametrize("name", routines("trsmBatched", "rfBatched", "getriBatched"))
def test_a_list_goes_in_pieces_that_fit(solvers, name, memory_limit):
    given = example(name, 20 if "geqrf" in name else 40, batch=37)
    whole, _ = twice(solvers, name, layout="gapped", **given)
    memory_limit(150_000)
    pieces, _ = twice(solvers, name, layout="gapped", **given)
    for key in given.keys() & {"a", "b"}:
        assert_close(pieces[key], whole[key], 30)
