"""The optimiser's own kernels, each beside libtorch's. Needs a GPU.

python -m bench.kernels [attention] [masks] [norms] [elementwise] [convolutions]
"""

import argparse
import itertools
import os
import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.ops.measure import Call, milliseconds
from models import load_ops

ops = torch.ops.fuseserve
# A name, and the calls to time. The first is ours and the second is what it is held against.
Case = tuple[str, Mapping[str, Call]]
TYPES = {"float32": torch.float32, "float16": torch.float16}
HEADS = 12


def _projection(batch: int, tokens: int, size: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    return torch.randn(batch, tokens, 3, HEADS, size, dtype=dtype).unbind(2)


def _sdpa(inputs: tuple[Tensor, ...], mask: Tensor | None = None, causal: bool = False) -> Call:
    q, k, v = (x.transpose(1, 2) for x in inputs)
    return lambda: F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)


def attention() -> Iterator[Case]:
    shapes = [(1, 128), (1, 512), (1, 1500), (32, 128), (32, 197), (32, 512), (8, 1500)]
    sized = [(*shape, 64) for shape in shapes]
    sized += [(32, tokens, size) for size in (32, 80, 128) for tokens in (128, 512)]
    for (name, dtype), (batch, tokens, size) in itertools.product(TYPES.items(), sized):
        inputs = _projection(batch, tokens, size, dtype)
        calls: dict[str, Call] = {"ours": partial(ops._attention, *inputs)}
        calls["libtorch"] = _sdpa(inputs)
        if dtype == torch.float32:
            calls["mma.sync"] = partial(ops._attention_by, "mma", *inputs)
            calls["TF32"] = partial(ops._attention, *inputs, tf32=True)
        elif torch.cuda.get_device_capability() == (9, 0):
            calls["wgmma"] = partial(ops._attention_by, "wgmma", *inputs)
        yield f"{name}, {batch} x {tokens}, heads of {size}", calls


def masks() -> Iterator[Case]:
    rng = random.Random(0)
    for (name, dtype), tokens in itertools.product(TYPES.items(), (128, 512)):
        inputs = _projection(32, tokens, 64, dtype)
        lengths = [rng.randint(5, tokens) for _ in range(32)]
        padding = (torch.arange(tokens) < torch.tensor(lengths)[:, None])[:, None, None]
        padding = padding.repeat(1, 1, tokens, 1)
        for kind, mask in (
            ("all true", torch.ones_like(padding)),
            ("padding", padding),
            ("bias", torch.randn(1, HEADS, tokens, tokens, dtype=dtype)),
        ):
            ours = partial(ops._attention, *inputs, mask, ops._mask_summary(mask))
            yield f"{name}, 32 x {tokens}, {kind}", {"ours": ours, "libtorch": _sdpa(inputs, mask)}
        causal = partial(ops._attention, *inputs, after=0)
        yield (
            f"{name}, 32 x {tokens}, causal",
            {"ours": causal, "libtorch": _sdpa(inputs, causal=True)},
        )
        offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
        packed = _projection(1, sum(lengths), 64, dtype)
        theirs = partial(
            torch.ops.aten._efficient_attention_forward,
            *(*packed, None, offsets, offsets, tokens, tokens, 0.0, 0),
        )
        ours = partial(ops._attention, *packed, offsets=offsets)
        yield f"{name}, 32 packed rows of 5 to {tokens}", {"ours": ours, "libtorch": theirs}


def norms() -> Iterator[Case]:
    shapes = [(128, 768), (4096, 768), *((2**25 // width, width) for width in (96, 384, 768, 4096))]
    for (name, dtype), (rows, width) in itertools.product(TYPES.items(), shapes):
        x, residual = torch.randn(2, rows, width, dtype=dtype)
        weight, bias = torch.randn(2, width, dtype=dtype)
        yield (
            f"{name}, {rows} x {width}",
            {
                "ours": partial(ops._norm, x, None, weight, bias, 1e-5),
                "libtorch": partial(F.layer_norm, x, (width,), weight, bias),
                "copy": partial(torch.neg, x),
                "RMS": partial(ops._norm, x, None, weight, None, 1e-5, True),
                "with residual": partial(ops._norm, x, residual, weight, bias, 1e-5),
                "add": partial(torch.add, x, residual),
            },
        )


def _stock_rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _stock_gate(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def elementwise() -> Iterator[Case]:
    for name, dtype in TYPES.items():
        x = _projection(32, 512, 64, dtype)[0]
        cos, sin = torch.randn(2, 512, 1, 64, dtype=dtype)
        yield (
            f"{name}, rotary, 32 x 512 x 768",
            {
                "ours": partial(ops._rotary, x, cos, sin),
                "libtorch": partial(_stock_rotary, x, cos, sin),
                "copy": partial(torch.neg, x.contiguous()),
            },
        )
        gate, up = torch.randn(4096, 2, 3072, dtype=dtype).unbind(1)
        yield (
            f"{name}, SiLU gate, 4096 x 3072",
            {
                "ours": partial(ops._gated, gate, up, "silu"),
                "libtorch": partial(_stock_gate, gate, up),
                "GELU": partial(ops._gated, gate, up, "gelu"),
                "add": partial(torch.add, gate.contiguous(), up.contiguous()),
            },
        )


def _convolution_by(path: str, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    os.environ["FUSESERVE_CONVOLUTION_PATH"] = path
    padding = [weight.size(-1) // 2] * 2
    y: Tensor = ops._convolution(x, weight, bias, None, [1, 1], padding, [1, 1], 1, "relu")
    return y


def _stock_convolution(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(x, weight, bias, padding=weight.size(-1) // 2).relu_()


def convolutions() -> Iterator[Case]:
    layers = [(112, 16, 96, 1), (56, 144, 24, 1), (14, 128, 32, 3), (7, 960, 160, 1)]
    for size, width in ((56, 64), (28, 128), (14, 256), (7, 512)):
        layers += [
            (size, width, width, 3),
            (size, width, 4 * width, 1),
            (size, 4 * width, width, 1),
        ]
    for (name, dtype), batch, layer in itertools.product(TYPES.items(), (1, 2, 4, 8), layers):
        size, inputs, outputs, window = layer
        operands = (
            torch.randn(batch, size, size, inputs, dtype=dtype).permute(0, 3, 1, 2),
            torch.randn(outputs, window, window, inputs, dtype=dtype).permute(0, 3, 1, 2),
            torch.randn(outputs, dtype=dtype),
        )
        yield (
            f"{name}, {batch} x {size}^2, {inputs} to {outputs}, {window}^2",
            {
                "ours": partial(_convolution_by, "auto", *operands),
                "libtorch": partial(_stock_convolution, *operands),
                "own": partial(_convolution_by, "own", *operands),
                "cuDNN": partial(_convolution_by, "cudnn", *operands),
            },
        )


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {
    group.__name__: group for group in (attention, masks, norms, elementwise, convolutions)
}


def report(group: str) -> None:
    print(f"\n{group}, in microseconds, on {torch.cuda.get_device_name()}")
    with torch.device("cuda"), torch.inference_mode():
        for name, calls in GROUPS[group]():
            times = milliseconds(calls)
            cells = "  ".join(f"{who} {1000 * time:.1f}" for who, time in times.items())
            print(f"{name:42} {times['libtorch'] / times['ours']:5.2f}x  {cells}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="all of them by default")
    groups = parser.parse_args().groups or list(GROUPS)
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"expected groups among {', '.join(GROUPS)}, but got {', '.join(unknown)}")
    load_ops()
    for group in groups:
        report(group)


if __name__ == "__main__":
    main()
