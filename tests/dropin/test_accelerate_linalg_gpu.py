"""The solves and factorisations of PyTorch, CuPy and JAX, unchanged, on a GPU."""

import numpy as np
import pytest

import gemmlet as gl
from support.dropin import rows
from support.operands import normal

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("pools")]

# Each gives a result that is unique, from a positive definite `a` and a general `b`.
FUNCTIONS = {
    "cholesky": lambda linalg, a, b: linalg.cholesky(a),
    "solve": lambda linalg, a, b: linalg.solve(a + b, b[..., :2]),
    "inv": lambda linalg, a, b: linalg.inv(a + b),
    "slogdet": lambda linalg, a, b: linalg.slogdet(a + b)[1],
}
SMALL_FUNCTIONS = {
    "eigh": lambda linalg, a, b: linalg.eigh(a)[0],
    "svd": lambda linalg, a, b: linalg.svd(a + b)[1],
    "qr": lambda linalg, a, b: linalg.qr(a + b)[0],
}


def compare_with_numpy(linalg, to_gpu, to_host):
    for shape, functions in ((200, 6, 6), FUNCTIONS | SMALL_FUNCTIONS), ((300, 300), FUNCTIONS):
        b = normal(shape) / shape[-1]
        a = b @ b.mT + 3 * np.eye(shape[-1], dtype="float32")
        for name, function in functions.items():
            expected = function(np.linalg, a, b)
            with gl.accelerate(always=True) as on:
                result = to_host(function(linalg, to_gpu(a), to_gpu(b)))
            assert any(
                row[0].startswith("cu") and "taken" in row[4] for row in rows(on.report())
            ), (name, on.report())
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.fixture
def device():
    return "cuda"


def test_pytorch(torch):
    compare_with_numpy(torch.linalg, lambda x: torch.tensor(x).cuda(), lambda x: x.cpu().numpy())


@pytest.mark.parametrize(
    ("module", "to_host"), [("cupy", "xp.asnumpy"), ("jax.numpy", "np.asarray")]
)
def test_libraries_that_look_routines_up(run_python, module, to_host):
    pytest.importorskip(module)
    run_python(f"""
        gl.accelerate().stop()
        import {module} as xp
        from test_accelerate_linalg_gpu import compare_with_numpy

        compare_with_numpy(xp.linalg, xp.asarray, {to_host})
    """)


@pytest.mark.parametrize("shape", [(100, 5, 5), (10, 40, 40), (1, 200, 200)])
def test_pytorch_on_singular_and_indefinite_matrices(torch, shape):
    b = torch.tensor(normal(shape, "float64"), device="cuda")
    a = b @ b.mT + torch.eye(shape[-1], device="cuda")
    a[0, 3], a[0, :, 3] = 0, 0

    def outcomes():
        for function in torch.linalg.cholesky, torch.linalg.inv:
            with pytest.raises(torch.linalg.LinAlgError) as error:
                function(a)
            yield str(error.value)
        yield torch.linalg.cholesky_ex(a).info.tolist(), torch.linalg.lu_factor_ex(a).info.tolist()
        yield torch.linalg.det(a)[0].item(), [x[0].item() for x in torch.linalg.slogdet(a)]

    expected = list(outcomes())
    with gl.accelerate(always=True) as on:
        assert list(outcomes()) == expected
    assert on.taken >= 2, on.report()


@pytest.mark.large
@pytest.mark.parametrize("shape", [(50_000, 6, 6), (6000, 6000)])
def test_long_stacks_and_large_matrices_are_taken_unasked(torch, hopper, shape):
    b = torch.tensor(normal(shape), device="cuda") / shape[-1]
    a = b + b.mT + 3 * torch.eye(shape[-1], device="cuda")
    with gl.accelerate() as on:
        factor = torch.linalg.cholesky(a)
        x = torch.linalg.solve_triangular(factor, b, upper=False)
    taken = " ".join(row[0] for row in rows(on.report()) if "taken" in row[4])
    assert "potrf" in taken and "trsm" in taken, on.report()
    for product, expected in (factor.double() @ factor.double().mT, a), (factor @ x, b):
        assert (product - expected).abs().max() < 1e-5 * expected.abs().max()
