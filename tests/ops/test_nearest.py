"""The neighbours that `gl.nearest` finds. On one device, every way of finding them gives the same
bits, so a filter that drops a point is caught even where the error bound would excuse it."""

from functools import lru_cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlet as gl
from gemmlet._options import METRICS
from support.neighbours import Truth, assert_identical, sorted_in_float64
from support.operands import FLOATS, WRITABLE_KINDS, assert_equal, fetch, normal, put
from support.point_sets import HARD_KINDS, KINDS, point_set
from support.searches import (
    LAYOUTS,
    SEARCH_KERNELS,
    SEARCHES,
    Search,
    Trial,
    assert_none,
    disagreements,
    kernels_for,
)
from support.targets import CPU_BACKENDS, examples, param

MIB = 1 << 20


def by_every_kernel(device, queries, points, k, metric="l2"):
    """The operands may be on the device already."""
    arrays = [gl.asarray(x, device=device) for x in (queries, points)]
    return {
        kernel: [
            fetch(x) for x in gl.nearest(*arrays, k, metric=metric, device=device, kernel=kernel)
        ]
        for kernel in kernels_for(device, k)
    }


@lru_cache(maxsize=1)  # the tests of one list are adjacent
def trials_of(name):
    return [Trial(search) for search in SEARCHES[name]]


@pytest.mark.parametrize(
    ("backend", "name"),
    [param(backend, name) for name in SEARCHES for backend in [*CPU_BACKENDS, "cuda"]],
    indirect=["backend"],
)
def test_list(backend, name):
    assert_none(fault for trial in trials_of(name) for fault in trial.faults(backend))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", HARD_KINDS)
def test_hard_data_in_many_tiles(kind):
    """Enough queries for the kernels' agreement to catch a bound that fails once in a while."""
    values = point_set(kind, 650, 20_011, 72)
    arrays = [put(x, "cuda") for x in values]
    faults = []
    for metric, ks in {"l2": (1, 10, 70), "dot": (1, 10), "cosine": (10,)}.items():
        truth = Truth(*values, metric)
        for k in ks:
            results = by_every_kernel("cuda", *arrays, k, metric)
            faults += [f"{metric}, k={k}, {x}" for x in disagreements(results, truth, k)]
    assert_none(faults)


@pytest.mark.gpu
@pytest.mark.large
def test_a_million_points():
    rows = np.random.default_rng(0).standard_normal((1_000_003 + 700, 24), np.float32)
    queries, points = rows[:700], rows[700:]
    points[-300:] = queries[:300]
    arrays, truth = [put(x, "cuda") for x in (queries, points)], Truth(queries, points, "l2")
    for k in (1, 10, 1024):
        kernels = SEARCH_KERNELS["cuda"][1:]
        results = {kernel: gl.nearest(*arrays, k, kernel=kernel) for kernel in kernels}
        assert_none(disagreements(results, truth, k))
        assert_equal(fetch(results["filter"][1])[:300, 0], np.arange(len(points))[-300:])


@st.composite
def searches(draw):
    n = draw(st.integers(1, 40) | st.integers(100, 1500))
    layouts = st.just("") | st.sampled_from(LAYOUTS)
    return Search(
        q=draw(st.integers(1, 20) | st.integers(1, 140)),
        n=n,
        d=draw(st.integers(0, 9) | st.integers(10, 80)),
        k=draw(st.integers(1, min(n, 12)) | st.integers(1, n)),
        metric=draw(st.sampled_from(METRICS)),
        kind=draw(st.sampled_from(list(KINDS))),
        dtype=draw(st.just("float32") | st.sampled_from(FLOATS)),
        query_dtype=draw(st.none() | st.sampled_from(FLOATS)),
        queries=draw(layouts),
        points=draw(layouts),
        seed=draw(st.integers(0, 99)),
    )


@examples(120)
@given(searches())
def test_any_search(device, search):
    assert_none(Trial(search).faults(device))


