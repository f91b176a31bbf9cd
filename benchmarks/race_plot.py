"""Draws accuracy against minutes from the results of `race.py`: a point for each run, and a line through the means."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from race import read_results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    races = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in read_results(args.workdir):
        # VOC has its own protocol. Elsewhere AP50 saturates, and COCO's AP tells detectors apart.
        name, key = ("VOC07 mAP", "voc07_map") if row["data"].startswith("VOC") else ("COCO AP", "coco_ap")
        races[row["data"], name][row["detector"]][row["budget"]].append((row["minutes"], row[key]))
    figure, colours = Figure((4.5 * len(races), 3.2), layout="constrained"), defaultdict(lambda: f"C{len(colours)}")
    for axes, ((data, name), detectors) in zip(
        figure.subplots(1, len(races), squeeze=False)[0], races.items(), strict=True
    ):
        for detector, budgets in detectors.items():
            runs = [np.array(budgets[budget]) for budget in sorted(budgets)]
            axes.scatter(*np.concatenate(runs).T, s=10, color=colours[detector], alpha=0.5)
            means = np.array([points.mean(axis=0) for points in runs])
            axes.plot(*means.T, marker="o", color=colours[detector], label=detector)
        axes.set(title=data, xlabel="Minutes of training", ylabel=name, xscale="log")
        ticks = sorted({budget for budgets in detectors.values() for budget in budgets})
        axes.set_xticks(ticks, [f"{budget:g}" for budget in ticks])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left")
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
