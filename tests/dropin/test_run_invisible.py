"""Programs that could notice the switch, each run with it and without."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import gemmlet as gl
from support.dropin import (
    GEMMLET,
    LAZY,
    NOW,
    RUN,
    answers,
    as_child,
    build,
    caller,
    check,
    habits,
    launch,
    library,
    mock,
    program,
    rows,
    run,
    totals,
)


def outcome(child):
    return child.returncode, child.stdout, child.stderr


def alike(*command, **keywords):
    """What a program prints, which must be the same under `run`."""
    plain = launch(*command, **keywords)
    assert plain.returncode == 0, plain.stderr
    assert outcome(run(*command, **keywords)) == outcome(plain)
    return plain.stdout


def alike_when_taken(*command, **keywords):
    """For a program that does not print its answers."""
    printed, taken = alike(*command), as_child(*command, **keywords)
    assert taken.stdout == printed and totals(taken.stderr)[0][0] > 0
    return printed


def plugin():
    return library("caller.c", mock(), LAZY)


@pytest.mark.parametrize("binding", [LAZY, NOW])
@pytest.mark.parametrize("with_blas", [False, True])
def test_a_program_at_a_fixed_address_that_takes_addresses(binding, with_blas):
    main = build("habits.c", "-fno-pie", "-no-pie", binding, "-ldl", "-pthread")
    other = plugin() if with_blas else library("names.c", "-DEXPORT", "-DNAMES=X(ask)")
    assert alike(main, "addresses", other) == "1 0\n"
    reported = run("--report", main, "addresses", other)
    assert (reported.returncode, reported.stdout, totals(reported.stderr)) == (0, "1 0\n", [(0, 0)])


@pytest.mark.parametrize("binding", [LAZY, NOW])
def test_a_constructor_that_waits_for_a_thread_that_multiplies(binding):
    main = habits("caller.c", mock(), binding, "-rdynamic")
    for waiter in library("constructor.c", NOW), library("constructor.c", "caller.c", mock(), NOW):
        assert alike(main, "load", waiter) == "1\n"
        check(main, "load", waiter, mocks=[1])


def test_a_constructor_is_served_as_its_blas_is_loaded():
    check(habits(), "load", library("constructor.c", "caller.c", mock(), NOW), mocks=[1])


@pytest.mark.parametrize("linked", [[], ["caller.c", "mock.c"]], ids=["alone", "with-blas"])
def test_forking_while_another_thread_is_in_dlsym(linked):
    assert alike(habits(*linked, "-rdynamic"), "fork", plugin()) == "0\n"


def test_a_malloc_that_calls_dlsym():
    allocator = library("allocator.c", "-ldl")
    for command in [caller(), "ask"], [program(), plugin(), "lazy", "ask"]:
        assert alike(*command, env={**os.environ, "LD_PRELOAD": allocator}) == "1\n"
        check(*command, mocks=[1], preload=[allocator])


@pytest.mark.parametrize("where", ["thread", "coroutine"])
def test_a_product_on_a_stack_of_32_kib(where):
    main = habits("caller.c", mock(), LAZY)
    assert alike(main, where) == "1\n1\n"
    check(main, where, mocks=[1, 1])


def test_a_lazy_helper_gets_the_blas_of_the_plugin_that_loaded_it():
    helper = library("caller.c", mock(2), LAZY)
    outer = library("isamax.c", "-DCBLAS_ONLY", "-Dcblas_isamax=unused", mock(1), helper)
    assert alike(program(), outer, "lazy", "ask") == "1\n"
    check(program(), outer, "lazy", "ask", mocks=[1])


def test_a_pending_dlerror():
    assert "no_such_function" in alike_when_taken(habits("caller.c", mock(), LAZY), "dlerror")


@pytest.mark.parametrize("keeps_blas", [False, True])
def test_reloading_leaks_nothing(keeps_blas):
    assert alike_when_taken(habits(*[mock()] * keeps_blas), "reload", plugin()) == "0\n"


def test_a_blas_can_be_unloaded():
    assert alike_when_taken(habits(), "unload", plugin()) == "0\n"


def test_dladdr_names_the_programs_own_blas():
    assert alike(habits(mock()), "dladdr") == f"{mock()} sgemm_ 1\n"


def test_a_function_that_only_shares_a_name_with_mkl(tmp_path):
    source = tmp_path / "own.c"
    source.write_text("double dgemm(double a, double b, double c, double d) { return a*b + c*d; }")
    assert alike(habits(), "dgemm", library(source)) == "14\n"
    assert as_child(habits(), "dgemm", library(source)).stderr == ""


def test_a_process_without_a_blas_is_left_alone():
    def state(printed):
        """Its descriptors, and the read-only mappings of files in which a page has been written."""
        pattern = r"(?m)^\S+ r-.p (\S+) \S+ \S+ +(/\S+)\n(?:.*\n)*?Anonymous: +(\d+)"
        written = {(path, at) for at, path, size in re.findall(pattern, printed) if int(size)}
        return {x for x in written if "libgemmlet_" not in x[0]}, re.findall(r"(?m)^\d+$", printed)

    command = "sh", "-c", "cat /proc/self/smaps; ls /proc/self/fd; true"
    plain, under = launch(*command).stdout, run("--report", *command).stdout
    assert state(under) == state(plain)
    assert "libgemmlet_dropin.so" in under and "libgemmlet.so" not in under


@pytest.mark.parametrize("ending", ["exit", "_exit"])
def test_the_report_stays_out_of_a_file_that_replaces_stderr(tmp_path, ending):
    log = tmp_path / "log"
    code = f"import os, sys; os.close(2); os.open({str(log)!r}, os.O_WRONLY | os.O_CREAT); "
    code += {"exit": "sys.exit()", "_exit": "os._exit(0)"}[ending]
    assert outcome(run("--report", sys.executable, "-c", code)) == (0, "", "")
    assert log.read_text() == ""


def test_the_report_takes_no_descriptor(tmp_path):
    script = 'ls /proc/$$/fd; exec 200>"$0"; echo data >&200; cat "$0"; true'
    command = "bash", "-c", script, tmp_path / "lock"
    plain, under = launch(*command), run("--report", *command)
    assert under.stdout == plain.stdout and plain.stdout.endswith("data\n")
    assert totals(under.stderr) == [(0, 0)]


@pytest.mark.parametrize("prefix", [[], [*RUN, "--report"]], ids=["plain", "run"])
def test_a_pipe_ends_when_the_program_closes_it(prefix):
    command = *prefix, "bash", "-c", "exec 2>/dev/null; read -t 60"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stderr.read() == b""
        child.communicate(b"still waiting\n")
    assert child.returncode == 0


def test_a_plugin_with_a_newer_libgcc():
    soname, needed = "libgcc_s.so.1", "-DNAMES=X(newer)"
    newer = library("names.c", "-DEXPORT", needed, f"-Wl,-soname,{soname}", name=soname)
    user = library("names.c", needed, newer, f"-Wl,-rpath,{Path(newer).parent}")
    assert alike(caller(), user, "open", "ask") == "1\n"


def test_a_main_that_ends_in_pthread_exit():
    main = habits(mock())
    assert alike(main, "pthread_exit") == "done\n"
    child = run("--report", "--always", main, "pthread_exit")
    assert (child.returncode, child.stdout, totals(child.stderr)) == (0, "done\n", [(1, 1)])


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("blas", ["numpy", "system"])
def test_the_thread_count_of_the_programs_blas_is_kept(blas):
    script = """
        import ctypes, pathlib, sys, numpy as np, threadpoolctl

        a, b, c = np.ones((3, 500, 500))
        n, one = ctypes.byref(ctypes.c_int(500)), ctypes.byref(ctypes.c_double(1))
        dgemm = sys.argv[1] == "system" and ctypes.CDLL("libblas.so.3").dgemm_
        for limit in 1, 2:
            with threadpoolctl.threadpool_limits(limit):
                if dgemm:
                    dgemm(b"N", b"N", n, n, n, one, a.ctypes, n, b.ctypes, n, one, c.ctypes, n)
                else:
                    a @ b
            names = pathlib.Path("/proc/self/task").glob("*/comm")
            print(sum(name.read_text() == "gemmlet\\n" for name in names))
    """
    probe = "import ctypes; ctypes.CDLL('libblas.so.3').openblas_get_num_threads"
    if blas == "system" and launch(sys.executable, "-c", probe).returncode:
        pytest.skip("needs OpenBLAS as libblas.so.3")
    command = sys.executable, "-c", textwrap.dedent(script), blas
    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    assert answers(launch(*command, env=environment)) == [0, 0]
    assert answers(run("--always", *command, env=environment)) == [0, 1]


@pytest.mark.parametrize(
    ("runs", "length", "row"),
    [(3000, 100, ("100 of 3x3x3", 3000)), (100_000, 3, ("3x3x3", 300_000))],
)
def test_tiny_products_keep_their_speed_and_are_all_counted(runs, length, row):
    """The gaps cut the stack into runs too short to take. In the shortest, each reaches a hook."""
    a, b, out = np.ones((3, runs, length + 1, 3, 3))[:, :, :length]

    def seconds():
        start = time.thread_time()
        np.matmul(a, b, out=out)
        return time.thread_time() - start

    times = []
    for _ in range(20):
        with gl.accelerate() as on:
            under = seconds()
        times.append((under, seconds()))
    assert [row[2:4] for row in rows(on.report())] == [row]
    under, plain = np.min(times, axis=0)
    assert under < 1.6 * plain


# Children of other kinds.


def test_a_child_that_is_linked_against_musl(tmp_path):
    (source := tmp_path / "main.c").write_text('#include <stdio.h>\nint main(void) { puts("hi"); }')
    assert alike("sh", "-c", '"$0"; echo $?', build(source, compiler="musl-gcc")) == "hi\n0\n"


def test_a_32_bit_child(tmp_path):
    loader = "/lib/ld-linux.so.2"
    if not os.path.exists(loader):
        pytest.skip("needs the 32-bit C library")
    source = tmp_path / "main.c"
    source.write_text('void _start(void) { __asm__("int $0x80" : : "a"(1), "b"(7)); }')
    main = build(source, "-m32", "-nostdlib", "-pie", "-fPIE", f"-Wl,-dynamic-linker,{loader}")
    if launch("sh", "-c", main).returncode != 7:
        pytest.skip("needs a kernel that runs 32-bit programs")
    assert alike("sh", "-c", '"$0"; echo $?', main) == "7\n"


def test_a_child_whose_shell_expanded_the_preload():
    child = run("--always", "sh", "-c", 'eval "LD_PRELOAD=$LD_PRELOAD"; "$0" ask', caller())
    assert outcome(child) == (0, f"{GEMMLET}\n", "")


def test_a_child_whose_makefile_extends_the_preload(tmp_path):
    if not shutil.which("make"):
        pytest.skip("needs make")
    recipe = f"@LD_PRELOAD=libm.so.6:$(LD_PRELOAD) {caller()} ask"
    (tmp_path / "Makefile").write_text(f"PLATFORM = linux\nall: ; {recipe}\n")
    assert alike("make", "--no-print-directory", cwd=tmp_path) == "1\n"
    assert answers(run("--always", "make", "-s", cwd=tmp_path)) == [GEMMLET]


# The command's surroundings.


def test_a_script_without_a_shebang(tmp_path):
    (script := tmp_path / "script").write_text('echo "$0" "$@"\n')
    script.chmod(0o755)
    assert outcome(run(script, "hi")) == outcome(launch("env", script, "hi"))
    assert alike("env", script, "hi") == f"{script} hi\n"


def test_modules_in_the_working_folder(tmp_path):
    """Python itself imports a few before it runs any module, and fails if those are replaced."""
    (tmp_path / "modules.py").write_text("import sys; print(*sys.modules)")
    needed = launch(sys.executable, "-m", "modules", cwd=tmp_path).stdout.split()
    names = {*sys.stdlib_module_names, "numpy", "threadpoolctl", "ml_dtypes"} - {*needed}
    assert "statistics" in names
    for name in names:
        (tmp_path / f"{name}.py").write_text("raise SystemExit(f'imported {__file__}')")
    assert alike(caller(), "ask", cwd=tmp_path) == "1\n"


def test_another_module_that_imports_gemmlet_keeps_its_path(tmp_path):
    (tmp_path / "my_gemmlet").mkdir()
    (tmp_path / "my_gemmlet/__init__.py").write_text("import gemmlet, beside")
    (tmp_path / "my_gemmlet/__main__.py").touch()
    (tmp_path / "beside.py").write_text("print('found')")
    assert launch(sys.executable, "-m", "my_gemmlet", "gemmlet", cwd=tmp_path).stdout == "found\n"


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("ignored", ["HUP", "PIPE", "XFSZ", "PIPE XFSZ"])
def test_signals_that_the_shell_ignores(shell, ignored):
    script = f"trap '' {ignored}; \"$@\" grep SigIgn /proc/self/status; true"
    plain, under = (launch(shell, "-c", script, shell, *prefix).stdout for prefix in ([], RUN))
    assert under == plain and int(plain.split()[1], 16)


@pytest.mark.parametrize("cache", ["cache", "odd cache", "/dev/null"])
@pytest.mark.parametrize("folder", ["two words", "a:b"])
def test_a_package_in_a_folder_that_a_preload_cannot_name(tmp_path, folder, cache):
    package = tmp_path / folder / "gemmlet"
    shutil.copytree(Path(gl.__file__).parent, package)
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / cache), "TMPDIR": str(tmp_path)}
    script = 'LD_LIBRARY_PATH=/ "$0" ask; grep -cF "$1" /proc/self/maps'
    for _ in range(2):
        command = "sh", "-c", script, caller(), f"{package}/lib/libgemmlet_dropin"
        child = run("--always", *command, cwd=package.parent, env=environment)
        assert (child.returncode, answers(child)[0], child.stderr) == (0, GEMMLET, "")


@pytest.mark.large
def test_a_program_frozen_by_pyinstaller(tmp_path):
    pytest.importorskip("PyInstaller")
    script = """
        import numpy as np, gemmlet as gl

        a, b = np.ones((2, 30, 30))
        with gl.accelerate(always=True) as on:
            print((a @ b).min(), on.taken, gl.matmul(a.tolist(), b).max(), repr(gl.asarray(a))[:6])
    """
    (tmp_path / "app.py").write_text(textwrap.dedent(script))
    options = ["--log-level=WARN", "app.py"]
    if not any(importlib.metadata.distributions(name="gemmlet")):  # there is then no entry point
        options += ["--additional-hooks-dir", Path(gl.__file__).with_name("_pyinstaller")]
    environment = {**os.environ, "PYINSTALLER_CONFIG_DIR": str(tmp_path)}
    environment["PYTHONPATH"] = str(Path(gl.__file__).parents[1])
    frozen = launch(sys.executable, "-m", "PyInstaller", *options, cwd=tmp_path, env=environment)
    assert frozen.returncode == 0, frozen.stderr
    assert alike(tmp_path / "dist/app/app") == "30.0 1 30.0 Tensor\n"
