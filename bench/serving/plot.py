"""Plots latency against throughput from the files that `bench.serving --json` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving.plot", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("image", type=Path)
    args = parser.parse_args()
    panels = [panel for path in args.results for panel in json.loads(path.read_text()).items()]
    figure = Figure(figsize=(5.5 * len(panels), 4.2), layout="constrained")
    colours: dict[str, str] = {}
    for index, (title, curves) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), index)
        for name, reports in curves.items():
            axes.loglog(
                [report["requests_per_second"] for report in reports],
                [report["latency_us"]["p50"] / 1000 for report in reports],
                marker="o",
                color=colours.setdefault(name, f"C{len(colours)}"),
                linestyle="-" if name.startswith("fuseserve") else "--",
                label=name,
            )
        axes.set(title=title, xlabel="Requests a second", ylabel="Median latency, ms")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 3)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3, which="both")
        axes.legend(fontsize="small")
    figure.savefig(args.image, dpi=90)


if __name__ == "__main__":
    main()
