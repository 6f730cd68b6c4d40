"""Every function on every back end, on hard matrices of each size at which a kernel changes.

A test goes on after a wrong result, and lists all that it found.
"""

import itertools

import numpy as np
import pytest
import scipy.linalg

import gemmlet as gl
from support.matrices import (
    FUNCTIONS,
    OPTIONS,
    RECTANGULAR,
    SINGULAR,
    SOLVES,
    SPECTRAL,
    STACK_SIDE,
    case,
    every_dtype,
    every_function,
    kinds_for,
    repeated,
    report,
    served,
)
from support.targets import CPU_BACKENDS, param

COLUMNS = (1, 2, 5, 9, 33, 70)
SMALL = {"1-8": range(1, 9), "9-20": range(9, 21), "21-32": range(21, 33)}
# Sides, and how many kinds of matrix each gets on the CPU and on a GPU.
LARGER = {
    "33-65": ((33, 47, 64, 65), 40, 40),
    "128-129": ((128, 129), 6, 40),
    "200-300": ((200, 300), 3, 8),
    "700": ((700,), 1, 3),
}


def faults_of(cases, device):
    return [line for one in cases for line in one.faults(one.run(device, check=False))]


def in_turn(name, turn, count=1):
    """Some of a function's options, so that neighbouring sides cover them all."""
    options = OPTIONS[name]
    return [options[(turn + i) % len(options)] for i in range(min(count, len(options)))]


@every_dtype
@pytest.mark.parametrize("sides", SMALL)
@every_function
def test_every_small_side(backend, name, sides, dtype):
    def cases():
        for n in SMALL[sides]:
            kinds = kinds_for(name, n)
            for i, options in enumerate(in_turn(name, n, 4 if n <= 8 or backend == "cuda" else 1)):
                one = case(name, n, n, dtype, kinds, COLUMNS[(n + i) % 4], **options)
                yield repeated(one, 37 + 64 * (n <= 8))

    report(faults_of(cases(), backend))


def larger_targets():
    for backend, name, sides in itertools.product([*CPU_BACKENDS, "cuda"], FUNCTIONS, LARGER):
        if backend == "cuda" or (backend == CPU_BACKENDS[0] and name not in SPECTRAL):
            wanted = True
        elif name in SPECTRAL:  # NumPy's, under any instruction set
            wanted = backend == CPU_BACKENDS[0] and sides == "33-65"
        else:
            wanted = sides == "33-65" or (sides != "700" and name in ("cholesky", "solve"))
        if wanted:
            yield param(backend, name, sides)


@every_dtype
@pytest.mark.parametrize(("backend", "name", "sides"), list(larger_targets()), indirect=["backend"])
def test_larger_sides(backend, name, sides, dtype):
    sides, *counts = LARGER[sides]
    count = counts[backend == "cuda"]
    cases = (
        case(name, n, n, dtype, kinds_for(name, n)[:count], COLUMNS[(n + i) % 6], **options)
        for turn, n in enumerate(served(name, backend, sides))
        for i, options in enumerate(in_turn(name, turn, 1 + (backend == "cuda")))
    )
    report(faults_of(cases, backend))


@pytest.mark.gpu
@every_dtype
def test_an_svd_that_may_be_polar(dtype):
    """On a GPU a large one is, unless the matrix is nearly singular."""
    served("svd", "cuda", [256])
    cases = [case("svd", 260, 256, dtype, kinds_for("svd", 256), full_matrices=False)]
    cases += [
        case("svd", 300, 300, dtype, ("isolated points", "normal")),
        case("svd", 256, 300, dtype),
    ]
    report(faults_of(cases, "cuda"))


THIN = [(2, 1), (3, 2), (4, 3), (6, 3), (7, 5), (8, 2), (9, 8), (13, 4), (16, 12), (17, 1)]
THIN += [(24, 7), (25, 24), (31, 17), (32, 1), (32, 3), (32, 31)]
LONG = [(33, 1), (33, 32), (70, 5), (65, 47), (200, 33)]


@every_dtype
@pytest.mark.parametrize("shapes", [THIN, LONG], ids=["small", "larger"])
@pytest.mark.parametrize("name", RECTANGULAR)
def test_rectangles(backend, name, shapes, dtype):
    count = 8 if shapes is LONG else None
    cases = (
        case(name, m, n, dtype, kinds_for(name, max(shape))[:count], **options)
        for turn, shape in enumerate(served(name, backend, shapes))
        for m, n in (shape, shape[::-1])
        for options in in_turn(name, turn, 3 if backend == "cuda" else 1)
    )
    report([line for one in cases for line in faults_unless_refused(one, backend)])


