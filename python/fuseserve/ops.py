"""The ops, with type hints. They work under autograd, TorchScript and torch.compile.

Weights are [out, in], as in nn.Linear.
"""

import torch
from torch import Tensor


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    y: Tensor = torch.ops.fuseserve.softplus(x, beta, threshold)
    return y


def softmax(x: Tensor, dim: int = -1) -> Tensor:
    y: Tensor = torch.ops.fuseserve.softmax(x, dim)
    return y


def bias_relu(x: Tensor, bias: Tensor) -> Tensor:
    """relu(x + bias), with broadcasting."""
    y: Tensor = torch.ops.fuseserve.bias_relu(x, bias)
    return y


def dropout_softmax(x: Tensor, p: float, train: bool) -> Tensor:
    """softmax(dropout(x)) over the last dimension."""
    y: Tensor = torch.ops.fuseserve.dropout_softmax(x, p, train)
    return y


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y: Tensor = torch.ops.fuseserve.linear(x, weight, bias)
    return y


def linear_bias_relu(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """relu(linear(x))."""
    y: Tensor = torch.ops.fuseserve.linear_bias_relu(x, weight, bias)
    return y


def linear_epilogue(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str, residual: Tensor | None = None
) -> Tensor:
    """activation(linear(x)) + residual. The activation is none, relu, gelu, gelu_tanh or silu."""
    y: Tensor = torch.ops.fuseserve.linear_epilogue(x, weight, bias, activation, residual)
    return y


def linear_dropout_softmax(
    x: Tensor, weight: Tensor, bias: Tensor | None, p: float, train: bool
) -> Tensor:
    """softmax(dropout(linear(x))) over the last dimension."""
    y: Tensor = torch.ops.fuseserve.linear_dropout_softmax(x, weight, bias, p, train)
    return y


def linear_logsumexp_mish(
    x: Tensor, weight: Tensor, bias: Tensor | None, scale: float, min: float, max: float
) -> Tensor:
    """s * mish(s), for s = logsumexp(clamp(2 * scale * linear(x), min, max), -1, keepdim=True)."""
    y: Tensor = torch.ops.fuseserve.linear_logsumexp_mish(x, weight, bias, scale, min, max)
    return y
