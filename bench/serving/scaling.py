"""How time and memory grow with ten times the models, the connections or the payload."""

import time
from pathlib import Path

from .harness import DEVICE, fuseserve, load, print_header, print_row
from .relu import row_options, write_relu

# Seconds, and megabytes more than a server with one idle model has.
Cost = tuple[float, float]


def _start(folder: Path, models: int) -> Cost:
    for i in range(models):
        write_relu(folder / f"models-{models}" / f"relu{i}", DEVICE)
    start = time.monotonic()
    with fuseserve(folder / f"models-{models}") as server:
        return time.monotonic() - start, server.megabytes()


def _request(folder: Path, seconds: float, width: int, connections: int) -> Cost:
    options = row_options(folder, width)
    with fuseserve(folder / "models-1") as server:
        before = server.megabytes()
        report = load(
            server.address(),
            "relu0",
            seconds,
            *options,
            in_flight=connections,
            connections=connections,
        )
        return report["latency_us"]["mean"] / 1e6, server.megabytes() - before


def _print(title: str, small: Cost, large: Cost) -> None:
    print_row(
        title,
        f"{1000 * small[0]:,.1f} to {1000 * large[0]:,.1f} ({large[0] / small[0]:.1f}x)",
        f"{small[1]:.0f} to {large[1]:.0f} ({large[1] / max(small[1], 1):.1f}x)",
    )


def run(folder: Path, seconds: float) -> None:
    print_header("Ten times the", "Milliseconds", "More memory, MB")
    idle = _start(folder, 1)[1]
    few, many = ((took, used - idle) for took, used in (_start(folder, n + 1) for n in (10, 100)))
    _print("Models, 10 to 100: start-up", few, many)
    few, many = (_request(folder, seconds, 16, connections) for connections in (25, 250))
    _print("Busy connections, 25 to 250: mean latency", few, many)
    few, many = (_request(folder, seconds, width, 8) for width in (40_000, 400_000))
    _print("Payload, 160 KB to 1.6 MB: mean latency", few, many)
