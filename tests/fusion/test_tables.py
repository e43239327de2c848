"""A position table that is resized to suit the image."""

import math

import pytest
import torch
import torch.nn.functional as F
from fusion.patterns import made
from torch import nn


class Positions(nn.Module):
    def __init__(self, align_corners=False, corner=1.0):
        super().__init__()
        self.table = nn.Parameter(torch.randn(1, 6, 7, 40))
        self.table.data[0, 0, 0, 3] = corner
        self.align_corners = align_corners

    def forward(self, x):
        table = F.interpolate(
            self.table.permute(0, 3, 1, 2),
            size=[x.size(1), x.size(2)],
            mode="bicubic",
            align_corners=self.align_corners,
        )
        # The view needs the layout that ATen gives.
        return x.flatten(1) + table.permute(0, 2, 3, 1).view(1, -1)


@pytest.mark.parametrize("how", ["script", "trace"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_it_gives_the_same_table_at_every_size(optimise, device, how, align_corners):
    module = Positions(align_corners)
    x = torch.randn(2, 4, 5, 40)
    executor = optimise(module, x, how=how, device=device, open_dims=(1, 2))
    assert "_resize_table" in made(executor)
    for size in ((6, 7), (6, 3), (1, 1), (1, 7), (20, 33)):
        x = torch.randn(2, *size, 40)
        torch.testing.assert_close(executor(x), [module(x)], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("corner", [math.inf, math.nan, 3e38])
def test_a_table_that_could_overflow_is_left_alone(optimise, corner):
    executor = optimise(Positions(corner=corner), torch.randn(2, 4, 5, 40))
    assert "_resize_table" not in made(executor)
