"""How the ops fit into PyTorch: autograd, autocast, the compilers, streams and CUDA graphs."""

import re

import pytest
import torch
from support.numerics import STOCK, fused

ops = torch.ops.fuseserve

CALLS = {
    "softplus": lambda x, w, b: (x, 2.0, 3.0),
    "softmax": lambda x, w, b: (x, 1),
    "bias_relu": lambda x, w, b: (x, w[0].detach().requires_grad_(w.requires_grad)),
    "dropout_softmax": lambda x, w, b: (x, 0.3, False),
    "linear": lambda x, w, b: (x, w, b),
    "linear_bias_relu": lambda x, w, b: (x, w, None),
    "linear_epilogue": lambda x, w, b: (x, w, None, "silu", b),
    "linear_dropout_softmax": lambda x, w, b: (x, w, b, 0.3, False),
    "linear_logsumexp_mish": lambda x, w, b: (x, w, b, 0.5, -1.0, 1.5),
}
each_op = pytest.mark.parametrize("name", CALLS)


def arguments(name, sizes=(3, 5, 4), **options):
    rows, features, depth = sizes
    shapes = ((2, rows, depth), (features, depth), (features,))
    return CALLS[name](*(torch.randn(shape, **options) for shape in shapes))


class Call(torch.nn.Module):
    def __init__(self, name, others):
        super().__init__()
        self.op, self.others = fused(name), others

    def forward(self, x):
        return self.op(x, *self.others)


@each_op
@pytest.mark.parametrize("requires_grad", [False, True])
def test_opcheck(device, name, requires_grad):
    outcome = torch.library.opcheck(fused(name), arguments(name, requires_grad=requires_grad))
    assert set(outcome.values()) == {"SUCCESS"}


@each_op
def test_first_and_second_derivatives(device, name):
    args = arguments(name, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(fused(name), args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(fused(name), args)


@pytest.mark.parametrize(
    ("name", "train"),
    [
        *((name, False) for name in CALLS),
        ("dropout_softmax", True),
        ("linear_dropout_softmax", True),
    ],
)
def test_float32_gradients_match_stock(device, name, train):
    args = arguments(name, (40, 72, 64), requires_grad=True)
    args = (*args[:-1], True) if train else args
    inputs = [arg for arg in args if torch.is_tensor(arg)]

    def gradients(op):
        torch.manual_seed(1)
        y = op(*args)
        return torch.autograd.grad(y, inputs, torch.randn_like(y))

    torch.testing.assert_close(gradients(fused(name)), gradients(STOCK[name]), rtol=1e-4, atol=1e-4)


@each_op
@pytest.mark.parametrize("input_type", [torch.float32, torch.bfloat16])
def test_autocast_matches_stock(device, name, input_type):
    x, *others = arguments(name, (8, 16, 8))
    with torch.autocast(device, torch.bfloat16):
        actual, expected = (op(x.to(input_type), *others) for op in (fused(name), STOCK[name]))
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0.02)


@each_op
def test_export_and_compile_with_a_dynamic_batch(device, name):
    x, *others = arguments(name)
    module, larger = Call(name, others), torch.randn(7, *x.shape[1:])
    exported = torch.export.export(module, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert f"fuseserve.{name}" in str(exported.graph)
    assert torch.equal(exported.module()(larger), module(larger))
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(module, backend=backend, fullgraph=True, dynamic=True)
    assert torch.equal(compiled(larger), module(larger))


def test_torchscript_does_not_merge_two_random_calls(device):
    def twice(x):
        first = torch.ops.fuseserve.dropout_softmax(x, 0.5, True)
        return first - torch.ops.fuseserve.dropout_softmax(x, 0.5, True)

    scripted = torch.jit.script(twice)
    for _ in range(4):
        assert scripted(torch.randn(4, 64)).abs().sum() > 0


@pytest.mark.parametrize(
    ("name", "make_arguments", "message"),
    [
        ("softplus", lambda t: (t(3).long(),), "expected x to be float16, .* but got Long"),
        (
            "softmax",
            lambda t: (t(2, 3), 2),
            r"expected dim from -2 to 1 for shape \[2, 3\], but got 2",
        ),
        ("softmax_backward", lambda t: (t(2, 3), t(3, 2), 1), r"expected y of shape \[2, 3\]"),
        (
            "dropout_softmax",
            lambda t: (t(3), 1.5, False),
            "expected p between 0 and 1, but got 1.5",
        ),
        ("bias_relu", lambda t: (t(2, 3), t(4)), r"expected bias to broadcast with shape \[2, 3\]"),
        (
            "linear",
            lambda t: (t(2, 3), t(4, 5), None),
            r"expected x of shape \[..., 5\] .* \[2, 3\]",
        ),
        ("linear", lambda t: (t(2, 3), t(3), None), r"expected weight of shape \[out, in\]"),
        (
            "linear",
            lambda t: (t(2, 3), t(4, 3).half(), None),
            "expected weight to be Float .* Half",
        ),
        ("linear_bias_relu", lambda t: (t(2, 3), t(4, 3), t(5)), r"expected bias .* \[5\]"),
        ("linear", lambda t: (t(1, 3), t(4, 3), t(2, 4)), r"expected bias to broadcast to shape"),
        ("linear_epilogue", lambda t: (t(2, 3), t(4, 3), None, "elu", None), "expected .* 'elu'"),
        ("linear_epilogue", lambda t: (t(2, 3), t(4, 3), None, "none", t(3)), "expected residual"),
    ],
)
def test_bad_arguments_are_named(device, name, make_arguments, message):
    for place in (device, "meta"):
        args = make_arguments(lambda *shape, place=place: torch.zeros(shape, device=place))
        with pytest.raises((RuntimeError, IndexError), match=f"fuseserve::{name}: {message}"):
            fused(name)(*args)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["bias_relu", "linear"])
def test_mixed_devices_are_named(cuda, name):
    x, other, *rest = arguments(name)
    with pytest.raises(
        RuntimeError, match=re.escape("on cuda:0 like the first argument, but it is on cpu")
    ):
        fused(name)(x, other.cpu(), *rest)


@pytest.mark.gpu
@each_op
@pytest.mark.parametrize("path", ["split", "cublaslt"])
def test_replays_in_a_cuda_graph(cuda, monkeypatch, name, path):
    """Capture fails on any host synchronisation, and misses work on any other stream."""
    monkeypatch.setenv("FUSESERVE_LINEAR_PATH", path)
    x, *others = arguments(name, (24, 520, 1024))
    fused(name)(x, *others)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = fused(name)(x, *others)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(replayed, fused(name)(x, *others))


@pytest.mark.gpu
def test_each_replay_draws_the_mask_that_a_plain_call_would(cuda):
    x = torch.randn(16, 1024)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = ops.dropout_softmax(x, 0.5, True)
    torch.manual_seed(5)
    expected = [ops.dropout_softmax(x, 0.5, True) for _ in range(2)]
    torch.manual_seed(5)
    for plain in expected:
        graph.replay()
        assert torch.equal(replayed, plain)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["softplus", "softmax", "bias_relu", "dropout_softmax"])
@pytest.mark.parametrize("strided", [False, True])
def test_only_the_output_is_allocated(cuda, name, strided):
    x, *others = arguments(name, (64, 1, 2048))
    x = x.repeat(1, 1, 2)[..., ::2] if strided else x
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    y = fused(name)(x, *others)
    assert torch.cuda.max_memory_allocated() - before == y.nbytes
