"""A model that costs next to nothing, and returns positive rows as they are."""

from pathlib import Path

import numpy as np
import torch

from models.repository import write_model

CONFIG = """
backend: "pytorch"
max_batch_size: 64
input { name: "x" data_type: TYPE_FP32 dims: -1 }
output { name: "y" data_type: TYPE_FP32 dims: -1 }
dynamic_batching {}
"""


def write_relu(folder: Path, device: str) -> None:
    group = f"instance_group {{ kind: {'KIND_GPU' if device == 'cuda' else 'KIND_CPU'} }}"
    write_model(folder, torch.jit.script(torch.nn.ReLU()), CONFIG + group)


def row_options(folder: Path, width: int) -> list[str]:
    """The client's options to send rows of that width, and to expect them back."""
    rows = folder / "rows.npy"
    np.save(rows, np.random.default_rng(0).random((64, width), np.float32))
    return [f"--input={rows}", f"--expect={rows}"]
