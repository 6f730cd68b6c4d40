"""gemmlet.torch.scaled_dot_product_attention, against the function that it is named after."""

import contextlib
import copy
import io

import pytest

import gemmlet as gl
from support.attention import DATA, Case, assert_within, expected

torch = pytest.importorskip("torch")

from torch import func  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.nn.attention.bias import causal_lower_right  # noqa: E402
from torch.nn.functional import scaled_dot_product_attention as theirs  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from gemmlet import _torch_attention  # noqa: E402
from gemmlet.torch import scaled_dot_product_attention as ours  # noqa: E402
from support.torch_operators import cpu_only  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

GROUPED = Case((2, 4, 9, 8), (2, 2, 11, 8), (2, 2, 11, 4), mask=(2, 1, 1, 11))
CASES = [
    GROUPED,
    Case((2, 3, 9, 8), (2, 3, 12, 8), causal=True, scale=0.2),
    Case((1, 2, 5, 4), mask=(5, 5), kind="-inf"),
]


@pytest.fixture
def tensors(torch, device):
    """Makes a case's q, k, v, gradient and mask."""

    def make(case, seed=0):
        arrays = [x if x is None else torch.tensor(x, device=device) for x in case.arrays(seed)]
        return [x.requires_grad_() for x in arrays[:3]] + arrays[3:]

    return make


@pytest.fixture
def always(monkeypatch):
    """gemmlet takes every call that it can serve."""
    monkeypatch.setattr(_torch_attention, "_pays", lambda *_: True)
    torch.compiler.reset()


def calling(function, case):
    return lambda q, k, v, mask: function(
        q, k, v, mask, 0.0, case.causal, scale=case.scale, enable_gqa=True
    )


def derive(function, q, k, v, grad, mask):
    out = function(q, k, v, mask)
    return [x.detach().cpu() for x in (out, *torch.autograd.grad(out, (q, k, v), grad))]


def check(function, case, tensors):
    assert_within(derive(function, *tensors(case)), expected(*case.arrays(), **case.options))


def is_taken(*arguments, **keywords):
    """Also checks the result against the namesake's."""
    with FlopCounterMode(display=False) as counter:
        torch.manual_seed(0)
        out = ours(*arguments, **keywords)
    torch.manual_seed(0)
    assert_close(out, theirs(*arguments, **keywords))
    return torch.ops.gemmlet.attention in counter.get_flop_counts().get("Global", {})


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients(tensors, always, case):
    check(calling(ours, case), case, tensors)
    q, k, v, _, mask = tensors(case)
    assert is_taken(q, k, v, mask, is_causal=case.causal, enable_gqa=True)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("causal", [False, True])
def test_errors_are_about_pytorchs_or_less(tensors, always, device, data, causal):
    """A few rows may make most of a head's error, so the heads' ratios are averaged. A GPU without
    the fused kernels may multiply with SGEMM, so it is held to PyTorch's route that does too."""
    case = Case((1, 6, 600, 64), causal=causal, data=data)
    results = [derive(calling(ours, case), *tensors(case))]
    is_blocked = device == "cuda" and gl.device_info(device).capability != (9, 0)
    with sdpa_kernel(SDPBackend.MATH) if is_blocked else contextlib.nullcontext():
        results.append(derive(calling(theirs, case), *tensors(case)))
    for x, y, (value, _) in zip(*results, expected(*case.arrays(), **case.options), strict=True):
        error, their_error = ((z - torch.tensor(value)).norm(dim=(2, 3)) + 1e-99 for z in (x, y))
        assert (error / their_error).log().mean().exp() <= 1.25


@pytest.mark.parametrize("case", CASES[:2], ids=str)
def test_opcheck(tensors, case):
    q, k, v, grad, mask = tensors(case)
    options = mask, case.causal, case.scale
    k = k.detach().mT.contiguous().mT.requires_grad_()
    torch.library.opcheck(torch.ops.gemmlet.attention.default, (q, k, v, *options))
    plain = (x.detach() for x in (q, k, v, torch.ops.gemmlet.attention(q, k, v, *options)))
    torch.library.opcheck(torch.ops.gemmlet.attention_backward.default, (*plain, grad, *options))


def test_the_rest_goes_to_the_namesake(tensors, always, device):
    q, k, v, _, mask = tensors(Case((2, 2, 8, 8), mask=(8, 8), kind="bias"))
    assert is_taken(q, k, v, mask)
    assert not is_taken(q, k, v, dropout_p=0.5)
    assert not is_taken(q, k, v, mask.requires_grad_())
    assert not is_taken(q.double(), k.double(), v.double())
    assert not is_taken(q.half(), k.half(), v.half())
    assert not is_taken(q[0], k[0], v[0])
    with torch.autocast(device):
        assert not is_taken(q, k, v)
    with pytest.raises(RuntimeError):
        ours(q.repeat(1, 2, 1, 1), k, v)
    with pytest.raises(RuntimeError):
        ours(q, k, v, mask.long())


def test_a_subclass_keeps_its_own_rule(tensors, always):
    q, k, v, _, _ = tensors(Case((2, 2, 8, 8), (2, 2, 12, 8)))
    bias = causal_lower_right(8, 12)
    assert_close(ours(q, k, v, bias), theirs(q, k, v, bias))
    assert is_taken(torch.nn.Parameter(q), k, v)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this release has no TorchScript")
def test_a_traced_script_calls_the_namesake(tensors, always):
    inputs = tuple(tensors(Case((2, 2, 8, 8)))[:3])
    traced = torch.jit.trace(lambda q, k, v: ours(q, k, v), inputs)
    assert "aten::scaled_dot_product_attention" in str(traced.graph)
    assert_close(traced(*inputs[::-1]), theirs(*inputs[::-1]))


