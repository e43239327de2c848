import random

import pytest
import torch
from support.numerics import (
    FLOAT_TYPES,
    STOCK,
    assert_accurate,
    check_op,
    offset_by,
    random_view,
)

ops = torch.ops.fuseserve
INF, NAN = float("inf"), float("nan")

# Between them these reach every kernel, every number of packs and every cluster size.
WIDTHS = [1, 2, 5, 8, 31, 64, 129, 512, 1000, 4099, 8192, 16384, 50257, 131072, 393216, 1600003]


def check_backward(grad, y, dim):
    backward = torch.ops.aten._softmax_backward_data
    assert_accurate(
        ops.softmax_backward(grad, y, dim),
        backward(grad, y, dim, y.dtype),
        backward(grad.double(), y.double(), dim, torch.float64),
    )


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("width", WIDTHS)
def test_every_kind_of_width(device, dtype, width):
    elements = 2**16 if device == "cpu" else 2**23
    for rows in (1, elements // width + 2):
        x = (torch.randn(rows, width) * 3).to(dtype)
        check_op("softmax", offset_by(x, 1))
        check_backward(torch.randn_like(x), check_op("softmax", x), -1)


def test_zeros_give_one_over_the_width(device):
    for width in [*range(513, 1024), 65537]:
        for offset in range(4):
            y = ops.softmax(offset_by(torch.zeros(3, width), offset))
            assert (y.double() * width - 1).abs().max() < 2e-7, (width, offset)


@pytest.mark.parametrize("width", [3, 1000, 70001])
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e6), (1, -1e6), (1e30, 0), (1, 3e38), (30, 0)])
def test_huge_and_shifted_logits(device, width, scale, shift):
    x = torch.randn(9, width) * scale + shift
    check_op("softmax", x.bfloat16())
    expected = torch.softmax(x.double(), -1)
    torch.testing.assert_close(check_op("softmax", x).double(), expected, rtol=2e-5, atol=1e-37)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("width", [2, 7, 1000, 393216, 1600003])
def test_infinities_and_nan(device, dtype, width):
    x = torch.full((5, width), -INF, dtype=dtype)
    x[0, -1] = 0
    x[2:] = 1
    x[2, width // 2], x[3, 0], x[4, :-1], x[4, -1] = INF, NAN, -INF, NAN
    for y in (ops.softmax(x), ops.softmax(x.t().contiguous(), 0).t()):
        assert y[0, -1] == 1
        assert (y[0, :-1] == 0).all()
        assert y[1:].isnan().all()


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (), (2, 0, 3)])
def test_empty_and_scalar_inputs(device, shape):
    x = torch.zeros(shape)
    assert torch.equal(ops.softmax(x), torch.ones(shape))
    assert torch.equal(ops.dropout_softmax(x, 0.5, True), torch.ones(shape))


@pytest.mark.parametrize("seed", range(60))
def test_random_shapes_strides_and_dims(device, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [rng.choice([1, 2, 3, 8, 19]) for _ in range(rng.randint(1, 3))]
    shape.insert(rng.randint(0, len(shape)), rng.choice([4, 33, 256, 1025]))
    dtype, dim = rng.choice(FLOAT_TYPES), rng.randrange(-len(shape), len(shape))
    y = check_op("softmax", random_view(rng, shape, dtype, rng.choice([0.01, 1, 10])), dim)
    assert y.is_contiguous()
    check_backward(random_view(rng, shape, dtype), y, dim)


def test_dropout_is_the_identity_in_eval_mode(device):
    x = torch.randn(7, 300)
    state = getattr(torch, "cuda" if device == "cuda" else "random").get_rng_state
    before = state()
    assert torch.equal(ops.dropout_softmax(x, 0.9, False), ops.softmax(x))
    assert torch.equal(state(), before)


def test_dropout_doubles_each_kept_logit_of_a_strided_ramp(device):
    x = torch.linspace(1, 2, 2 * 64 * 128).view(64, 256)[:, ::2]
    logits = ops.dropout_softmax(x, 0.5, True).log()
    logits -= logits.amin(-1, keepdim=True)
    kept = logits > 1
    assert 0.45 < kept.float().mean() < 0.55
    torch.testing.assert_close(logits, 2 * x * kept, rtol=0, atol=1e-5)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("p", [0.0, 0.2, 1.0])
@pytest.mark.parametrize(
    "shape", [(3, 5), (8, 13), (64, 128), (8, 4099), (128, 16384), (8, 393216), (1, 1600008)]
)
def test_dropout_draws_the_same_mask_as_torch(device, dtype, p, shape):
    x = (torch.randn(shape) * 2).to(dtype)
    torch.manual_seed(7)
    dropped = [torch.dropout(x, p, True) for _ in range(2)]
    following = torch.rand(4)
    torch.manual_seed(7)
    for logits in dropped:
        actual = ops.dropout_softmax(x, p, True)
        assert_accurate(actual, torch.softmax(logits, -1), torch.softmax(logits.double(), -1))
    assert torch.equal(torch.rand(4), following)


def test_dropped_infinity_is_nan_as_in_torch(device):
    x = torch.zeros(256, 64)
    x[:, 3] = -INF
    torch.manual_seed(1)
    expected = STOCK["dropout_softmax"](x, 0.5, True)
    torch.manual_seed(1)
    torch.testing.assert_close(ops.dropout_softmax(x, 0.5, True), expected, equal_nan=True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dim"), [((65537, 65536), 1), ((1_100_000_000, 2), 1), ((2, 1_100_000_000), 0)]
)
def test_more_than_2_to_the_31_elements(cuda, shape, dim):
    low, high = ops.softmax(torch.zeros(shape, dtype=torch.float16), dim).aminmax()
    assert low == high == 1 / shape[dim]
