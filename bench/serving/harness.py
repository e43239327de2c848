"""Starts servers on loopback, and loads them with fuseserve-client."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from models import ops_library_path

BIN = ops_library_path().parents[1] / "bin"
CORES = len(os.sched_getaffinity(0))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
START_SECONDS = 300
# Our server with what it adds to libtorch turned off, in place of Triton's PyTorch backend.
STAND_IN = ("--fusion=false", "--cuda-graphs=false")

Report = dict[str, Any]


@dataclass(frozen=True)
class Running:
    pid: int
    output: str

    def address(self, endpoint: str = "gRPC") -> str:
        return str(re.findall(rf"{endpoint} is listening on (\S+)", self.output)[0])

    def megabytes(self) -> float:
        """Resident memory, without mapped files."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) / 1024


@contextmanager
def running(
    command: Sequence[object], ready: str, env: Mapping[str, str] | None = None
) -> Iterator[Running]:
    """Runs a server, from when its output matches `ready` to the end of the block."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([*map(str, command)], stdout=log, stderr=log, env=env) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not re.search(ready, output := Path(log.name).read_text(errors="replace")):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{output}")
                time.sleep(0.02)
            yield Running(process.pid, output)
        finally:
            process.terminate()


@contextmanager
def fuseserve(repository: Path, *flags: str) -> Iterator[Running]:
    command = [BIN / "fuseserve", f"--model-repository={repository}", "--exit-on-error=true"]
    command += ["--grpc-port=0", "--http-port=0", "--allow-metrics=false", *flags]
    with running(command, "fuseserve has started") as server:
        yield server


def load(
    address: str,
    model: str,
    seconds: float,
    *options: str,
    in_flight: int,
    connections: int | None = None,
) -> Report:
    """The client's JSON report. A wrong reply raises."""
    command = [str(BIN / "fuseserve-client"), "-u", address, "load", model, "--json", *options]
    command += [f"--concurrency={in_flight}", "--warmup=0.3", f"--duration={seconds}"]
    command.append(f"--connections={connections or min(in_flight, 8)}")
    report: Report = json.loads(subprocess.check_output(command))
    return report


def rate_and_median(report: Report) -> str:
    return f"{report['requests_per_second']:,.0f}; {report['latency_us']['p50']:,.0f}"


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
