import random

import pytest
import torch
import torch.nn.functional as F
from support.numerics import FLOAT_TYPES, assert_accurate, check_op, offset_by, random_view

ops = torch.ops.fuseserve
INF, NAN = float("inf"), float("nan")


def test_softplus_keeps_its_tails(device):
    actual = ops.softplus(torch.tensor([-INF, -20, 0, 89, INF, NAN]))
    expected = torch.tensor([0, 2.0611537e-9, 0.6931472, 89, INF, NAN])
    torch.testing.assert_close(actual, expected, rtol=3e-7, atol=0, equal_nan=True)


def test_softplus_threshold_applies_to_beta_times_x(device):
    actual = ops.softplus(torch.tensor([0.03, 0.05, 0.5]), 10, 0.4)
    torch.testing.assert_close(actual, torch.tensor([0.08543552, 0.05, 0.5]), rtol=3e-7, atol=0)


def test_softplus_of_float16_does_not_overflow(device):
    assert ops.softplus(torch.tensor([12], dtype=torch.float16)).item() == 12


def test_softplus_is_accurate_in_every_element(device):
    x = torch.linspace(-85, 25, 1_000_001)
    torch.testing.assert_close(ops.softplus(x).double(), F.softplus(x.double()), rtol=4e-7, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_softplus_of_every_16_bit_value(device, dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    info = torch.finfo(dtype)
    expected = F.softplus(x.double()).to(dtype)
    torch.testing.assert_close(
        ops.softplus(x), expected, rtol=info.eps, atol=info.tiny, equal_nan=True
    )


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("count", [0, 1, 7, 1024, 4099, 2**21 + 4099])
def test_softplus_at_every_kind_of_length(device, dtype, count):
    x = (torch.randn(count) * 10).to(dtype)
    check_op("softplus", x)
    check_op("softplus", offset_by(x, 1), -0.7, 3.0)


def test_bias_relu_keeps_nan_and_infinities(device):
    x = torch.tensor([[NAN, -1, 2, INF], [-INF, 0, -3, 1]]).repeat(1, 512)
    check_op("bias_relu", x, torch.tensor([1, NAN, -1, -INF]).repeat(512))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(
    ("shape", "bias_shape"),
    [
        ((300, 512), (512,)),
        ((300, 77), (77,)),
        ((5, 6, 33, 31), (6, 1, 1)),
        ((5, 6, 33, 32), (33, 32)),
        ((5, 6, 33, 32), (6, 1, 32)),
        ((40, 50), (40, 1)),
        ((40, 50), ()),
        ((1, 50), (3, 40, 1)),
        ((0, 5), (5,)),
        ((), ()),
    ],
)
def test_bias_relu_broadcasts(device, dtype, shape, bias_shape):
    x, bias = torch.randn(shape).to(dtype), torch.randn(bias_shape).to(dtype)
    assert torch.equal(ops.bias_relu(x, bias), F.relu(x + bias))
    assert torch.equal(ops.bias_relu(offset_by(x, 1), offset_by(bias, 3)), F.relu(x + bias))


def test_bias_relu_promotes_and_keeps_channels_last(device):
    x = torch.randn(2, 24, 9, 9).contiguous(memory_format=torch.channels_last)
    for bias in (torch.randn(24, 1, 1), torch.randn(24, 1, 1).double()):
        actual = check_op("bias_relu", x, bias)
        assert actual.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_and_strides(device, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype = rng.choice(FLOAT_TYPES)
    shape = [rng.choice([1, 2, 3, 8, 17, 40]) for _ in range(rng.randint(1, 4))]
    x = random_view(rng, shape, dtype, rng.choice([1e-3, 1, 30]))
    check_op("softplus", x, rng.choice([0.5, 1.0, 4.0]), rng.choice([1.0, 20.0]))

    bias_shape = [rng.choice([1, size, size]) for size in shape[rng.randrange(len(shape)) :]]
    check_op("bias_relu", x, random_view(rng, bias_shape, dtype))

    grad = random_view(rng, shape, dtype)
    backward = torch.ops.aten.softplus_backward
    assert_accurate(
        ops.softplus_backward(grad, x, 2.0, 5.0),
        backward(grad, x, 2.0, 5.0),
        backward(grad.double(), x.double(), 2.0, 5.0),
    )


@pytest.mark.gpu
def test_more_than_2_to_the_32_elements(cuda):
    row, bias = torch.randn(2, 65544, dtype=torch.float16)
    x = row.repeat(65537, 1)
    assert torch.equal(ops.softplus(x), ops.softplus(row).expand_as(x))
    assert torch.equal(ops.bias_relu(x, bias), F.relu(row + bias).expand_as(x))
