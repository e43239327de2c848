"""The stock sequence behind each op, and the accuracy rule that the ops are held to."""

import torch
import torch.nn.functional as F

FLOAT_TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]

ACTIVATIONS = {
    "none": lambda y: y,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
    "silu": F.silu,
}


def _linear_epilogue(x, weight, bias, activation, residual):
    y = ACTIVATIONS[activation](F.linear(x, weight, bias))
    return y if residual is None else y + residual


def _linear_logsumexp_mish(x, weight, bias, scale, low, high):
    y = F.linear(x, weight, bias) * scale
    s = torch.logsumexp((y + y).clamp(low, high), -1, keepdim=True)
    return s * F.mish(s)


STOCK = {
    "softplus": F.softplus,
    "softmax": lambda x, dim=-1: torch.softmax(x, dim),
    "bias_relu": lambda x, bias: F.relu(x + bias),
    "dropout_softmax": lambda x, p, train: torch.softmax(F.dropout(x, p, train), -1),
    "linear": F.linear,
    "linear_bias_relu": lambda *args: F.relu(F.linear(*args)),
    "linear_epilogue": _linear_epilogue,
    "linear_dropout_softmax": lambda x, weight, bias, p, train: torch.softmax(
        F.dropout(F.linear(x, weight, bias), p, train), -1
    ),
    "linear_logsumexp_mish": _linear_logsumexp_mish,
}

# Error by norm that passes even where the stock result is closer. For the 16-bit types it is one
# rounding of the result.
ERROR_FLOOR = {
    torch.float32: 5e-7,
    torch.float16: 2**-11,
    torch.bfloat16: 2**-8,
    torch.float64: 1e-14,
}


def fused(name):
    return getattr(torch.ops.fuseserve, name)


def run_poisoned(name, *args, like):
    """Runs an op after leaving NaN in the memory that its result is most likely to reuse."""
    torch.full_like(like, float("nan"))
    return fused(name)(*args)


def relative_error(actual, exact):
    scale = exact.abs().max().clamp_min(1e-300)
    return ((actual.double() - exact) / scale).norm() / (exact / scale).norm().clamp_min(1e-300)


def assert_accurate(actual, stock, exact):
    """`actual` is as close to float64's `exact` as `stock` is, by norm and by worst element."""
    assert (actual.shape, actual.dtype, actual.device) == (stock.shape, stock.dtype, stock.device)
    finite = exact.to(stock.dtype).isfinite()
    torch.testing.assert_close(actual[~finite], exact[~finite].to(stock.dtype), equal_nan=True)
    actual, stock, exact = actual[finite], stock[finite].nan_to_num(0, 0, 0), exact[finite]
    if exact.numel() == 0:
        return
    floor = ERROR_FLOOR[stock.dtype]
    # Two orders of summation differ by chance, and the more so the fewer results there are.
    chance = 1 + 4 / exact.numel() ** 0.5
    assert relative_error(actual, exact) <= max(floor, relative_error(stock, exact) * chance)
    worst, stock_worst = ((result.double() - exact).abs().max() for result in (actual, stock))
    assert worst <= 4 * max(stock_worst, floor * exact.abs().max())


def check_op(name, *args):
    """Holds one call of an op to the accuracy rule, and returns its result."""
    stock = STOCK[name](*args)
    exact = STOCK[name](*(arg.double() if torch.is_tensor(arg) else arg for arg in args))
    actual = run_poisoned(name, *args, like=stock)
    assert_accurate(actual, stock, exact)
    return actual


def offset_by(tensor, elements):
    """The same values, that many elements into a new allocation."""
    storage = tensor.new_empty(tensor.numel() + elements)
    return storage[elements:].view(tensor.shape).copy_(tensor)


def random_view(rng, shape, dtype, scale=1.0):
    """Normal values of that shape, laid out in one of the ways that views can be."""
    values = (torch.randn(shape) * scale).to(dtype)
    layout = rng.choice(["plain", "plain", "offset", "permuted", "gaps", "padded", "expanded"])
    if layout == "offset":
        return offset_by(values, rng.randint(1, 7))
    if layout == "permuted":
        order = rng.sample(range(len(shape)), len(shape))
        return values.permute(order).contiguous().permute([*map(order.index, range(len(shape)))])
    if layout == "gaps":
        return values.repeat_interleave(2, -1)[..., ::2]
    if layout == "padded":
        return F.pad(values, (0, rng.choice([1, 4, 8])))[..., : shape[-1]]
    return values[:1].expand(shape) if layout == "expanded" else values
