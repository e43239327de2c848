"""Draws the results of `python -m bench.ops all --json FILE`: each op against its peers."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Row = dict[str, Any]

COLUMNS = 4
AXIS = {"serving": "rows", "layers": "rows", "widths": "width, at 1 GB", "others": "elements"}
STYLES = {
    "eager": ("eager", "#7f7f7f", "-"),
    "compile": ("torch.compile", "#1f77b4", "-"),
    "tf32": ("eager TF32 (less accurate)", "#2ca02c", ":"),
    "ours": ("fuseserve", "#d62728", "-"),
}


def curves(results: list[Row]) -> dict[tuple[str, str], list[Row]]:
    """Results by group and name. The full sizes end the curves of the serving sizes."""
    found = defaultdict(list)
    for row in results:
        group = "serving" if row["group"] == "reference" else row["group"]
        if group in AXIS:
            found[group, row["name"]].append(row)
    return {key: sorted(rows, key=lambda row: row["size"]) for key, rows in found.items()}


def draw(axes: Axes, group: str, name: str, rows: list[Row]) -> None:
    sizes = [row["size"] for row in rows]
    for key, (label, colour, line) in STYLES.items():
        if key in rows[0]["milliseconds"]:
            times = [row["milliseconds"][key] for row in rows]
            axes.plot(sizes, times, line, marker=".", color=colour, label=label)
    axes.plot(sizes, [row["floor"] for row in rows], "--", color="black", lw=1, label="floor")
    axes.set(title=name, xscale="log", xlabel=AXIS[group], ylabel="ms")
    if group == "widths":
        axes.set_ylim(bottom=0)
    else:
        axes.set_yscale("log")
    axes.grid(alpha=0.3)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ops.plot", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    report = json.loads(args.results.read_text())
    panels = curves(report["results"])
    lines = -(-len(panels) // COLUMNS)
    figure = Figure(figsize=(3.6 * COLUMNS, 2.8 * lines), layout="constrained")
    legend: dict[str, Artist] = {}
    for index, ((group, name), rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, COLUMNS, index)
        draw(axes, group, name, rows)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    figure.suptitle(f"Time of one call on an {report['card']}; lower is better")
    figure.legend([*legend.values()], [*legend], loc="outside lower center", ncols=len(legend))
    figure.savefig(args.picture, dpi=90)


if __name__ == "__main__":
    main()
