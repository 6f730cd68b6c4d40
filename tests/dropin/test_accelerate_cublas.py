"""Each entry point of cuBLAS, called with gemmlet in between and without."""

import random
from ctypes import c_int, c_int64, c_void_p
from functools import partial

import numpy as np
import pytest

import gemmlet as gl
from support import cublas_caller as api
from support.cublas_caller import Matrices, scalar
from support.dropin import LETTERS, updated
from support.operands import assert_equal, assert_symmetric, exact, integers, nans, normal

pytestmark = pytest.mark.gpu

# Batch, m, n and k, for each family of kernels.
SHAPES = [
    (300, 4, 3, 5),
    (1, 1, 1, 1),
    (1, 20000, 6, 7),
    (1, 5, 9, 20000),
    (1, 1500, 3, 1100),
    (3, 70, 130, 50),
    (2, 1025, 1031, 520),
]
COMPLEX_SHAPES = [(300, 4, 3, 5), (1, 5, 9, 2000), (3, 70, 130, 50), (1, 260, 515, 300)]
SCALARS = [(1, 0), (1, 0), (-0.5, 0), (1, 1), (2, -0.25), (0, 2), (0, 0)]
COMPLEX_SCALARS = [(1, 0), (-0.5j, 0), (1, 1), (2 - 1j, 0.25j), (0.5 + 1j, 2 - 1j), (0, 1 + 1j)]
PADDINGS = ["", "padded", "aligned", "gapped"]

# Of the factors, of the result, and to compute in.
OWN = [(name,) * 3 for name in api.OWN_TYPES.values()]
SUMMED_IN_FLOAT32 = [
    (factors, result, "float32")
    for factors in ("float16", "bfloat16")
    for result in (factors, "float32")
]
EVERY_TYPING = [*OWN, *SUMMED_IN_FLOAT32, ("float32", "float32", "tf32")]
COMPLEX = [(name,) * 3 for name in api.COMPLEX_TYPES.values()]
EVERY_COMPLEX_TYPING = [*COMPLEX, ("complex64", "complex64", "complex_tf32")]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    try:
        return api.Cublas(tmp_path_factory.mktemp("slots"))
    except RuntimeError:
        pytest.skip("needs cuBLAS")


@pytest.fixture
def cublas(library):
    with library:
        yield library


def twice(call, result, always=True):
    """Gives `call` a new `result()` with gemmlet and without. Returns both outcomes, each a status
    and values, and the stopped switch."""

    def outcome():
        out = result()
        status = call(out)
        gl.synchronize("cuda")
        return status, out.read()

    theirs = outcome()
    with gl.accelerate(always=always) as on:
        return outcome(), theirs, on


def taken_alike(call, result, tolerance):
    (status, ours), (their_status, theirs), on = twice(call, result)
    assert (status, their_status, on.taken, on.passed) == (0, 0, 1, 0), on.report()
    assert np.all(abs(exact(ours) - exact(theirs)) <= tolerance * max(abs(exact(theirs)).max(), 1))
    return ours


def passed_on(call, result, reason, always=True):
    """Returns the status."""
    (status, ours), (their_status, theirs), on = twice(call, result, always)
    assert (on.taken, on.passed, status) == (0, 1, their_status), on.report()
    assert reason in on.report()
    assert np.array_equal(ours.view(np.uint8), theirs.view(np.uint8))
    return status


class Product:
    def __init__(self, rng, shape, typing, paddings=PADDINGS, by_rows=False):
        batch, m, n, k = shape
        factors, result, self.compute = typing
        is_complex = "complex" in result
        self.alpha, self.beta = rng.choice(COMPLEX_SCALARS if is_complex else SCALARS)

        def factor(*sides):
            values, order = (
                normal((batch, *sides), factors, rng.randrange(100)),
                rng.choice(["col", ""]),
            )
            conj = is_complex and by_rows == bool(order) and rng.random() < 0.7
            return Matrices(values, f"{order} {rng.choice(paddings)}", conj=conj)

        self.a, self.b = factor(m, k), factor(k, n)
        self.c = (normal if self.beta else nans)((batch, m, n), result)
        layout = f"col {rng.choice(paddings)}"
        self.layout = "padded" if by_rows else layout
        self.precision = (
            "tf32" if "tf32" in self.compute else "half" if self.compute == "float16" else "full"
        )
        self.tolerance = 2**-14 if typing in OWN[:2] + COMPLEX else 2**-4

    def new_c(self):
        return Matrices(self.c, self.layout)

    def arguments(self):
        return scalar(self.alpha, self.compute), self.a, self.b, scalar(self.beta, self.compute)

    def check(self, result, **epilogue):
        keywords = {"alpha": self.alpha, "beta": self.beta, "precision": self.precision, **epilogue}
        gl.testing.assert_gemm_close(result, self.a.values, self.b.values, self.c, **keywords)
        self.a.assert_untouched()
        self.b.assert_untouched()


