"""The five fused models, served through fuseserve-client, match float64.

The full size needs a GPU, about 20 GB of disk and 13 GB of /dev/shm. The small size runs the same
code on whatever device there is.
"""

import copy
import math
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from client.harness import Cli
from support.server import Server

from models import MODELS, export_repository

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHUNK_BYTES = 256 << 20
QUEUE_DELAY_US = {"small": 200_000, "full": 30_000}


# The wider scope makes pytest finish one size before it starts the other.
@pytest.fixture(scope="session", params=["small", pytest.param("full", marks=pytest.mark.gpu)])
def size(request):
    return request.param


@pytest.fixture(scope="module")
def server(size):
    # Not tmp_path, which keeps its files after the run.
    with tempfile.TemporaryDirectory() as repository:
        # The delay lets requests that are in flight together meet in one batch.
        export_repository(
            Path(repository), size, kinds=["fused"], max_queue_delay_us=QUEUE_DELAY_US[size]
        )
        with Server(repository, "--allow-client-shm") as running:
            yield running


class Case:
    """One model's input as x.npy, and the means to judge an answer."""

    def __init__(self, name, size, server, folder):
        self.name = name
        self.shape = MODELS[name].sizes[size]
        self.cli = Cli(server.grpc_url, folder)
        self.server = server
        self.eager = MODELS[name].build("stock", size).to(DEVICE)
        self.x = MODELS[name].sample_input(size, device=DEVICE)
        self.chunk_rows = max(CHUNK_BYTES // self.x[0].nbytes, 1)
        with open(folder / "x.npy", "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": self.shape.input_shape}
            np.lib.format.write_array_header_1_0(file, header)
            for chunk in self.x.split(self.chunk_rows):
                file.write(chunk.cpu().numpy())

    def serve(self, *options):
        """Infers to y.npy, and returns how many requests, batches and rows the server counted."""
        before = self._counts()
        start = time.monotonic()
        self.cli.run("infer", self.name, "-i", "x.npy", "-o", "y.npy", *options)
        seconds = time.monotonic() - start
        requests, batches, rows = (self._counts() - before).tolist()
        print(f"\n{self.name}: {requests} requests in {batches} batches, {seconds:.1f} s")
        return requests, batches, rows

    @torch.no_grad()
    def assert_matches_float64(self):
        path = self.cli.folder / "y.npy"
        served = np.load(path, mmap_mode="c")
        assert served.dtype == np.float32
        assert served.shape == (self.shape.rows, self.shape.output_width)
        exact = copy.deepcopy(self.eager).double()
        norm = our_error = eager_error = 0.0
        for first in range(0, self.shape.rows, self.chunk_rows):
            rows = slice(first, first + self.chunk_rows)
            expected = exact(self.x[rows].double())
            norm += expected.square().sum().item()
            our_error += (
                (torch.from_numpy(served[rows]).to(DEVICE) - expected).square().sum().item()
            )
            eager_error += (self.eager(self.x[rows]) - expected).square().sum().item()
        path.unlink()
        ours, eager = math.sqrt(our_error / norm), math.sqrt(eager_error / norm)
        print(f"{self.name}: relative error {ours:.2e}; eager float32 has {eager:.2e}")
        assert ours <= max(eager, 5e-7)

    def _counts(self):
        (statistics,) = self.server.grpc_client().get_inference_statistics(self.name).model_stats
        requests = statistics.inference_stats.success.count
        return np.array([requests, statistics.execution_count, statistics.inference_count])


@pytest.fixture(scope="module", params=MODELS)
def case(request, size, server):
    with tempfile.TemporaryDirectory() as folder:
        yield Case(request.param, size, server, Path(folder))
    torch.cuda.empty_cache()


def test_split_requests_are_merged_and_match_float64(case):
    rows_per_request = case.shape.rows // 16
    requests, batches, rows = case.serve(
        f"--rows-per-request={rows_per_request}", "--concurrency=16"
    )
    assert rows == case.shape.rows
    assert batches < requests
    case.assert_matches_float64()


def test_the_whole_input_goes_as_one_request_through_shared_memory(case):
    needed = 4 * case.shape.rows * (case.shape.input_width + case.shape.output_width) + (1 << 20)
    free = shutil.disk_usage("/dev/shm").free
    if free < needed:
        pytest.skip(f"needs {needed} bytes in /dev/shm, which has {free}")
    assert case.serve("--shared-memory") == (1, 1, case.shape.rows)
    case.assert_matches_float64()