@examples(60)
@given(st.data())
def test_any_mixture_of_special_values(device, data):
    dtype = data.draw(st.sampled_from(["float32", "float64"]))
    info = np.finfo(dtype)
    special = [0, 1, 3, info.smallest_subnormal, info.tiny, info.max**0.5, info.max, np.inf, np.nan]
    pool = data.draw(st.lists(st.sampled_from(special), min_size=2, max_size=5))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    shape = (210, data.draw(st.integers(1, 5)))
    rows = (rng.choice(pool, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    queries, points, k = rows[:10], rows[10:], data.draw(st.sampled_from([1, 4, 200]))
    for metric in METRICS:
        results = by_every_kernel(device, queries, points, k, metric)
        assert_none(disagreements(results, Truth(queries, points, metric), k))


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_small_integers_give_a_stable_sort(device, metric):
    queries, points = point_set("integers", 70, 3000, 6)
    scores, indices = sorted_in_float64(queries, points, 300, metric)
    for k in (1, 300):
        for result in by_every_kernel(device, queries, points, k, metric).values():
            assert_equal(result[0], scores[:, :k])
            assert_equal(result[1], indices[:, :k])


@pytest.mark.parametrize("metric", METRICS)
def test_a_score_depends_on_its_pair_alone(device, metric):
    """Not on k, on where the vectors stand, or on what stands beside them."""
    queries, points = point_set("clusters", 40, 700, 45)
    scores, indices = gl.nearest(queries, points, 700, metric=metric, device=device)
    table = np.take_along_axis(scores, np.argsort(indices), 1)

    rng = np.random.default_rng(0)
    rows, cols = rng.integers(40, size=23), rng.integers(300, size=2000)  # with many copies
    expected = table[rows][:, cols]
    order = np.argsort(expected if metric == "l2" else -expected, kind="stable")[:, :15]
    for result in by_every_kernel(device, queries[rows], points[cols], 15, metric).values():
        assert_identical(result, (np.take_along_axis(expected, order, 1), order))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_duplicate_scores_zero_far_from_the_origin(device, dtype):
    points = (normal((900, 50), "float64") * 300 + 20_000).astype(dtype)
    for scores, indices in by_every_kernel(device, points[::7], points, 2).values():
        assert_equal(indices[:, 0], np.arange(0, 900, 7))
        assert (scores[:, 0] == 0).all() and (scores[:, 1] > 0).all()


@pytest.mark.gpu
@pytest.mark.parametrize("d", [2**16, 2**16 + 1])
def test_the_widest_vectors_that_the_filter_takes(d):
    values = point_set("truncated sums", 40, 130, d)
    arrays = [put(x, "cuda") for x in values]
    kernels = [name for name in SEARCH_KERNELS["cuda"] if d <= 2**16 or "filter" not in name]
    for metric in METRICS:
        results = {name: gl.nearest(*arrays, 2, metric=metric, kernel=name) for name in kernels}
        assert_none(disagreements(results, Truth(*values, metric), 2))


def test_host_arrays_of_any_kind(device):
    queries, points = point_set("normal", 20, 400, 33)
    expected = gl.nearest(put(queries, device), put(points, device), 5, device=device)
    for make in WRITABLE_KINDS.values():
        assert_identical(gl.nearest(make(queries), make(points), 5, device=device), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_bytes_are_searched_where_they_lie(device, dtype):
    queries, points = point_set("bytes", 7, 30_000, 300, dtype)
    arrays = [gl.asarray(x, device=device) for x in (queries, points)]
    # Where float64 is slow, a GPU would choose the filter, which packs any type as float16.
    kernel = "exhaustive" if device == "cuda" else "auto"
    plan = gl.explain(gl.nearest, *arrays, 3, device=device, kernel=kernel)
    assert plan.workspace_bytes < points.nbytes
    result = gl.nearest(*arrays, 3, device=device)
    assert_identical(result, sorted_in_float64(queries, points, 3))
    gl.testing.assert_nearest_close([x.numpy()[:2] for x in result], queries[:2], points, 3)


def test_overlapping_rows(device):
    windows = np.lib.stride_tricks.sliding_window_view(normal(3000), 24)
    result = gl.nearest(windows[::100], windows, 4, device=device)
    gl.testing.assert_nearest_close(result, windows[::100], windows, 4)
    assert_identical(result, gl.nearest(windows[::100].copy(), windows.copy(), 4, device=device))


def test_the_number_of_threads_changes_nothing():
    before = gl.get_num_threads()
    try:
        for shape, kind in product([(3, 30_000, 16), (300, 2000, 16)], ["normal", "duplicates"]):
            values, results = point_set(kind, *shape), {}
            for threads in (1, 2, 5):
                gl.set_num_threads(threads)
                results[f"{threads} threads"] = gl.nearest(*values, 9, device="cpu")
            assert_none(disagreements(results, Truth(*values, "l2"), 9))
    finally:
        gl.set_num_threads(before)


# Too large for a few megabytes, in queries, in points or in both.
PANELLED = [
    Search(3000, 40_000, 72, 10),
    Search(40_000, 1500, 40, 1, "cosine", "clusters", "float16"),
    Search(3, 150_000, 24, 1024, "dot", "integers"),
    Search(600, 30_000, 40, 100, kind="best last"),
    Search(700, 30_000, 40, 5, kind="far tight clusters", dtype="float64"),
    Search(300, 60_000, 20, 200, kind="mostly NaN"),
    Search(300, 60_000, 20, 7, "cosine", "all ties"),
]


@pytest.mark.gpu
@pytest.mark.parametrize("search", PANELLED, ids=str)
def test_memory_limits(memory_limit, search):
    trial, k = Trial(search), search.k
    arrays = [put(x, "cuda") for x in trial.values]
    results = {"no limit": gl.nearest(*arrays, k, metric=search.metric)}
    for limit, kernel in product([0, 400_000, 2 * MIB, 5 * MIB, 24 * MIB], SEARCH_KERNELS["cuda"]):
        memory_limit(limit)
        keywords = {"metric": search.metric, "kernel": kernel}
        try:
            plan = gl.explain(gl.nearest, *arrays, k, **keywords)
        except ValueError:
            assert kernel not in ("auto", "reference") and limit < 24 * MIB
            with pytest.raises(ValueError, match=kernel):
                gl.nearest(*arrays, k, **keywords)
        else:
            assert plan.workspace_bytes <= limit, plan
            results[f"{kernel} in {limit} bytes"] = gl.nearest(*arrays, k, **keywords)
    assert_none(disagreements(results, trial.truth, k))


@pytest.mark.gpu
@pytest.mark.parametrize("search", PANELLED, ids=str)
def test_host_arrays_stream_through_the_gpu(memory_limit, search):
    trial, k = Trial(search), search.k
    (queries, points), keywords = trial.values, {"metric": search.metric, "device": "cuda"}
    there = [put(x, "cuda") for x in trial.values]
    results = {"resident": gl.nearest(*there, k, **keywords)}
    placements = {
        "both on the host": (queries, points),
        "queries on the host": (queries, there[1]),
        "points on the host": (there[0], points),
        "transposed on the host": (np.asfortranarray(queries), np.asfortranarray(points)),
    }
    for limit, (name, arrays) in product([None, 3 * MIB, 12 * MIB], placements.items()):
        memory_limit(limit)
        if limit:
            assert gl.explain(gl.nearest, *arrays, k, **keywords).workspace_bytes <= limit
        results[f"{name}, in {limit} bytes"] = gl.nearest(*arrays, k, **keywords)
    assert_none(disagreements(results, trial.truth, k))


@pytest.mark.gpu
@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("kernel", SEARCH_KERNELS["cuda"])
def test_a_vast_point_displaces_one_from_an_earlier_panel(memory_limit, kernel, k):
    points = np.random.default_rng(0).standard_normal((60_000, 32), np.float32)
    points[[7, 8, -7], 0] = 1e37, 1e37, 2e37
    queries = np.tile(np.eye(1, 32, dtype=np.float32), (20_000, 1))
    memory_limit(5 * MIB)
    arrays = put(queries, "cuda"), put(points, "cuda")
    indices = gl.nearest(*arrays, k, metric="dot", kernel=kernel)[1].numpy()
    assert (indices == [len(points) - 7, 7][:k]).all()


@pytest.mark.gpu
def test_many_neighbours_in_panels_and_tiles(memory_limit):
    values = point_set("bytes", 40, 400_000, 12, "uint8")
    there, k = [put(x, "cuda") for x in values], 6000
    expected = sorted_in_float64(*values, k)
    for limit, arrays in product([None, 5 * MIB, 3 * MIB], [there, values]):
        memory_limit(limit)
        for x, y in zip(gl.nearest(*arrays, k, device="cuda"), expected, strict=True):
            assert_equal(x, y)
    with pytest.raises(ValueError, match="a k of at most 1024"):
        gl.nearest(*there, k, kernel="filter")
    memory_limit(100_000)
    with pytest.raises(MemoryError):
        gl.nearest(*there, k)


def test_a_memory_map(device, request, tmp_path):
    queries, points = point_set("duplicates", 30, 50_000, 48)
    expected = gl.nearest(put(queries, device), put(points, device), 20, device=device)
    Truth(queries, points, "l2").check(expected, 20)
    points.tofile(tmp_path / "points")
    mapped = np.memmap(tmp_path / "points", points.dtype, "r", shape=points.shape)
    if device == "cuda":
        request.getfixturevalue("memory_limit")(3 * MIB)
    result = gl.nearest(queries, mapped, 20, device=device)
    assert [type(x) for x in result] == [np.ndarray] * 2
    assert_identical(result, expected)


def test_ctrl_c_stops_a_long_search_within_a_second(device, run_python):
    kernel = "auto" if device == "cpu" else "reference"  # slow enough to be caught running
    seconds = run_python(f"""
        import signal, time
        series = np.random.default_rng(0).standard_normal(400_000, np.float32)
        x = np.lib.stride_tricks.sliding_window_view(series, 128)
        gl.nearest(x[:9], x[:99], device="{device}", kernel="{kernel}")
        if "{device}" == "cuda":
            gl.set_memory_limit({8 * MIB})
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        start = time.monotonic()
        try:
            gl.nearest(x[:100_000], x, device="{device}", kernel="{kernel}")
        except KeyboardInterrupt:
            print(time.monotonic() - start)
        assert gl.nearest(x[5:8], x[:999], device="{device}")[1].tolist() == [[5], [6], [7]]
    """)
    assert float(seconds) < 1.1


@pytest.mark.parametrize(("metric", "theirs"), [("l2", "sqeuclidean"), ("cosine", "cosine")])
def test_digits_agree_with_scikit_learn(device, metric, theirs):
    from sklearn.datasets import load_digits
    from sklearn.neighbors import NearestNeighbors

    queries, points = np.split(load_digits().data, [300])
    model = NearestNeighbors(n_neighbors=11, algorithm="brute", metric=theirs).fit(points)
    distances, expected = model.kneighbors(queries)
    scores, indices = gl.nearest(
        queries.astype("f4"), points.astype("f4"), 10, metric=metric, device=device
    )
    tolerance = 0 if metric == "l2" else 2 * (64 + 16) * 2**-24
    assert (abs((scores if metric == "l2" else 1 - scores) - distances[:, :10]) <= tolerance).all()
    # scikit-learn returns ties in any order.
    apart = np.diff(distances, prepend=-1) > 2 * tolerance
    untied = apart[:, :-1] & apart[:, 1:]
    assert untied.mean() > 0.9
    assert_equal(indices[untied], expected[:, :10][untied])


def test_the_checker_wants_our_types_and_the_same_bits():
    queries, points = point_set("normal", 5, 300, 16)
    scores, indices = right = gl.nearest(queries, points, 6, device="cpu")
    one_bit = scores.copy()
    one_bit[3, 5] = np.nextafter(scores[3, 5], 0)
    results = {"right": right, "bit": (one_bit, indices), "int32": (scores, indices.astype("i4"))}
    bit, int32 = disagreements(results, Truth(queries, points, "l2"), 6)
    assert bit.startswith("bit: not identical") and int32.startswith("int32: wrong types")


@pytest.mark.parametrize(
    ("fault", "scores", "indices"),
    [
        (None, [0, 1, 1, np.inf, np.inf, np.nan], [1, 2, 3, 4, 5, 0]),
        ("bounds", [1e-45], [1]),
        ("order", [0, 1, 1], [1, 3, 2]),
        ("order", [np.nan, 0], [0, 1]),
        ("left out", [0, 1, 1, np.inf], [1, 2, 3, 5]),
        ("left out", [0, 1, 1, np.inf, np.nan], [1, 2, 3, 4, 0]),
        ("left out", [0, 1, 1, np.inf, np.inf, np.nan], [1, 2, 3, 4, 5, 6]),
        ("bounds", [0, 1, 1, 3e38], [1, 2, 3, 4]),
    ],
)
def test_the_checker_knows_the_order_of_ties_and_nan(fault, scores, indices):
    points = np.float32([np.nan, 0, 1, -1, 1e30, np.inf, np.nan])[:, None]
    truth, result = Truth(points[1:2], points, "l2"), (np.float32([scores]), np.int64([indices]))
    faults = list(disagreements({"planted": result}, truth, len(scores)))
    assert [fault in text for text in faults] == [True] * bool(fault)


@pytest.mark.parametrize(
    ("kind", "rounded"),
    [
        ("offset 1e3", "float32"),
        ("far tight clusters", "float32"),
        ("ties in float16", "float16"),
        ("worst rounding", "float16"),
    ],
)
def test_hard_data_defeats_a_careless_search(kind, rounded):
    """It chooses by the expanded square of rounded vectors, and scores its choice exactly."""
    queries, points = point_set(kind, 18, 2500, 40)
    q, x = (v.astype(rounded).astype("f4") for v in (queries, points))
    chosen = np.sort(np.argsort((points * points).sum(1) - 2 * q @ x.T)[:, :10])
    found = [
        gl.nearest(v, points[i], 10, device="cpu") for v, i in zip(queries, chosen, strict=True)
    ]
    scores, order = map(np.array, zip(*found, strict=True))
    result = scores, np.take_along_axis(chosen, order, 1)
    with pytest.raises(AssertionError, match="left out"):
        gl.testing.assert_nearest_close(result, queries, points, 10)
