"""The benchmark harness: its commands work, and its checks catch wrong results."""

import contextlib
import json
import os
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gemmlet as gl
from gemmlet.__main__ import main
from gemmlet._bench import command, peers, searches, solves, structured, workloads
from gemmlet._bench.arenas import Arena, ContestedArena, TensorArena, gpu_arrays
from gemmlet._bench.clocks import in_turns
from gemmlet._bench.results import Report, Result
from gemmlet._bench.runner import Section, run
from gemmlet._bench.tables import sweep_summary, worst

SMALL_ROWS = [
    workloads.product(70, 50, 30, layout="TN"),
    workloads.product(70, 50, 30, "float16", "NT"),
    workloads.tiny_batch(3, 2, 5, "bfloat16", elements=1000),
    workloads.tiny_batch(2, 4, 3, "float64", "TT", elements=1000),
    workloads.product(70, 50, 30, "complex64", "CR"),
    workloads.tiny_batch(2, 4, 3, "complex128", "TC", elements=1000),
    structured.gram(30, 70),
    structured.gram(20, 30, "complex64", of_rows=True, batch=3),
    structured.gate(8, 3, 2),
    workloads.symv(70),
    workloads.symv(70, lower=True, layout="T"),
    workloads.half_conversion("from_half", 1000, (1, 3)),
    workloads.transposed_to_half(30, 50),
]
SMALL_SEARCHES = [
    searches.search(40, 900, 24, 5),
    searches.search(40, 900, 24, 1, "all ties"),
    searches.search(40, 900, 24, 5, "sorted", from_host=True),
    searches.search(7, 900, 24, 5, "clustered", "dot"),
    searches.search(7, 900, 24, 1, metric="cosine"),
    searches.growth(40, 900, 24, 5),
]
SMALL_SOLVES = [
    *(solves.stack(name, 3, elements=450) for name in ("cholesky", "inv", "eigh", "svd", "qr")),
    *(
        solves.stack(name, 5, "float64", elements=1000)
        for name in ("solve", "cho_solve", "lu_solve", "solve_triangular")
    ),
    *(solves.large(name, 100) for name in ("cholesky", "solve_triangular", "solve", "inv")),
    solves.large("cho_solve", 60),
    solves.large("solve_triangular", 60, vector=True),
    solves.large("cholesky", 70, "float64", rbf=True),
]


def results_of(rows, arena=Arena, **options):
    return list(run([Section("test", arena, rows, **options)], effort=0.01))


def test_turns_reverse_each_round():
    clock = iter(range(6))
    assert in_turns("ab", lambda _: [next(clock)], 3) == {"a": [0, 3, 4], "b": [1, 2, 5]}


def test_self_check(capsys):
    assert main([]) == 0
    printed = capsys.readouterr().out
    assert all(f"\n{device} (" in printed for device in gl.devices())
    assert f"{11 * len(gl.devices())} results are right" in printed


@pytest.mark.parametrize("arguments", [[], ["config", "--cflags"], ["--help"]], ids=str)
def test_a_closed_pipe_ends_the_command_quietly(monkeypatch, arguments):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "gemmlet", *arguments]
        child = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=120)
    assert (child.returncode, child.stderr) == (141, b"")


def test_a_search_of_tensors_passes_its_check():
    (result,) = results_of([searches.search(40, 900, 24, 5)], lambda: TensorArena("cpu"))
    assert not result.failure


