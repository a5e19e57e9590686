"""An evaluation's results, logged to a W&B run."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby, product
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ganprior.errors import printable
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting import keys
from lightning_modules.reporting.comparison import Strips, cases, comparison
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.privacy import anonymous_results, may_show, pictured_tasks
from lightning_modules.reporting.statistics import by_seed, estimate, remaining_fall, seconds
from lightning_modules.reporting.tables import columns, curves_over_m, tables
from lightning_modules.reporting.tracking import permission

if TYPE_CHECKING:
    from wandb import Run

# W&B silently drops the rows of a table beyond this.
TABLE_ROWS = 10_000


class Point(NamedTuple):
    """A metric's value at a position on an axis. `subject` and `line` name the curve."""

    axis: str
    position: float
    metric: str
    subject: Task | str
    line: str
    value: float


def log_results(run: Run, results: Results) -> None:
    pictured = [t for each in results.experiments for t in pictured_tasks(each, *permission(run))]
    results = anonymous_results(results)
    curves = _sweep_points, _points_over_m, _pgd_points, _entry_points
    _log_curves(run, [point for points in curves for point in points(results)])
    solved = [entry for entry in results.entries if entry.scores]
    scores = {
        keys.score(metric, entry.task, entry.solver): estimate(entry, metric)[0]
        for entry in solved
        for metric in keys.metrics(results.metrics)
    }
    times = {keys.score(keys.SECONDS, e.task, e.solver): seconds(e) for e in solved}
    run.log(scores | times | _pictures(results, pictured) | _tables(run, results))


def _sweep_points(results: Results) -> Iterator[Point]:
    for sweep in results.sweeps:
        axis = keys.LAMBDA if sweep.option == "lam" else sweep.option
        for trial, metric in product(sweep.grid, keys.METRICS):
            yield Point(axis, trial.value, metric, sweep.task, sweep.solver, getattr(trial, metric))


def _points_over_m(results: Results) -> Iterator[Point]:
    for curve, tasks in curves_over_m(results.tasks).items():
        solved = (entry for task in tasks for entry in results.leaderboards[task] if entry.scores)
        for entry, metric in product(solved, keys.metrics(results.metrics)):
            mean, _ = estimate(entry, metric)
            yield Point(keys.M, entry.task.m or 0, metric, curve, entry.solver, mean)


def _pgd_points(results: Results) -> Iterator[Point]:
    for task, diagnosis in results.diagnoses.items():
        for curve, losses in ("measured", diagnosis.losses), ("predicted", diagnosis.predicted):
            for step, loss in enumerate(losses):
                yield Point(keys.ITERATION, step, "loss", task, curve, loss)


def _entry_points(results: Results) -> Iterator[Point]:
    """Against time, against the seed if there are several, and against the solver's steps."""
    has_seeds = len(results.seeds) > 1
    for entry in (entry for entry in results.entries if entry.scores):
        line = entry.task, entry.solver
        for metric in keys.metrics(results.metrics):
            yield Point(keys.SECONDS, seconds(entry), metric, *line, estimate(entry, metric)[0])
            for seed, mean in by_seed(entry, metric).items() if has_seeds else ():
                yield Point(keys.SEED, seed, metric, *line, mean)
        steps, (_, medians, _) = remaining_fall(entry)
        for step, median in zip(steps.tolist(), medians.tolist(), strict=True):
            yield Point(keys.SOLVER_STEP, step, keys.FALL, *line, median)


def _log_curves(run: Run, points: list[Point]) -> None:
    for metric, axis in dict.fromkeys((point.metric, point.axis) for point in points):
        run.define_metric(f"{keys.curves(metric, axis)}*", step_metric=axis)
    place = attrgetter("axis", "position")
    for (axis, position), here in groupby(sorted(points, key=place), place):
        values = {keys.curve(p.metric, axis, p.subject, p.line): p.value for p in here}
        run.log({axis: position} | values)


def _pictures(results: Results, tasks: Sequence[Task]) -> dict[str, Any]:
    import wandb

    def picture(rows: Strips, columns: str = "") -> wandb.Image:
        caption = f"{columns}From the top: {'; '.join(rows)}"
        return wandb.Image(grid([*rows.values()]), caption=caption)

    pictures = {}
    for task in tasks:
        pictures[keys.reconstructions(task)] = picture(comparison(results, task))
        if rows := {label: images for label, (images, _) in cases(results, task).items()}:
            columns = "The truth and the estimate of a typical image, and then of the worst. "
            pictures[keys.cases(task)] = picture(rows, columns)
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
