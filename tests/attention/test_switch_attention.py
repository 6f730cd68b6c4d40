"""PyTorch's own attention under the switch. `always` makes it take small calls, and the CPU's."""

import copy
import platform
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import gemmlet as gl
from support.attention import Case, assert_within, expected
from support.dropin import rows
from support.torch_switch import GROUPED, PLAIN, UNFUSED, attend, derive, outcomes, taken, tensors

torch = pytest.importorskip("torch")

from torch import func, nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

aten = torch.ops.aten
pytestmark = [
    pytest.mark.usefixtures("torch", "pools"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]
on_gpu = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])

FUSED_BOTH = {"sdpa": 1, "sdpa_backward": 1}
UNFUSED_BOTH = {"sdpa_math": 1, "sdpa_math_backward": 1}
CLOSE = {"rtol": 1e-4, "atol": 2e-5}


def compare(program):
    """Runs it without the switch and with it, and returns the switch."""
    torch.manual_seed(0)
    wanted = program()
    with gl.accelerate(always=True) as on:
        torch.manual_seed(0)
        assert_close(program(), wanted, **CLOSE)
    return on


@pytest.mark.parametrize(
    "case",
    [
        PLAIN,
        GROUPED,
        UNFUSED,
        Case((1, 3, 64, 32), causal=True, scale=0.2),
        Case((1, 4, 70, 8), (1, 1, 33, 8), causal=True),
        Case((2, 2, 19, 8), mask=(19, 19)),
        Case((2, 2, 19, 8), mask=(2, 1, 1, 19), kind="-inf"),
        Case((3, 19, 8), mask=(19, 19), kind="bias"),
        Case((2, 4, 1, 8), (2, 2, 300, 8)),
    ],
    ids=str,
)
def test_values_gradients_and_strides(device, case):
    options = {"is_causal": case.causal, "scale": case.scale}
    theirs = derive(attend, *tensors(case, device), **options)
    with gl.accelerate(always=True) as on:
        ours = derive(attend, *tensors(case, device), **options)
    assert taken(on) in (FUSED_BOTH, UNFUSED_BOTH)
    assert_within([x.cpu() for x in ours], expected(*case.arrays(), **case.options))
    for x, y in zip(ours[: 4 if "sdpa" in taken(on) else 1], theirs, strict=False):
        assert all(
            a == b or n == 1 for a, b, n in zip(x.stride(), y.stride(), x.shape, strict=True)
        )


@pytest.mark.parametrize("case", [PLAIN, UNFUSED], ids=str)
def test_a_row_of_the_lowest_float_means_what_it_does_to_pytorch(device, case):
    """Its efficient kernel gives zeros, and the others weigh all keys alike."""
    q, k, v, grad, _ = tensors(case, device)
    mask = torch.zeros(q.shape[2], k.shape[2], device=device)
    mask[1] = mask[2, 3:] = torch.finfo(torch.float32).min
    count = 1 if (device, case) == ("cpu", PLAIN) else 4  # whose gradients count each key as 1
    assert taken(compare(lambda: derive(attend, q, k, v, grad, mask)[:count]))


@pytest.mark.parametrize("case", [PLAIN, UNFUSED], ids=str)
def test_the_backward_pass_may_come_after_the_stop(device, case):
    q, k, v, grad, mask = tensors(case, device)
    with gl.accelerate(always=True) as on:
        out = attend(q, k, v, mask)
    results = out.detach(), *torch.autograd.grad(out, (q, k, v), grad)
    assert sum(taken(on).values()) == 1
    assert_within([x.cpu() for x in results], expected(*case.arrays()))


@pytest.mark.parametrize("rows", [37, 64])
@pytest.mark.parametrize("wants_sums", [False, True])
def test_the_efficient_kernels_results_are_as_its_meta_function_says(device, rows, wants_sums):
    inputs = [x.detach() for x in tensors(Case((2, 4, rows, 16), (2, 4, 48, 16)), device)[:3]]
    operator = aten._scaled_dot_product_efficient_attention
    described = operator(*(x.to("meta") for x in inputs), None, wants_sums)
    with gl.accelerate(always=True) as on:
        from _gemmlet_torch_switch.fused import efficient

        ours = efficient(*inputs, None, wants_sums).results
    assert taken(on) == {"sdpa": 1}
    for x, y in zip(ours, described, strict=True):
        assert (x.shape, x.stride(), x.dtype) == (y.shape, y.stride(), y.dtype)
    if device == "cuda":
        assert_close(ours[:2], operator(*inputs, None, wants_sums)[:2], **CLOSE)


