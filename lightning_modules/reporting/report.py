"""report.html, one page that needs no other file, and the figures and tables that it shows."""

import io
from base64 import b64encode
from collections import defaultdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from ganprior.errors import printable
from ganprior.files.atomic import write_atomically
from lightning_modules.data.whole import Photographs
from lightning_modules.evaluation.details import DETAIL
from lightning_modules.evaluation.entries import Entry
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.evaluation.uncertainty import WHITE_DEVIATION
from lightning_modules.reporting import labels, paper_tables
from lightning_modules.reporting.comparison import Strips, cases, comparison
from lightning_modules.reporting.figures import Saved, write_figures
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.statistics import by_seed
from lightning_modules.reporting.tables import summary_row

# The page has these as rows of pictures, at a size of its own.
PICTURES = "pictures", "cases"


def write_report(results: Results, path: Path, title: str, config: str) -> None:
    """`figures/` and `tables/` go beside `path`."""
    strips = {task: comparison(results, task) for task in results.tasks}
    figures = write_figures(results, strips, path.with_name("figures"))
    paper_tables.write_paper_tables(results, path.with_name("tables"), figures)
    overviews: dict[str, list[Saved]] = defaultdict(list)
    own: dict[str, list[Saved]] = defaultdict(list)
    for figure in (figure for figure in figures if figure.kind not in PICTURES):
        is_overview = figure.kind == "scores" or figure.kind in results.metrics
        (overviews if is_overview else own)[figure.subject].append(figure)
    templates = Environment(
        loader=PackageLoader("lightning_modules", "reporting"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    templates.filters["address"] = _address
    page = templates.get_template("report.html").render(
        title=title,
        sample=labels.sample(results, results.tasks),
        priors=list(dict.fromkeys(task.prior for task in results.tasks)),
        seeds=results.seeds,
        notes=[paper_tables.BOLD, *labels.notes(results, results.entries)],
        metrics=results.metrics,
        solvers=_solvers(results),
        overviews=overviews,
        sections=[_section(results, t, strips[t]) | {"charts": own[str(t)]} for t in results.tasks],
        config=config,
        white_deviation=WHITE_DEVIATION,
    )
    write_atomically(path, printable(page))


def _solvers(results: Results) -> dict[str, str]:
    """Each with its mark, if it has one in any task."""
    marked = {e.solver: labels.label(results, e) for e in results.entries if e.scores}
    return {solver: marked.get(solver, solver) for solver in results.columns}


def _section(results: Results, task: Task, strips: Strips) -> dict[str, Any]:
    is_whole, first = isinstance(results.tests[task], Photographs), next(iter(results.metrics))
    entries = results.leaderboards[task]
    return {
        "task": task,
        "rows": {
            entry.solver: summary_row(entry)
            | {"label": labels.label(results, entry), "range": _range(entries, entry, first)}
            for entry in entries
        },
        "scores": {m: paper_tables.score_column(results, task, m) for m in results.metrics},
        "gaps": paper_tables.difference_columns(results, task, first),
        "uncertainty": results.uncertainties.get(task),
        "diagnosis": results.diagnoses.get(task),
        "images": len(results.tests[task].ids),
        "detail": DETAIL if is_whole else None,
        "strips": {
            label: _strip(images[:, None] if is_whole else images[None])
            for label, images in strips.items()
        },
        "cases": {
            label: [(_strip(half[None]), psnr) for half, psnr in zip(x.chunk(2), dB, strict=True)]
            for label, (x, dB) in cases(results, task).items()
        },
    }


def _range(entries: list[Entry], entry: Entry, metric: str) -> str:
    """Of the seeds' means."""
    means, digits = by_seed(entry, metric).values(), labels.decimals(entries, metric)
    return f"{min(means):.{digits}f} to {max(means):.{digits}f}" if means else ""


def _strip(rows: Tensor) -> str:
    grid(list(rows)).save(buffer := io.BytesIO(), "PNG")
    return _address(buffer.getvalue(), "png")


def _address(content: bytes, kind: str = "svg+xml") -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"
