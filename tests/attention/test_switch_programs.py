"""PyTorch's attention under the switch, in compiled, exported and whole programs."""

import os
import sys
import textwrap
import threading
from pathlib import Path

import pytest

import gemmlet as gl
from support.attention import Case, assert_within, expected
from support.dropin import run
from support.torch_switch import GROUPED, PLAIN, UNFUSED, attend, derive, outcomes, taken, tensors

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.testing import assert_close  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("pools"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


@pytest.fixture
def compile_anew(torch):
    torch.compiler.reset()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield torch.compile


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("case", [PLAIN, GROUPED], ids=str)
def test_a_compiled_graph_holds_with_and_without(compile_anew, device, backend, case):
    compiled = compile_anew(attend, backend=backend, fullgraph=True)
    with gl.accelerate(always=True) as on:
        runs = [derive(compiled, *tensors(case, device))]
    copies_sums = (device, backend) == ("cpu", "inductor")
    assert taken(on) == ({"sdpa": 1} if copies_sums else {"sdpa": 1, "sdpa_backward": 1})
    with torch.compiler.set_stance("fail_on_recompile"):
        runs.append(derive(compiled, *tensors(case, device)))
    for results in runs:
        assert_within([x.cpu() for x in results], expected(*case.arrays()))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_groups_keep_the_meaning_of_a_mask(compile_anew, device, dynamic):
    value_d = 8 if device == "cuda" else 5  # for which the CPU takes the math route too
    case = Case((2, 4, 9, 8), (2, 2, 16, 8), (2, 2, 16, value_d), mask=(2, 1, 9, 16), kind="lowest")
    q, k, v, _, mask = tensors(case, device)
    mask[0, 0, 2] = mask[0, 0, 1, 5] = -torch.inf
    compiled = compile_anew(attend, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    with gl.accelerate(always=True) as on, torch.no_grad():
        out = compiled(q, k, v, mask)
    wanted = attend(q, k, v, mask)
    assert_close(out, wanted)
    assert out.stride() == wanted.stride()
    assert device == "cpu" or taken(on) == {"sdpa": 1}


@pytest.mark.parametrize("case", [PLAIN, UNFUSED], ids=str)
def test_the_compiler_does_not_enter_the_kernels(compile_anew, device, case):
    """It compiles the frames that a function calls, even if it has given up on that function."""
    graphs = []

    @torch.compiler.disable(recursive=False)
    def skipped(*inputs):
        out = torch.nn.functional.scaled_dot_product_attention(*inputs[:3], enable_gqa=True)
        return torch.autograd.grad(out, inputs[:3], inputs[3])

    compiled = compile_anew(lambda *x: skipped(*x), backend=lambda g, _: graphs.append(g) or g)
    with gl.accelerate(always=True) as on:
        compiled(*tensors(case, device))
    assert len(taken(on)) == 2 and not graphs


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_groups_keep_their_tangents(compile_anew, device, backend):
    q, k, v, _, mask = (x.detach() for x in tensors(UNFUSED, device))

    def tangents(q):
        with forward_ad.dual_level():
            out = attend(forward_ad.make_dual(q, q.cos()), k, v, mask)
            first = forward_ad.unpack_dual(out).tangent
        return first, torch.func.jvp(lambda x: attend(x, k, v, mask), (q,), (q,))

    with gl.accelerate(always=True):
        results = compile_anew(tangents, backend=backend, fullgraph=True)(q)
    assert_close(results, tangents(q))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_the_compilers_cuda_graphs(compile_anew, device):
    compiled = compile_anew(attend, mode="reduce-overhead", fullgraph=True)
    with gl.accelerate(always=True) as on:
        for seed in range(4):  # it warms up, captures, and then replays
            torch.compiler.cudagraph_mark_step_begin()
            results = [x.cpu() for x in derive(compiled, *tensors(PLAIN, device, seed))]
            assert_within(results, expected(*PLAIN.arrays(seed)))
    assert taken(on) == {"sdpa": 2, "sdpa_backward": 2}


def test_compiled_autograd(compile_anew, device):
    q, k, v, grad, mask = tensors(UNFUSED, device)
    with gl.accelerate(always=True):
        out = attend(q, k, v, mask)
        with torch._dynamo.compiled_autograd._enable(
            compile_anew(backend="aot_eager", fullgraph=True)
        ):
            out.backward(grad)
    results = out.detach(), q.grad, k.grad, v.grad
    assert_within([x.cpu() for x in results], expected(*UNFUSED.arrays()))


@pytest.mark.parametrize("case", [GROUPED, UNFUSED], ids=str)
def test_an_exported_program_is_the_same(torch, device, case):
    class Layer(torch.nn.Module):
        def forward(self, q, k, v):
            return attend(q, k, v)

    def export():
        program = torch.export.export(Layer(), tuple(x.detach() for x in tensors(case, device)[:3]))
        return program.graph_module.code, program.run_decompositions().graph_module.code

    with gl.accelerate(always=True):
        exported = export()
    assert exported == export()


def test_a_thread_may_be_in_a_kernel_that_is_removed():
    case, results = Case((1, 2, 1500, 32)), []
    inputs = [x.detach() for x in tensors(case, "cpu")[:3]]
    on = gl.accelerate(always=True)
    thread = threading.Thread(target=lambda: results.extend(attend(*inputs) for _ in range(6)))
    thread.start()
    while thread.is_alive() and not on.taken:
        pass
    on.stop()
    thread.join()
    assert_close(results, [attend(*inputs)] * 6)


def test_imports_forks_and_the_programs_own_kernels(run_python):
    run_python(
        """
        import os, sys, warnings
        on = gl.accelerate(always=True)
        assert "torch" not in sys.modules
        import torch
        assert type(torch.__spec__) is type(os.__spec__) and "torch._dynamo" not in sys.modules
        x = torch.ones(1, 1, 4, 8)
        attend = lambda: torch.nn.functional.scaled_dot_product_attention(x, x, x)
        attend()
        assert on.taken == 1
        if not os.fork():
            os._exit(not (torch.equal(attend(), x) and on.taken == 1))
        assert os.wait()[1] == 0

        library = torch.library.Library("aten", "IMPL")
        name = "_scaled_dot_product_flash_attention_for_cpu"
        library.impl(name, lambda *_, **__: (2 * x, x[..., 0]), "CPU", allow_override=False)
        on.stop()
        with gl.accelerate(always=True) as on:
            assert torch.equal(attend(), 2 * x)
        assert "Not seen: PyTorch's attention" in on.report()
        """
    )


def test_run_needs_no_gemmlet_in_the_interpreter(torch, device, tmp_path):
    (tmp_path / "gemmlet.py").write_text("raise SystemExit('another release')")
    code = f"""
        import torch
        x = torch.ones(2, 3, 40, 8, device="{device}", requires_grad=True)
        torch.nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
        assert torch.allclose(x.grad, torch.ones_like(x), atol=1e-5)
    """
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    python = "env", f"PYTHONPATH={path}", sys.executable, "-W", "error::UserWarning"
    child = run("--report", "--always", *python, "-c", textwrap.dedent(code))
    assert child.returncode == 0, child.stderr
    assert outcomes(child.stderr) == {("sdpa", "taken"): 1, ("sdpa_backward", "taken"): 1}
    assert child.stderr.startswith("gemmlet's report")


def test_run_leaves_other_modules_named_like_pytorchs_alone(tmp_path):
    from sysconfig import get_paths

    from support.dropin import library

    if not Path(get_paths()["include"], "Python.h").exists():
        pytest.skip("needs Python's headers")
    source = tmp_path / "module.c"
    source.write_text(
        "#include <Python.h>\n"
        'static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};\n'
        "PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }\n"
    )
    built = library(str(source), f"-I{get_paths()['include']}", name="_C.so")
    code = (
        f"import sys; sys.path.append({str(Path(built).parent)!r}); import _C\n"
        "assert not [name for name in sys.modules if 'torch' in name]"
    )
    child = run(sys.executable, "-c", code)
    assert (child.returncode, child.stderr) == (0, "")