@pytest.mark.parametrize("merge", ["anew", "in place", "unrecorded"])
def test_a_backward_pass_with_merged_log_sums_is_left_alone(device, merge):
    """As in ring attention. Compiled code may change a tensor without a record of that."""
    q, k, v, grad = (x.detach() for x in tensors(Case((1, 2, 32, 8)), device)[:4])

    def forward(keys):
        if device == "cpu":
            return aten._scaled_dot_product_flash_attention_for_cpu(q, keys, v)
        return aten._scaled_dot_product_efficient_attention(q, keys, v, None, True)

    def program():
        out, sums, *seeds = forward(k)
        other = forward(-k)[1] if merge == "unrecorded" else 1
        if merge == "anew":
            sums = sums + other
        else:
            (sums.data if merge == "unrecorded" else sums).add_(other)
        if device == "cpu":
            backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
            return backward(grad, q, k, v, out, sums, 0.0, False)
        backward = aten._scaled_dot_product_efficient_attention_backward
        return backward(grad, q, k, v, None, out, sums, *seeds, 0.0, [True] * 3 + [False])[:3]

    assert list(taken(compare(program))) == ["sdpa"]


def test_calls_may_share_their_queries(device):
    q, k, v, grad, _ = tensors(PLAIN, device)
    on = compare(lambda: torch.autograd.grad(attend(q, k, v) + attend(q, v, k), q, grad))
    assert taken(on) == {"sdpa": 2, "sdpa_backward": 2}


def test_what_is_passed_on_and_why(device):
    q, k, v, grad, _ = tensors(PLAIN, device)
    bias = torch.randn(37, 48, device=device, requires_grad=True)

    def by_math():
        with sdpa_kernel(SDPBackend.MATH):
            return attend(q, k, v)

    for program, reason in [
        (lambda: derive(attend, q, k, v, grad, None, dropout_p=0.3), "it has dropout"),
        (lambda: attend(q.double(), k.double(), v.double()), "only float32 is served"),
        (
            lambda: torch.autograd.grad(attend(q, k, v, bias), bias, grad),
            "its mask needs a gradient",
        ),
        (lambda: attend(q, k[:1], v[:1]), "its shapes are empty, broadcast or illegal"),
        (by_math, "the math route was asked for"),
    ]:
        found = outcomes(compare(program).report())
        assert reason in [why for _, why in found], found
    with torch.autocast(device):
        assert not taken(compare(lambda: attend(q, k, v)))


def test_errors_are_pytorchs(device):
    q, k, v, _, mask = tensors(UNFUSED, device)
    sdpa = nn.functional.scaled_dot_product_attention
    for program in [
        lambda: sdpa(q, k, v),
        lambda: attend(q, k, v, mask[..., :3]),
        lambda: attend(q, k, v, mask.expand(3, 2, 1, 9, 11)),
        lambda: attend(q, k, v, mask, is_causal=True),
        lambda: attend(q[:, :3], k, v),
        lambda: attend(q[..., :4], k, v),
        lambda: attend(q, k.double(), v),
    ]:
        with pytest.raises((RuntimeError, ValueError)) as original:
            program()
        message = re.escape(str(original.value))
        with gl.accelerate(always=True), pytest.raises(original.type, match=message):
            program()


def test_the_math_route_keeps_every_derivative(device):
    q, k, v, grad, mask = tensors(UNFUSED, device)

    def loss(x):
        return attend(x, k, v, mask).sin().sum()

    def twice():
        (dq,) = torch.autograd.grad(loss(q), q, create_graph=True)
        return torch.autograd.grad(dq.square().sum(), (q, k, v))

    def tangent():
        with forward_ad.dual_level(), torch.no_grad():
            return forward_ad.unpack_dual(loss(forward_ad.make_dual(q, q.cos()))).tangent

    def batched():
        grads = torch.stack([grad, grad.cos()])
        return torch.autograd.grad(attend(q, k, v, mask), q, grads, is_grads_batched=True)

    assert taken(compare(twice))["sdpa_math"] == taken(compare(batched))["sdpa_math"] == 1
    compare(tangent)
    compare(lambda: func.jvp(func.grad(loss), (q,), (q,)))
    compare(lambda: func.vmap(loss)(torch.stack([q, -q])))


def test_the_math_route_allows_changes_in_place(device):
    def program():
        *leaves, grad, mask = tensors(UNFUSED, device)
        inputs = [x.clone() for x in leaves] + [mask.float()]
        out = attend(*inputs).mul_(2)
        for x in inputs:
            x.zero_()
        return out.view(-1), torch.autograd.grad(out, leaves, grad)

    assert taken(compare(program)) == UNFUSED_BOTH


