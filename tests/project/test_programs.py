"""The benchmark of whole programs, tried out on those that need no GPU."""

import json
import sys
from pathlib import Path

import pytest

import programs
from support.dropin import launch
from workloads import PROGRAMS


def test_the_hosts_programs_run_and_agree(tmp_path):
    pytest.importorskip("sklearn")
    saved, tables = tmp_path / "saved.json", tmp_path / "tables.md"
    command = sys.executable, Path(programs.__file__)
    trial = "--device=cpu", "--shrink=32", "--seconds=0", f"--json={saved}"
    child = launch(*command, *trial, "--only", "NumPy.(solve|svd)", "KernelRidge")
    assert child.returncode == 0, child.stdout + child.stderr
    assert "all, geometric mean of 3:" in child.stdout
    rows = json.loads(saved.read_text())["programs"]
    assert "numpy.linalg.solve" in rows["NumPy solve, 6000²"]["report"]
    assert launch(*command, "--load", saved, "--markdown", tables).returncode == 0
    assert all(f"| {name} | float64 |" in tables.read_text() for name in rows)


def test_a_wrong_or_slow_result_is_a_fault():
    program = next(p for p in PROGRAMS if p.bar > 1 and p.dtype == "float32")
    good = {"difference": 1e-7, "speed": program.bar}
    assert not list(programs.faults(program, good))
    assert list(programs.faults(program, good | {"difference": float("nan")})) == ["DISAGREES"]
    assert list(programs.faults(program, good | {"speed": 1})) == [f"MISSED {program.bar}x"]
