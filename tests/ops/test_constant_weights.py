"""The linear layers that the optimiser makes for constant weights."""

import random

import pytest
import torch
import torch.nn.functional as F
from support.numerics import ACTIVATIONS, STOCK, assert_accurate, random_view, relative_error

ops = torch.ops.fuseserve
INF, NAN = float("inf"), float("nan")


@pytest.fixture(params=[pytest.param(path, marks=pytest.mark.gpu) for path in ("split", "mma")])
def kernel(request, monkeypatch, cuda):
    monkeypatch.setenv("FUSESERVE_LINEAR_PATH", request.param)


def split_layer(weight, bias=None, activation="none"):
    parts = ops._split_weight(weight)
    return lambda x, residual=None: ops._split_linear(
        x, *parts, *weight.shape, bias, activation, residual, parts[0]
    )


def check_split(x, weight, bias=None, activation="none", residual=None):
    arguments = (x, weight, bias, activation, residual)
    stock = STOCK["linear_epilogue"](*arguments)
    exact = STOCK["linear_epilogue"](*(a.double() if torch.is_tensor(a) else a for a in arguments))
    layer = split_layer(weight, bias, activation)
    torch.full_like(stock, NAN)
    actual = layer(x, residual)
    assert_accurate(actual, stock, exact)
    return actual


def weights(features, k):
    return torch.randn(features, k) / k**0.5


@pytest.mark.parametrize("seed", range(60))
def test_random_shapes_and_epilogues(kernel, seed):
    rng = random.Random(seed)
    rows, features, k = (int(2 ** rng.uniform(0, top)) for top in (13, 12.5, 10))
    x = random_view(rng, [rows, 4 * k], torch.float32)
    bias = rng.choice([None, torch.randn(features)])
    residual = rng.choice([None, random_view(rng, [rows, features], torch.float32)])
    check_split(x, weights(features, 4 * k), bias, rng.choice([*ACTIVATIONS]), residual)


@pytest.mark.parametrize("rows", [0, 1, 3, 128, 197, 6304])
@pytest.mark.parametrize("layer", [(2304, 768), (768, 768), (3072, 768), (768, 3072)], ids=str)
def test_transformer_layers(kernel, rows, layer):
    x, residual = torch.randn(1, rows, layer[1]), torch.randn(1, rows, layer[0])
    check_split(x, weights(*layer), torch.randn(layer[0]), "gelu", residual)
    check_split(x.abs(), weights(*layer).abs())


@pytest.mark.parametrize("seed", range(60))
def test_few_rows(kernel, seed):
    rng = random.Random(seed)
    rows, features, k = rng.randint(5, 300), *(int(2 ** rng.uniform(0, 10.5)) for _ in "nk")
    x = random_view(rng, [rows, 4 * k], torch.float32)
    x[rng.randrange(rows), rng.randrange(k)] = rng.choice([1e4, NAN, INF])
    bias = rng.choice([None, torch.randn(2 * features)])
    residual = rng.choice([None, torch.randn(rows, 2 * features)])
    check_split(x, weights(2 * features, 4 * k), bias, rng.choice(["none", "relu"]), residual)


@pytest.mark.parametrize("rows", [2, 20, 9000])
@pytest.mark.parametrize("decades", [2, 4, 6, 15])
def test_small_weights_keep_their_bits_where_the_inputs_make_up_for_them(kernel, decades, rows):
    spread = 10 ** torch.empty(512).uniform_(-decades, decades)
    check_split(torch.randn(rows, 512) * spread, weights(260, 512) / spread)


@pytest.mark.parametrize("shape", [(0, 40, 64), (2, 333, 128), (300, 1000, 2048)], ids=str)
def test_logsumexp_head(kernel, shape):
    x, weight, bias = torch.randn(shape[::2]), weights(*shape[1:]), torch.randn(shape[1])
    tail = [2.0, -3.0, 5.0]
    parts = ops._split_weight(weight)
    actual = ops._split_linear(x, *parts, *weight.shape, bias, "none", None, None, tail)
    stock = STOCK["linear_logsumexp_mish"]
    exact = stock(x.double(), weight.double(), bias.double(), *tail)
    assert_accurate(actual, stock(x, weight, bias, *tail), exact)


