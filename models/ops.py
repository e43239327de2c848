"""Finds and loads the shared library that registers `torch.ops.fuseserve`."""

import os
from pathlib import Path

import torch


def ops_library_path() -> Path:
    """Where the build puts the library: under $FUSESERVE_BUILD_DIR, or the checkout's build/."""
    build_dir = os.environ.get("FUSESERVE_BUILD_DIR") or Path(__file__).parents[1] / "build"
    return Path(build_dir) / "lib" / "libfuseserve_ops.so"


def load_ops() -> None:
    """Makes `torch.ops.fuseserve` usable. Does nothing when it already is."""
    if hasattr(torch.ops.fuseserve, "softplus"):
        return
    path = ops_library_path()
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} does not exist; run scripts/build, or set FUSESERVE_BUILD_DIR to the "
            "build folder"
        )
    torch.ops.load_library(str(path))