def test_bench_saves_results_that_it_can_present_again(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    saved, chart, tables = (tmp_path / name for name in ("a.json", "a.png", "a.md"))
    assert main(["bench", "--only", "4x4", "--effort", "0.1", "--json", str(saved)]) == 0
    assert main(["bench", "--only", "4x4|symv 2048", "--resume", "--json", str(saved)]) == 0
    assert capsys.readouterr().out.count("4x4") == 1
    call, symv = json.loads(saved.read_text())["results"]
    assert (set(call["seconds"]), set(symv["errors"])) == (
        {"gemmlet", "NumPy"},
        {"gemmlet", "SciPy"},
    )
    assert call["hardware"] == gl.device_info("cpu").name

    assert (
        main(["bench", "--load", str(saved), "--plot", str(chart), "--markdown", str(tables)]) == 0
    )
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert f"| symv 2048, upper | {symv['kernel']} |" in tables.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "option", ["--plot=a.txt", "--json=no/such/a.json", "--load=absent", "--only=(", "--effort=nan"]
)
def test_bad_options_are_refused_before_measuring(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", option])
    assert option.partition("=")[2] in capsys.readouterr().err


@pytest.mark.parametrize(
    "arena",
    [
        Arena,
        pytest.param(gpu_arrays, marks=pytest.mark.gpu),
        pytest.param(partial(TensorArena, "cuda:0"), marks=pytest.mark.gpu, id="tensors"),
    ],
)
def test_every_contender_passes_the_checks(arena):
    for result in results_of(SMALL_ROWS, arena):
        assert (result.failure, result.notes) == ("", []), result.name
        assert max(result.errors.values()) <= 1
        assert len(result.errors) >= 2 or "half" in result.name
        assert min(result.seconds.values()) > 0


@pytest.mark.gpu
def test_cpu_rows_run_on_the_cpu_beside_a_faster_gpu():
    gl.zeros(1, device="cuda")
    (result,) = results_of([workloads.product(2048, 2048, 2048)], with_peers=False)
    assert (result.failure, result.kernel) == ("", "packed")


def spoil_the_last_element(out):
    out[(-1,) * out.ndim] += 1


def leave_one_element_unwritten(out):
    out[tuple(length // 2 for length in out.shape)] = np.nan


@pytest.mark.parametrize("spoil", [spoil_the_last_element, leave_one_element_unwritten])
@pytest.mark.parametrize("row", SMALL_ROWS, ids=lambda row: row.name)
def test_checks_catch_one_wrong_element(row, spoil):
    trial = row.build(Arena())
    out = trial.ours()
    assert trial.check(out) <= 1
    spoil(out)
    assert trial.check(out) > 1


def test_checks_judge_each_part_of_a_complex_result():
    trial = workloads.product(7, 5, 30, "complex64", "CN").build(Arena())
    a, b = trial.ours.args
    assert trial.check(trial.ours()) <= 1
    assert trial.check(trial.ours().conj()) > 1
    assert trial.check(a @ b) > 1


def test_a_result_that_is_only_nearly_symmetric_fails(monkeypatch):
    def gemm(a, b, out, device):
        np.matmul(a, b, out)
        out[1, 2] = np.nextafter(out[1, 2], np.inf)
        return out

    monkeypatch.setattr(gl, "gemm", gemm)
    assert "not exactly symmetric" in results_of([structured.gram(30, 70)])[0].failure


def test_checks_catch_a_lost_part_of_a_very_long_sum():
    trial = workloads.product(2, 2, 1 << 22, "float16").build(Arena())
    a, b = trial.ours.args
    assert trial.check(trial.ours()) <= 1
    assert trial.check(gl.gemm(a[:, 100_000:], b[100_000:])) > 1


@np.errstate(invalid="ignore")
@pytest.mark.parametrize("wrong", [0, np.inf])
def test_checks_want_infinities_where_they_belong(wrong):
    trial = workloads.hard_product(30, 20, 40, "-inf mask").build(Arena())
    out = trial.ours()
    assert np.isneginf(out[0]).all() and np.isfinite(out[-1]).all()
    assert trial.check(out) <= 1
    out[0, 0] = wrong
    assert not trial.check(out) <= 1


def test_every_search_passes_the_checks(device, request):
    if device == "cuda":
        request.getfixturevalue("torch")
    far = searches.search(40, 900, 24, 5, "far tight clusters")
    *results, cancelled = results_of(
        [*SMALL_SEARCHES, far], Arena if device == "cpu" else gpu_arrays
    )
    for result in results:
        assert (result.failure, result.notes) == ("", []), result.name
        assert len(result.seconds) >= 2 or (device == "cpu" and "for 7" in result.name)
    # A peer that expands the square is wrong here, but its time is still wanted.
    assert not cancelled.failure and len(cancelled.seconds) >= 2


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("metric", ["l2", "dot", "cosine"])
def test_pytorch_merges_its_blocks(torch, device, monkeypatch, metric, k):
    monkeypatch.setattr(peers, "_BLOCK_POINTS", 299)
    monkeypatch.setattr(peers, "_BLOCK_SCORES", 5000)
    trial = searches.search(40, 900, 24, k, metric=metric).build(Arena())
    assert trial.check(peers.torch_search(*trial.ours.args, metric, device)["PyTorch"]()) <= 1


@pytest.mark.parametrize("metric", ["l2", "dot", "cosine"])
def test_checks_catch_one_wrong_neighbour(metric):
    trial = searches.search(40, 900, 24, 5, metric=metric).build(Arena())
    scores, indices = gl.nearest(*trial.ours.args[:2], 6, metric=metric)

    def error(row, score, index):
        result = scores[:, :5].copy(), indices[:, :5].copy()
        result[0][row, -1], result[1][row, -1] = score, index
        return trial.check(result)

    assert error(-1, scores[-1, 4], indices[-1, 4]) <= 1
    assert error(-1, scores[-1, 4] * 1.0001, indices[-1, 4]) > 1
    assert error(-1, scores[-1, 5], indices[-1, 5]) > 1
    assert error(-1, scores[-1, 3], indices[-1, 3]) > 1
    assert error(20, np.nan, indices[20, 4]) > 1
    assert error(20, scores[20, 4], 900) > 1


def test_every_solve_passes_the_checks(device, request):
    if device == "cuda":
        request.getfixturevalue("torch")
    for result in results_of(SMALL_SOLVES, Arena if device == "cpu" else gpu_arrays):
        assert (result.failure, result.notes) == ("", []), result.name


@pytest.mark.parametrize("row", SMALL_SOLVES, ids=lambda row: row.name)
def test_checks_catch_a_wrong_solution(row):
    trial = row.build(Arena())
    for spoil in spoil_the_last_element, leave_one_element_unwritten:
        result = trial.ours()
        assert trial.check(result) <= 1
        spoil(result[0] if isinstance(result, tuple) else result)
        assert trial.check(result) > 1


def test_the_time_of_a_peer_that_does_a_share_is_scaled():
    class Steady(Arena):
        def time(self, calls, effort):
            return dict.fromkeys(calls, 1.0)

    row = workloads.Row("", lambda x: replace(SMALL_ROWS[0].build(x), shares={"NumPy": 0.25}))
    assert results_of([row], Steady)[0].seconds == {"gemmlet": 1, "NumPy": 4}


def test_a_failure_does_not_stop_later_rows():
    def changed(**fields):
        return workloads.Row("changed", lambda arena: replace(SMALL_ROWS[0].build(arena), **fields))

    wrong, broken, right = results_of(
        [
            changed(check=lambda result: np.nan),
            workloads.Row("broken", lambda arena: 1 / 0),
            changed(peers={"absent": lambda: 1 / 0}).bar(absent=1),
        ]
    )
    assert "wrong result" in wrong.failure and not wrong.seconds
    assert "ZeroDivisionError" in broken.failure
    assert (right.verdict, list(right.seconds)) == ("unjudged", ["gemmlet"])


def test_a_bar_is_judged_against_the_fastest_mode_of_its_peer():
    seconds = {"gemmlet": 2.0, "cuBLAS": 8.0, "cuBLAS atomics": 3.0, "floor": 1.0}
    result = partial(Result, "section", seconds=seconds)
    assert result("a", bars={"cuBLAS": 1.5, "floor": 0.5}).verdict == "met"
    assert result("a", bars={"cuBLAS": 1.6}).verdict == "MISSED"
    assert result("a", bars={"cuBLAS": 1.5, "floor": 0.6}).verdict == "MISSED"
    slower = result("b", seconds=seconds | {"gemmlet": 10.0})
    summary = list(sweep_summary([result("a"), slower, result("c")]))
    assert summary[-1] == "Against floor, over 3 shapes: median 50%, worst 10% (b)."


def test_another_way_in_is_checked_and_timed_in_its_own_mode():
    modes, seen = [], set()

    @contextlib.contextmanager
    def mode():
        modes.append("on")
        yield
        modes.pop()

    def build(arena):
        trial = SMALL_ROWS[0].build(arena)

        def noting(name):
            return lambda: seen.add((name, *modes)) or trial.ours()

        peers = {"peer": noting("peer")}
        return replace(trial, via=noting("via"), peers=peers, mode=mode, wall_repeats=1)

    def idle(arena):
        trial = SMALL_ROWS[0].build(arena)
        return replace(trial, via=lambda: trial.outputs[0])

    right, wrong = results_of([workloads.Row("", build), workloads.Row("", idle)])
    assert not right.failure and seen == {("via", "on"), ("peer",)}
    assert "wrong result" in wrong.failure


def test_the_worst_rows_come_first():
    def result(name, ours):
        return Result("", name, seconds={"gemmlet": ours, "a": 1, "b": 9}, bars={"": 0.8})

    failed = Result("", "failed", failure="wrong")
    lines = worst([result("slow", 2), result("level", 1), result("slowest", 3), failed])
    assert [line.split()[0] for line in lines] == ["failed", "slowest", "slow"]


def test_no_row_starts_after_the_time_is_up():
    report = Report()
    command.measure([Section("test", Arena, SMALL_ROWS)], report, 0.01, seconds=0)
    assert len(report.results) == 1


def test_random_work_is_right_by_each_way_in(monkeypatch):
    """Less the two ways that are slow to start."""
    pytest.importorskip("torch")
    import corners

    monkeypatch.setitem(corners.MOST, "cpu", (2**16, 2**20))
    monkeypatch.setattr("gemmlet._bench.clocks.BLAS_SPIN_SECONDS", 0)
    monkeypatch.setattr("gemmlet._bench.peers.cpu_searches", lambda *_: {})
    rows = [row for row in corners.Draw(0, "cpu").rows(64) if not re.search("jax|switch", row.name)]
    assert all(any(way in row.name for row in rows) for way in ("from C", "gemmlet.torch"))
    assert [(r.name, r.failure) for r in results_of(rows, ContestedArena) if r.failure] == []


def test_every_target_has_a_bar_and_its_own_name():
    groups = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/rows.py"))["GROUPS"]
    for section in (section for group in groups.values() for section in group):
        assert all(row.bars for row in section.rows)
        assert len({row.name for row in section.rows}) == len(section.rows)
