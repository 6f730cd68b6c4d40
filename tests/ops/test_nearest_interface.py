"""gl.nearest as callers meet it: kinds of array, errors, plans, streams and graphs.

Inputs are small integers, so scores are exact and full of ties. test_nearest.py has the numerics.
"""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmlet as gl
from support.callers import CALLERS
from support.operands import WRITABLE_KINDS, exact, fetch, integers, put

QUERIES, POINTS, K = integers((9, 6)), integers((300, 6), seed=1), 4


def assert_found(found, queries=QUERIES, points=POINTS, metric="l2", types=("float32", "int64")):
    __tracebackhide__ = True
    queries, points = exact(queries), exact(points)
    scores = queries @ points.T
    if metric == "l2":
        scores = (queries**2).sum(-1, keepdims=True) - 2 * scores + (points**2).sum(-1)
    indices = np.argsort(scores if metric == "l2" else -scores, kind="stable")[..., :K]
    expected = np.take_along_axis(scores, indices, -1), indices
    for result, wanted, dtype in zip(found, expected, types, strict=True):
        assert_array_equal(gl.asarray(result).numpy(), wanted.astype(dtype), strict=True)


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    ("shape", "dtype", "metric", "stream"),
    [
        ((9, 6), "float32", "l2", None),
        ((9, 6), "float16", "dot", "object"),
        ((6,), "float64", "l2", "handle"),
        ((0, 6), "float32", "dot", None),
        ((9, 0), "float32", "l2", None),
        ((9, 6), "uint8", "l2", None),
        ((9, 6), "int8", "dot", None),
    ],
)
def test_every_caller_gets_its_own_kind(caller, shape, dtype, metric, stream):
    caller.skip_if_absent()
    inputs = integers(shape, dtype), integers((300, shape[-1]), dtype, 1)
    arrays = [caller.wrap(put(x, caller.memory)) for x in inputs]
    found = caller.call(gl.nearest, *arrays, K, metric=metric, name_device=False, stream=stream)
    assert type(found) is tuple
    types = np.promote_types(dtype, "f4").name, "int64"
    assert_found(map(caller.values, found, types), *inputs, metric, types)


@pytest.mark.gpu
@pytest.mark.parametrize("places", [("cpu", "cuda"), ("cuda", "cpu")])
def test_one_input_on_the_gpu_puts_the_results_there(places):
    found = gl.nearest(*map(put, (QUERIES, POINTS), places), K)
    assert [x.device for x in found] == ["cuda:0"] * 2
    assert_found(found)


@pytest.mark.parametrize(("x64", "index_type"), [(False, "int32"), (True, "int64")])
def test_jax_gets_the_widest_indices_that_it_holds(jax, device, x64, index_type):
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    place = jax.devices("gpu" if device == "cuda" else "cpu")[0]
    with jax.enable_x64(x64):
        found = gl.nearest(*jax.device_put((QUERIES, POINTS), place), K)
        assert all(isinstance(x, jax.Array) and x.device == place for x in found)
        assert_found(map(np.asarray, found), types=("float32", index_type))


def test_jax_refuses_what_it_cannot_hold(jax):
    query = jax.device_put(QUERIES[0], jax.devices("cpu")[0])
    with pytest.raises(ValueError, match=r"too many for int32.*jax_enable_x64"):
        gl.nearest(query, np.broadcast_to(POINTS[0], (2**31, 6)))
    with pytest.raises(TypeError, match=r"float64.*jax_enable_x64"):
        gl.nearest(query, exact(POINTS))


def test_a_tensor_that_requires_grad_is_refused(torch, device):
    queries, points = (torch.tensor(x, device=device) for x in (QUERIES, POINTS))
    with pytest.raises(TypeError, match="points requires grad"):
        gl.nearest(queries, points.requires_grad_())
    with torch.no_grad():
        assert_found(gl.nearest(queries, points, K))


STRANGE = {
    **WRITABLE_KINDS,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "reversed": lambda x: x[::-1, ::-1],
    "sliced": lambda x: np.repeat(x, 3, axis=1)[1::2, ::3],
    "one row repeated": lambda x: np.broadcast_to(x[0], x.shape),
    "one big-endian column repeated": lambda x: np.broadcast_to(x[:, :1].astype(">f4"), x.shape),
}


