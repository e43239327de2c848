"""Serves a trivial model beside a bare gRPC echo, to show what the server adds to its transport.

Everything runs on loopback, and every reply is checked.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from models import ops_library_path

BIN = ops_library_path().parents[1] / "bin"
# Float32 values in a row, and requests in flight.
CASES = ((16, 1), (16, 64), (8192, 64), (393216, 64))
CONFIG = """
backend: "pytorch"
max_batch_size: 64
input { name: "x" data_type: TYPE_FP32 dims: -1 }
output { name: "y" data_type: TYPE_FP32 dims: -1 }
dynamic_batching {}
"""


@contextmanager
def running(command: list[str], *patterns: str) -> Iterator[str]:
    """Runs a server, and gives its address once its output has matched every pattern."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            assert process.stdout is not None
            output = ""
            while not all(re.search(pattern, output, re.MULTILINE) for pattern in patterns):
                line = process.stdout.readline()
                if not line:
                    raise RuntimeError(f"{command[0]} exited:\n{output}")
                output += line
            yield "127.0.0.1:" + re.findall(patterns[0], output, re.MULTILINE)[0]
        finally:
            process.terminate()


def start_servers(stack: ExitStack, folder: Path) -> dict[str, str]:
    model = folder / "repository" / "echo"
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(CONFIG)
    torch.jit.script(torch.nn.ReLU()).save(model / "1" / "model.pt")
    echo, queues = str(BIN / "fuseserve-echo"), max(len(os.sched_getaffinity(0)) // 2, 1)
    ours = [str(BIN / "fuseserve"), f"--model-repository={model.parent}", "--grpc-port=0"]
    ours += ["--allow-http=false", "--allow-metrics=false"]
    servers = {
        "echo, callback": running([echo, "callback"], r"^(\d+)$"),
        "echo, queue": running([echo, "queue", str(queues)], r"^(\d+)$"),
        "fuseserve": running(ours, r"gRPC is listening on \S+:(\d+)", "fuseserve has started"),
    }
    return {name: stack.enter_context(server) for name, server in servers.items()}


def load(address: str, rows: Path, in_flight: int, seconds: float) -> dict[str, Any]:
    # The rows are positive, so ReLU returns them as they are.
    command = [str(BIN / "fuseserve-client"), "-u", address, "load", "echo", "--json"]
    command += [f"--input={rows}", f"--expect={rows}", f"--concurrency={in_flight}"]
    command += [f"--connections={min(in_flight, 8)}", "--warmup=0.3", f"--duration={seconds}"]
    report: dict[str, Any] = json.loads(subprocess.check_output(command))
    return report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.transport", description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each server and case")
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = start_servers(stack, folder)
        print("Requests a second, and median microseconds.")
        print(f"| Row bytes | In flight | {' | '.join(servers)} | Of the faster echo |")
        print("|---" * (len(servers) + 3) + "|")
        for width, in_flight in CASES:
            rows = folder / "rows.npy"
            np.save(rows, np.random.default_rng(0).random((64, width), np.float32))
            reports = [load(address, rows, in_flight, args.seconds) for address in servers.values()]
            *echoes, ours = (report["requests_per_second"] for report in reports)
            cells = [
                f"{r['requests_per_second']:,.0f}, {r['latency_us']['p50']:,.0f}" for r in reports
            ]
            print(f"| {4 * width} | {in_flight} | {' | '.join(cells)} | {ours / max(echoes):.0%} |")


if __name__ == "__main__":
    main()