def test_the_math_routes_gradients_can_be_viewed(device):
    def program():
        _, dq, _, dv = derive(attend, *tensors(UNFUSED, device))
        return dq.view(-1), dv.view(-1)

    assert taken(compare(program)) == UNFUSED_BOTH


def test_the_math_routes_weights_are_there_if_wanted(device):
    q, k, v, _, _ = tensors(PLAIN, device)

    def program():
        out, weights = aten._scaled_dot_product_attention_math(q, k, v, is_causal=True)
        return out, weights.shape, weights.clone(), torch.autograd.grad(weights.square().sum(), q)

    assert taken(compare(program)) == {"sdpa_math": 1}


@pytest.mark.parametrize("case", [PLAIN, UNFUSED], ids=str)
def test_modes_and_transforms(device, case):
    q, k, v, grad, mask = tensors(case, device)

    class Subclass(torch.Tensor):
        pass

    def inference():
        with torch.inference_mode(), torch.device("meta"):
            x = q.clone()
            out = attend(x, k, v, mask)
        return out, attend(x, k.detach(), v.detach(), mask)

    def flops():
        with FlopCounterMode(display=False) as counter:
            return derive(attend, q, k, v, grad, mask), counter.get_total_flops()

    def checkpointed(*arguments):
        return checkpoint(attend, *arguments, use_reentrant=False)

    assert taken(compare(inference))
    assert len(taken(compare(lambda: derive(checkpointed, q, k, v, grad, mask)))) == 2
    assert taken(compare(lambda: derive(attend, q.as_subclass(Subclass), k, v, grad, mask)))
    compare(flops)
    compare(lambda: func.grad(lambda x: attend(x, k, v, mask).sin().sum())(q))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors(device, layout):
    parts = [torch.randn(length, 2, 8, device=device) for length in (5, 9)]
    x = torch.nested.nested_tensor(parts, layout=layout).transpose(1, 2)
    x = x.contiguous() if layout == torch.strided else x
    compare(lambda: nn.functional.scaled_dot_product_attention(x, x, x).unbind())


@pytest.mark.parametrize("training", [False, True])
def test_pytorchs_modules(device, training):
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2).to(device).train(training)
    x = torch.randn(3, 20, 32, device=device)
    with torch.set_grad_enabled(training):
        whole = compare(lambda: encoder(x))
        alone = compare(lambda: encoder.layers[0].self_attn(x, x, x, need_weights=False)[0])
    if training or device == "cuda":  # the CPU's fast path has products of its own
        assert (taken(whole), taken(alone)) == ({"sdpa": 2}, {"sdpa": 1})


@pytest.mark.parametrize("value_d", [8, 7], ids=["fused", "math"])
def test_a_small_model_trains_to_the_same_loss(device, value_d):
    torch.manual_seed(0)
    tokens = torch.randint(16, (8, 1), device=device).add(torch.arange(25, device=device)) % 16
    layers = [nn.Embedding(16, 32), nn.Linear(32, 96), nn.Linear(4 * value_d, 16)]
    start = nn.ModuleList(layers).to(device)

    def train():
        embed, project, predict = model = copy.deepcopy(start)
        optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
        for _ in range(40):
            heads = project(embed(tokens[:, :-1])).unflatten(-1, (12, 8)).transpose(1, 2)
            q, k, v = heads.chunk(3, 1)
            mixed = attend(q, k, v[..., :value_d], is_causal=True).transpose(1, 2).flatten(2)
            loss = nn.functional.cross_entropy(predict(mixed).mT, tokens[:, 1:])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    with gl.accelerate(always=True) as on:
        losses = train()
    assert list(taken(on).values()) == [40, 40]
    assert losses[-1] < losses[0] / 2
    assert losses == pytest.approx(train(), rel=1e-3)


@pytest.mark.parametrize("case", [PLAIN, UNFUSED], ids=str)
def test_check(device, case):
    with gl.accelerate(always=True, check=True) as on:
        results = derive(attend, *tensors(case, device))
    assert_within([x.cpu() for x in results], expected(*case.arrays()))
    differences = re.findall(r"^torch\.sdpa.* \S+x +(\S+)$", on.report(), re.M)
    assert len(differences) == (2 if case is PLAIN else 1)
    assert all(0 < float(x) < 1e-5 for x in differences)