@pytest.mark.parametrize("kind", STRANGE)
def test_strange_arrays(device, kind):
    queries, points = STRANGE[kind](QUERIES), STRANGE[kind](POINTS)
    found = gl.nearest(queries, points, K, device=device)
    assert [type(x) for x in found] == [np.ndarray] * 2
    assert_found(found, np.asarray(queries), np.asarray(points))
    assert_found(gl.nearest(points, points, K, device=device), *[np.asarray(points)] * 2)


def test_a_memory_map(device, tmp_path):
    np.save(tmp_path / "points.npy", POINTS)
    points = np.load(tmp_path / "points.npy", mmap_mode="r")
    assert_found(gl.nearest(QUERIES, points, K, device=device))


def test_lists_and_frames():
    pd = pytest.importorskip("pandas")
    lists = QUERIES.astype(int).tolist(), POINTS.tolist()
    assert_found(gl.nearest(*lists, K), types=("float64", "int64"))
    frame = pd.DataFrame(POINTS, dtype="Float32", index=range(300, 0, -1))
    assert_found(gl.nearest(pd.Series(QUERIES[0]), frame, K), QUERIES[0])


def test_defaults_and_keywords():
    assert [x.tolist() for x in gl.nearest([3], [[9], [1]])] == [[4], [1]]
    found = gl.nearest(points=POINTS, queries=QUERIES, k=np.uint8(K), kernel="reference")
    assert_found(found)


@pytest.mark.parametrize(
    ("error", "words", "change"),
    [
        (ValueError, r"same d.*\(9, 5\) and \(300, 6\)", {"queries": QUERIES[:, :5]}),
        (ValueError, r"\(\) and \(300, 6\)", {"queries": QUERIES[0, 0, ...]}),
        (ValueError, r"\(1, 9, 6\) and", {"queries": QUERIES[None]}),
        (ValueError, r"and \(6,\)", {"points": POINTS[0]}),
        (ValueError, "k is 0, but must be at least 1", {"k": 0}),
        (ValueError, "k is -1,", {"k": -1}),
        (ValueError, "cannot fit", {"k": 2**70}),
        (ValueError, "k is 301, but there are only 300 points", {"k": 301}),
        (ValueError, "only 0 points", {"queries": QUERIES[:0], "points": POINTS[:0]}),
        (ValueError, "metric must be one of 'l2', 'dot', 'cosine'", {"metric": "euclidean"}),
        (ValueError, "unknown kernel", {"kernel": "fastest"}),
        (ValueError, "kernel 'cublas' cannot", {"kernel": "cublas"}),
        (TypeError, "k must be an integer, not 2.0", {"k": 2.0}),
        (TypeError, "k must be an integer, not 'l2'", {"k": "l2"}),
        (TypeError, "queries is complex64.*real", {"queries": QUERIES.astype("c8")}),
        (TypeError, "points is int64.*cast", {"points": POINTS.astype("i8")}),
        (TypeError, "points is uint16.*cast", {"points": POINTS.astype("u2")}),
        (TypeError, "points must be an array", {"points": None}),
        (TypeError, "unexpected keyword argument 'out'", {"out": QUERIES}),
    ],
)
def test_errors(device, error, words, change):
    arguments = {"queries": QUERIES, "points": POINTS, "device": device} | change
    with pytest.raises(error, match=words):
        gl.nearest(**arguments)
    with pytest.raises(error, match=words):
        gl.explain(gl.nearest, **arguments)


def test_no_reference_is_kept():
    inputs = QUERIES.copy(), POINTS.astype(">f4")
    before = [sys.getrefcount(x) for x in inputs]
    found, fresh = list(gl.nearest(*inputs, K)), [np.empty(1), np.empty(1)]
    with pytest.raises(ValueError, match="k is 0"):
        gl.nearest(*inputs, 0)
    assert [sys.getrefcount(x) for x in inputs] == before
    assert [sys.getrefcount(x) for x in found] == [sys.getrefcount(x) for x in fresh]


