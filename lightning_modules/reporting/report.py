"""report.html: one page that needs no other file. Its charts are SVG."""

import io
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ganprior.errors import printable
from ganprior.files.atomic import write_atomically
from ganprior.theory import Diagnosis
from lightning_modules.data.whole import Photographs
from lightning_modules.evaluation.details import DETAIL
from lightning_modules.evaluation.experiment import PROJECTION
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.evaluation.uncertainty import WHITE_DEVIATION
from lightning_modules.reporting.comparison import comparison
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.tables import curves_over_m, summary_row

LABELS = {"psnr": "PSNR (dB)", "ssim": "SSIM"}
MARKERS: dict[str, dict] = {
    "best-mean": {"marker": "*", "markersize": 10},
    "mean-of-best": {"marker": "d", "fillstyle": "none"},
}


def write_report(results: Results, path: Path, title: str, config: str) -> None:
    templates = Environment(
        loader=PackageLoader("lightning_modules", "reporting"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    curves = {
        name: {LABELS[m]: _chart_over_m(results, tasks, m) for m in LABELS}
        for name, tasks in curves_over_m(results.tasks).items()
        if len(tasks) > 1
    }
    page = templates.get_template("report.html").render(
        title=title,
        images=results.image_count,
        search=" or ".join(
            sorted({e.search for e in results.entries if e.solver != PROJECTION} - {""})
        ),
        solvers=results.columns,
        sections=[_section(results, task) for task in results.tasks],
        curves=curves,
        config=config,
        white_deviation=WHITE_DEVIATION,
    )
    write_atomically(path, printable(page))


def _section(results: Results, task: Task) -> dict[str, Any]:
    rows = {entry.solver: summary_row(entry) for entry in results.leaderboards[task]}
    swept = any(sweep.task == task for sweep in results.sweeps)
    diagnosis = results.diagnoses.get(task)
    scores = [row["psnr"] for name, row in rows.items() if row["images"] and name != PROJECTION]
    is_whole = isinstance(results.tests[task], Photographs)
    return {
        "task": task,
        "rows": rows,
        "best": max(scores, default=None),
        "sweep": _sweep_chart(results, task) if swept else None,
        "uncertainty": results.uncertainties.get(task),
        "diagnosis": diagnosis,
        "descent": _convergence_chart(diagnosis) if diagnosis else None,
        "images": len(results.tests[task].ids),
        "detail": DETAIL if is_whole else None,
        "strips": {
            label: _strip(images[:, None] if is_whole else images[None])
            for label, images in comparison(results, task).items()
        },
    }


def _strip(rows: Tensor) -> str:
    grid(list(rows)).save(buffer := io.BytesIO(), "PNG")
    return _address("png", buffer.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


def _chart_over_m(results: Results, tasks: Sequence[Task], metric: str) -> str:
    figure, axes = _blank("measurements, m", LABELS[metric])
    counts = [task.m or 0 for task in tasks]
    entries = [entry for task in tasks for entry in results.leaderboards[task] if entry.scores]
    for solver in [*results.solvers, PROJECTION]:
        if points := [(e.task.m, summary_row(e)[metric]) for e in entries if e.solver == solver]:
            style = "--" if solver == PROJECTION else ".-"
            axes.plot(
                *zip(*points, strict=True), style, color=_colour(results, solver), label=solver
            )
    axes.set_xticks(counts, map(str, counts))
    return _svg(figure)


def _sweep_chart(results: Results, task: Task) -> str:
    figure, axes = _blank("λ", "PSNR of the mean validation error (dB)")
    for sweep in (sweep for sweep in results.sweeps if sweep.task == task):
        colour = _colour(results, sweep.solver)
        lambdas, scores = zip(
            *((trial.value, trial.pooled_psnr) for trial in sweep.grid), strict=True
        )
        axes.plot(lambdas, scores, color=colour, label=sweep.solver)
        for rule, trial in sweep.chosen.items():
            axes.plot(trial.value, trial.pooled_psnr, color=colour, **MARKERS[rule])
    for name, style in MARKERS.items():
        axes.plot([], [], color="black", linestyle="", label=name, **style)
    axes.locator_params(axis="x", numticks=6)
    axes.xaxis.set_major_formatter("{x:g}")
    return _svg(figure)


def _convergence_chart(diagnosis: Diagnosis) -> str:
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
    index = list(results.solvers).index(solver)
    return colormaps["tab20"](2 * index % 20 + index // 10 % 2)


def _svg(figure: Figure) -> str:
    figure.legend(loc="center right", frameon=False, fontsize="small")
    with rc_context({"svg.hashsalt": "ganprior"}):
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return _address("svg+xml", buffer.getvalue())
