"""`figures/`: which charts a run has, saved as PDF and SVG."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from ganprior.files.atomic import write_atomically
from lightning_modules.evaluation.experiment import PROJECTION
from lightning_modules.evaluation.metrics import PERCEPTUAL
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting import charts, labels
from lightning_modules.reporting.comparison import CASES, Strips, cases
from lightning_modules.reporting.statistics import remaining_fall
from lightning_modules.reporting.tables import curves_over_m


class Saved(NamedTuple):
    """`subject` is the title of a task or a group of tasks, and `name` the files' stem."""

    subject: str
    kind: str
    name: str
    caption: str
    notes: list[str]
    svg: bytes


def write_figures(results: Results, strips: dict[Task, Strips], folder: Path) -> list[Saved]:
    """`strips` has each task's `comparison`."""
    saved: list[Saved] = []
    with rc_context(charts.STYLE), warnings.catch_warnings():
        # Neither a letter that the fonts lack nor a label too long to fit is worth a warning.
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        for subject, kind, caption, tasks, figure in _drawn(results, strips):
            *_, name = labels.file_names([*(each[:2] for each in saved), (subject, kind)])
            notes = labels.notes(results, (e for task in tasks for e in results.leaderboards[task]))
            write_atomically(folder / f"{name}.pdf", _bytes(figure, "pdf", "CreationDate"))
            write_atomically(folder / f"{name}.svg", svg := _bytes(figure, "svg", "Date"))
            saved.append(Saved(subject, kind, name, caption, notes, svg))
    return saved


def _bytes(figure: Figure, kind: str, date: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, metadata={date: None})
    return buffer.getvalue()


def _drawn(
    results: Results, strips: dict[Task, Strips]
) -> Iterator[tuple[str, str, str, list[Task], Figure]]:
    """Subject, kind, caption, the tasks whose solvers it names, and the figure."""
    for title, tasks in labels.by_setting(results.tasks).items():
        if (
            sum(e.solver != PROJECTION for t in tasks for e in results.leaderboards[t] if e.scores)
            > 1
        ):
            yield (
                title,
                "scores",
                labels.means(results, tasks),
                tasks,
                charts.scores_chart(results, tasks),
            )
    for title, tasks in curves_over_m(results.tasks).items():
        for metric in results.metrics if len(tasks) > 1 else ():
            figure = charts.chart_over_m(results, tasks, metric)
            yield title, metric, labels.means(results, tasks), tasks, figure
    for task in results.tasks:
        for kind, caption, figure in _of_task(results, task, strips[task]):
            yield str(task), kind, caption, [task], figure
        if task in results.diagnoses:
            caption = "The loss of pgd on planted images, and its predicted bound."
            yield str(task), "theory", caption, [], charts.descent_chart(results.diagnoses[task])


def _of_task(results: Results, task: Task, strips: Strips) -> Iterator[tuple[str, str, Figure]]:
    found = {e.solver: e for e in results.leaderboards[task] if e.scores}
    solved = [found[solver] for solver in results.solvers if solver in found]
    if len(solved) > 1:
        figure = charts.time_chart(results, solved, next(iter(results.metrics)))
        yield "time", f"Quality against time. {labels.means(results, [task])}", figure
        for name in (name for name in PERCEPTUAL if {name, "psnr"} <= results.metrics.keys()):
            caption = f"Perception against distortion. {labels.means(results, [task])}"
            yield f"perception {name}", caption, charts.perception_chart(results, solved, name)
    if kept := [entry for entry in solved if len(remaining_fall(entry)[0]) > 1]:
        caption = "The share of each objective's fall that is to come: median and quartiles."
        yield "convergence", caption, charts.convergence_chart(results, kept)
    options = defaultdict(list)
    for sweep in (sweep for sweep in results.sweeps if sweep.task == task):
        options[sweep.option].append(sweep)
    for option, sweeps in options.items():
        caption = f"PSNR of the mean squared validation error, by {charts.option_name(sweeps[0])}."
        yield f"sweep {option}", caption, charts.sweep_chart(results, sweeps)
    yield "pictures", "The first test images.", charts.picture_chart(strips)
    if shown := cases(results, task):
        beside = [f"{typical:.1f}, {worst:.1f} dB" for _, (typical, worst) in shown.values()]
        rows = {name: images for name, (images, _) in shown.items()}
        caption = "Each solver's typical and worst image by PSNR: the truth, and then its estimate."
        yield "cases", caption, charts.picture_chart(rows, CASES, beside)
