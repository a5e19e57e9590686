"""Which tasks lie on one curve over m."""

from collections import defaultdict
from collections.abc import Iterable

from lightning_modules.evaluation.tasks import Task


def curves_over_m(tasks: Iterable[Task]) -> dict[str, list[Task]]:
    """A title → the tasks that differ in m alone, in order of m."""
    curves = defaultdict(list)
    for task in sorted((task for task in tasks if task.m), key=lambda task: task.m or 0):
        curves[str(task).replace(f" m={task.m}", "")].append(task)
    return dict(curves)