def faults_unless_refused(one, device):
    """An LU may meet a pivot of exactly 0 where the leading columns are singular to rounding."""
    result = one.run(device, check=False)
    if one.name != "lu_factor":
        return one.faults(result)
    values = np.linalg.svd(one.a[..., : min(one.a.shape[1:])].astype("f8"), compute_uv=False)
    singular = values[:, -1] <= np.finfo(one.a.dtype).eps * values[:, 0]
    return one.faults(result, among=~(singular & np.isnan(result[0]).all((1, 2))))


@every_dtype
def test_lu_of_a_singular_matrix_is_right_or_refused(backend, dtype):
    cases = (case("lu_factor", n, n, dtype, [*SINGULAR]) for n in (2, 3, 5, 8, 13, 32, 33, 70))
    report([line for one in cases for line in faults_unless_refused(one, backend)])


@every_dtype
@pytest.mark.parametrize("name", SOLVES)
def test_every_number_of_right_hand_sides(backend, name, dtype):
    kinds = ("normal", "condition 0.1/eps", "graded rows")
    shapes = [*itertools.product((1, 3, 8, 11, 32, 47), COLUMNS), (3, 5001), (20, 1000), (65, 300)]
    cases = [
        case(name, n, n, dtype, kinds[: 1 if cols > 70 else 3], cols, **in_turn(name, i + n)[0])
        for i, (n, cols) in enumerate(shapes)
    ]
    # With enough matrices, a stack kernel takes any number of columns.
    batch = 4099 if backend == "cuda" else 19
    cases += [repeated(case(name, n, n, dtype, kinds, 33), batch) for n in (3, 9)]
    report(faults_of(cases, backend))


@pytest.mark.gpu
@every_dtype
@pytest.mark.parametrize("name", SOLVES)
def test_blocks_that_share_a_right_hand_side(name, dtype):
    """From one chain of them for each, to so many vectors that products must join short chains."""
    kinds = ("normal", "condition 0.1/eps", "graded rows")
    shapes = (129, 1, 1), (257, 2, 3), (700, 1, 1), (700, 3, 2), (700, 2, 30), (300, 3, 1)
    cases = (
        case(name, n, n, dtype, kinds[:batch], cols, **in_turn(name, i)[0])
        for i, (n, batch, cols) in enumerate(shapes)
    )
    report(faults_of(cases, "cuda"))


@every_dtype
@every_function
def test_long_and_short_stacks(backend, name, dtype):
    """Long enough to be shared among threads, or among many blocks of them."""
    batches = {2: 10_007, 3: 5003, 7: 515, 16: 131} | dict.fromkeys([1, 4, 6, 12, 24, 32], 1)
    if backend == "cuda":
        batches |= {
            2: 70_001,
            4: 4096,
            8: 2049,
            12: 1001,
            31: 259,
            40: 3 if name in SPECTRAL else 300,
        }
    cases = (
        repeated(case(name, n, n, dtype, kinds_for(name, n)[:7], 1), batches[n])
        for n in served(name, backend, batches)
    )
    report(faults_of(cases, backend))


@every_dtype
@pytest.mark.parametrize("n", [4, 6])
def test_the_svd_of_sparse_signs_converges(backend, n, dtype):
    """Zeros on the diagonal, beside repeated values, stop a shifted sweep about once in 10,000."""
    rng = np.random.default_rng(n)
    shape = (50_000, n, n)
    a = (rng.integers(-1, 2, shape) * (rng.random(shape) < rng.random((shape[0], 1, 1)))).astype(
        dtype
    )
    a[0, :4, :4], a[0, 4:], a[0, :, 4:] = (
        [[0, 0, 1, -1], [0, 1, 0, 0], [0, 0, 1, 1], [0, -1, 0, 0]],
        0,
        0,
    )
    values = gl.linalg.svd(a, compute_uv=False, device=backend)
    np.testing.assert_allclose(
        (values**2).sum(1), (a**2).sum((1, 2)), 100 * np.finfo(dtype).eps, equal_nan=False
    )


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "kind", "cols", "options"),
    [
        ("cholesky", (1100,), "float32", "condition sqrt(0.1/eps)", 0, {"upper": True}),
        ("cholesky", (1100,), "float32", "graded rows", 0, {}),
        ("cholesky", (1100,), "float32", "near underflow", 0, {}),
        ("cholesky", (1101,), "float64", "condition 0.1/eps", 0, {}),
        ("cholesky", (2500,), "float32", "Gaussian kernel", 0, {}),
        ("cholesky", (2501,), "float32", "normal", 0, {"upper": True}),
        ("cholesky", (5000,), "float32", "normal", 0, {}),
        ("cho_solve", (1100,), "float32", "condition sqrt(0.1/eps)", 1100, {}),
        ("lu_factor", (1100,), "float32", "graded rows", 0, {}),
        ("lu_factor", (1101,), "float64", "normal", 0, {}),
        ("lu_factor", (2500,), "float32", "normal", 0, {}),
        ("lu_factor", (200_000, 40), "float32", "normal", 0, {}),
        ("lu_factor", (30_001, 70), "float64", "normal", 0, {}),
        ("lu_factor", (40, 20_000), "float32", "normal", 0, {}),
        ("lu_solve", (1100,), "float64", "normal", 70, {}),
        ("solve", (1100,), "float32", "near overflow", 1100, {}),
        ("solve", (2500,), "float64", "normal", 1, {}),
        ("solve", (5000,), "float32", "normal", 9, {}),
        ("inv", (1100,), "float32", "condition 0.1/eps", 0, {}),
        ("inv", (2500,), "float32", "normal", 0, {}),
        ("slogdet", (1100,), "float64", "normal", 0, {}),
        ("solve_triangular", (1100,), "float32", "condition 0.1/eps", 1100, {}),
        ("solve_triangular", (1100,), "float32", "graded upwards", 2100, {"lower": True}),
        ("solve_triangular", (1101,), "float64", "normal", 1, {"unit_diagonal": True}),
        ("solve_triangular", (2500,), "float32", "normal", 2500, {"lower": True}),
    ],
    ids=str,
)
def test_large(name, shape, dtype, kind, cols, options):
    report(faults_of([case(name, shape[0], shape[-1], dtype, [kind], cols, **options)], "cuda"))


