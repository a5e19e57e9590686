"""An evaluation as rows, and rows as CSV."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from ganprior import Status
from ganprior.errors import printable
from ganprior.files.atomic import write_atomically
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.scoring import Entry
from lightning_modules.evaluation.sweep import Trial
from lightning_modules.evaluation.tasks import Task

Row = dict[str, Any]

KEY = "problem", "setting", "solver"
RESULT_COLUMNS = *KEY, "image_id", "lambda", "psnr", "ssim", "mse", "seconds", "status"
SWEEP_COLUMNS = *KEY, "lambda", "psnr", "ssim", "mse", "rule"
THEORY_COLUMNS = "problem", "setting", "srec", "convexity", "smoothness", "step_size", "rate"
UNCERTAINTY_COLUMNS = "problem", "setting", "images", "coverage"
SUMMARY_COLUMNS = (
    *(*KEY, "images", "lambda"),
    *("psnr", "psnr_ci95", "ssim", "ssim_ci95", "mse", "mse_ci95"),
    *("seconds", "converged", "diverged", "note", "misfit"),
)


def result_rows(results: Results) -> list[Row]:
    return [
        _key(entry.task, entry.solver) | {"lambda": entry.lam} | score._asdict()
        for entry in results.entries
        for score in entry.scores
    ]


def summary_row(entry: Entry) -> Row:
    row = dict.fromkeys(SUMMARY_COLUMNS) | _key(entry.task, entry.solver)
    row |= {"images": len(entry.scores), "lambda": entry.lam, "note": entry.note}
    if not entry.scores:
        return row
    for metric in "psnr", "ssim", "mse":
        values = [getattr(score, metric) for score in entry.scores]
        row |= {metric: fmean(values), f"{metric}_ci95": half_interval(values)}
    for status in Status.CONVERGED, Status.DIVERGED, Status.MISFIT:
        row[status.value] = sum(score.status == status for score in entry.scores)
    return row | {"seconds": fmean(score.seconds for score in entry.scores)}


def sweep_rows(results: Results) -> list[Row]:
    """The grid, with an empty rule, and then the λ that each rule chooses."""

    def measured(trial: Trial) -> Row:
        return {"lambda": trial.lam, "psnr": trial.psnr, "ssim": trial.ssim, "mse": trial.mse}

    return [
        _key(sweep.task, sweep.solver) | measured(trial) | {"rule": rule}
        for sweep in results.sweeps
        for rule, trial in [*(("", trial) for trial in sweep.grid), *sweep.chosen.items()]
    ]


def theory_rows(results: Results) -> list[Row]:
    return [
        _place(task) | {name: getattr(diagnosis, name) for name in THEORY_COLUMNS[2:]}
        for task, diagnosis in results.diagnoses.items()
    ]


def uncertainty_rows(results: Results) -> list[Row]:
    return [_place(task) | each._asdict() for task, each in results.uncertainties.items()]


def half_interval(values: Sequence[float]) -> float | None:
    """Half the width of Student's 95% interval for the mean. One value has none."""
    if len(values) < 2:
        return None
    return float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5


def write_tables(results: Results, out: Path) -> None:
    write_csv(out / "results.csv", RESULT_COLUMNS, result_rows(results))
    write_csv(out / "summary.csv", SUMMARY_COLUMNS, [summary_row(e) for e in results.entries])
    write_csv(out / "sweeps.csv", SWEEP_COLUMNS, sweep_rows(results))
    write_csv(out / "theory.csv", THEORY_COLUMNS, theory_rows(results))
    write_csv(out / "uncertainty.csv", UNCERTAINTY_COLUMNS, uncertainty_rows(results))


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([columns, *([_cell(row[c]) for c in columns] for row in rows)])
    write_atomically(path, text.getvalue())


def _key(task: Task, solver: str) -> Row:
    return _place(task) | {"solver": solver}


def _place(task: Task) -> Row:
    return {"problem": task.problem, "setting": task.setting}


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, str):
        return value
    # A spreadsheet would run such a file name as a formula.
    return ("'" if value.startswith(("=", "+", "-", "@")) else "") + printable(value)
