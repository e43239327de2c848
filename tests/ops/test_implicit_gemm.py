"""Our own kernel for small convolutions. On the CPU the same cases check the decomposition."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from support.numerics import relative_error

TYPES = [torch.float32, torch.float16, torch.bfloat16]
PATH = "FUSESERVE_CONVOLUTION_PATH"


@pytest.fixture(autouse=True)
def _own_kernel(monkeypatch):
    monkeypatch.setenv(PATH, "own")


def convolve(x, weight, bias=None, residual=None, settings=([1, 1], [0, 0], [1, 1]), last=False):
    return torch.ops.fuseserve._convolution(
        x, weight, bias, residual, *settings, 1, "relu", 0, last
    )


def whole(*shape):
    """Their products and sums are exact in every type, so results can be held to the last bit."""
    return torch.randint(-2, 3, shape).double()


@pytest.mark.parametrize("dtype", TYPES)
def test_random_layers_of_whole_numbers_are_exact(device, dtype):
    rng = random.Random(0)
    for _ in range(150 if device == "cuda" else 4):
        window, stride, padding, dilation = (
            [rng.choice(choices) for _ in range(2)]
            for choices in ((1, 1, 2, 3, 3, 5), (1, 1, 2, 3), (0, 1, 4), (1, 1, 2))
        )
        sizes = [
            d * (w - 1) + rng.choice((1, 2, 7, 14, 33))
            for w, d in zip(window, dilation, strict=True)
        ]
        inputs = rng.choice((1, 2, 3, 6, 9, 16, 40, 64)) * 16 // dtype.itemsize
        outputs = rng.choice((4, 20, 32, 36, 64, 100, 256))
        x, weight = whole(rng.randint(1, 3), inputs, *sizes), whole(outputs, inputs, *window)
        bias = whole(outputs) if rng.random() < 0.8 else None
        settings = stride, padding, dilation
        exact = F.conv2d(x, weight, bias, *settings).round()
        residual, last = whole(*exact.shape), rng.random() < 0.5
        exact = exact.relu() + residual if last else (exact + residual).relu()
        operands = (t if t is None else t.to(dtype) for t in (x, weight, bias, residual))
        # The CPU rounds before it adds the residual.
        limit = 0 if device == "cuda" else 4 * torch.finfo(dtype).eps
        actual = convolve(*operands, settings, last).double()
        exact = exact.to(dtype).double()
        assert (actual - exact).norm() <= limit * exact.norm(), (x.shape, weight.shape, settings)


@pytest.mark.parametrize("dtype", TYPES)
def test_infinities_and_nan_reach_only_their_windows(device, dtype):
    x, weight = torch.rand(2, 40, 9, 9).to(dtype), (torch.rand(36, 40, 3, 3) + 1).to(dtype)
    x[0, 39, 8, 8], x[1, 0, 0, 0], x[1, 7, 5, 2] = math.inf, -math.inf, math.nan
    weight[35, 0, 1, 1] = math.nan
    settings = [1, 1], [1, 1], [1, 1]
    exact = F.conv2d(x.cpu().double(), weight.cpu().double(), None, *settings).relu()
    actual = convolve(x, weight, settings=settings).cpu().double()
    torch.testing.assert_close(actual, exact, rtol=1e-2, atol=0, equal_nan=True)


def test_float32_is_rounded_and_not_truncated(device):
    x, weight = torch.rand(1, 256, 14, 14), torch.rand(64, 256, 3, 3)
    assert relative_error(convolve(x, weight), F.conv2d(x.double(), weight.double())) < 3e-5


def test_float32_stays_exact_where_tf32_is_off(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    x, weight = torch.randn(1, 64, 14, 14), torch.randn(64, 64, 1, 1)
    assert relative_error(convolve(x, weight), F.conv2d(x.double(), weight.double()).relu()) < 1e-6


@pytest.mark.gpu
@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("layer", [(4, 8, 3, 5), (96, 24, 1, 1), (8, 16, 1, 30), (64, 64, 3, 28)])
def test_by_default_it_is_no_coarser_than_cudnn(monkeypatch, layer):
    inputs, outputs, window, size = layer
    x, weight = torch.randn(1, inputs, size, size), torch.randn(outputs, inputs, window, window)
    exact = F.conv2d(x.double(), weight.double()).relu()
    errors = {}
    for path in ("auto", "cudnn"):
        monkeypatch.setenv(PATH, path)
        errors[path] = relative_error(convolve(x, weight), exact)
    assert errors["auto"] <= 1.5 * errors["cudnn"]


@pytest.mark.gpu
@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("dtype", TYPES[:2])
@pytest.mark.parametrize(("channels", "size"), [(64, 56), (256, 14), (512, 7), (24, 9)])
def test_a_chain_repeats_bit_for_bit_beside_other_work(dtype, channels, size):
    """Each layer starts before the last has ended, and writes where an earlier one read."""
    weight = torch.randn(channels, channels, 3, 3) / (3 * channels**0.5)
    weight = weight.to(dtype, memory_format=torch.channels_last)
    x = torch.randn(1, channels, size, size).to(dtype, memory_format=torch.channels_last)

    def chain(between):
        y = x
        for _ in range(8):
            y = convolve(y, weight, None, y, ([1, 1], [1, 1], [1, 1]))
            between()
        return y

    expected = chain(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = chain(lambda: None)
    other, noise = torch.cuda.Stream(), torch.zeros(2**24)
    differences = torch.zeros((), dtype=torch.long)
    for _ in range(100):
        with torch.cuda.stream(other):
            noise.neg_()
        actual.fill_(math.nan)
        graph.replay()
        differences += (actual != expected).sum()
    torch.cuda.synchronize()
    assert differences == 0


@pytest.mark.gpu
@pytest.mark.usefixtures("cuda")
def test_an_unknown_path_is_refused(monkeypatch):
    monkeypatch.setenv(PATH, "fast")
    with pytest.raises(RuntimeError, match="auto, own or cudnn, but it is 'fast'"):
        convolve(torch.randn(1, 8, 4, 4), torch.randn(8, 8, 1, 1))
