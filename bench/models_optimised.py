"""Times stock model files in the server's executor against libtorch with its defaults.

Both sides load the same traced file. The original is frozen and run by the JIT's default executor.
Inputs and outputs are on the device, as with CUDA shared memory, and each call is waited for.
Run it from the project's root: python -m bench.models_optimised
"""

import argparse
import gc
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import torch

from bench.architectures import ARCHITECTURES
from bench.executor import Executor, take_log
from bench.timing import Call, median_milliseconds
from models import MODELS, load_ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def print_kernels(title: str, call: Call, runs: int = 3) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(runs):
            call()
    kernels = sorted(profile.key_averages(), key=lambda kernel: -kernel.device_time_total)
    print(f"  {title}: {sum(k.device_time_total for k in kernels) / runs:.0f} us in kernels")
    for kernel in kernels[:9]:
        microseconds = kernel.device_time_total / runs
        print(f"  {microseconds:8.0f} us {kernel.count // runs:4} x {kernel.key[:110]}")


def save_traced(module: torch.nn.Module, example: Sequence[torch.Tensor], path: Path) -> None:
    with torch.no_grad():
        torch.jit.trace(module, tuple(example), check_trace=False).save(path)


def allocated_megabytes() -> float:
    """Of tensors, without the scratch space that cuBLAS has for each stream."""
    if DEVICE != "cuda":
        return 0
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    return torch.cuda.memory_allocated() / 2**20


def error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    return float((actual.double() - exact).norm() / exact.norm())


def weight_megabytes(load: Call) -> float:
    before = allocated_megabytes()
    loaded = load()
    megabytes = allocated_megabytes() - before
    del loaded
    return megabytes


def bench_architecture(name: str, path: Path, options: argparse.Namespace) -> None:
    architecture = ARCHITECTURES[name]
    torch.manual_seed(0)
    with torch.device(DEVICE):
        module = architecture.build().eval()
        example = architecture.inputs(2)
    save_traced(module, list(example.values()), path)
    module.double()
    batch_sizes = options.rows or architecture.batch_sizes
    served = Executor(path, example, max(batch_sizes), DEVICE, PRECISION=options.precision)

    for rows in batch_sizes:
        # A fresh one, since the JIT compiles its best code only for the first shapes that it sees.
        frozen = torch.jit.freeze(torch.jit.load(path, DEVICE).eval())
        inputs = [x.to(DEVICE) for x in architecture.inputs(rows).values()]
        wait()

        def original(
            model: torch.jit.ScriptModule = frozen, inputs: list[torch.Tensor] = inputs
        ) -> torch.Tensor:
            with torch.inference_mode():
                output: torch.Tensor = model(*inputs)
            wait()
            return output

        def optimised(inputs: list[torch.Tensor] = inputs) -> torch.Tensor:
            return served(*inputs)[0]

        before, after = median_milliseconds([original, optimised], options.seconds)
        with torch.no_grad():
            exact = module(*(x.double() if x.is_floating_point() else x for x in inputs))
        print(
            f"| {name} | {rows} | {before:.3f} | {after:.3f} | {before / after:.2f}x "
            f"| {error(original(), exact):.1e} | {error(optimised(), exact):.1e} |",
            flush=True,
        )
        if name in options.profile and rows in (min(batch_sizes), max(batch_sizes)):
            print_kernels("original", original)
            print_kernels("optimised", optimised)

    if name in options.memory:
        plain = weight_megabytes(lambda: torch.jit.freeze(torch.jit.load(path, DEVICE).eval()))
        ours = weight_megabytes(lambda: Executor(path, example, 2, DEVICE, CUDA_GRAPHS=False))
        print(f"  memory after load: original {plain:.0f} MB, optimised {ours:.0f} MB")


def bench_reference(name: str, path: Path, options: argparse.Namespace) -> None:
    """The stock file against the explicitly fused one, both in the server's executor."""
    model = MODELS[name]
    size: Literal["small", "full"] = "full" if DEVICE == "cuda" else "small"
    x = model.sample_input(size, device=DEVICE)
    executors = []
    for kind in ("stock", "fused"):
        torch.manual_seed(0)
        with torch.device(DEVICE):
            module = model.module_class(kind)(**model.sizes[size].arguments).eval()
        save_traced(module, [x[:2]], path)
        executors.append(Executor(path, {"x": x}, len(x), DEVICE))
    wait()
    stock, fused = executors
    times = median_milliseconds([lambda: stock(x), lambda: fused(x)], options.seconds)
    print(f"| {name} | {times[0]:.3f} | {times[1]:.3f} | {times[0] / times[1]:.3f} |", flush=True)


def main() -> None:
    names = [*ARCHITECTURES, *MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=names, help="default: all of them")
    parser.add_argument("--rows", type=int, action="append", help="default: the model's own")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each side of each case")
    parser.add_argument("--profile", action="append", default=[], help="list its time by kernel")
    parser.add_argument("--memory", action="append", default=[], help="show its memory after load")
    parser.add_argument("--log", action="store_true", help="print the executor's log")
    options = parser.parse_args()
    chosen = options.model or names

    warnings.simplefilter("ignore")
    load_ops()
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU", torch.__version__)
    tables = [
        (
            ARCHITECTURES.keys(),
            bench_architecture,
            "| Model | Rows | Original, ms | Optimised, ms | Speed-up | Error | Error, optimised |",
        ),
        (MODELS.keys(), bench_reference, "| Model | Stock file, ms | Fused file, ms | Ratio |"),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for members, bench, header in tables:
            if members & set(chosen):
                print(f"\n{header}\n{'|---' * (header.count('|') - 1)}|")
            for name in (name for name in chosen if name in members):
                bench(name, Path(folder) / "model.pt", options)
                for line in take_log() if options.log else ():
                    print(f"  {line}")


if __name__ == "__main__":
    main()
