"""The leaderboard that is printed after an evaluation."""

from collections import defaultdict
from statistics import fmean

from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting import labels
from lightning_modules.reporting.tables import Row, summary_row

CELL = 15
# With the solvers' names, wider headings would not fit a terminal of 100 columns.
WIDEST = 80


def leaderboard(results: Results) -> str:
    """For each problem, solvers down and settings across, ranked by mean PSNR."""
    problems: dict[str, dict[str, dict[str, Row]]] = defaultdict(lambda: defaultdict(dict))
    names: dict[tuple[str, str], str] = {}
    for entry in sorted(results.entries, key=lambda entry: not entry.scores):
        names.setdefault((entry.task.heading, entry.solver), labels.label(results, entry))
    for entry in results.entries:
        problems[entry.task.heading][entry.solver][entry.task.setting] = summary_row(entry)
    digits = {metric: labels.decimals(results.entries, metric) for metric in results.metrics}
    titles = " / ".join(metric.title for metric in results.metrics.values())
    blocks = [f"Mean {titles} on {labels.sample(results, results.tasks)}"]
    for problem, solvers in problems.items():
        tasks = [task for task in results.tasks if task.heading == problem]
        settings, shared = _headings(tasks)
        ranked = sorted(
            solvers, key=lambda name: -fmean(r["psnr"] or 0 for r in solvers[name].values())
        )
        table = [[problem, *settings.values()]] + [
            [f"  {names[problem, name]}", *(_cell(solvers[name].get(s), digits) for s in settings)]
            for name in ranked
        ]
        width = max(CELL, *(len(text) + 2 for line in table for text in line[1:]))
        first = max(18, *(len(line[0]) for line in table))
        lines = (
            f"{name:{first}}" + "".join(f"{c:>{width}}" for c in cells) for name, *cells in table
        )
        blocks.append("\n".join([*lines, f"  ({shared})"] if shared else lines))
    return "\n\n".join([*blocks, *labels.notes(results, results.entries)])


def _headings(tasks: list[Task]) -> tuple[dict[str, str], str]:
    """Setting → heading. If that would be too wide, the options that all share are given apart."""
    if sum(len(task.setting) + 2 for task in tasks) <= WIDEST or len(tasks) == 1:
        return {task.setting: task.setting for task in tasks}, ""
    return labels.short_settings(tasks)


def _cell(row: Row | None, digits: dict[str, int]) -> str:
    if row is None:
        return ""
    if not row["images"]:
        return "n/a"
    diverged = f" ({row['diverged']} diverged)" if row["diverged"] else ""
    return " / ".join(f"{row[metric]:.{places}f}" for metric, places in digits.items()) + diverged
