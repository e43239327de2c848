"""What only a GPU can show: staging, streams, CUDA graphs and memory."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.paths import ROOT
from support.unguarded import AssertsOn999
from torch import nn
from torchvision.models.resnet import BasicBlock

from bench.architectures import Pointwise
from bench.executor import Executor, take_log

pytestmark = pytest.mark.gpu


def deep_mlp(width=64):
    """Enough small kernels that a graph is sure to beat launching them."""
    torch.manual_seed(0)
    layers = [(nn.Linear(width, width), nn.LayerNorm(width), nn.Tanh()) for _ in range(6)]
    return nn.Sequential(*(layer for group in layers for layer in group)).eval()


@pytest.fixture
def load(tmp_path):
    def load(module, example, max_batch_size=8, trace=False, **options):
        path = tmp_path / "model.pt"
        (torch.jit.trace(module, example) if trace else torch.jit.script(module)).save(path)
        take_log()
        return Executor(path, {"x": example}, max_batch_size, "cuda", **options)

    return load


def logged(text):
    return [line for line in take_log() if text in line]


def check(executor, module, x, tolerance=1e-4):
    with torch.no_grad():
        expected = module(x.cpu())
    torch.cuda.current_stream().synchronize()
    torch.testing.assert_close(executor(x)[0].cpu(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_batch_size_gets_its_own_rows(load, device):
    module = deep_mlp()
    executor = load(module, torch.rand(2, 64), max_batch_size=20)
    assert executor.counters()["graph_captures"] == 9
    for rows in [*range(1, 21), *range(20, 0, -1)] * 2:
        check(executor, module, torch.randn(rows, 64, device=device))
    counters = executor.counters()
    assert counters["direct_runs"] == counters["graph_captures"] - 9 == 11


@pytest.mark.parametrize("rows", [300, 5000, 70000])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_inline_pinned_and_pageable_copies(load, rows, device):
    module = nn.Softplus()
    executor = load(module, torch.rand(2, 1024), max_batch_size=rows)
    check(executor, module, torch.randn(rows, 1024, device=device))


def test_an_unaligned_gpu_input_is_copied(load):
    module = deep_mlp()
    check(load(module, torch.rand(2, 64)), module, torch.randn(129, device="cuda")[1:].view(2, 64))


def test_a_model_that_writes_its_input_leaves_the_callers_memory_alone(load):
    executor = load(nn.Sequential(nn.ReLU(inplace=True), deep_mlp()), torch.rand(2, 64))
    x = -torch.ones(2, 64, device="cuda")
    torch.cuda.synchronize()
    executor(x)
    assert x.eq(-1).all()


def test_new_shapes_are_captured_once_they_recur(load):
    module = deep_mlp()
    executor = load(module, torch.rand(2, 5, 64), open_dims=[1])
    at_load = executor.counters()["graph_captures"]
    for _ in range(5):
        for length in (7, 9):
            check(executor, module, torch.randn(2, length, 64))
    counters = executor.counters()
    assert (counters["graph_captures"] - at_load, counters["graph_replays"]) == (2, 4)


class MixesRows(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = deep_mlp()

    def forward(self, x):
        return self.mlp(x - x.mean(0))


def test_no_rows_are_added_when_they_affect_each_other(load):
    module = MixesRows()
    executor = load(module, torch.rand(2, 64))
    for _ in range(6):
        check(executor, module, torch.randn(5, 64))
    assert executor.counters()["direct_runs"] == 3


class ReadsAValue(MixesRows):
    def forward(self, x):
        return self.mlp(x) if bool(x.sum() > 0) else self.mlp(-x)


class DataDependentShape(MixesRows):
    def forward(self, x):
        return self.mlp(x) + x[x > 0].sum()


class CopiesFromHost(MixesRows):
    def forward(self, x):
        return self.mlp(x) + torch.ones(x.shape).to(x.device, non_blocking=True)


@pytest.mark.parametrize("kind", [ReadsAValue, DataDependentShape, CopiesFromHost])
def test_a_model_that_cannot_be_captured_runs_normally(load, kind):
    module = kind()
    executor = load(module, torch.rand(2, 64))
    for _ in range(8):
        check(executor, module, torch.randn(2, 64))
    assert len(logged("no CUDA graphs, because")) == 1
    assert executor.counters()["graph_replays"] == 0


class AddsNoise(MixesRows):
    def forward(self, x):
        return self.mlp(x) + torch.rand_like(x)


def test_a_random_model_stays_random(load):
    executor = load(AddsNoise(), torch.rand(2, 64))
    x = torch.rand(2, 64)
    assert len({executor(x)[0].sum().item() for _ in range(8)}) == 8
    assert len(logged("no CUDA graphs, because it draws random numbers")) == 1


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls.add_(1)
        return x + self.calls


def test_state_is_untouched_by_warming_and_never_captured(load):
    executor = load(Counts(), torch.rand(2, 4))
    assert [executor(torch.zeros(1, 4))[0][0, 0].item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert len(logged("no CUDA graphs, because it keeps state")) == 1


class BakesInItsDevice(MixesRows):
    def forward(self, x):
        width = x.size(1) + 0
        return self.mlp(x + torch.arange(width, device=x.device) * 0.01)


def test_a_model_traced_on_the_cpu_runs_and_is_captured(load):
    module = BakesInItsDevice()
    executor = load(module, torch.rand(2, 64), trace=True)
    assert executor.counters()["graph_captures"] > 0
    check(executor, module, torch.randn(3, 64))


def test_graphs_stay_under_their_memory_cap(load):
    module = deep_mlp(256)
    executor = load(module, torch.rand(2, 1, 256), 0, open_dims=[1], CUDA_GRAPH_MEMORY_MB=32)
    for length in range(100, 3000, 100):
        for _ in range(4):
            executor(torch.randn(2, length, 256))
    check(executor, module, torch.randn(2, 100, 256))
    in_pools = [s for s in torch.cuda.memory_snapshot() if tuple(s["segment_pool_id"]) != (0, 0)]
    assert sum(segment["total_size"] for segment in in_pools) <= 32 << 20


def test_capture_does_not_disturb_other_models(load):
    module = deep_mlp()
    steady = load(module, torch.rand(2, 64))
    noisy = load(AddsNoise(), torch.rand(2, 64))
    capturing = load(module, torch.rand(2, 5, 64), open_dims=[1])

    def capture():
        for length in range(1, 30):
            for _ in range(4):
                check(capturing, module, torch.randn(2, length, 64))

    def serve():
        for i in range(150):
            check(steady, module, torch.randn(1 + i % 8, 64))
            assert noisy(torch.randn(2, 64))[0].isfinite().all()

    with ThreadPoolExecutor(4) as pool:
        for done in [pool.submit(work) for work in (capture, capture, serve, serve)]:
            done.result()
    assert capturing.counters()["graph_captures"] >= 20


class AllocatesBySize(nn.Module):
    def forward(self, x):
        return x + torch.ones(int(x[0, 0]) + 1, device=x.device)[0]


def test_running_out_of_memory_fails_only_that_batch(load):
    module = AllocatesBySize()
    executor = load(module, torch.rand(2, 4))
    with pytest.raises(RuntimeError, match="out of memory"):
        executor(torch.full((1, 4), 1e12))
    check(executor, module, torch.rand(2, 4))


def test_memory_levels_off_over_many_loads(load):
    module = deep_mlp(512)

    def reserved_after(cycles):
        for _ in range(cycles):
            check(load(module, torch.rand(2, 512), 2), module, torch.rand(2, 512))
        gc.collect()
        return torch.cuda.memory_reserved()

    settled = reserved_after(3)
    assert reserved_after(20) <= settled


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("tf32", 1e-2), ("float16", 2e-2), ("bfloat16", 2e-1)]
)
def test_lower_precision_is_used_and_stays_with_its_model(load, precision, tolerance):
    module, x = deep_mlp(256), torch.randn(64, 256)
    lower = load(module, x, 64, PRECISION=precision)
    exact = load(module, x, 64)
    assert lower.outcome.startswith("optimised")
    check(lower, module, x, tolerance)
    check(exact, module, x, 2e-5)
    assert (lower(x)[0] - exact(x)[0]).abs().max() > 1e-4


@pytest.mark.parametrize("trace", [False, True])
def test_a_convolutions_bias_joins_its_relu(load, trace):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), BasicBlock(8, 8)).eval()
    nn.init.normal_(module[2].bn2.bias)
    executor = load(module, torch.rand(2, 3, 9, 9), trace=trace)
    fused = {line: n for line, n in executor.rewrites.items() if "aten::relu" in line}
    assert sum(fused.values()) == 3 and any("aten::add" in line for line in fused)
    assert all(line.startswith("fuseserve::_convolution") for line in fused)
    check(executor, module, torch.randn(5, 3, 9, 9), 1e-2)


def test_element_wise_chains_are_compiled_at_load_for_all_sizes(load):
    module = Pointwise()
    compiled = "single kernels <- chains of element-wise ops"
    # A trial at load decides, and other tests' work on the GPU can spoil its timing.
    for _ in range(10):
        executor = load(module, torch.rand(2, 3, 224, 224), 32, open_dims=[2], trace=True)
        if compiled in executor.rewrites:
            break
    assert compiled in executor.rewrites
    for rows, height in [(1, 224), (32, 224), (5, 1), (7, 100)] * 4:
        check(executor, module, torch.randn(rows, 3, height, 224))


def test_a_device_assert_is_reported_as_a_lost_device(tmp_path):
    torch.jit.script(AssertsOn999()).save(tmp_path / "model.pt")
    script = f"""
import os, torch
from bench.architectures import Pointwise
from bench.executor import Executor
executor = Executor({str(tmp_path / "model.pt")!r}, {{"x": torch.zeros(1, 3).long()}}, 4, "cuda")
try:
    executor(torch.full((1, 3), 999))
except RuntimeError as error:
    print(error, flush=True)
os._exit(0)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "CUDA has failed for good on cuda:0" in run.stdout, run.stderr