def typings(name):
    if name.startswith("Gemm"):
        return EVERY_TYPING
    return [OWN[0], *SUMMED_IN_FLOAT32] if "Ex" in name else [(api.OWN_TYPES[name[0]],) * 3]


def check_gemm(cublas, name, rng, shapes, kinds):
    for turn, (batch, *sides) in enumerate(rng.sample(shapes * 2, max(len(shapes), len(kinds)))):
        p = Product(rng, (batch if "Batched" in name else 1, *sides), kinds[turn % len(kinds)])

        def call(c, p=p):
            return cublas.gemm(name, *p.arguments(), c, p.compute)

        p.check(taken_alike(call, p.new_c, p.tolerance))


@pytest.mark.parametrize("name", api.GEMMS + api.ANY_GEMMS)
def test_gemm(cublas, name):
    check_gemm(cublas, name, random.Random(name), SHAPES, typings(name))


@pytest.mark.parametrize("name", api.COMPLEX_GEMMS + api.ANY_GEMMS)
def test_complex_gemm(cublas, name):
    kinds = EVERY_COMPLEX_TYPING if name in api.ANY_GEMMS else [COMPLEX[name[0] == "Z"]]
    check_gemm(cublas, name, random.Random(name), COMPLEX_SHAPES, kinds)


@pytest.mark.parametrize("name", api.LISTED_GEMMS)
def test_gemm_on_arrays_of_pointers(cublas, name):
    rng = random.Random(name)
    kinds = [COMPLEX[name[0] == "Z"]] if name[0] in api.COMPLEX_TYPES else typings(name)
    for shape in [(300, 4, 3, 5), (1001, 1, 6, 6), (1, 1, 1, 1), (7, 32, 17, 32), (5, 3, 33, 4)]:
        p = Product(rng, shape, rng.choice(kinds), ["aligned"])  # as cuBLAS demands of such lists

        def call(c, p=p):
            return cublas.gemm(name, *p.arguments(), c, p.compute)

        if p.alpha and max(shape[1:]) <= 32:
            p.check(taken_alike(call, p.new_c, p.tolerance))
        else:
            assert passed_on(call, p.new_c, "is as fast") == 0


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("typing", EVERY_TYPING + COMPLEX, ids="-".join)
def test_matmul_with_a_result_apart_from_c(cublas, typing, by_rows):
    rng = random.Random(f"{typing}{by_rows}")
    for shape in rng.sample(COMPLEX_SHAPES if typing in COMPLEX else SHAPES, 3):
        p = Product(rng, shape, typing, by_rows=by_rows)
        c = p.new_c()

        def call(d, p=p, c=c):
            return cublas.matmul(*p.arguments(), c, d, p.compute, {})

        def poison(p=p):
            return Matrices(np.full_like(p.c, np.nan), p.layout)

        p.check(taken_alike(call, poison, p.tolerance))
        c.assert_untouched()