# On the CPU, one small matrix may go by blocks, where a longer stack goes to a stack kernel.
BATCHES_OF_EACH_ROUTE = (1, 7)


def test_pivots_are_scipys(backend):
    """In float64, no two candidates are close enough for rounding to choose between them."""
    shapes = [*((n, n) for n in [*range(1, 34), 65, 129]), (7, 3), (3, 7), (32, 9), (100, 40)]
    for (m, n), batch in itertools.product(shapes, BATCHES_OF_EACH_ROUTE):
        one = repeated(case("lu_factor", m, n, "float64"), batch)
        for a, lu, pivots in zip(one.a, *one.run(backend), strict=True):
            their_lu, their_pivots = scipy.linalg.lu_factor(a)
            assert pivots.tolist() == their_pivots.tolist(), str(one)
            np.testing.assert_allclose(lu, their_lu, atol=1e-9, equal_nan=False, err_msg=str(one))


@every_dtype
@pytest.mark.parametrize("n", [2, 3, 8, 13, 32, 70, 300])
def test_the_first_of_equal_pivots_is_taken(backend, n, dtype):
    a = np.eye(n, dtype=dtype)
    a[:, 0] = np.resize([-1, 1], n)
    a[n // 2 :, 0] *= 2
    a[0, n // 2] = 3
    for batch in BATCHES_OF_EACH_ROUTE:
        pivots = gl.linalg.lu_factor(np.stack([a] * batch), device=backend)[1]
        assert pivots.tolist() == [scipy.linalg.lu_factor(a)[1].tolist()] * batch


@every_dtype
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr_has_numpys_signs(backend, mode, dtype):
    """A column with nothing below the diagonal is not reflected, and so keeps its sign."""
    kinds = ("condition 2", "condition 2", "identity", "diagonal", "zero")
    for m, n in [*((n, n) for n in range(1, STACK_SIDE + 1)), *THIN, *(x[::-1] for x in THIN)]:
        one = case("qr", m, n, dtype, kinds, mode=mode)
        for ours, theirs in zip(one.run(backend), np.linalg.qr(one.a, mode), strict=True):
            tolerance = np.finfo(dtype).eps ** 0.5 * 10
            np.testing.assert_allclose(ours, theirs, 0, tolerance, False, err_msg=str(one))


@every_dtype
@pytest.mark.parametrize("n", [4, 8, 32, 70])
def test_a_determinant_survives_partial_products_out_of_range(backend, n, dtype):
    exponents = np.repeat([1, -1], n // 2) * (np.finfo(dtype).maxexp - 20)
    diagonals = np.ldexp(1.0, [exponents, -exponents, abs(exponents), -abs(exponents)])
    a = (diagonals[:, None] * np.eye(n)).astype(dtype)
    assert gl.linalg.det(a, device=backend).tolist() == [1, 1, np.inf, 0]
    sign, log = gl.linalg.slogdet(a, device=backend)
    assert sign.tolist() == [1] * 4
    np.testing.assert_allclose(log, np.log(diagonals).sum(1), 1e-6, 1e-6, equal_nan=False)