@pytest.mark.parametrize("growth", [1.02, 1 / 1.02])
def test_rows_that_grow_or_shrink_along_k(kernel, growth):
    check_split(torch.randn(300, 1024) * growth ** torch.arange(1024), weights(200, 1024))


@pytest.mark.parametrize("rows", [9, 9000])
def test_infinities_and_nan_stay_in_their_rows(kernel, rows):
    x, weight = torch.randn(rows, 1024), weights(300, 1024)
    x[1, 5], x[2, 70], x[3, 0], x[4, 8], x[4, 100] = INF, -INF, NAN, INF, -INF
    weight[30, 5], weight[31, 5] = 0, -1e-30
    check_split(x, weight)
    check_split(x[:4], weight)


@pytest.mark.parametrize("rows", [64, 20_000])
def test_a_row_has_the_same_bits_whatever_its_neighbours_hold(kernel, rows):
    x, layer = torch.randn(rows, 768), split_layer(weights(256, 768))
    alone = layer(x)[::2]
    x[1::2] *= 1.1 ** torch.arange(768)
    assert torch.equal(layer(x)[::2], alone)


@pytest.mark.parametrize("rows", [64, 20_000])
def test_values_at_the_edge_of_a_rows_scale(kernel, rows):
    x = torch.rand(rows, 512)
    x[:, 0] = 1  # So 16 is the first power of two that does not fit.
    x[:, 300] = 16 - torch.randint(0, 64, [rows]) / 2**12
    check_split(x, weights(256, 512))


@pytest.mark.parametrize("rows", [1, 128, 6304])
def test_a_chain_of_layers_repeats_its_bits_while_another_stream_copies(kernel, rows):
    up, down = split_layer(weights(3072, 768), None, "gelu"), split_layer(weights(768, 3072))
    x, noise = torch.randn(rows, 768), torch.empty(2, 1 << 24)

    def block():
        middle = down(up(x), x)
        return down(up(middle), middle)

    first, side = block(), torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = block()
    for _ in range(40):
        with torch.cuda.stream(side):
            noise[0].copy_(noise[1])
        graph.replay()
        assert torch.equal(replayed, first) and torch.equal(block(), first)


@pytest.mark.gpu
def test_a_weight_is_split_only_where_it_then_takes_no_more_room(cuda):
    weight = weights(1024, 1024)
    if torch.cuda.get_device_capability() == (9, 0):
        assert 0 < sum(part.nbytes for part in ops._split_weight(weight)) < 1.01 * weight.nbytes
    mostly_tiny, infinite = weight.clone(), weight.clone()
    mostly_tiny[:, 1:] *= 1e-12
    infinite[3, 3] = INF
    for other in (mostly_tiny, infinite, weights(16, 16), weights(4096, 72), weight.half()):
        assert ops._split_weight(other) == []


def test_no_weight_is_split_on_the_cpu():
    assert ops._split_weight(weights(1024, 1024)) == []


def test_an_input_that_does_not_fit_is_named(kernel):
    layer = split_layer(weights(32, 64))
    with pytest.raises(RuntimeError, match=r"expected x of shape \[..., 64\].*got \[2, 60\]"):
        layer(torch.ones(2, 60))
    with pytest.raises(RuntimeError, match=r"expected x to be Float.*it is Double"):
        layer(torch.ones(2, 64).double())


@pytest.mark.parametrize(
    ("dtype", "limit"), [(torch.float32, 1e-3), (torch.float16, 1e-3), (torch.bfloat16, 8e-3)]
)
@pytest.mark.parametrize("shape", [(40, 256, 128), (7, 33, 20)], ids=str)
@pytest.mark.parametrize("activation", ["none", "relu", "gelu"])
def test_low_precision(device, dtype, limit, shape, activation):
    rows, features, k = shape
    x, weight, bias = torch.randn(2, rows, k), weights(features, k), torch.randn(features)
    whole = torch.randn(2, rows, features)
    for residual in (None, whole, whole.to(dtype), whole[0, 0]):
        actual = ops._low_precision_linear(
            x, weight.to(dtype), bias.to(dtype), bias, activation, residual
        )
        exact = ACTIVATIONS[activation](F.linear(x.double(), weight.double(), bias.double()))
        assert actual.dtype == (dtype if residual is None else residual.dtype)
        assert relative_error(actual, exact if residual is None else exact + residual) < limit