@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("activation", api.ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_matmul_with_an_epilogue(cublas, dtype, activation, with_bias):
    rng = random.Random(f"{dtype}{activation}{with_bias}")
    for batch, m, n, k in [(1, 1024, 1048, 520), (5, 24, 8, 16)]:
        p = Product(rng, (batch, m, n, k), (dtype, dtype, "float32"), ["", "aligned"])
        bias = Matrices(normal((rng.choice([1, batch]), m, 1), dtype))
        attributes = {
            api.EPILOGUE: c_int(api.ACTIVATIONS[activation] + api.WITH_BIAS * with_bias or 1),
            api.BIAS: bias.pointer if with_bias else c_void_p(),
            api.BIAS_STRIDE: c_int64(m * (with_bias and len(bias.values) > 1)),
        }

        def call(d, p=p, attributes=attributes):
            return cublas.matmul(*p.arguments(), d, d, p.compute, attributes)

        result = taken_alike(call, p.new_c, max(p.tolerance, 2**-9 * (activation == "gelu")))
        p.check(result, activation=activation, bias=bias.values if with_bias else None)


@pytest.mark.parametrize("name", ["GemmStridedBatchedEx", "LtMatmul"])
@pytest.mark.parametrize(
    ("dtype", "hermitian"), [("float32", False), ("complex64", False), ("complex64", True)]
)
def test_a_factor_and_its_mirror_give_exact_symmetry(cublas, name, dtype, hermitian):
    x, one, zero = Matrices(normal((2, 300, 260), dtype)), scalar(1, dtype), scalar(0, dtype)
    for a, b in (x, x.mirror(hermitian)), (x.mirror(hermitian), x):

        def call(c, a=a, b=b):
            if name == "LtMatmul":
                return cublas.matmul(one, a, b, zero, c, c, dtype, {})
            return cublas.gemm(name, one, a, b, zero, c, dtype)

        poison = nans((2, *a.values.shape[1:2] * 2), dtype)
        result = taken_alike(call, partial(Matrices, poison), 2**-14)
        gl.testing.assert_gemm_close(result, a.values, b.values, worst_case=True)
        assert_symmetric(result, hermitian)


@pytest.mark.parametrize("name", api.SYRKS)
def test_syrk_and_herk(cublas, name):
    rng, dtype, hermitian = random.Random(name), LETTERS[name[0].lower()], "herk" in name
    scalars = np.finfo(dtype).dtype.name if hermitian else dtype
    for n, k in [(1, 3), (7, 3000), (70, 50), (515, 260)]:
        for upper in False, True:
            alpha, beta = rng.choice(COMPLEX_SCALARS if "complex" in scalars else SCALARS)
            order, values = rng.choice(["col", ""]), integers((1, n, k), dtype, 1)
            a = Matrices(values, f"{order} {rng.choice(PADDINGS)}", conj=hermitian and not order)
            c = integers((1, n, n), dtype, 2)
            if hermitian:
                np.fill_diagonal(c[0].imag, 0)
            if not beta:
                c[:, np.tri(n, dtype=bool).T if upper else np.tri(n, dtype=bool)] = np.nan
            operands = scalar(alpha, scalars), a, scalar(beta, scalars)
            call = partial(cublas.syrk, name, upper, *operands)
            result = taken_alike(call, partial(Matrices, c, "col padded"), 2**-14)
            how = {"alpha": alpha, "beta": beta, "lower": not upper, "hermitian": hermitian}
            assert_equal(result, updated(c, values, **how))
            a.assert_untouched()


@pytest.mark.parametrize(
    ("name", "alpha", "reason"), [("Cherk_v2", 1, "illegal"), ("Csyrk_v2", 0, "changes nothing")]
)
def test_updates_that_are_left_to_cublas(cublas, name, alpha, reason):
    values = integers((1, 40, 40), "complex64")
    operands = scalar(alpha, "complex64"), Matrices(values, ""), scalar(1, "complex64")
    passed_on(partial(cublas.syrk, name, True, *operands), partial(Matrices, values), reason)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("name", api.SYMVS)
def test_symv(cublas, name, upper):
    rng, dtype = random.Random(f"{name}{upper}"), api.OWN_TYPES[name[0]]
    for n, x_step, y_step in [(1, 1, 1), (700, 1, 1), (333, -2, 1), (129, 2, -1), (64, -1, -2)]:
        alpha, beta = rng.choice(SCALARS)
        a, x = integers((1, n, n), dtype), integers((1, n, 1), dtype, 1)
        a += a.mT
        y = integers((1, n, 1), dtype, 2)

        def vector(values, step):
            return Matrices(values[:, :: np.sign(step)], "col" + " strided" * (abs(step) == 2))

        stored = Matrices(np.where(np.tri(n, dtype=bool).T if upper else np.tri(n), a, np.nan))
        operands = scalar(alpha, dtype), stored, vector(x, x_step), x_step, scalar(beta, dtype)
        result = taken_alike(
            lambda out: cublas.symv(name, upper, *operands, out, y_step),  # noqa: B023
            lambda: vector(y if beta else y * np.nan, y_step),  # noqa: B023
            tolerance=0,
        )
        assert_equal(result[:, :: np.sign(y_step)], alpha * exact(a) @ x + beta * y)


@pytest.fixture
def p():
    product = Product(random.Random(0), (1, 96, 80, 64), OWN[0], [""])
    product.alpha, product.beta, product.c = 1, 1, normal(product.c.shape)
    return product


@pytest.mark.parametrize(
    ("setter", "value", "reason"),
    [
        ("SetMathMode", 2, "pedantic"),
        ("SetMathMode", 4, "does not know"),
        ("SetSmCountTarget", 8, "multiprocessors"),
    ],
)
def test_settings_of_the_handle(cublas, p, setter, value, reason):
    cublas.direct(setter, cublas.handle, value)
    passed_on(lambda c: cublas.gemm("Sgemm_v2", *p.arguments(), c, "float32"), p.new_c, reason)


@pytest.mark.parametrize(
    ("compute", "algorithm", "reason"),
    [
        ("pedantic", -1, "pedantic"),
        ("emulated", -1, "does not know"),
        ("float64", -1, "these types"),
        ("float32", 2, "algorithms"),
    ],
)
def test_settings_of_the_call(cublas, p, compute, algorithm, reason):
    passed_on(
        lambda c: cublas.gemm("GemmEx", *p.arguments(), c, compute, algorithm), p.new_c, reason
    )


def test_scalars_in_gpu_memory(cublas, p):
    two = gl.asarray(np.float32([2]), device="cuda")
    operands, mode = (c_void_p(two.ptr), p.a, p.b, c_void_p(two.ptr)), {api.POINTER_MODE: c_int(1)}
    assert not passed_on(lambda d: cublas.matmul(*operands, d, d, "float32", mode), p.new_c, "GPU")
    cublas.direct("SetPointerMode_v2", cublas.handle, 1)
    assert not passed_on(lambda c: cublas.gemm("Sgemm_v2", *operands, c, "float32"), p.new_c, "GPU")


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({api.MULTIPROCESSORS: c_int(8)}, "does not know"),
        ({api.EPILOGUE: c_int(256)}, "epilogue"),
        ({api.TRANS_A: c_int(7)}, "illegal"),
        ({api.EPILOGUE: c_int(1)}, "illegal"),
        ({api.EPILOGUE: c_int(api.ACTIVATIONS["relu"])}, "illegal"),
    ],
)
def test_attributes_of_a_matmul(cublas, p, attributes, reason):
    spare = Matrices(normal((1, 96, 1)))
    attributes = {api.EPILOGUE: c_int(api.WITH_BIAS), api.BIAS: spare.pointer, **attributes}
    passed_on(lambda d: cublas.matmul(*p.arguments(), d, d, "float32", attributes), p.new_c, reason)


