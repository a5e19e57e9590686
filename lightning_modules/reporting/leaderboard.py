"""The leaderboard that is printed after an evaluation."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean

from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting.tables import Row, summary_row

CELL = 15
# With the solvers' names, wider headings would not fit a terminal of 100 columns.
WIDEST = 80


def leaderboard(results: Results) -> str:
    """For each problem, solvers down and settings across, ranked by mean PSNR."""
    problems: dict[str, dict[str, dict[str, Row]]] = defaultdict(lambda: defaultdict(dict))
    for entry in results.entries:
        problems[entry.task.heading][entry.solver][entry.task.setting] = summary_row(entry)
    blocks = [f"Mean PSNR (dB) / SSIM on {results.image_count}"]
    for problem, solvers in problems.items():
        tasks = [task for task in results.tasks if task.heading == problem]
        settings, shared = _headings(tasks)
        ranked = sorted(
            solvers, key=lambda name: -fmean(r["psnr"] or 0 for r in solvers[name].values())
        )
        table = [[problem, *settings.values()]] + [
            [f"  {name}", *(_cell(solvers[name].get(s)) for s in settings)] for name in ranked
        ]
        width = max(CELL, *(len(text) + 2 for line in table for text in line[1:]))
        first = max(18, *(len(line[0]) for line in table))
        lines = (
            f"{name:{first}}" + "".join(f"{c:>{width}}" for c in cells) for name, *cells in table
        )
        blocks.append("\n".join([*lines, f"  ({shared})"] if shared else lines))
    return "\n\n".join(blocks)


def _headings(tasks: list[Task]) -> tuple[dict[str, str], str]:
    """Setting → heading. If that would be too wide, the options that all share are given apart."""
    if sum(len(task.setting) + 2 for task in tasks) <= WIDEST or len(tasks) == 1:
        return {task.setting: task.setting for task in tasks}, ""
    first = tasks[0].options
    shared = {k: v for k, v in first.items() if all(t.options.get(k) == v for t in tasks)}
    own = (
        replace(t, options={k: v for k, v in t.options.items() if k not in shared}) for t in tasks
    )
    headings = {task.setting: short.setting for task, short in zip(tasks, own, strict=True)}
    return headings, replace(tasks[0], options=shared, view="plain").setting


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    if not row["images"]:
        return "n/a"
    diverged = f" ({row['diverged']} diverged)" if row["diverged"] else ""
    return f"{row['psnr']:.2f} / {row['ssim']:.3f}{diverged}"
