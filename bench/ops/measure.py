"""Time, error and memory of one call on the GPU."""

import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

Call = Callable[[], Tensor]

ROUNDS = 3
ROUND_MILLISECONDS = 6.0
# Below this, Python cannot launch kernels as fast as the GPU runs them.
LAUNCH_BOUND_MILLISECONDS = 0.3


def _elapsed(run: Callable[[], object], repeats: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    start.record()
    for _ in range(repeats):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / repeats


def _timer(call: Call, in_graph: bool) -> Callable[[], float]:
    run: Callable[[], object] = call
    calls = 1
    if in_graph:
        calls = 8
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                call()
        run = graph.replay
    repeats = min(max(int(ROUND_MILLISECONDS / _elapsed(run, 1)), 2), 20)
    return lambda: _elapsed(run, repeats) / calls


def milliseconds(calls: Mapping[str, Call]) -> dict[str, float]:
    """Medians of rounds in which the calls take turns, so that all meet the same clocks.

    Long calls are timed as Python makes them. If any is short, all are replayed from CUDA graphs.
    """
    in_graph = min(_elapsed(call, 1) for call in calls.values()) < LAUNCH_BOUND_MILLISECONDS
    timers = {name: _timer(call, in_graph) for name, call in calls.items()}
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def peak_bytes(call: Call) -> int:
    """What the call allocates at its peak, its result included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def relative_error(actual: Tensor, exact_rows: Callable[[slice], Tensor]) -> float:
    """By norm, against float64 rows that are made a chunk at a time."""
    step = max(2**27 // actual[0].numel(), 1)
    difference = total = 0.0
    for begin in range(0, len(actual), step):
        rows = slice(begin, begin + step)
        exact = exact_rows(rows)
        total += float(exact.norm()) ** 2
        difference += float(exact.sub_(actual[rows]).norm()) ** 2
    return float((difference / total) ** 0.5)


@contextmanager
def tf32() -> Iterator[None]:
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