def test_cublas_reports_an_illegal_argument(cublas, p):
    p.a.ld = 63
    assert passed_on(
        lambda c: cublas.gemm("Sgemm_v2", *p.arguments(), c, "float32"), p.new_c, "illegal"
    )


@pytest.mark.parametrize(("name", "dtype"), [("SgemmEx", "complex64"), ("CgemmEx", "float32")])
def test_matrices_of_another_kind_than_the_routines_scalars(cublas, name, dtype):
    a, one = Matrices(normal((1, 64, 64), dtype)), scalar(1, "complex64")

    def call(c):
        return cublas.gemm(name, one, a, a, one, c, "float32")

    passed_on(call, partial(Matrices, a.values), "these types")


def test_a_product_with_no_gain(cublas):
    p = Product(random.Random(0), (1, 1024, 1024, 1024), OWN[1], [""])
    p.alpha, p.beta, p.c = 1, 1, normal(p.c.shape, "float64")

    def call(c):
        return cublas.gemm("Dgemm_v2", *p.arguments(), c, "float64")

    assert not passed_on(call, p.new_c, "cuBLAS is as fast", always=False)


@pytest.mark.parametrize("name", ["Sgemm_v2", "LtMatmul"])
def test_an_earlier_refusal_hides_no_gain(cublas, hopper, name):
    a, b, c = (Matrices(integers((1, 2048, 2048))) for _ in range(3))

    def call(alpha=1, tf32=False):
        operands = scalar(alpha, "float32"), a, b, scalar(0, "float32"), c
        if name == "LtMatmul":
            assert not cublas.matmul(*operands, c, "tf32" if tf32 else "float32", {})
        else:
            cublas.direct("SetMathMode", cublas.handle, 3 * tf32)
            assert not cublas.gemm(name, *operands, "float32")

    with gl.accelerate() as on:
        for _ in range(3):
            call(tf32=True)
            call(alpha=0)
            call()
    assert (on.taken, on.passed) == (3, 6), on.report()
    with gl.accelerate(always=True) as on:
        call(tf32=True)
    assert (on.taken, on.passed) == (1, 0), on.report()


def test_an_earlier_refusal_hides_no_symmetry(cublas, hopper):
    a, b, c = (Matrices(np.zeros((1, 8192, 8192), "float16").mT) for _ in range(3))
    one, zero = scalar(1, "float32"), scalar(0, "float32")
    with gl.accelerate() as on:
        for factors in [(a.mirror(), b), (a, a), (a.mirror(), a)] * 2:
            assert not cublas.gemm("GemmEx", one, *factors, zero, c, "float32")
            assert not cublas.matmul(one, *factors, zero, c, c, "float32", {})
    assert (on.taken, on.passed) == (4, 8), on.report()


def test_a_factor_shared_by_the_batch(cublas):
    p = Product(random.Random(1), (40, 33, 17, 9), OWN[0])
    p.alpha, p.b.stride, p.b.values = 1, 0, p.b.values[:1]

    def call(c):
        return cublas.gemm("SgemmStridedBatched", *p.arguments(), c, "float32")

    p.check(taken_alike(call, p.new_c, p.tolerance))
