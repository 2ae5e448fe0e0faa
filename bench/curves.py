"""Plots error against training size and time: python bench/curves.py RESULTS.json

The results come from pytest bench/test_default_speed.py --benchmark-json=RESULTS.json.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

STYLES = {
    "ivnet": {"label": "ivnet", "color": "#c8442b", "marker": "o", "linewidth": 2.5, "zorder": 3},
    "cnn": {"label": "tuned CNN", "color": "#28608f", "marker": "s"},
    "early-cnn": {"label": "the same, stopped early", "color": "#28608f", "marker": "x", "ls": ":"},
    "small-cnn": {"label": "small CNN", "color": "#8a8f96", "marker": "^"},
}


def main(results):
    runs = [
        run
        for run in json.loads(Path(results).read_text())["benchmarks"]
        if run["group"].startswith("fit: MNIST")
    ]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    by_size, by_time = figure.subplots(1, 2, sharey=True)
    for contender, style in STYLES.items():
        sizes, times, errors = zip(
            *sorted(
                (int(run["group"].split()[-1]), run["stats"]["median"], run["extra_info"]["error"])
                for run in runs
                if run["params"]["contender"] == contender
            ),
            strict=True,
        )
        by_size.loglog(sizes, errors, **style)
        by_time.loglog(times, errors, **style)
    by_size.set(
        xlabel="MNIST training images", ylabel="test error, %", xticks=[300, 1000, 5000, 60000]
    )
    by_time.set(xlabel="training time on two cores, s", xticks=[1, 3, 10, 30, 100])
    for axes in (by_size, by_time):
        axes.set_yticks([0.3, 0.5, 1, 2, 3])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    by_size.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/images/against-cnns.png", dpi=110)


if __name__ == "__main__":
    main(sys.argv[1])
