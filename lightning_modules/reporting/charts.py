"""Charts at the width of a paper's column. Draw and save them under `STYLE`."""

import math
from collections.abc import Iterable, Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, MaxNLocator
from torch import Tensor

from ganprior.errors import printable
from ganprior.theory import Diagnosis
from lightning_modules.evaluation.entries import Entry
from lightning_modules.evaluation.experiment import PROJECTION
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.sweep import Sweep
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting.labels import heading, label
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.statistics import estimate, remaining_fall, seconds

# In inches. The width is CVPR's and ICML's column, and fits IEEE's.
COLUMN, PLOT_HEIGHT, LINE = 3.25, 2.0, 0.14
# The letters that fit across a column, and beside a plot or a picture, where they leave it 60%.
LETTERS, LETTERS_BESIDE = 62, 22
STYLE: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # Like Times, and shipped with matplotlib.
    "font.size": 8,
    "text.parse_math": False,  # A label may hold a $.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "ganprior",
    "savefig.bbox": "standard",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "errorbar.capsize": 1.5,
}
# So that lines differ in grey print too.
SHAPES = "osv^DPX<>ph"
RULES: dict[str, dict] = {
    "best-mean": {"marker": "*", "markersize": 8},
    "mean-of-best": {"marker": "d", "fillstyle": "none", "markersize": 5},
}
# Label → the style of its line.
Legend = dict[str, dict[str, Any]]


def scores_chart(results: Results, tasks: Sequence[Task]) -> Figure:
    """A panel for each metric: the solvers down, and a mark for each task's prior."""
    solved = [[entry for entry in results.leaderboards[task] if entry.scores] for task in tasks]
    names = {e.solver: fill(label(results, e), LETTERS_BESIDE) for each in solved for e in each}
    solvers = [solver for solver in results.columns if solver in names]
    across = 2 if len(results.metrics) % 2 == 0 and max(map(len, names.values())) < 20 else 1
    down = len(results.metrics) // across
    row = max(0.1 + 0.05 * len(tasks), LINE * _most_lines(names.values()))
    figure = Figure((COLUMN, down * (0.5 + len(solvers) * row)))
    panels = figure.subplots(down, across, sharey=True, squeeze=False).flat
    legend: Legend = {}
    for axes, (name, metric) in zip(panels, results.metrics.items(), strict=True):
        for number, (task, entries) in enumerate(zip(tasks, solved, strict=True)):
            offset = 0.6 * (number - (len(tasks) - 1) / 2) / len(tasks)
            heights = [solvers.index(entry.solver) + offset for entry in entries]
            means, halves = _estimates(entries, name)
            style = legend[printable(task.prior)] = _numbered(number) | {"linestyle": ""}
            axes.errorbar(means, heights, xerr=halves, **style)
        axes.set(xlabel=heading(metric), ylim=(len(solvers) - 0.5, -0.5))
        axes.set_yticks(range(len(solvers)), [names[solver] for solver in solvers])
        axes.locator_params(axis="x", nbins=4)
    return _finished(figure, legend if tasks[0].names_prior else {})


def chart_over_m(results: Results, tasks: Sequence[Task], metric: str) -> Figure:
    figure, axes = _blank("Measurements, m", heading(results.metrics[metric]))
    solved = [entry for task in tasks for entry in results.leaderboards[task] if entry.scores]
    legend: Legend = {}
    for solver in results.columns:
        if entries := [entry for entry in solved if entry.solver == solver]:
            style = legend[label(results, entries[0])] = _style(results, solver)
            axes.errorbar([e.task.m or 0 for e in entries], *_estimates(entries, metric), **style)
    counts = [task.m or 0 for task in tasks]
    axes.set_xticks(counts, map(str, counts), rotation=45 * (len(counts) > 6))
    return _finished(figure, legend)


def time_chart(results: Results, entries: Sequence[Entry], metric: str) -> Figure:
    figure, axes = _blank("Time for an image (ms)", heading(results.metrics[metric]))
    legend: Legend = {}
    times = [1000 * seconds(entry) for entry in entries]
    for entry, time in zip(entries, times, strict=True):
        style = legend[label(results, entry)] = _style(results, entry.solver)
        style.update(linestyle="", markersize=5)
        axes.errorbar([time], *_estimates([entry], metric), **style)
    return _finished(figure, legend)


def perception_chart(results: Results, entries: Sequence[Entry], metric: str) -> Figure:
    """Distortion against a perceptual metric (Blau and Michaeli 2018). Lower right is better."""
    figure, axes = _blank(heading(results.metrics["psnr"]), heading(results.metrics[metric]))
    axes.set_xscale("linear")
    legend: Legend = {}
    for entry in entries:
        style = legend[label(results, entry)] = _style(results, entry.solver)
        style.update(linestyle="", markersize=5)
        axes.plot(*(estimate(entry, name)[0] for name in ("psnr", metric)), **style)
    return _finished(figure, legend)


def sweep_chart(results: Results, sweeps: Sequence[Sweep]) -> Figure:
    """Sweeps of one option. The height is what `best-mean` maximises, so its star is the peak."""
    figure, axes = _blank(option_name(sweeps[0]), "Pooled PSNR (dB)")
    if any(trial.value <= 0 for sweep in sweeps for trial in sweep.grid):
        axes.set_xscale("linear")
    names = {e.solver: label(results, e) for e in results.leaderboards[sweeps[0].task]}
    legend: Legend = {}
    for sweep in sweeps:
        style = legend[names[sweep.solver]] = _style(results, sweep.solver) | {"markersize": 2}
        points = sorted((trial.value, trial.pooled_psnr) for trial in sweep.grid)
        axes.plot(*zip(*points, strict=True), **style)
        for rule, trial in sweep.chosen.items():
            axes.plot(trial.value, trial.pooled_psnr, color=style["color"], **RULES[rule])
    legend |= {rule: {"color": "black", "linestyle": "", **each} for rule, each in RULES.items()}
    return _finished(figure, legend)


