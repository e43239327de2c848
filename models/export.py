"""Writes the reference models as a model repository: python -m models.export FOLDER"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .catalog import KINDS, MODELS, SIZES
from .repository import export_repository


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m models.export", description=__doc__)
    parser.add_argument("repository", type=Path, help="the folder to write the models into")
    parser.add_argument("--size", choices=SIZES, default="small", help="default: small")
    parser.add_argument(
        "--kind", choices=KINDS, help="default: both, the stock ones named NAME_stock"
    )
    parser.add_argument(
        "--model", choices=list(MODELS), action="append", help="repeatable; default: all five"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the weights and sample inputs")
    parser.add_argument(
        "--max-queue-delay-us",
        type=int,
        default=0,
        help="how long a request may wait for others to share its batch; default: 0",
    )
    parser.add_argument(
        "--inputs", type=Path, metavar="FOLDER", help="also write a sample input, NAME.npy, here"
    )
    arguments = parser.parse_args(argv)
    if arguments.max_queue_delay_us < 0:
        parser.error("--max-queue-delay-us must not be negative")
    return arguments


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parse_arguments(argv)
    names = arguments.model or list(MODELS)
    try:
        folders = export_repository(
            arguments.repository,
            arguments.size,
            names=names,
            kinds=[arguments.kind] if arguments.kind else KINDS,
            seed=arguments.seed,
            max_queue_delay_us=arguments.max_queue_delay_us,
        )
        if arguments.inputs:
            arguments.inputs.mkdir(parents=True, exist_ok=True)
            for name in names:
                sample = MODELS[name].sample_input(arguments.size, seed=arguments.seed)
                np.save(arguments.inputs / f"{name}.npy", sample.numpy())
    except OSError as error:
        sys.exit(f"models.export: {error}")
    print(f"wrote {len(folders)} {arguments.size} models to {arguments.repository}")


if __name__ == "__main__":
    main()
