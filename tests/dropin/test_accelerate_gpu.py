"""Unchanged PyTorch, CuPy, NumPy and C programs on a GPU."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmlet as gl
from support.driver import fill_the_gpu
from support.dropin import LETTERS, rows, updated
from support.operands import COMPLEX, assert_equal, assert_symmetric, exact, integers, normal

pytestmark = pytest.mark.gpu

MIB = 1 << 20


@pytest.fixture
def device():
    return "cuda"


def whole_numbers(torch, *shape):
    return torch.randint(-3, 4, shape, device="cuda").float()


def losses_in_training(torch, steps):
    """A transformer learns to repeat the token before the last."""
    torch.manual_seed(0)
    nn, words, length, width = torch.nn, 50, 64, 256
    with torch.device("cuda"):
        layer = nn.TransformerEncoderLayer(width, 4, 1024, 0, batch_first=True, norm_first=True)
        embed, places = nn.Embedding(words, width), nn.Embedding(length, width)
        body = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        model = nn.ModuleList([embed, places, body, nn.Linear(width, words)])
        optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-4, fused=True), []
        for tokens in torch.randint(words, (steps, 32, length)):
            scores = model[-1](body(embed(tokens) + places.weight))
            loss = nn.functional.cross_entropy(scores.mT, tokens.roll(1, 1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
    return torch.stack(losses).cpu().numpy()


def test_training_follows_the_same_path(torch, pools):
    unchanged = losses_in_training(torch, 200)
    with gl.accelerate(always=True) as on:
        accelerated = losses_in_training(torch, 200)
    assert (on.taken, on.passed) == (200 * (27 + 4), 0), on.report()  # products and attention
    assert unchanged[-1] < unchanged[0] / 4
    np.testing.assert_allclose(accelerated, unchanged, rtol=0.01, equal_nan=False)


def test_gains_are_taken_at_full_accuracy(torch, hopper):
    x, weight, bias, tiny = (
        torch.randn(shape, device="cuda")
        for shape in [(2000, 1536), (2048, 1536), (2048,), (100_000, 4, 4)]
    )
    with gl.accelerate() as on:
        results = x @ weight.T, torch.nn.functional.linear(x, weight, bias), tiny @ tiny.mT
    assert (on.taken, on.passed) == (3, 0), on.report()
    gl.testing.assert_gemm_close(results[0], x, weight.T)
    gl.testing.assert_gemm_close(results[1], x, weight.T, bias=bias)
    gl.testing.assert_gemm_close(results[2], tiny, tiny.mT)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_complex_products(library, dtype):
    xp = pytest.importorskip(library)
    values = (
        normal((300, 260), dtype, 1),
        normal((300, 70), dtype, 2),
        normal((999, 4, 4), dtype, 3),
    )
    a, b, gates = (xp.from_dlpack(gl.asarray(x, device="cuda")) for x in values)
    factors = [(a.T, b), (a.T.conj(), b), (gates, gates)]
    with gl.accelerate(always=True) as on:
        results = [left @ right for left, right in factors]
    assert (on.taken, on.passed) == (3, 0), on.report()
    for result, (left, right) in zip(results, factors, strict=True):
        gl.testing.assert_gemm_close(result, left, right)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_one_matrix_times_many_vectors_is_taken(library):
    """CuPy broadcasts by arrays of pointers."""
    xp, values = pytest.importorskip(library), (normal((6, 6)), normal((100_000, 6, 1)))
    matrix, vectors = (xp.from_dlpack(gl.asarray(x, device="cuda")) for x in values)
    with gl.accelerate() as on:
        result = matrix @ vectors
    assert (on.taken, on.passed) == (1, 0), on.report()
    gl.testing.assert_gemm_close(result, *values)


def test_complex_gains_are_taken(torch, hopper):
    x, y, gates = (
        torch.randn(shape, device="cuda", dtype=torch.complex64)
        for shape in [(2048, 2048), (2048, 2048), (100_000, 4, 4)]
    )
    with gl.accelerate() as on:
        product, gram, applied = x @ y, x.mH @ x, gates @ gates
    assert (on.taken, on.passed) == (3, 0), on.report()
    gl.testing.assert_gemm_close(product[::41], x[::41], y)
    gl.testing.assert_gemm_close(gram[::41], x.mH[::41], x, worst_case=True)
    gl.testing.assert_gemm_close(applied[::41], gates[::41], gates[::41])
    assert_symmetric(gram.cpu(), hermitian=True)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_product_with_its_own_transpose_is_exactly_symmetric(library, hopper):
    xp, values = pytest.importorskip(library), normal((3000, 2048))
    x = xp.from_dlpack(gl.asarray(values, device="cuda"))
    with gl.accelerate() as on:
        result = x.T @ x
    assert (on.taken, on.passed) == (1, 0), on.report()
    result = gl.asarray(result).numpy()
    gl.testing.assert_gemm_close(result[::41], values.T[::41], values, worst_case=True)
    assert_symmetric(result)


def test_middle_shapes_are_taken_without_any_room(torch, hopper, memory_limit):
    memory_limit(0)
    x, heads = torch.randn(512, 768, device="cuda"), torch.randn(200, 256, 64, device="cuda")
    weight, bias = torch.randn(768, 768, device="cuda"), torch.randn(768, device="cuda")
    with gl.accelerate() as on:
        layer, scores = torch.nn.functional.linear(x, weight, bias), heads @ heads.clone().mT
    assert (on.taken, on.passed) == (2, 0), on.report()
    gl.testing.assert_gemm_close(layer, x, weight.T, bias=bias)
    gl.testing.assert_gemm_close(scores, heads, heads.mT, worst_case=True)


def test_a_lack_of_room_is_named_and_not_remembered(torch, hopper, memory_limit):
    x = whole_numbers(torch, 128, 200_000)  # so few tiles that it takes split-K
    with gl.accelerate() as on:
        for limit in (0, None):
            memory_limit(limit)
            assert torch.equal(x @ x.clone().T, (x.double() @ x.double().T).float())
    assert (on.taken, "not enough memory" in on.report()) == (1, True), on.report()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "tf32"])
def test_what_cublas_does_as_fast_keeps_its_bits(torch, dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", dtype == "tf32")
    x = torch.randn(1024, 1024, device="cuda", dtype=getattr(torch, dtype, torch.float32))

    def products():
        weight = x.clone()  # or it would be a symmetric product, which may gain
        return x @ x, torch.nn.functional.linear(x, weight, x[0]), x.clone().addmm_(x, x)

    expected = products()
    with gl.accelerate() as on:
        results = products()
    assert (on.taken, on.passed) == (0, 3), on.report()
    assert all(map(torch.equal, results, expected))


def test_tf32_that_the_environment_forbids(torch, hopper, run_python):
    code = """
        import torch
        torch.set_float32_matmul_precision("high")
        x = torch.randn(2048, 2048, device="cuda")
        with gl.accelerate() as on:
            results = x @ x, torch.addmm(0 * x[0], x, x)
        assert (on.taken, on.passed) == (2, 0), on.report()
        for result in results:
            gl.testing.assert_gemm_close(result, x, x)
    """
    run_python(code, NVIDIA_TF32_OVERRIDE="0")


def test_threads_with_streams_of_their_own(torch):
    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            a = whole_numbers(torch, 1024 + 64 * seed, 1100)
            total = sum((a * i) @ a.T for i in range(20))
            return a.cpu().numpy(), total.cpu().numpy()

    with gl.accelerate(always=True) as on, ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, range(6)))
    assert (on.taken, on.passed) == (120, 0), on.report()
    for a, total in results:
        assert_equal(total, 190 * exact(a) @ a.T)


def capture_and_replay():
    """Runs in a fresh process, so that gemmlet first meets the GPU inside a capture."""
    import torch

    def layers(x, w):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            other = w @ x.T
        results = torch.addmm(w[0], x, w), x.T @ x, x[:, :4].T @ x[:, 4:9], other
        torch.cuda.current_stream().wait_stream(side)
        return results

    x, w = whole_numbers(torch, 3000, 1200), whole_numbers(torch, 1200, 1200)
    layers(x, w)
    graphs = []
    for _ in range(2):
        with gl.accelerate(always=True) as on, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            graphs.append((graph, layers(x, w)))
        assert (on.taken, on.passed) == (4, 0), on.report()
    for graph, results in graphs * 2:
        x.copy_(whole_numbers(torch, *x.shape))
        graph.replay()
        with gl.accelerate(always=True):
            assert all(map(torch.equal, results, layers(x, w)))
        assert all(map(torch.equal, results, (y.float() for y in layers(x.double(), w.double()))))


def test_graphs_outlive_the_switch(torch, run_python):
    run_python("import test_accelerate_gpu as t; t.capture_and_replay()")


def test_a_compiled_function(torch):
    x, w = whole_numbers(torch, 1500, 1200), whole_numbers(torch, 1200, 1200)
    compiled = torch.compile(lambda x: (x @ w).relu(), mode="reduce-overhead", fullgraph=True)
    with gl.accelerate(always=True) as on:
        for i in range(4):
            assert torch.equal(compiled(x * i), (x.double() * i @ w.double()).relu().float())
    assert re.search(r"float32 +1200x1500x1200 +\d+ +taken", on.report()), on.report()


@pytest.mark.alone
def test_memory_is_capped_and_given_back(torch, hopper):
    a, out = torch.ones(2, 20_000, 20_000, device="cuda")
    streams = [torch.cuda.Stream() for _ in range(3)]

    def free_after_products():
        for stream in streams:
            with torch.cuda.stream(stream):
                torch.mm(a, a, out=out)
        torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0]

    with gl.accelerate():
        free_after_products()  # loads kernels, and gives cuBLAS its workspaces
    gl.empty_cache()
    free, total = torch.cuda.mem_get_info()
    with gl.accelerate() as on:
        assert 100 * MIB < free - free_after_products() <= min(1 << 30, total // 50) + 8 * MIB
    assert on.taken >= 1, on.report()
    assert free - torch.cuda.mem_get_info()[0] <= 8 * MIB
    assert (out == 20_000).all()


def products_on_a_full_gpu():
    import torch

    a = torch.ones(4096, 4096, device="cuda")
    assert (a @ a == 4096).all()
    fill_the_gpu(lambda n: torch.empty(n, dtype=torch.uint8, device="cuda"), torch.OutOfMemoryError)
    with gl.accelerate() as on:
        for _ in range(3):
            assert (a @ a == 4096).all()
    assert on.taken + on.passed == 3


@pytest.mark.alone
def test_a_full_gpu_is_no_error(torch, run_python):
    run_python("import test_accelerate_gpu as t; t.products_on_a_full_gpu()")


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_library_that_is_imported_later(library, run_python):
    pytest.importorskip(library)
    run_python(f"""
        on = gl.accelerate()
        import {library} as xp
        x = xp.from_dlpack(gl.asarray(np.ones((100_000, 4, 4), "f4"), device="cuda"))
        assert (xp.matmul(x, x) == 4).all() and (xp.einsum("bij,bjk->bik", x, x) == 4).all()
        assert (on.taken, on.passed) == (2, 0), on.report()
    """)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_host_products_go_to_the_gpu(dtype, pools):
    blas = pytest.importorskip("scipy.linalg.blas")
    a, b, c = (normal((3000, 3001), dtype, seed)[:, 1:] for seed in range(3))
    gl.asarray(a[0], device="cuda")  # so that products of any size may go there
    with gl.accelerate() as on:
        product, summed = a @ b.T, blas.get_blas_funcs("gemm", [a])(2, a, b, -1, c)
        small = integers((50, 50), dtype) @ np.eye(50, dtype=dtype)
    assert (on.taken, on.passed, on.report().count("on the GPU")) == (2, 1, 2), on.report()
    assert_equal(small, integers((50, 50)))
    gl.testing.assert_gemm_close(product[::7], a[::7], b.T)
    gl.testing.assert_gemm_close(summed[::7], a[::7], b, c[::7], alpha=2, beta=-1)


def routines_on_the_gpu(on):
    return " ".join(row[0] for row in rows(on.report()) if row[4] == "taken: on the GPU")


@pytest.mark.parametrize("name", ["ssyrk", "dsyrk", "csyrk", "zherk"])
def test_large_host_updates_go_to_the_gpu_and_keep_the_other_triangle(name, pools):
    update, dtype = getattr(pytest.importorskip("scipy.linalg.blas"), name), LETTERS[name[0]]
    a, c = np.asfortranarray(integers((1500, 2500), dtype, 1)), integers((1500, 1500), dtype, 2)
    gl.asarray(a[0], device="cuda")
    for beta, lower in [(0, name[0] in "sc"), (-3, name[0] in "dz")]:
        with gl.accelerate() as on:
            result = update(2, a, beta, c, lower=lower)
        assert name in routines_on_the_gpu(on), on.report()
        how = {"alpha": 2, "beta": beta, "lower": lower, "hermitian": "herk" in name}
        assert_equal(result, updated(c, a, **how))


def test_numpys_symmetric_and_complex_products_go_to_the_gpu(pools):
    x, z = normal((6000, 1500)), normal((1500, 1500), "complex64")
    gl.asarray(x[0], device="cuda")
    with gl.accelerate() as on:
        gram, square = x.T @ x, z @ z
    assert all(name in routines_on_the_gpu(on) for name in ("ssyrk", "cgemm")), on.report()
    gl.testing.assert_gemm_close(gram[::41], x.T[::41], x, worst_case=True)
    gl.testing.assert_gemm_close(square[::41], z[::41], z)
    assert_symmetric(gram)


def test_ridge_and_pca_go_to_the_gpu(pools):
    linear_model = pytest.importorskip("sklearn.linear_model")
    decomposition = pytest.importorskip("sklearn.decomposition")
    x = normal((16_000, 1000))
    y = x @ normal(1000, seed=1)
    gl.asarray(x[0], device="cuda")
    for fit in (
        lambda: linear_model.Ridge(solver="cholesky").fit(x, y).coef_,
        lambda: decomposition.PCA(8, svd_solver="covariance_eigh").fit(x).explained_variance_,
    ):
        with gl.accelerate() as on:
            result = fit()
        assert "ssyrk" in routines_on_the_gpu(on), on.report()
        np.testing.assert_allclose(result, fit(), rtol=0, atol=1e-3, equal_nan=False)


def test_a_forked_child_leaves_the_gpu_alone(run_python, pools):
    run_python("""
        import os, warnings
        warnings.simplefilter("ignore")
        a, b = np.ones((2, 2000, 2000), "f4")
        gl.asarray(a, device="cuda")
        on = gl.accelerate()
        assert (a @ b == 2000).all() and on.taken == 1, on.report()
        if not (child := os.fork()):
            os._exit(0 if (a @ b == 2000).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
    """)


C_PROGRAM = """
#include <cublas_v2.h>
#include <stdio.h>

int main(void) {
    enum { COUNT = 100000, ELEMENTS = 9 * COUNT };
    static float host[ELEMENTS];
    float *a, *c, one = 1, zero = 0, total = 0;
    cublasHandle_t handle;
    for (int i = 0; i < ELEMENTS; i++) host[i] = 1;
    if (cublasCreate(&handle) || cudaMalloc((void **)&a, sizeof host) ||
        cudaMalloc((void **)&c, sizeof host) ||
        cudaMemcpy(a, host, sizeof host, cudaMemcpyHostToDevice) ||
        cublasSgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_T, 3, 3, 3, &one, a, 3, 9, a, 3, 9,
                                  &zero, c, 3, 9, COUNT) ||
        cudaMemcpy(host, c, sizeof host, cudaMemcpyDeviceToHost))
        return 1;
    for (int i = 0; i < ELEMENTS; i++) total += host[i];
    printf("%.0f\\n", total);
}
"""


def test_a_c_program_under_run(tmp_path):
    (tmp_path / "main.c").write_text(C_PROGRAM)
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    subprocess.run(["nvcc", "main.c", "-lcublas", "-o", "main"], cwd=tmp_path, check=True)
    command = [sys.executable, "-m", "gemmlet", "run", "--report", tmp_path / "main"]
    child = subprocess.run(command, capture_output=True, text=True)
    assert (child.returncode, child.stdout) == (0, "2700000\n"), child.stderr
    assert child.stderr.endswith("gemmlet took 1 of 1 calls\n")
