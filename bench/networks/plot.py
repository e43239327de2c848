"""Draws the results that `python -m bench.networks --json` saves.

Run it from the project's root: python -m bench.networks.plot RESULTS.json PICTURE.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    results = json.loads(options.results.read_text())

    peers = dict.fromkeys(row["peer"] for row in results["rows"])
    figure = Figure(figsize=(6.5 * len(peers), 4.2), layout="constrained")
    for axes, peer in zip(figure.subplots(1, len(peers), squeeze=False)[0], peers, strict=True):
        rows = [row for row in results["rows"] if row["peer"] == peer]
        labels = [
            f"{row['network']}, batch {row['batch']}\n{row['precision']} against "
            f"{row['peer_precision']}"
            for row in rows
        ]
        bars = axes.barh(labels, [row["peer_ms"] / row["ms"] for row in rows], color="#2b6cb0")
        axes.bar_label(bars, fmt="%.2fx", padding=3, bbox={"color": "white", "pad": 0})
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.tick_params(axis="y", labelsize=8)
        axes.set_xlabel(f"Speed of fuseserve over {peer}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(results["device"])
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
