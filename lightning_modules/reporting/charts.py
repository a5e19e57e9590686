"""The report's charts, as SVG."""

import io
from collections.abc import Sequence

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ganprior.theory import Diagnosis
from lightning_modules.evaluation.experiment import PROJECTION
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting.tables import summary_row

LABELS = {"psnr": "PSNR (dB)", "ssim": "SSIM"}
MARKERS: dict[str, dict] = {
    "best-mean": {"marker": "*", "markersize": 10},
    "mean-of-best": {"marker": "d", "fillstyle": "none"},
}


def chart_over_m(results: Results, tasks: Sequence[Task], metric: str) -> bytes:
    figure, axes = _blank("measurements, m", LABELS[metric])
    counts = [task.m or 0 for task in tasks]
    entries = [entry for task in tasks for entry in results.leaderboards[task] if entry.scores]
    for solver in [*results.experiment.solvers, PROJECTION]:
        if points := [(e.task.m, summary_row(e)[metric]) for e in entries if e.solver == solver]:
            style = "--" if solver == PROJECTION else ".-"
            axes.plot(
                *zip(*points, strict=True), style, color=_colour(results, solver), label=solver
            )
    axes.set_xticks(counts, map(str, counts))
    return _svg(figure)


def sweep_chart(results: Results, task: Task) -> bytes:
    figure, axes = _blank("λ", "validation PSNR (dB)")
    for sweep in (sweep for sweep in results.sweeps if sweep.task == task):
        colour = _colour(results, sweep.solver)
        lambdas, scores = zip(*((trial.lam, trial.psnr) for trial in sweep.grid), strict=True)
        axes.plot(lambdas, scores, color=colour, label=sweep.solver)
        for rule, trial in sweep.chosen.items():
            axes.plot(trial.lam, trial.psnr, color=colour, **MARKERS[rule])
    for name, style in MARKERS.items():
        axes.plot([], [], color="black", linestyle="", label=name, **style)
    axes.locator_params(axis="x", numticks=6)
    axes.xaxis.set_major_formatter("{x:g}")
    return _svg(figure)


def convergence_chart(diagnosis: Diagnosis) -> bytes:
    figure, axes = _blank("iteration of pgd", "loss, over its first value")
    axes.set(xscale="linear", yscale="log")
    axes.plot(diagnosis.losses, ".-", label="measured")
    axes.plot(diagnosis.predicted, "k--", label="predicted" if diagnosis.rate < 1 else "no bound")
    return _svg(figure)


def _blank(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6, 3.6))
    axes = figure.add_axes((0.13, 0.14, 0.63, 0.82), xscale="log", xlabel=x_label, ylabel=y_label)
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _colour(results: Results, solver: str) -> str | tuple[float, ...]:
    if solver == PROJECTION:
        return "black"
    index = list(results.experiment.solvers).index(solver)
    return colormaps["tab20"](2 * index % 20 + index // 10 % 2)


def _svg(figure: Figure) -> bytes:
    figure.legend(loc="center right", frameon=False, fontsize="small")
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "ganprior"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