def test_explain(device):
    queries, points = put(QUERIES, device), put(POINTS, device)
    plan = gl.explain(gl.nearest, queries, points, K, kernel="reference")
    assert (plan.device.partition(":")[0], plan.kernel, plan.copies) == (device, "reference", ())
    chosen = gl.explain(gl.nearest, queries, points, K).kernel
    assert_found(gl.nearest(queries, points, K, kernel=chosen))
    assert gl.explain(gl.nearest, put(QUERIES[:0], device), points).kernel == "none"

    plan = gl.explain(gl.nearest, QUERIES, POINTS.astype(">f4"), K, device=device)
    assert plan.workspace_bytes >= POINTS.nbytes
    moved = {"cpu": ("points",), "cuda": ("queries", "points", "scores", "indices")}
    assert plan.copies == moved[device]


def test_placement_weighs_the_points_and_not_the_results():
    def plan(q, n, d):
        return gl.explain(gl.nearest, *(np.broadcast_to(np.float32(1), (x, d)) for x in (q, n)))

    assert plan(4, 100, 8).device == "cpu"
    assert "too small" in plan(4, 100, 8).reason
    large = plan(2000, 10**9, 8)
    assert large.device == gl.devices()[:2][-1]
    assert large.device != "cpu" or "no GPU" in large.reason


def test_other_threads_run_and_ctrl_c_stops_a_long_search(device, run_python):
    run_python(
        f"""
        import os, signal, threading, time

        series = np.random.default_rng(0).random(2**24, np.float32)
        points = np.lib.stride_tricks.sliding_window_view(series, 32)
        queries, few = points[: 2**20], points[:9]
        gl.nearest(few, few, device={device!r})
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        try:
            gl.nearest(queries, points, device={device!r})
        except KeyboardInterrupt:
            assert time.monotonic() - start < 10
        else:
            raise AssertionError("it was not stopped")
        assert gl.nearest(few[3], few, device={device!r})[1] == [3]
    """,
        timeout=60,
    )


@pytest.fixture
def on_gpu():
    """PyTorch, and inputs in its memory, after a call that loads the kernels."""
    torch = pytest.importorskip("torch")
    queries, points = (torch.tensor(x, device="cuda") for x in (QUERIES, POINTS))
    gl.nearest(queries, points, K)
    torch.cuda.synchronize()
    return torch, queries, points


@pytest.mark.gpu
@pytest.mark.parametrize("as_tensors", [False, True])
def test_both_results_are_ordered_after_a_busy_producer(on_gpu, as_tensors):
    torch, queries, points = on_gpu
    producer, side, late = torch.cuda.Stream(), torch.cuda.Stream(), torch.zeros_like(points)
    if as_tensors:
        queries = gl.asarray(QUERIES, device="cuda")
    for delay in (1, 100_000_000):  # the first round allocates, which may wait for the GPU
        late.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(producer):
            torch.cuda._sleep(delay)
            late.copy_(points)
            found = gl.nearest(queries, late, K, metric="l2" if delay > 1 else "dot", stream=side)
            found = [fetch(x) if as_tensors else x.cpu() for x in reversed(found)][::-1]
    assert_found(found)


def assert_replays(found, upload, replay):
    for seed in (2, 3):
        points = integers(POINTS.shape, seed=seed)
        upload(points)
        replay()
        assert_found(found(), QUERIES, points)


@pytest.mark.gpu
def test_torch_capture(on_gpu):
    torch, queries, points = on_gpu
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(ValueError, match="cannot be captured"):
            gl.nearest(QUERIES, points, K)
        found = gl.nearest(queries, points, K)
    gl.empty_cache()  # the graph's scratch is its own
    assert_replays(
        lambda: [x.cpu() for x in found], lambda x: points.copy_(torch.from_numpy(x)), graph.replay
    )


@pytest.mark.gpu
def test_cupy_capture():
    cupy = pytest.importorskip("cupy")
    queries, points = cupy.asarray(QUERIES), cupy.asarray(POINTS)
    gl.nearest(queries, points, K)
    gl.synchronize()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        found = gl.nearest(queries, points, K)
        graph = stream.end_capture()
        assert_replays(lambda: [x.get() for x in found], points.set, graph.launch)
