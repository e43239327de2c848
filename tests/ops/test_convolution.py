"""The convolution and pooling ops against float64."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from models import load_ops

ACTIVATIONS = {
    "none": lambda y: y,
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": lambda y: F.leaky_relu(y, 0.25),
    "gelu": F.gelu,
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
}
# cuDNN multiplies float32 in TF32. Our own kernels round only their result.
LIMITS = {torch.float32: 1e-3, torch.float16: 1e-3, torch.bfloat16: 1e-2}
TYPES = list(LIMITS)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    load_ops()
    torch.manual_seed(0)
    return request.param


def check(x, weight, stride=1, padding=0, dilation=1, activation="none", residual=None, limit=None):
    """`residual` is None, "first", "last" or "broadcast"."""
    dims = weight.dim() - 2
    settings = [[n] * dims for n in (stride, padding, dilation)]
    groups = x.size(-dims - 1) // weight.size(1)
    bias = torch.randn(len(weight)).to(x)
    convolve = F.conv1d if dims == 1 else F.conv2d
    exact = convolve(*(t.cpu().double() for t in (x, weight, bias)), *settings, groups)
    shape = exact.shape[-1:] if residual == "broadcast" else exact.shape
    addend = torch.randn(shape).to(x) if residual else None
    if residual in ("first", "broadcast"):
        exact = exact + addend.cpu()
    exact = ACTIVATIONS[activation](exact)
    if residual == "last":
        exact = exact + addend.cpu()

    def run():
        arguments = (*settings, groups, activation, 0.25, residual == "last")
        return torch.ops.fuseserve._convolution(x, weight, bias, addend, *arguments)

    actual = run()
    assert actual.shape == exact.shape
    assert actual.dtype == x.dtype
    torch.testing.assert_close(run(), actual, rtol=0, atol=0, equal_nan=True)
    actual = actual.cpu().double()
    finite = exact.isfinite()
    torch.testing.assert_close(actual[~finite], exact[~finite], equal_nan=True)
    error = (actual - exact)[finite].norm() / exact[finite].norm()
    assert error < (limit or LIMITS[x.dtype])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_epilogue(where, activation):
    x = torch.randn(2, 8, 7, 9, device=where)
    for residual in (None, "first", "last", "broadcast"):
        for weight in (torch.randn(16, 8, 3, 3), torch.randn(5, 8, 1, 1), torch.randn(8, 1, 3, 3)):
            check(x, weight.to(x), padding=1, activation=activation, residual=residual)


@pytest.mark.parametrize("dtype", TYPES)
def test_shapes_and_layouts(where, dtype):
    def random(*shape):
        return torch.randn(shape, device=where).to(dtype)

    for activation in ("relu", "silu"):
        check(random(2, 3, 17, 12), random(8, 3, 7, 7), 2, 3, activation=activation)
        check(random(2, 8, 30), random(16, 8, 3), 2, 1, activation=activation, residual="first")
        check(random(2, 30, 8).mT, random(8, 4, 4), 1, 2, 2, activation=activation)
        check(random(2, 96, 20), random(96, 48, 64), 1, 32, activation=activation)
        check(random(8, 6, 6), random(8, 8, 3, 3), activation=activation)
        check(random(1, 16, 1, 1), random(4, 16, 1, 1), activation=activation)
        unaligned = random(2 * 5 * 5 * 8 + 1)[1:].view(2, 5, 5, 8).permute(0, 3, 1, 2)
        check(unaligned, random(8, 1, 3, 3), activation=activation)


@pytest.mark.parametrize("dtype", TYPES)
def test_depthwise_windows(where, dtype):
    limit = 3e-7 if dtype == torch.float32 else None
    for window, stride, width in itertools.product((2, 3, 5, 7), (1, 2, 3), (7, 8, 23)):
        x = torch.randn(2, 12, 9, width, device=where).to(dtype)
        weight = torch.randn(12, 1, window, window).to(x)
        for padding in (0, window // 2):
            check(x, weight, stride, padding, residual="last", limit=limit)
        check(x, weight, stride, 2 * window, dilation=3, activation="relu", limit=limit)
    check(x, torch.randn(36, 1, 3, 3).to(x), padding=1, residual="first", limit=limit)
    check(x[:, :2], torch.randn(8, 1, 3, 5).to(x), limit=limit)
    check(x[:, :, 0], torch.randn(12, 1, 31).to(x), padding=15, limit=limit)
    check(x[:, :, 0], weight[:, :, 0], padding=3, limit=limit)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("residual", [None, "first"])
@pytest.mark.parametrize("activation", ["relu", "relu6", "silu"])
def test_nan_is_kept(where, activation, residual, dtype):
    x = torch.randn(2, 64, 8, 8, device=where).to(dtype)
    x[1, 3, 2, 2] = math.nan
    for shape in ((64, 64, 3, 3), (64, 64, 1, 1), (64, 1, 3, 3)):
        check(x, torch.randn(shape).to(x), activation=activation, residual=residual)


def test_a_wrong_shape_gets_pytorchs_error(where):
    x, weight = torch.randn(1, 8, 2, 2, device=where), torch.randn(8, 1, 3, 3, device=where)
    with pytest.raises(RuntimeError, match="Kernel size can't be greater"):
        torch.ops.fuseserve._convolution(x, weight, None, None, [1, 1], [0, 0], [1, 1], 8, "none")


@pytest.mark.parametrize("dtype", TYPES)
def test_max_pool(where, dtype):
    for channels, (window, stride, padding) in itertools.product((6, 8), ((3, 2, 1), (2, 2, 0))):
        x = torch.randn(2, 9, 12, channels, device=where).to(dtype).permute(0, 3, 1, 2) - 3
        x[0, 1, 4, 4], x[1, 2, :3, :3], x[1, 0, 5, 5] = math.nan, -math.inf, math.inf
        settings = [[n, n] for n in (window, stride, padding)]
        actual = torch.ops.fuseserve._max_pool(x, *settings)
        exact = F.max_pool2d(x.double(), *settings)
        torch.testing.assert_close(actual.double(), exact, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("shape", "groups"), [((3, 1001, 8), 8), ((2, 9, 15, 24), 2), ((2, 1, 300), 1), ((2, 70, 6), 3)]
)
def test_group_norm(where, shape, groups, dtype):
    x = (torch.randn(shape, device=where) + 5).to(dtype).movedim(-1, 1)
    x[-1, 0, 0] = math.inf
    weight, bias = torch.randn(2, shape[-1], device=where)
    if where == "cpu" or shape[-1] % 4:
        weight, bias = weight.to(dtype), bias.to(dtype)
    exact = F.gelu(F.group_norm(x.double(), groups, weight.double(), bias.double(), 1e-3))
    actual, again = (
        torch.ops.fuseserve._group_norm(x, groups, weight, bias, 1e-3, "gelu", 0) for _ in range(2)
    )
    torch.testing.assert_close(again, actual, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(actual.isnan(), exact.isnan())
    limit = 2e-6 if dtype == torch.float32 else 2 * LIMITS[dtype]
    assert (actual - exact).nan_to_num().norm() < limit * exact.nan_to_num().norm()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(1, 2048, 7, 7), (3, 36, 1, 1), (2, 4, 32, 32), (2, 6, 33, 40)])
def test_global_pool(where, dtype, shape):
    x = (1 + torch.randn(shape, device=where)).to(dtype, memory_format=torch.channels_last)
    x[0, 1, 0, 0], x[0, 2, -1, -1] = math.nan, math.inf
    actual = torch.ops.fuseserve._global_pool(x)
    assert actual.stride() == F.adaptive_avg_pool2d(x, 1).stride()
    exact = x.double().mean((2, 3), keepdim=True)
    limit = 4 * torch.finfo(dtype).eps
    torch.testing.assert_close(actual.double(), exact, rtol=limit, atol=0, equal_nan=True)
    torch.testing.assert_close(
        torch.ops.fuseserve._global_pool(x), actual, rtol=0, atol=0, equal_nan=True
    )
