"""The report's plots, as PNG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.methods import Methods
from rlhf_ray.report.statistics import mean_band

_POINTS = 200


def png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()


def plain(text: object) -> str:
    """Matplotlib would read dollar signs as mathematics."""
    return str(text).replace("$", r"\$")[:110]


def learning_curves(methods: Methods) -> bytes:
    panels = {"greedy": "Greedy return", "training": "Training return, smoothed"}
    everything = [record for records in methods.values() for record in records]
    if any(len(record.series("train/learned_return")[0]) for record in everything):
        panels = panels if any(record.has_env_reward for record in everything) else {}
        panels["train/learned_return"] = "Learned return"
        panels["reward_model/held_out_accuracy"] = "Held-out accuracy"
    rows = len(panels) // 2
    figure = Figure(figsize=(11, 3.6 * rows + 0.25 * len(methods)), layout="constrained")
    last = max(1, *(record.summary["env_steps"] for record in everything))
    for position, (name, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(
            rows, 2, position, title=title, xlabel="env steps", xlim=(0, last)
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for number, (label, records) in enumerate(methods.items()):
            _draw_method(axes, name, records, plain(label) if position == 1 else None, number)
        threshold = everything[0].summary["reward_threshold"]
        if threshold is not None and "/" not in name:
            axes.axhline(threshold, color="0.5", linewidth=0.7, linestyle="--")
    if figure.axes[0].get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", frameon=False)
    return png(figure)


def _draw_method(
    axes: Axes, name: str, records: Sequence[RunResult], label: str | None, row: int
) -> None:
    colour = f"C{row}"
    curves = [record.series(name) if "/" in name else getattr(record, name) for record in records]
    # A finished run keeps its last value. Where an unfinished one will go isn't known.
    ends = [None if record.is_finished else np.nan for record in records]
    ends = [end for end, curve in zip(ends, curves, strict=True) if len(curve[0])]
    curves = [curve for curve in curves if len(curve[0])]
    if not curves:
        return
    grid = np.linspace(min(c[0][0] for c in curves), max(c[0][-1] for c in curves), _POINTS)
    values = [np.interp(grid, x, y, right=end) for (x, y), end in zip(curves, ends, strict=True)]
    mean, low, high = mean_band(np.array(values))
    axes.plot(grid, mean, color=colour, label=label, marker="o" if grid[0] == grid[-1] else "")
    axes.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)
    marks = max((record.series("feedback/intervention")[0] for record in records), key=len)
    heights = np.full(len(marks), 0.025 + 0.035 * row)
    axes.plot(marks, heights, "^", color=colour, markersize=5, transform=axes.get_xaxis_transform())


def objective_against_settings(candidates: Sequence[Mapping[str, Any]], objective: str) -> bytes:
    """One panel for each searched setting. Hollow points were pruned before their last seed."""
    names = list(candidates[0]["settings"])
    columns = min(5, len(names))
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(11, 3.2 * rows), layout="constrained")
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, position, xlabel=plain(name))
        axes.set_ylabel(objective.replace("_", " ") if position % columns == 1 % columns else "")
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        values = [candidate["settings"][name] for candidate in candidates]
        is_number = all(type(value) in (int, float) for value in values)
        if is_number and min(values) > 0 and max(values) > 20 * min(values):
            axes.set_xscale("log")
            axes.tick_params(axis="x", which="minor", labelbottom=False)  # they would overlap
        axes.scatter(
            values if is_number else [plain(value) for value in values],
            [candidate["objective"] for candidate in candidates],
            s=18,
            edgecolors="C0",
            facecolors=["C0" if candidate["is_complete"] else "none" for candidate in candidates],
        )
    return png(figure)
