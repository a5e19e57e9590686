"""An evaluation as rows and curves, and rows as CSV."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ganprior import Status
from ganprior.errors import printable
from ganprior.files.atomic import write_atomically
from lightning_modules.evaluation.entries import Entry
from lightning_modules.evaluation.metrics import STANDARD
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting.statistics import estimate, ranking, seconds

Row = dict[str, Any]

KEY = "problem", "setting", "solver"
# Each table's columns. Its name is that of its CSV file, and of its table in W&B.
COLUMNS: dict[str, tuple[str, ...]] = {
    "results": (
        *KEY,
        "image_id",
        "lambda",
        "psnr",
        "ssim",
        "mse",
        "seconds",
        "status",
        "prior",
        "seed",
        "search",
    ),
    "summary": (
        *(*KEY, "images", "lambda"),
        *("psnr", "psnr_ci95", "ssim", "ssim_ci95", "mse", "mse_ci95"),
        *("seconds", "converged", "diverged", "note", "misfit"),
        *("prior", "seeds", "search", "options"),
    ),
    "sweeps": (*KEY, "lambda", "psnr", "ssim", "mse", "rule", "prior", "option", "value"),
    "theory": (
        "problem",
        "setting",
        "srec",
        "convexity",
        "smoothness",
        "step_size",
        "rate",
        "prior",
    ),
    "uncertainty": ("problem", "setting", "images", "coverage", "prior"),
    "differences": (*KEY, "other", "metric", "images", "difference", "ci95", "p", "prior"),
}


def columns(results: Results) -> dict[str, tuple[str, ...]]:
    """`COLUMNS`, and at their end those of any further metric."""
    further = [name for name in results.metrics if name not in STANDARD]
    return COLUMNS | {
        "results": (*COLUMNS["results"], *further),
        "summary": (
            *COLUMNS["summary"],
            *(name + end for name in further for end in ("", "_ci95")),
        ),
    }


def tables(results: Results) -> dict[str, list[Row]]:
    """The rows of each table in `COLUMNS`. A row may hold more than its table shows."""
    return {
        "results": [
            _row(entry.task, solver=entry.solver, search=entry.search, **score._asdict())
            | {"lambda": entry.lam, **score.metrics}
            for entry in results.entries
            for score in entry.scores
        ],
        "summary": [
            dict.fromkeys(columns(results)["summary"]) | summary_row(e) for e in results.entries
        ],
        # The grid, with an empty rule, and then the λ that each rule chooses.
        "sweeps": [
            _row(sweep.task, solver=sweep.solver, rule=rule, option=sweep.option, value=trial.value)
            | {"lambda": trial.value if sweep.option == "lam" else None}
            | {"psnr": trial.psnr, "ssim": trial.ssim, "mse": trial.mse}
            for sweep in results.sweeps
            for rule, trial in [*(("", trial) for trial in sweep.grid), *sweep.chosen.items()]
        ],
        "theory": [
            _row(task, step_size=each.step_size, rate=each.rate, **each._asdict())
            for task, each in results.diagnoses.items()
        ],
        "uncertainty": [
            _row(task, **each._asdict()) for task, each in results.uncertainties.items()
        ],
        "differences": [
            _row(task, solver=solver, other=other, metric=name, **gap._asdict())
            for task, entries in results.leaderboards.items()
            for name, metric in results.metrics.items()
            for (solver, other), gap in ranking(
                entries, name, metric.higher_is_better
            ).differences.items()
        ],
    }


def summary_row(entry: Entry) -> Row:
    row = dict.fromkeys(COLUMNS["summary"]) | _row(entry.task, solver=entry.solver)
    row |= {"images": len(entry.by_image("psnr")), "seeds": len({s.seed for s in entry.scores})}
    row |= {"lambda": entry.lam, "note": entry.note, "search": entry.search}
    row["options"] = " ".join(f"{name}={value}" for name, value in entry.options.items())
    if not entry.scores:
        return row
    for metric in entry.scores[0].metrics:
        row[metric], row[f"{metric}_ci95"] = estimate(entry, metric)
    for status in Status.CONVERGED, Status.DIVERGED, Status.MISFIT:
        row[status.value] = sum(score.status == status for score in entry.scores)
    if any(score.status == Status.UNKNOWN for score in entry.scores):
        row["converged"] = None
    return row | {"seconds": seconds(entry)}


def write_tables(results: Results, out: Path) -> None:
    for name, rows in tables(results).items():
        write_csv(out / f"{name}.csv", columns(results)[name], rows)


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([columns, *([_cell(row[c]) for c in columns] for row in rows)])
    write_atomically(path, text.getvalue())


def _row(task: Task, **cells: Any) -> Row:
    return {"prior": task.prior, "problem": task.problem, "setting": task.setting, **cells}


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, str):
        return value
    # A spreadsheet would run such a file name as a formula.
    return ("'" if value.startswith(("=", "+", "-", "@")) else "") + printable(value)


def curves_over_m(tasks: Iterable[Task]) -> dict[str, list[Task]]:
    """A title → the tasks that differ in m alone, in order of m."""
    curves = defaultdict(list)
    for task in sorted((task for task in tasks if task.m), key=lambda task: task.m or 0):
        curves[str(task).replace(f" m={task.m}", "")].append(task)
    return dict(curves)
