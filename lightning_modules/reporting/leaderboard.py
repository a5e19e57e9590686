"""The leaderboard that is printed after an evaluation."""

from collections import defaultdict
from statistics import fmean

from lightning_modules.evaluation.experiment import PROJECTION
from lightning_modules.evaluation.results import Results
from lightning_modules.reporting.tables import Row, summary_row

CELL = 15


def leaderboard(results: Results) -> str:
    """For each problem, solvers down and settings across, ranked by mean PSNR."""
    problems: dict[str, dict[str, dict[str, Row]]] = defaultdict(lambda: defaultdict(dict))
    for entry in results.entries:
        problems[entry.task.problem][entry.solver][entry.task.setting] = summary_row(entry)
    blocks = [f"Mean PSNR (dB) / SSIM on {len(results.test.ids)} test images"]
    for problem, solvers in problems.items():
        settings = list(solvers[PROJECTION])
        ranked = sorted(
            solvers, key=lambda name: -fmean(r["psnr"] or 0 for r in solvers[name].values())
        )
        table = [[problem, *settings]] + [
            [f"  {name}", *(_cell(solvers[name].get(s)) for s in settings)] for name in ranked
        ]
        width = max(CELL, *(len(text) + 2 for line in table for text in line[1:]))
        first = max(18, *(len(line[0]) for line in table))
        lines = (
            f"{name:{first}}" + "".join(f"{c:>{width}}" for c in cells) for name, *cells in table
        )
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    if not row["images"]:
        return "n/a"
    diverged = f" ({row['diverged']} diverged)" if row["diverged"] else ""
    return f"{row['psnr']:.2f} / {row['ssim']:.3f}{diverged}"
