"""report.html: one page that needs no other file."""

import io
from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from ganprior.errors import printable
from ganprior.files.atomic import write_atomically
from lightning_modules.evaluation.experiment import PROJECTION
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.evaluation.uncertainty import WHITE_DEVIATION
from lightning_modules.reporting.charts import LABELS, chart_over_m, convergence_chart, sweep_chart
from lightning_modules.reporting.comparison import comparison
from lightning_modules.reporting.curves import curves_over_m
from lightning_modules.reporting.pictures import grid
from lightning_modules.reporting.tables import summary_row


def write_report(results: Results, path: Path, title: str, config: str) -> None:
    templates = Environment(
        loader=PackageLoader("lightning_modules", "reporting"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    curves = {
        name: {LABELS[m]: _address("svg+xml", chart_over_m(results, tasks, m)) for m in LABELS}
        for name, tasks in curves_over_m(results.experiment.tasks).items()
        if len(tasks) > 1
    }
    page = templates.get_template("report.html").render(
        title=title,
        images=len(results.test.ids),
        search=results.experiment.search,
        solvers=[*results.experiment.solvers, PROJECTION],
        sections=[_section(results, task) for task in results.experiment.tasks],
        curves=curves,
        config=config,
        white_deviation=WHITE_DEVIATION,
    )
    write_atomically(path, printable(page))


def _section(results: Results, task: Task) -> dict[str, Any]:
    rows = {entry.solver: summary_row(entry) for entry in results.leaderboards[task]}
    swept = any(sweep.task == task for sweep in results.sweeps)
    diagnosis = results.diagnoses.get(task)
    scores = [row["psnr"] for name, row in rows.items() if row["images"] and name != PROJECTION]
    return {
        "task": task,
        "rows": rows,
        "best": max(scores, default=None),
        "sweep": _address("svg+xml", sweep_chart(results, task)) if swept else None,
        "uncertainty": results.uncertainties.get(task),
        "diagnosis": diagnosis,
        "descent": _address("svg+xml", convergence_chart(diagnosis)) if diagnosis else None,
        "strips": {label: _strip(images) for label, images in comparison(results, task).items()},
    }


def _strip(images: Tensor) -> str:
    buffer = io.BytesIO()
    grid([images]).save(buffer, "PNG")
    return _address("png", buffer.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"
