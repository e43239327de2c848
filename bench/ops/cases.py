"""What the op benchmark runs: groups of cases, each a stock module beside its fused twin."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor, nn

from models import MODELS

Pair = tuple[nn.Module, nn.Module]
ROW_WISE = ("softplus", "softmax")
SERVING_ROWS = (1, 4, 8, 32, 64, 256)
WIDTHS = (128, 129, 513, 1024, 4099, 16384, 50257, 131072, 200001, 393215, 393216)
LAYERS = ((768, 3072), (3072, 768), (1024, 4096), (4096, 1024))
GIGABYTE = 2**30


@dataclass(frozen=True)
class Case:
    name: str  # Cases of one name and group form a curve along `size`.
    size: int
    modules: Callable[[], Pair]
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    train: bool = False


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *parameters: Tensor) -> None:
        super().__init__()
        self.function = function
        self.arguments = nn.ParameterList(parameters)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.parameters())


@cache
def _reference(name: str) -> Pair:
    with torch.device("cuda"):
        stock, fused = (MODELS[name].module_class(kind)() for kind in ("stock", "fused"))
    fused.load_state_dict(stock.state_dict(), assign=True)
    return stock, fused


def _functions(
    stock: Callable[..., Tensor], fused: Callable[..., Tensor], *parameters: Tensor
) -> Pair:
    return Function(stock, *parameters), Function(fused, *parameters)


def _linear(depth: int, features: int, dtype: torch.dtype = torch.float32) -> Pair:
    layer = nn.Linear(depth, features, device="cuda", dtype=dtype)
    return _functions(nn.functional.linear, torch.ops.fuseserve.linear, layer.weight, layer.bias)


def _bias_relu(width: int) -> Pair:
    bias = torch.randn(width, device="cuda")
    return _functions(lambda x, b: torch.relu(x + b), torch.ops.fuseserve.bias_relu, bias)


def _softmax(dim: int) -> Pair:
    return _functions(
        lambda x: torch.softmax(x, dim), lambda x: torch.ops.fuseserve.softmax(x, dim)
    )


def _dropout_softmax() -> Pair:
    return _functions(
        lambda x: torch.softmax(torch.dropout(x, 0.2, True), -1),
        lambda x: torch.ops.fuseserve.dropout_softmax(x, 0.2, True),
    )


# The backward cases take the gradient and the saved tensor from the two halves of their input.
def _softplus_backward() -> Pair:
    return _functions(
        lambda x: torch.ops.aten.softplus_backward(*x.chunk(2), 1.0, 20.0),
        lambda x: torch.ops.fuseserve.softplus_backward(*x.chunk(2), 1.0, 20.0),
    )


def _softmax_backward() -> Pair:
    return _functions(
        lambda x: torch.ops.aten._softmax_backward_data(*x.chunk(2), -1, x.dtype),
        lambda x: torch.ops.fuseserve.softmax_backward(*x.chunk(2), -1),
    )


def _type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _model_case(name: str, rows: int | None = None) -> Case:
    full = MODELS[name].sizes["full"]
    rows = rows or full.rows
    return Case(name, rows, partial(_reference, name), (rows, full.input_width))


def reference() -> Iterator[Case]:
    yield from map(_model_case, MODELS)


def variants() -> Iterator[Case]:
    for name in ROW_WISE:
        full = _model_case(name)
        for dtype in (torch.float16, torch.bfloat16):
            yield Case(f"{name} {_type_name(dtype)}", full.size, full.modules, full.shape, dtype)
    full = _model_case("matmul_dropout_softmax")
    yield Case(f"{full.name} training", full.size, full.modules, full.shape, train=True)


def serving() -> Iterator[Case]:
    for name, model in MODELS.items():
        for rows in SERVING_ROWS:
            if rows < model.sizes["full"].rows:
                yield _model_case(name, rows)


def widths() -> Iterator[Case]:
    for dtype in (torch.float32, torch.bfloat16):
        for width in WIDTHS:
            shape = (GIGABYTE // dtype.itemsize // width + 1, width)
            yield Case(f"softmax {_type_name(dtype)}", width, partial(_softmax, -1), shape, dtype)


def layers() -> Iterator[Case]:
    for depth, features in LAYERS:
        for rows in (1, 16, 128, 1024, 4096):
            modules = partial(_linear, depth, features)
            yield Case(f"linear {depth} to {features}", rows, modules, (rows, depth))
    for rows in (1, 64, 4096):
        yield Case("linear 256 to 256", rows, partial(_linear, 256, 256), (rows, 256))
        modules = partial(_linear, 4096, 4096, torch.bfloat16)
        yield Case("linear 4096 to 4096 bfloat16", rows, modules, (rows, 4096), torch.bfloat16)


def others() -> Iterator[Case]:
    for rows, width in ((8, 1000), (512, 4096), (2**20, 10), (2**18, 128), (512, 393216)):
        shape, both = (rows, width), (2 * rows, width)
        yield Case("bias_relu", rows * width, partial(_bias_relu, width), shape)
        yield Case("softmax", rows * width, partial(_softmax, -1), shape)
        if rows < width:  # Eager takes a third of a second for each tall one.
            yield Case("softmax over dim 0", rows * width, partial(_softmax, 0), shape)
        yield Case("dropout_softmax training", rows * width, _dropout_softmax, shape, train=True)
        yield Case("softplus_backward", rows * width, _softplus_backward, both)
        yield Case("softmax_backward", rows * width, _softmax_backward, both)


GROUPS = {group.__name__: group for group in (reference, variants, serving, widths, layers, others)}