def test_stop_restores_the_dispatcher(device):
    names = [name for name in torch._C._dispatch_get_all_op_names() if "scaled_dot" in name]

    def tables():
        return [torch._C._dispatch_dump_table(name) for name in names]

    before = tables()
    with warnings.catch_warnings(action="error"), gl.accelerate() as outer:
        usual = tables()
        with gl.accelerate(always=True):
            assert tables() != usual
        assert tables() == usual
        attend(*tensors(PLAIN, device)[:3])
    assert tables() == before
    passed = {("sdpa", "PyTorch is as fast"): 1}
    assert outcomes(outer.report()) == (passed if device == "cuda" else {})


def enters_python():
    kernels = torch._C._dispatch_dump("aten::_scaled_dot_product_efficient_attention")
    return "(inactive)" in kernels


can_watch = pytest.mark.skipif(
    platform.machine() != "x86_64" or not torch.version.cuda, reason="needs the hook on its kernel"
)


@can_watch
def test_this_release_of_pytorch_can_be_watched():
    with gl.accelerate() as on:
        assert not enters_python() and "Not seen: PyTorch" not in on.report()


@on_gpu
@can_watch
def test_small_calls_stay_out_of_python_until_one_is_taken(device, hopper):
    small, large = tensors(PLAIN, device), tensors(Case((2, 8, 2048, 64), mask=(2048,)), device)

    def small_calls():
        with gl.accelerate() as on, sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            attend(*small[:3], is_causal=True)
            attend(*large[:3], dropout_p=0.1)
            attend(*(x.half() for x in large[:3]))
        return sorted(row for row in rows(on.report()) if row[0] == "torch.sdpa")

    with gl.accelerate() as on:
        before = small_calls()
        assert len(before) == 3 and not enters_python()
        first, second = (derive(attend, *large) for _ in range(2))
        assert enters_python() and taken(on) == {"sdpa": 2, "sdpa_backward": 2}
        assert small_calls() == before
    assert not enters_python()
    assert all(map(torch.equal, first, second))


@on_gpu
@can_watch
def test_many_small_calls_leave_python_again(device, hopper):
    small, large = tensors(PLAIN, device)[:3], tensors(Case((2, 8, 2048, 64)), device)

    def small_calls():
        return [attend(*small) for _ in range(50)]

    wanted = small_calls()
    with gl.accelerate() as on:
        first = derive(attend, *large)
        for _ in range(3):
            out = attend(*large[:3])
            assert all(map(torch.equal, small_calls(), wanted)) and not enters_python()
            assert all(
                map(torch.equal, first, [out, *torch.autograd.grad(out, large[:3], large[3])])
            )
        assert outcomes(on.report()) == {
            ("sdpa", "taken"): 4,
            ("sdpa_backward", "taken"): 4,
            ("sdpa", "PyTorch is as fast"): 150,
        }
        with ThreadPoolExecutor(1) as pool:
            pool.submit(attend, *large[:3]).result()
        small_calls()
        assert enters_python()


@on_gpu
def test_a_mask_that_the_efficient_kernel_refuses(device):
    q, k, v, _, _ = tensors(PLAIN, device)
    mask = torch.zeros(2, 4, 48, 37, device=device).mT
    with gl.accelerate(always=True), pytest.raises(RuntimeError):
        aten._scaled_dot_product_efficient_attention(q, k, v, mask, True)


@on_gpu
def test_threads_may_make_the_first_large_call_together(device, hopper):
    inputs = tensors(Case((2, 8, 2048, 64)), device)
    torch.cuda.synchronize()

    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
            barrier.wait()
            return attend(*inputs[:3]).cpu()

    barrier = threading.Barrier(4)
    with gl.accelerate() as on, ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(work, range(4))
    assert taken(on) == {"sdpa": 4}
    assert all(torch.equal(first, x) for x in others)


@on_gpu
@pytest.mark.parametrize("key_heads", [8, 2])
def test_a_large_call_is_taken_and_can_be_captured(device, hopper, key_heads):
    inputs = tensors(Case((2, 8, 2048, 64), (2, key_heads, 2048, 64)), device)
    graph = torch.cuda.CUDAGraph()
    with gl.accelerate(check=True) as on, torch.cuda.graph(graph):
        results = derive(attend, *inputs, is_causal=True)
    assert taken(on) in (FUSED_BOTH, UNFUSED_BOTH)
    inputs[0].detach().mul_(2)
    graph.replay()
    inputs[:3] = [x.detach().requires_grad_() for x in inputs[:3]]
    assert_close(results, derive(attend, *inputs, is_causal=True), rtol=1e-4, atol=1e-4)
