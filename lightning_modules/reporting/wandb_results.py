"""An evaluation's results, logged to a W&B run."""

from collections.abc import Sequence
from itertools import batched, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ganprior.errors import printable
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting import keys
from lightning_modules.reporting.comparison import comparison
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.privacy import anonymous_results, may_show, pictured_tasks
from lightning_modules.reporting.tables import columns, curves_over_m, summary_row, tables
from lightning_modules.reporting.tracking import permission

if TYPE_CHECKING:
    from wandb import Run

# W&B silently drops the rows of a table beyond this.
TABLE_ROWS = 10_000

# A position on the axis, the key of a curve, and its value there.
Point = tuple[float, str, float]


def log_results(run: Run, results: Results) -> None:
    pictured = [t for each in results.experiments for t in pictured_tasks(each, *permission(run))]
    results = anonymous_results(results)
    _log_curves(run, keys.LAMBDA, _points_over_lambda(results))
    _log_curves(run, keys.M, _points_over_m(results))
    _log_curves(run, keys.ITERATION, _points_over_iteration(results), ["loss"])
    scores = {
        keys.score(metric, entry.task, entry.solver): summary_row(entry)[metric]
        for entry in results.entries
        for metric in keys.METRICS
        if entry.scores
    }
    run.log(scores | _pictures(results, pictured) | _tables(run, results))


def _points_over_lambda(results: Results) -> list[Point]:
    return [
        (
            trial.value,
            keys.curve(metric, keys.LAMBDA, sweep.task, sweep.solver),
            getattr(trial, metric),
        )
        for sweep in results.sweeps
        if sweep.option == "lam"
        for trial in sweep.grid
        for metric in keys.METRICS
    ]


def _points_over_m(results: Results) -> list[Point]:
    return [
        (task.m or 0, keys.curve(metric, keys.M, curve, entry.solver), summary_row(entry)[metric])
        for curve, tasks in curves_over_m(results.tasks).items()
        for task in tasks
        for entry in results.leaderboards[task]
        for metric in keys.METRICS
        if entry.scores
    ]


def _points_over_iteration(results: Results) -> list[Point]:
    return [
        (step, keys.curve("loss", keys.ITERATION, task, curve), loss)
        for task, diagnosis in results.diagnoses.items()
        for curve, losses in [("measured", diagnosis.losses), ("predicted", diagnosis.predicted)]
        for step, loss in enumerate(losses)
    ]


def _log_curves(
    run: Run, axis: str, points: list[Point], metrics: Sequence[str] = keys.METRICS
) -> None:
    for metric in metrics:
        run.define_metric(f"{metric}_by_{axis}/*", step_metric=axis)
    for position, here in groupby(sorted(points), itemgetter(0)):
        run.log({axis: position} | {key: value for _, key, value in here})


def _pictures(results: Results, tasks: Sequence[Task]) -> dict[str, Any]:
    import wandb

    pictures = {}
    for task in tasks:
        rows = comparison(results, task)
        caption = f"From the top: {'; '.join(rows)}"
        pictures[keys.reconstructions(task)] = wandb.Image(grid([*rows.values()]), caption=caption)
    return pictures


def _tables(run: Run, results: Results) -> dict[str, Any]:
    """By key. Rows that one table cannot hold go on in `results_2` and so on."""
    import wandb

    # An id may be the name of the user's file. If so, the image's position stands for it.
    shown = may_show(*permission(run))
    names = dict.fromkeys(id_ for test in results.tests.values() for id_ in test.ids)
    ids = {id_: printable(id_) if shown else str(n) for n, id_ in enumerate(names)}
    bound = {}
    for name, rows in tables(results).items():
        header = columns(results)[name]
        cells = ([ids[r[c]] if c == "image_id" else r[c] for c in header] for r in rows)
        for number, part in enumerate(batched(cells, TABLE_ROWS, strict=False), start=1):
            key = keys.table(name if number == 1 else f"{name}_{number}")
            bound[key] = wandb.Table(list(header), list(part))
            # Bound, a table is a file in the run's folder. Unbound, it also becomes an artifact,
            # which is staged in the home folder and recorded by its absolute path.
            bound[key].bind_to_run(run, key, run.step)
    return bound
