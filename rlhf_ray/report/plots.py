"""The report's plots. Each is small enough for a phone, and takes the page's colours."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.methods import Methods
from rlhf_ray.report.statistics import mean_band

_POINTS = 200
_ACCURACY = "reward_model/held_out_accuracy"
_MARK_ROWS = 10  # as many as there are colours
_TITLES = {
    "greedy": "Greedy return",
    "training": "Training return, smoothed",
    "train/learned_return": "Learned return",
    _ACCURACY: "Held-out accuracy",
}
_PANEL_INCHES = (3.8, 2.7)
_INK = "#010203"  # stands for the colour of the page's text
_IN_PAGE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rlhf-ray",
    "axes.facecolor": "none",
} | dict.fromkeys(
    ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK
)


def png(figure: Figure, dpi: int = 100) -> bytes:
    image = io.BytesIO()
    _unframed(figure).savefig(image, format="png", dpi=dpi)
    return image.getvalue()


def _svg(axes: Axes) -> str:
    figure: Any = axes.figure
    image, no_metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    _unframed(figure).savefig(image, format="svg", transparent=True, metadata=no_metadata)
    svg = "<svg" + image.getvalue().partition("<svg")[2]
    return svg.replace(_INK, "currentColor").replace('<g id="asked"', '<g class="asked"')


def _unframed(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _panel() -> Axes:
    return Figure(figsize=_PANEL_INCHES, layout="constrained").add_subplot()


def colour_of(method: int) -> str:
    return to_hex(f"C{method}")


def plain(text: object) -> str:
    """Matplotlib would read dollar signs as mathematics."""
    return str(text).replace("$", r"\$")[:110]


@matplotlib.rc_context(_IN_PAGE)
def learning_curves(methods: Methods) -> list[str]:
    """An SVG for each measure that some run has."""
    everything = [record for records in methods.values() for record in records]
    return [
        _svg(draw_curves(_panel(), name, methods))
        for name in curve_names(methods)
        if any(len(_curve(record, name)[0]) for record in everything)
    ]


def _curve(record: RunResult, name: str) -> tuple[np.ndarray, np.ndarray]:
    return record.series(name) if "/" in name else getattr(record, name)


def shared_threshold(records: Sequence[RunResult]) -> float | None:
    thresholds = {r.summary["reward_threshold"] if r.has_env_reward else None for r in records}
    return thresholds.pop() if len(thresholds) == 1 else None


def curve_names(methods: Methods) -> list[str]:
    everything = [record for records in methods.values() for record in records]
    if not any(len(record.series("train/learned_return")[0]) for record in everything):
        return [*_TITLES][:2]
    return [*_TITLES][0 if any(record.has_env_reward for record in everything) else 2 :]


def draw_curves(axes: Axes, name: str, methods: Methods) -> Axes:
    everything = [record for records in methods.values() for record in records]
    last = max(1, *(record.summary["env_steps"] for record in everything))
    axes.set(title=_TITLES[name], xlabel="env steps", xlim=(0, last))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for number, (label, records) in enumerate(methods.items()):
        _draw_method(axes, name, records, plain(label), number)
    threshold = shared_threshold(everything)
    if threshold is not None and "/" not in name:
        axes.axhline(threshold, color="0.5", linewidth=0.7, linestyle="--")
    if name == _ACCURACY:
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _draw_method(
    axes: Axes, name: str, records: Sequence[RunResult], label: str | None, row: int
) -> None:
    colour = colour_of(row)
    curves = [_curve(record, name) for record in records]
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
    marks = max((record.asked_at for record in records), key=len)
    heights = np.full(len(marks), 0.025 + 0.035 * (row % _MARK_ROWS))
    whole_at_the_edges: Any = {"clip_on": False, "in_layout": False}
    axes.plot(
        marks,
        heights,
        "^",
        color=colour,
        markersize=5,
        transform=axes.get_xaxis_transform(),
        gid="asked",
        **whole_at_the_edges,
    )


@matplotlib.rc_context(_IN_PAGE)
def objective_against_settings(
    candidates: Sequence[Mapping[str, Any]], objective: str
) -> list[str]:
    """An SVG for each searched setting. Hollow points were pruned before their last seed."""
    panels = []
    for name in candidates[0]["settings"]:
        (axes := _panel()).set(xlabel=plain(name), ylabel=objective.replace("_", " "))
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
        panels.append(_svg(axes))
    return panels
