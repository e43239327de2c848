"""Wall-clock times of calls that wait for their own results."""

import statistics
import time
from collections.abc import Callable, Sequence

# Enough for the JIT to finish optimising and for a CUDA graph to be captured.
WARM_RUNS = 6
ROUNDS = 5

Call = Callable[[], object]


def median_milliseconds(calls: Sequence[Call], seconds: float) -> list[float]:
    """The calls take turns, so that they share any drift in the clocks."""
    for call in calls:
        for _ in range(WARM_RUNS):
            call()
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, times, strict=True):
            end = time.perf_counter() + seconds / ROUNDS
            while (start := time.perf_counter()) < end:
                call()
                own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own) for own in times]
