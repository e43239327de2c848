"""Random programs give PyTorch's answers to a series of requests.

FUSESERVE_TEST_PROGRAMS=5000 runs that many; `pytest -n` spreads them over the cores.
"""

import os

import pytest
import torch
from loading.programs import Program

from bench.executor import Executor

GROUP = 20
COUNT = int(os.environ.get("FUSESERVE_TEST_PROGRAMS", 240))
# The GPU's runs repeat a size often enough for a CUDA graph to be replayed.
ROWS = [1, 4, 2, 4, 4, 4, 3, 4]


def on_host(tensors, device):
    """Copies. It waits only once, which is slow on a GPU that processes share."""
    copies = [x.to("cpu", copy=True, non_blocking=True) for x in tensors]
    if device == "cuda":
        torch.cuda.synchronize()
    return copies


def check(program, folder, device):
    reference = program.build(folder)
    path, example = folder / "model.pt", program.request(3)
    if program.is_scripted:
        torch.jit.script(reference).save(path)
        reference.to(device)
    else:
        # A trace keeps one side of each branch, so only its own file says what it means.
        inputs = [x.to(device, copy=True) for x in example]
        torch.jit.trace(reference.to(device), inputs, check_trace=False).save(path)
        reference = torch.jit.load(path)
    # One in five has no config, and so nothing tells its passes the rank.
    signature = dict(zip("xyn", example, strict=True)) if program.seed % 5 else None
    executor = Executor(path, signature, device=device, open_dims=[0])

    for rows in ROWS:
        sent = program.request(rows)
        request = [x.to(device, copy=True, non_blocking=True) for x in sent]
        with torch.jit.optimized_execution(False):
            expected = on_host(reference(*(x.clone() for x in request)), device)
        *actual, x, y, n = on_host([*executor(*request), *request], device)
        scale = max(one.abs().max().item() for one in expected)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5 * (1 + scale))
        torch.testing.assert_close((x, y, n), sent, rtol=0, atol=0)
    # The check at load would hide a wrong pass by leaving it out.
    assert "left out" not in executor.outcome and "another result" not in executor.outcome
    assert executor.outcome.startswith("optimised") or signature is None, executor.outcome


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("device", "first"),
    [
        *(("cpu", first) for first in range(0, COUNT, GROUP)),
        *(
            pytest.param("cuda", first, marks=pytest.mark.gpu)
            for first in range(
                0, COUNT if "FUSESERVE_TEST_PROGRAMS" in os.environ else GROUP, GROUP
            )
        ),
    ],
)
def test_random_programs(tmp_path, monkeypatch, device, first):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    failures = []
    for seed in range(first, first + GROUP):
        program = Program(seed)
        try:
            check(program, tmp_path, device)
        except Exception as error:
            body = program.source.partition("def forward")[2]
            failures.append(f"seed {seed}: {type(error).__name__}: {error}\n{body}")
    assert not failures, "\n".join(failures)
