"""Times our ops beside eager PyTorch, torch.compile, TF32 and the hardware's floor, on one GPU.

With no group named, runs the five reference models at full size.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import torch

from models import load_ops

from .cases import GROUPS
from .run import Ceilings, Result, run_case

CONTENDERS = ("ours", "eager", "compile", "tf32")


def describe(result: Result) -> str:
    ours = result.milliseconds["ours"]
    parts = [
        f"{result.name:32} {'x'.join(map(str, result.shape)):>14}",
        f"{result.milliseconds['eager'] / ours:5.2f}x eager",
        f"{result.floor / ours:4.0%} of floor {result.floor:.4f}",
    ]
    for name in CONTENDERS:
        if name in result.milliseconds:
            error = f"{result.error[name]:.1e}" if name in result.error else "-"
            megabytes = result.peak_bytes[name] / 1e6
            parts.append(f"{name} {result.milliseconds[name]:.4f} {error} {megabytes:.0f}")
    return " | ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ops", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; or all")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--json", type=Path, help="also write the results here, for bench.ops.plot")
    args = parser.parse_args()
    groups = list(GROUPS) if args.groups == ["all"] else args.groups or ["reference"]
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"unknown group {', '.join(sorted(unknown))}")
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")

    load_ops()
    torch.manual_seed(0)
    card, ceilings = torch.cuda.get_device_name(), Ceilings.measure()
    print(f"{card}, torch {torch.__version__}: {ceilings}")
    print("Each contender: milliseconds, relative error against float64, peak MB.")
    results = []
    for group in groups:
        for case in GROUPS[group]():
            results.append(run_case(group, case, ceilings, with_compile=not args.no_compile))
            print(describe(results[-1]), flush=True)
            if args.json:
                args.json.write_text(json.dumps({"card": card, "results": [*map(asdict, results)]}))


if __name__ == "__main__":
    main()
