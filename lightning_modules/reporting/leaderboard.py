"""The leaderboard that is printed after an evaluation."""

from collections import defaultdict

from lightning_modules.evaluation.results import Results
from lightning_modules.reporting.tables import Row, summary_row

CELL = 15


def leaderboard(results: Results) -> str:
    """For each problem, solvers down and settings across, ranked by mean PSNR."""
    problems: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for entry in results.entries:
        problems[entry.task.problem][entry.solver].append(summary_row(entry))
    blocks = [f"Mean PSNR (dB) / SSIM on {len(results.test.ids)} test images"]
    for problem, solvers in problems.items():
        ranked = sorted(solvers.items(), key=lambda item: -sum(r["psnr"] or 0 for r in item[1]))
        table = [[problem, *(row["setting"] for row in ranked[0][1])]]
        table += [[f"  {solver}", *map(_cell, rows)] for solver, rows in ranked]
        width = max(CELL, *(len(text) + 2 for line in table for text in line[1:]))
        lines = (f"{name:16}" + "".join(f"{c:>{width}}" for c in cells) for name, *cells in table)
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _cell(row: Row) -> str:
    if not row["images"]:
        return "n/a"
    diverged = f" ({row['diverged']} diverged)" if row["diverged"] else ""
    return f"{row['psnr']:.2f} / {row['ssim']:.3f}{diverged}"
