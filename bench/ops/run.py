"""Measures one case for every contender."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from . import measure
from .cases import GIGABYTE, Case


@dataclass(frozen=True)
class Ceilings:
    bytes_per_millisecond: float  # Read plus written, by a device-to-device copy.
    float16_operations_per_millisecond: float

    @staticmethod
    def measure() -> "Ceilings":
        source, target = torch.rand(2, GIGABYTE // 2, device="cuda")
        square = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
        times = measure.milliseconds(
            {"copy": lambda: target.copy_(source), "product": lambda: square @ square.t()}
        )
        return Ceilings(2 * source.nbytes / times["copy"], 2 * 8192**3 / times["product"])

    def product_floor(self, x: Tensor, weight: Tensor) -> float:
        """Reading the weights once, or if longer the float16 products: three for float32."""
        operations = 2 * len(x) * weight.numel() * (3 if x.dtype == torch.float32 else 1)
        return max(
            weight.nbytes / self.bytes_per_millisecond,
            operations / self.float16_operations_per_millisecond,
        )

    def __str__(self) -> str:
        return (
            f"copy {self.bytes_per_millisecond / 1e9:.2f} TB/s, "
            f"float16 products {self.float16_operations_per_millisecond / 1e9:.0f} TFLOP/s"
        )


@dataclass(frozen=True)
class Result:
    group: str
    name: str
    size: int
    shape: tuple[int, ...]
    floor: float
    milliseconds: dict[str, float]
    error: dict[str, float]
    peak_bytes: dict[str, int]


def _errors(calls: dict[str, measure.Call], stock: nn.Module, x: Tensor) -> dict[str, float]:
    exact_module = copy.deepcopy(stock).double()
    # Only inputs this large are taken in chunks, and they are all for row-wise ops.
    whole = exact_module(x.double()) if x.nbytes < 2 * GIGABYTE else None

    def exact_rows(rows: slice) -> Tensor:
        exact: Tensor = exact_module(x[rows].double()) if whole is None else whole[rows].clone()
        return exact

    return {name: measure.relative_error(call(), exact_rows) for name, call in calls.items()}


@torch.no_grad()
def run_case(group: str, case: Case, ceilings: Ceilings, with_compile: bool) -> Result:
    stock, fused = (module.train(case.train) for module in case.modules())
    weight = next((p for p in stock.parameters() if p.dim() == 2), None)
    x = torch.rand(case.shape, device="cuda", dtype=case.dtype)

    def with_tf32() -> Tensor:
        with measure.tf32():
            y: Tensor = stock(x)
        return y

    calls: dict[str, measure.Call] = {"ours": lambda: fused(x), "eager": lambda: stock(x)}
    if with_compile:
        torch.compiler.reset()
        compiled = torch.compile(stock, dynamic=False)
        calls["compile"] = lambda: compiled(x)
    if weight is not None and case.dtype == torch.float32:
        calls["tf32"] = with_tf32

    # Training draws another mask in float64, so it has nothing to be compared with.
    error = {} if case.train else _errors(calls, stock, x)
    if weight is None:
        target = fused(x)
        times = measure.milliseconds({**calls, "copy": lambda: target.copy_(x[: len(target)])})
        floor = times.pop("copy") * (x.nbytes + target.nbytes) / (2 * target.nbytes)
    else:
        times = measure.milliseconds(calls)
        floor = ceilings.product_floor(x, weight)
    peaks = {name: measure.peak_bytes(call) for name, call in calls.items()}
    return Result(group, case.name, case.size, case.shape, floor, times, error, peaks)
