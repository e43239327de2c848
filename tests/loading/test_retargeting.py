"""A move between the CPU and a GPU gives a copy, also once the model runs on one device."""

import pytest
import torch
from torch import nn


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    return request.param


def answers(executor, x):
    return [[y.tolist() for y in executor(x)] for _ in range(4)]


def test_a_write_after_a_move_to_the_gpu_leaves_the_source_alone(load, where):
    def forward(self, x):
        source = torch.ones(2, device="cpu") * 2
        source.to("cuda").add_(1)
        source[:].type_as(x).add_(1)
        return x + source.to("cuda")

    x = torch.zeros(2)
    assert answers(load(forward, {"x": x}, device=where), x) == [[[2, 2]]] * 4


def test_a_write_before_a_move_back_is_not_seen_on_the_gpu(load, where):
    def forward(self, x):
        y = x + torch.ones(2, device="cuda")
        host = y.to("cpu")
        y.add_(1)
        host.to("cpu").mul_(5)
        return y, host

    x = torch.zeros(2)
    assert answers(load(forward, {"x": x}, device=where), x) == [[[2, 2], [5, 5]]] * 4


def test_a_move_that_stays_on_its_device_is_still_no_copy(load, where):
    def forward(self, x):
        y = x + 1
        y.to("cpu").add_(1)
        return y

    x = torch.zeros(2)
    assert answers(load(forward, {"x": x}, device=where), x) == [[[2, 2]]] * 4


class Accumulates(nn.Module):
    def forward(self, x):
        return torch.tensor([1.0, 2.0]).to(x.device).add_(x)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_traced_literal_keeps_nothing_of_earlier_requests(load, where):
    x = torch.ones(2)
    traced = torch.jit.trace(Accumulates(), torch.zeros(2, device=where), check_trace=False)
    # What a trace on a GPU says.
    moves = traced.graph.findAllNodes("aten::to")
    moves[-1].namedInput("device").node().s_("value", "cuda:0")
    executor = load(traced, {"x": x}, device=where)
    assert answers(executor, x) == [[[2, 3]]] * 4
