"""Importing this loads the ops library that the wheel carries."""

from pathlib import Path

import torch


def _load() -> None:
    folder = Path(__file__).parent / "lib"
    built_with = (folder / "torch_version.txt").read_text().strip()
    # libtorch has no stable ABI. A mismatch would show as a missing symbol, or as a crash.
    if torch.__version__.split("+")[0] != built_with.split("+")[0]:
        raise ImportError(
            f"fuseserve was built with torch {built_with}, but this is torch {torch.__version__}. "
            f"Install torch=={built_with}, or build fuseserve again in this environment with "
            "'pip install --no-build-isolation --no-deps --force-reinstall --no-cache-dir SOURCE'."
        )
    try:
        torch.ops.load_library(str(folder / "libfuseserve_ops.so"))
    except OSError as error:
        raise ImportError(
            f"fuseserve's ops do not load with torch {torch.__version__} (CUDA "
            f"{torch.version.cuda}); it must be the same build of torch as theirs: "
            f"{error.__cause__ or error}"
        ) from error


_load()
