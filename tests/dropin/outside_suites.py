"""Other projects' own tests, under `run --always`: pytest tests/dropin/outside_suites.py

The plain suite leaves them out. If CI is set, what is missing fails instead of being skipped.
"""

import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from support.dropin import LETTERS, RUN, UPDATES, rows

NETLIB = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "blas")
LAPACK = NETLIB.with_name("lapack")


def need(what, is_present):
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def taken_by(routine, report):
    return sum(row[3] for row in rows(report) if routine in row[0] and row[4].startswith("taken"))


def run_tester(path, settings, folder):
    """With netlib's own libraries, whichever the system prefers."""
    return subprocess.run(
        [*RUN, "--always", "--report", path],
        input=settings,
        cwd=folder,
        env={**os.environ, "LD_LIBRARY_PATH": f"{NETLIB}:{LAPACK}"},
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.mark.parametrize("letter", LETTERS)
@pytest.mark.parametrize(
    ("tester", "settings", "prefix", "orders"),
    [("xblat3{}", "{}blat3.in", "", 1), ("x{}cblat3", "{}in3", "cblas_", 2)],
    ids=["fortran", "cblas"],
)
def test_netlib(letter, tester, settings, prefix, orders, tmp_path):
    tester, settings = tester.format(letter), settings.format(letter)
    need("Debian's libblas-test", (NETLIB / tester).exists())
    # The largest size is the testers' limit. The usual ones would reach only the smallest kernels.
    sizes = "0 1 2 7 33 65 VALUES OF N"
    text, edits = re.subn(r"(?m)^[\d ]{12,}VALUES OF N$", sizes, (NETLIB / settings).read_text())
    assert edits == 1
    child = run_tester(NETLIB / tester, text, tmp_path)
    summary = child.stdout + "".join(path.read_text() for path in tmp_path.glob("*.out"))
    assert child.returncode == 0 and "END OF TESTS" in summary, summary + child.stderr
    assert not re.search(r"FAIL|SUSPECT|FATAL|\*\*\*", summary), summary

    # In each order: 5 sizes each way, the options, and 8 of the 9 pairs of scalars. GEMM has 9
    # pairs of transposes, and the others 2 triangles and at least 2 transposes.
    calls = {f"{letter}gemm": 5**3 * 9 * 8} | {x: 5**2 * 4 * 8 for x in UPDATES if x[0] == letter}
    if letter in "sd":  # 2 sides, triangles and diagonals, 3 transposes, and 2 of the 3 scalars
        calls[f"{letter}trsm"] = 5**2 * 8 * 3 * 2
    for name, least in calls.items():
        assert len(re.findall(rf"(?i){prefix}{name} +PASSED", summary)) == 1 + orders, summary
        assert taken_by(prefix + name, child.stderr) >= least * orders, child.stderr
    assert "passed on: an argument is illegal" in child.stderr


SOLVERS = {"getrf": 500, "getrs": 400, "getri": 200, "gesv": 25, "trtrs": 800}
SOLVERS |= {"potrf": 150, "potrs": 200, "posv": 30, "potri": 50, "trtri": 100}
SOLVERS |= {"geqrf": 100, "orgqr": 100}
SOLVERS |= {"gecon": 80, "pocon": 50}  # 38 of GECON's 124 matrices are singular, or nearly


@pytest.mark.parametrize("letter", "sd")
def test_lapack(letter, tmp_path):
    """The linear-equation tester, on general, definite and triangular matrices, and on QR."""
    need("Debian's liblapack-test", (LAPACK / f"xlintst{letter}").exists())
    kinds = [letter.upper() + kind for kind in ("GE", "PO", "TR", "QR")]
    lines = (LAPACK / f"{letter}test.in").read_text().splitlines(keepends=True)
    text = "".join(x for x in lines if x[:3] in kinds or not re.match(r"[A-Z]{2}\w\b", x))
    text, edits = re.subn(r"(?m)^0 1 2 3 5 10 50 ", "0 1 2 5 10 33 132 ", text)  # to its limit
    assert edits == 2
    child = run_tester(LAPACK / f"xlintst{letter}", text, tmp_path)
    assert child.returncode == 0 and "End of tests" in child.stdout, child.stdout + child.stderr
    assert not re.search(r"failed|\*\*\*", child.stdout), child.stdout
    for words in "passed the threshold", "passed the tests of the error exits":
        assert child.stdout.count(words) == 6, child.stdout  # the last two kinds have no drivers
    for name, least in SOLVERS.items():
        assert taken_by(letter + name, child.stderr) >= least, child.stderr


@pytest.mark.parametrize("letter", "sd")
@pytest.mark.parametrize(
    ("settings", "routines"),
    [("sep.in", ["syev_", "syevd", "syevr"]), ("svd.in", ["gesdd", "gesvd"])],
)
def test_lapacks_spectra(letter, settings, routines, tmp_path):
    need("Debian's liblapack-test", (LAPACK / f"xeigtst{letter}").exists())
    child = run_tester(LAPACK / f"xeigtst{letter}", (LAPACK / settings).read_text(), tmp_path)
    assert child.returncode == 0 and "End of tests" in child.stdout, child.stdout + child.stderr
    assert not re.search(r"failed|\*\*\*", child.stdout), child.stdout
    for name in routines:
        assert taken_by(letter + name, child.stderr) >= 100, child.stderr


def test_a_doubtful_matrix_is_judged_with_the_original_blas(tmp_path):
    need("Debian's liblapack3", (LAPACK / "liblapack.so.3").exists())
    code = textwrap.dedent("""
        from ctypes import CDLL, byref, c_double, c_int
        a, n, info = (c_double * 9)(10, 2, 10, 2, 4, 2, 10, 2, 10), byref(c_int(3)), c_int()
        CDLL("liblapack.so.3").dpotrf_(b"L", n, a, n, byref(info), 1)
        print(info.value)
    """)
    child = run_tester(sys.executable, code, tmp_path)
    assert [row[0] for row in rows(child.stderr)] == ["dpotrf_"], child.stderr
    assert child.stdout == "3\n"


LOOPS = {f"numpy.linalg.{name}": 1000 for name in ("solve", "inv", "det", "slogdet", "eigh", "svd")}
LOOPS |= {"numpy.linalg.eigvalsh": 500, "numpy.linalg.qr": 100, "numpy.linalg.cholesky": 20}

# Each one's modules, a selection of their tests, and how many calls must be taken.
SUITES = {
    "numpy": (
        "_core.tests.test_multiarray linalg.tests.test_linalg linalg.tests.test_regression",
        "(linalg or regression or matmul or dot or inner) and not (huge or sdot or sgemv)",
        {"gemm": 5000, "syrk": 1, "numpy.matmul": 50_000, **LOOPS},
    ),
    "scipy": (
        "linalg.tests.test_basic linalg.tests.test_decomp_cholesky linalg.tests.test_decomp_lu",
        "TestSolve or TestInv or TestDet or cholesky or decomp_lu",
        dict.fromkeys(["getrf", "getrs", "getri", "potrf", "potrs", "trtrs"], 50),
    ),
    "sklearn": (
        "cluster.tests.test_k_means neural_network.tests.test_mlp"
        " utils.tests.test_extmath utils.tests.test_cython_blas",
        "(k_means and not sparse and not csr) or gemm or safe_sparse_dot or low_rank_all"
        " or test_fit or test_gradient or test_multioutput_regression",
        {"gemm": 10_000, "syrk": 1},
    ),
}


@pytest.mark.parametrize("package", SUITES)
def test_python_library(package, tmp_path):
    need(package, importlib.util.find_spec(package))
    modules, selection, calls = SUITES[package]
    options = ["-q", "-k", selection, "--pyargs", *(f"{package}.{x}" for x in modules.split())]
    child = subprocess.run(
        [*RUN, "--always", "--report", sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env={**os.environ, "SKLEARN_RUN_FLOAT32_TESTS": "1", "OMP_WAIT_POLICY": "passive"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    assert int(re.search(r"(\d+) passed", child.stdout)[1]) >= 150
    for routine, least in calls.items():
        assert taken_by(routine, child.stderr) >= least, child.stderr