def option_name(sweep: Sweep) -> str:
    return "λ" if sweep.option == "lam" else sweep.option


def convergence_chart(results: Results, entries: Sequence[Entry]) -> Figure:
    figure, axes = _blank("Step", "Remaining fall of the objective")
    axes.set_yscale("log")
    legend: Legend = {}
    for entry in entries:
        steps, (low, median, high) = remaining_fall(entry)
        style = legend[label(results, entry)] = _style(results, entry.solver)
        axes.plot(steps, median, markevery=[-1], **style)
        low = np.maximum(low, median.min())
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.12, linewidth=0)
    return _finished(figure, legend)


def descent_chart(diagnosis: Diagnosis) -> Figure:
    figure, axes = _blank("Iteration of pgd", "Loss, over its first value")
    axes.set(xscale="linear", yscale="log")
    bound = "predicted" if diagnosis.rate < 1 else "no bound"
    legend: Legend = {"measured": _numbered(0), bound: {"color": "black", "linestyle": "--"}}
    for losses, style in zip((diagnosis.losses, diagnosis.predicted), legend.values(), strict=True):
        axes.plot(losses, **style)
    return _finished(figure, legend)


def _margin_for(texts: Iterable[str]) -> float:
    """The inches that these need beside a picture."""
    lines = (line for text in texts for line in fill(text, LETTERS_BESIDE).splitlines())
    widths = (
        text_to_path.get_text_width_height_descent(s, FontProperties(size=7), False) for s in lines
    )
    return max((width for width, *_ in widths), default=0) / 72 + 0.1


def picture_chart(
    rows: dict[str, Tensor], above: Sequence[str] = (), beside: Sequence[str] = ()
) -> Figure:
    """Labelled rows of images. Their pixels go into the file as they are.

    Args:
        above: Headings that share the width equally.
        beside: A remark at the end of each row.
    """
    sheet = np.asarray(grid(list(rows.values())).convert("RGB"))
    left, right = _margin_for(rows), _margin_for(beside)
    room = COLUMN - left - right
    # A few images are not blown up to fill the column.
    height = min(room * sheet.shape[0] / sheet.shape[1], 0.9 * len(rows))
    width, whole = height * sheet.shape[1] / sheet.shape[0], height + 0.04 + LINE * bool(above)
    figure = Figure((COLUMN, whole))
    left += (room - width) / 2
    axes = figure.add_axes((left / COLUMN, 0.02 / whole, width / COLUMN, height / whole))
    axes.imshow(sheet, interpolation="none", extent=(0, 1, len(rows), 0), aspect="auto")
    axes.set_axis_off()
    for x, texts, side in (-0.03 / width, rows, "right"), (1 + 0.03 / width, beside, "left"):
        for number, text in enumerate(texts):
            axes.text(
                x,
                number + 0.5,
                fill(text, LETTERS_BESIDE),
                ha=side,
                va="center",
                size=7,
                linespacing=0.95,
            )
    for number, text in enumerate(above):
        axes.text((number + 0.5) / len(above), 0, text, ha="center", va="bottom", size=7)
    return figure


def _most_lines(texts: Iterable[str]) -> int:
    return max(text.count("\n") + 1 for text in texts)


def _estimates(entries: Sequence[Entry], metric: str) -> tuple[list[float], list[float]]:
    pairs = [estimate(entry, metric) for entry in entries]
    return [mean for mean, _ in pairs], [half or 0 for _, half in pairs]


def _style(results: Results, solver: str) -> dict[str, Any]:
    """A solver looks the same in every chart of a run."""
    if solver == PROJECTION:
        return {"color": "black", "linestyle": "--"}
    return _numbered(results.solvers.index(solver))


def _numbered(index: int) -> dict[str, Any]:
    colour = colormaps["tab20"](2 * index % 20 + index // 10 % 2)
    return {"color": colour, "marker": SHAPES[index % len(SHAPES)]}


def _blank(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((COLUMN, PLOT_HEIGHT))
    return figure, figure.add_subplot(xscale="log", xlabel=x_label, ylabel=y_label)


def _plain_logarithms(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.minorticks_off()
    if isinstance(axis.get_major_locator(), LogLocator):  # Not where the chart has set its ticks.
        subs = (1.0,) if high > 300 * low else (1.0, 2.0, 5.0)
        axis.set_major_locator(
            LogLocator(subs=subs, numticks=7) if high > 5 * low else MaxNLocator(4)
        )
        axis.set_major_formatter("{x:g}")


def _finished(figure: Figure, legend: Legend) -> Figure:
    """With its legend below, and laid out once for both formats."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() == "log":
            _plain_logarithms(axis)
    if legend:
        across = max(1, LETTERS // (max(map(len, legend)) + 6))
        names = [fill(name, LETTERS - 6) for name in legend]
        lines = math.ceil(len(legend) / across) * _most_lines(names)
        figure.set_figheight(figure.get_figheight() + 0.1 + LINE * lines)
        handles = [Line2D([], [], **style) for style in legend.values()]
        spacing: dict[str, Any] = {"handlelength": 1.5, "handletextpad": 0.4, "columnspacing": 1}
        figure.legend(
            handles, names, loc="outside lower center", ncols=across, frameon=False, **spacing
        )
    figure.set_layout_engine("constrained")
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)
    return figure
