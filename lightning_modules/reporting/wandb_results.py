"""An evaluation's results, logged to a W&B run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ganprior.errors import printable
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting import keys, tables
from lightning_modules.reporting.comparison import comparison
from lightning_modules.reporting.curves import curves_over_m
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.privacy import anonymous_results, may_show, pictured_tasks
from lightning_modules.reporting.tracking import permission

if TYPE_CHECKING:
    from wandb import Run

# W&B silently drops the rows of a table beyond this.
TABLE_ROWS = 10_000

Points = dict[float, dict[str, float]]


def log_results(run: Run, results: Results) -> None:
    pictured = pictured_tasks(results.experiment, *permission(run))
    results = anonymous_results(results)
    _log_curves(run, keys.LAMBDA, _points_over_lambda(results))
    _log_curves(run, keys.M, _points_over_m(results))
    _log_curves(run, keys.ITERATION, _points_over_iteration(results), ["loss"])
    summary = [tables.summary_row(entry) for entry in results.entries]
    scores = {
        keys.score(metric, entry.task, entry.solver): row[metric]
        for entry, row in zip(results.entries, summary, strict=True)
        for metric in keys.METRICS
        if entry.scores
    }
    run.log(
        scores
        | _pictures(results, pictured)
        | _tables(run, keys.RESULTS_TABLE, tables.RESULT_COLUMNS, _result_rows(run, results))
        | _tables(run, keys.SUMMARY_TABLE, tables.SUMMARY_COLUMNS, summary)
        | _tables(run, keys.THEORY_TABLE, tables.THEORY_COLUMNS, tables.theory_rows(results))
        | _tables(
            run,
            keys.UNCERTAINTY_TABLE,
            tables.UNCERTAINTY_COLUMNS,
            tables.uncertainty_rows(results),
        )
        | _tables(run, keys.SWEEPS_TABLE, tables.SWEEP_COLUMNS, tables.sweep_rows(results))
    )


def _points_over_lambda(results: Results) -> Points:
    points: Points = defaultdict(dict)
    for sweep in results.sweeps:
        for trial in sweep.grid:
            for metric in keys.METRICS:
                key = keys.over_lambda(metric, sweep.task, sweep.solver)
                points[trial.lam][key] = getattr(trial, metric)
    return points


def _points_over_m(results: Results) -> Points:
    points: Points = defaultdict(dict)
    for curve, tasks in curves_over_m(results.experiment.tasks).items():
        for entry in (e for task in tasks for e in results.leaderboards[task] if e.scores):
            row = tables.summary_row(entry)
            for metric in keys.METRICS:
                points[entry.task.m or 0][keys.over_m(metric, curve, entry.solver)] = row[metric]
    return points


def _points_over_iteration(results: Results) -> Points:
    points: Points = defaultdict(dict)
    for task, diagnosis in results.diagnoses.items():
        for curve, losses in ("measured", diagnosis.losses), ("predicted", diagnosis.predicted):
            for step, loss in enumerate(losses):
                points[step][keys.over_iteration(task, curve)] = loss
    return points


def _log_curves(run: Run, axis: str, points: Points, metrics: Sequence[str] = keys.METRICS) -> None:
    for metric in metrics:
        run.define_metric(f"{metric}_by_{axis}/*", step_metric=axis)
    for position in sorted(points):
        run.log({axis: position, **points[position]})


def _result_rows(run: Run, results: Results) -> list[tables.Row]:
    """An id may be the name of the user's file. If so, the image's position stands for it."""
    shown = may_show(*permission(run))
    ids = {id_: printable(id_) if shown else str(n) for n, id_ in enumerate(results.test.ids)}
    return [row | {"image_id": ids[row["image_id"]]} for row in tables.result_rows(results)]


def _pictures(results: Results, tasks: Sequence[Task]) -> dict[str, Any]:
    import wandb

    pictures = {}
    for task in tasks:
        rows = comparison(results, task)
        caption = f"From the top: {'; '.join(rows)}"
        pictures[keys.reconstructions(task)] = wandb.Image(grid([*rows.values()]), caption=caption)
    return pictures


def _tables(run: Run, key: str, columns: Sequence[str], rows: list[tables.Row]) -> dict[str, Any]:
    """`key`, then `key_2` and so on if one table cannot hold the rows."""
    import wandb

    cells = [[row[column] for column in columns] for row in rows]
    parts = [cells[start : start + TABLE_ROWS] for start in range(0, len(cells), TABLE_ROWS)]
    named = {
        key if number == 1 else f"{key}_{number}": wandb.Table(list(columns), part)
        for number, part in enumerate(parts, start=1)
    }
    # Bound, a table is a file in the run's folder. Unbound, it also becomes an artifact, which
    # is staged in the home folder and recorded by its absolute path.
    for name, table in named.items():
        table.bind_to_run(run, name, run.step)
    return named