def test_a_small_call_is_left_to_pytorch(tensors):
    q, k, v, _, _ = tensors(Case((1, 4, 64, 16)))
    assert not is_taken(q, k, v)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("key_heads", [8, 2])
def test_a_large_call_is_taken(tensors, hopper, key_heads):
    q, k, v, _, _ = tensors(Case((2, 8, 2048, 64), (2, key_heads, 2048, 64)))
    assert is_taken(q, k, v, enable_gqa=True)
    with sdpa_kernel(SDPBackend.MATH):
        assert not is_taken(q, k, v, enable_gqa=True)
    graphs = []
    for dynamic in False, True:
        torch.compiler.reset()
        compiled = torch.compile(
            lambda *x: ours(*x, enable_gqa=True),
            backend=lambda graph, _: graphs.append(graph) or graph,
            fullgraph=True,
            dynamic=dynamic,
        )
        assert_close(compiled(q, k, v), theirs(q, k, v, enable_gqa=True))
        assert "gemmlet.attention" in graphs.pop().code


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints(tensors, always, reentrant):
    q, k, v, grad, mask = tensors(GROUPED)
    out = checkpoint(calling(ours, GROUPED), q, k, v, mask, use_reentrant=reentrant)
    out.backward(grad)
    results = [x.cpu() for x in (out.detach(), q.grad, k.grad, v.grad)]
    assert_within(results, expected(*GROUPED.arrays()))


@cpu_only
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile_once_for_any_lengths(tensors, always, backend):
    compiled = torch.compile(calling(ours, GROUPED), backend=backend, fullgraph=True, dynamic=True)
    check(compiled, Case((3, 6, 9, 8), (3, 2, 11, 8), mask=(3, 1, 9, 11)), tensors)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(compiled, Case((5, 6, 17, 8), (5, 2, 21, 8), mask=(5, 1, 17, 21)), tensors)


class Layer(torch.nn.Module):
    def forward(self, q, k, v, mask):
        return ours(q, k, v, mask, enable_gqa=True)


@cpu_only
def test_export_and_symbolic_trace(tensors, always):
    q, k, v, _, mask = tensors(GROUPED)
    torch.export.save(torch.export.export(Layer(), (q, k, v, mask)), saved := io.BytesIO())
    saved.seek(0)
    program = torch.export.load(saved)
    assert torch.ops.gemmlet.attention.default in [node.target for node in program.graph.nodes]
    check(program.module(), GROUPED, tensors)
    check(torch.fx.symbolic_trace(Layer()), GROUPED, tensors)


@cpu_only
@pytest.mark.parametrize(
    "axes", [(0, 0, 0, 0), (2, None, None, None), (None, 1, None, 0), (None, None, None, 3)]
)
def test_vmap_of_gradients(tensors, always, axes):
    samples = [[x.detach() for x in tensors(GROUPED, seed)] for seed in range(3)]
    columns = list(zip(*[(q, k, v, mask) for q, k, v, _, mask in samples], strict=True))
    mapped = [
        x[0] if axis is None else torch.stack(x, axis)
        for x, axis in zip(columns, axes, strict=True)
    ]

    def derived(function):
        loss = func.grad_and_value(lambda *x: calling(function, GROUPED)(*x).sin().sum(), (0, 1, 2))
        with sdpa_kernel(SDPBackend.MATH):
            return func.vmap(loss, axes)(*mapped)

    assert_close(derived(ours), derived(theirs))


@cpu_only
def test_other_derivatives_are_refused_and_not_dropped(tensors, always):
    q, k, v, grad, mask = tensors(CASES[2])
    (dq,) = torch.autograd.grad(ours(q, k, v), q, grad, create_graph=True)
    with pytest.raises(NotImplementedError, match="only first derivatives"):
        dq.sum().backward()
    with pytest.raises(NotImplementedError, match="only first derivatives"):
        func.jvp(lambda x: ours(x, k, v), (q,), (q,))
    with pytest.raises(NotImplementedError, match="mask"):
        torch.ops.gemmlet.attention(q, k, v, mask.requires_grad_(), False, None)


def test_flops_are_counted(tensors, always):
    with FlopCounterMode(display=False) as counter:
        derive(calling(ours, GROUPED), *tensors(GROUPED))
    assert counter.get_total_flops() == 2 * (2 * 4 * 9 * 11) * ((8 + 4) + (3 * 8 + 2 * 4))


def test_a_small_model_trains_to_the_same_loss(tensors, always, device):
    torch.manual_seed(0)
    tokens = torch.randint(16, (8, 1), device=device).add(torch.arange(25, device=device)) % 16
    layers = [torch.nn.Embedding(16, 32), torch.nn.Linear(32, 64), torch.nn.Linear(32, 16)]
    start = torch.nn.ModuleList(layers).to(device)

    def train(attention):
        embed, project, predict = model = copy.deepcopy(start)
        optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
        for _ in range(40):
            q, k, v = (
                project(embed(tokens[:, :-1]))
                .unflatten(-1, (8, 8))
                .transpose(1, 2)
                .split([4, 2, 2], 1)
            )
            mixed = attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2).flatten(2)
            loss = torch.nn.functional.cross_entropy(predict(mixed).mT, tokens[:, 1:])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    losses = train(ours)
    assert losses[-1] < losses[0] / 2
    assert losses == pytest.approx(train(theirs), rel=1e-3)
