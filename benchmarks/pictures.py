"""Learning curves for the docs."""

from matplotlib.figure import Figure

from benchmarks.harness import ROOT
from rlhf_ray.report import plots
from rlhf_ray.report.methods import Methods


def save_learning_curves(methods: Methods, name: str) -> None:
    names = plots.curve_names(methods)
    rows = len(names) // 2
    figure = Figure(figsize=(11, 3.6 * rows + 0.25 * len(methods)), layout="constrained")
    for position, measure in enumerate(names, 1):
        plots.draw_curves(figure.add_subplot(rows, 2, position), measure, methods)
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", frameon=False)
    (ROOT / f"docs/images/{name}.png").write_bytes(plots.png(figure))
