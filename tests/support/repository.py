"""Writes model repositories."""

from pathlib import Path

import torch


def tensor(kind, name, dtype="FP32", dims=(-1,), extra=""):
    """One `input` or `output` block of a config."""
    return f'{kind} {{ name: "{name}" data_type: TYPE_{dtype} dims: {list(dims)} {extra} }}\n'


def simple_config(dims=(4,), max_batch_size=8, extra="", dtype="FP32"):
    """The config of a model from `x` to `y`, both of one shape and type."""
    return (
        f'backend: "pytorch"\nmax_batch_size: {max_batch_size}\n'
        + tensor("input", "x", dtype, dims)
        + tensor("output", "y", dtype, dims)
        + extra
    )


def add_model(repository, name, module, config=None, version=1):
    """Saves `module`, scripting it if need be, and returns the model's folder."""
    folder = Path(repository) / name
    (folder / str(version)).mkdir(parents=True, exist_ok=True)
    scripted = module if isinstance(module, torch.jit.ScriptModule) else torch.jit.script(module)
    scripted.save(str(folder / str(version) / "model.pt"))
    if config is not None:
        (folder / "config.pbtxt").write_text(config)
    return folder
