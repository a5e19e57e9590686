"""How tables and figures name solvers, tasks and their own files, and how they round."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ganprior.errors import printable
from ganprior.solvers.auto import Auto
from ganprior.solvers.latent import GeneratorSolver, Map
from ganprior.solvers.untrained import DeepImagePrior
from lightning_modules.evaluation.entries import Entry
from lightning_modules.evaluation.experiment import PROJECTION
from lightning_modules.evaluation.metrics import Metric
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting.statistics import estimate

MARKS = {"fast": "†", "thorough": "‡"}
NOT_THE_AUTHORS = "search, which may start from a trained encoder. It is not the authors' method."
# Well within a file system's 255 bytes, with room for a metric's name.
LONGEST_NAME = 120


def label(results: Results, entry: Entry) -> str:
    """Whatever its label says, a paper's objective is marked if the search was ours."""
    return printable(entry.solver) + _mark(results, entry)


def notes(results: Results, entries: Iterable[Entry]) -> list[str]:
    """What the marks on these entries mean."""
    used = {_mark(results, entry) for entry in entries}
    return [
        f"{mark}By ganprior's {search} {NOT_THE_AUTHORS}"
        for search, mark in MARKS.items()
        if mark in used
    ]


def _mark(results: Results, entry: Entry) -> str:
    if entry.solver == PROJECTION or not entry.scores:
        return ""
    solver = results.experiment_for(entry.task).solver(entry.solver)
    has_schedule = isinstance(solver, GeneratorSolver | DeepImagePrior)
    return (
        MARKS.get(entry.search, "") if has_schedule and not isinstance(solver, Auto | Map) else ""
    )


def heading(metric: Metric) -> str:
    return f"{metric.title} {'↑' if metric.higher_is_better else '↓'}"


def sample(results: Results, tasks: Iterable[Task]) -> str:
    """What a mean over these tasks is taken over."""
    tests, seeds = {task: results.tests[task] for task in tasks}, len(results.seeds)
    count = replace(results, tests=tests).image_count
    return count + f", each averaged over {seeds} seeds" * (seeds > 1)


def means(results: Results, tasks: Iterable[Task]) -> str:
    """A caption's sentence on what its numbers are."""
    return f"Means and 95% intervals over {sample(results, tasks)}."


def by_setting(tasks: Iterable[Task]) -> dict[str, list[Task]]:
    """A title → the tasks that differ in their prior alone."""
    groups = defaultdict(list)
    for task in tasks:
        groups[f"{task.problem} {task.setting}".strip()].append(task)
    return dict(groups)


def short_settings(tasks: Sequence[Task]) -> tuple[dict[str, str], str]:
    """Each setting without the options that all share, and those options."""
    first = tasks[0].options
    shared = {k: v for k, v in first.items() if all(t.options.get(k) == v for t in tasks)}
    own = (
        replace(t, options={k: v for k, v in t.options.items() if k not in shared}) for t in tasks
    )
    short = {task.setting: each.setting for task, each in zip(tasks, own, strict=True)}
    return short, replace(tasks[0], options=shared, view="plain").setting


def file_names(titles: Iterable[tuple[str, str]]) -> list[str]:
    """For each (subject, kind), a distinct name that LaTeX and any file system take."""
    names: list[str] = []
    for subject, kind in titles:
        words = re.findall("[a-z0-9]+", f"{subject[:LONGEST_NAME]} {kind[:LONGEST_NAME]}".lower())
        name, number = "-".join(words), 1
        while name in names:
            name = "-".join([*words, str(number := number + 1)])
        names.append(name)
    return names


def decimals(entries: Iterable[Entry], metric: str) -> int:
    """Two, or up to 1 as many as give the largest mean three digits, and at least three."""
    largest = max((abs(estimate(e, metric)[0]) for e in entries if e.scores), default=0) or 1
    return 2 if largest > 1 else max(3, 2 - math.floor(math.log10(largest)))
