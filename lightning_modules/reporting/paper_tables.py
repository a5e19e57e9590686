"""`tables/`: the results as a paper prints them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ganprior.errors import printable
from ganprior.files.atomic import write_atomically
from lightning_modules.evaluation.entries import Entry
from lightning_modules.evaluation.experiment import PROJECTION
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting import labels
from lightning_modules.reporting.figures import Saved
from lightning_modules.reporting.markup import Cell, Table, escape_latex, latex, markdown
from lightning_modules.reporting.statistics import Difference, estimate, ranking, seconds

TEST = "paired t-test, Bonferroni-corrected for all pairs of solvers"
BOLD = f"Bold: the best, and those not significantly worse at 5% ({TEST})."
PROJECTED = "projection is no solver: it is the generator's nearest image to the truth."
# A solver's label in the config → its cell.
Column = dict[str, Cell]


def write_paper_tables(results: Results, folder: Path, figures: Sequence[Saved]) -> None:
    """`figures` are those in `../figures`, for the document that shows everything."""
    tables = dict(_tables(results))
    names = labels.file_names(tables)
    for name, table in zip(names, tables.values(), strict=True):
        write_atomically(folder / f"{name}.tex", latex(table, name))
        write_atomically(folder / f"{name}.md", markdown(table))
    index, document = folder / "all.tex", _document(names, figures)
    if index.exists():  # Adding a prior renames figures, and the old ones would show old scores.
        for name in _included(index.read_text("utf-8", "replace")) - _included(document):
            for ending in "pdf", "svg":
                (folder / f"{name}.{ending}").unlink(missing_ok=True)
    write_atomically(index, document)


def score_column(results: Results, task: Task, metric: str) -> Column:
    entries = results.leaderboards[task]
    ranks = ranking(entries, metric, results.metrics[metric].higher_is_better)
    means = {entry.solver: estimate(entry, metric) for entry in entries if entry.scores}
    digits = labels.decimals(entries, metric)
    return {
        solver: Cell(_number(mean, digits), _number(half, digits), ranks.leads(solver))
        for solver, (mean, half) in means.items()
    }


def difference_columns(results: Results, task: Task, metric: str) -> tuple[Column, Column]:
    """Each solver's difference from the best, and its p-value."""
    entries = results.leaderboards[task]
    ranks = ranking(entries, metric, results.metrics[metric].higher_is_better)
    digits = labels.decimals(entries, metric)
    gaps = {e.solver: gap for e in entries if (gap := ranks.behind(e.solver))}
    best = {ranks.best: Cell("best", bold=True)} if ranks.best else {}
    differences = {
        solver: Cell(_number(gap.difference, digits, "+"), _number(gap.ci95, digits), gap.is_tie)
        for solver, gap in gaps.items()
    }
    return best | differences, dict.fromkeys(best, Cell("")) | {s: _p(g) for s, g in gaps.items()}


def _tables(results: Results) -> Iterator[tuple[tuple[str, str], Table]]:
    """Each with its subject and its kind."""
    problems: dict[str, list[Task]] = defaultdict(list)
    for title, tasks in labels.by_setting(results.tasks).items():
        problems[tasks[0].problem] += tasks
        yield (title, "scores"), _scores(results, title, tasks)
        if any(len(task.solvers) > 1 for task in tasks):
            yield (title, "differences"), _differences(results, title, tasks)
    for problem, tasks in problems.items():
        if len({task.setting for task in tasks}) > 1:
            for metric in results.metrics:
                yield (problem, metric), _over_settings(results, tasks, metric)


def _scores(results: Results, title: str, tasks: Sequence[Task]) -> Table:
    def columns(task: Task) -> list[Column]:
        solved = (entry for entry in results.leaderboards[task] if entry.scores)
        times = {entry.solver: Cell(f"{1000 * seconds(entry):.1f}") for entry in solved}
        return [*(score_column(results, task, metric) for metric in results.metrics), times]

    caption = f"{title}. {labels.means(results, tasks)} {BOLD}"
    header = [*map(labels.heading, results.metrics.values()), "ms/image"]
    return _table(results, caption, header, tasks, columns)


def _differences(results: Results, title: str, tasks: Sequence[Task]) -> Table:
    def columns(task: Task) -> list[Column]:
        return [c for metric in results.metrics for c in difference_columns(results, task, metric)]

    caption = (
        f"{title}. Each solver minus the best on the same {labels.sample(results, tasks)}, "
        f"with a 95% interval and a p-value ({TEST}). Bold: not significantly worse."
    )
    header = [text for metric in results.metrics.values() for text in (f"Δ {metric.title}", "p")]
    return _table(results, caption, header, tasks, columns)


def _over_settings(results: Results, tasks: Sequence[Task], metric: str) -> Table:
    settings, shared = labels.short_settings(tasks)
    found = {(task.prior, task.setting): score_column(results, task, metric) for task in tasks}

    def columns(task: Task) -> list[Column]:
        return [found.get((task.prior, setting), {}) for setting in settings]

    caption = (
        f"{f'{tasks[0].problem} {shared}'.strip()}: {labels.heading(results.metrics[metric])}. "
        f"{labels.means(results, tasks)} {BOLD}"
    )
    return _table(results, caption, list(settings.values()), tasks, columns)


def _table(
    results: Results,
    caption: str,
    header: Sequence[str],
    tasks: Sequence[Task],
    columns: Callable[[Task], list[Column]],
) -> Table:
    """A block for each prior, and in it the solvers in the config's order."""
    blocks, shown = {}, []
    for prior, task in {task.prior: task for task in tasks}.items():
        entries = [e for each in tasks if each.prior == prior for e in results.leaderboards[each]]
        # One with scores, if there is any, since only that is marked.
        named = {e.solver: e for e in sorted(entries, key=lambda entry: bool(entry.scores))}
        cells, rows = columns(task), []
        for solver in filter(named.__contains__, results.columns):
            if solver != PROJECTION or any(solver in column for column in cells):
                shown.append(named[solver])
                name = Cell(labels.label(results, named[solver]))
                rows.append([name, *(column.get(solver, Cell("n/a")) for column in cells)])
        blocks[f"Prior: {printable(prior)}" * task.names_prior] = rows
    return Table(caption, ["Solver", *header], blocks, _notes(results, shown))


def _notes(results: Results, entries: Sequence[Entry]) -> list[str]:
    diverged = {e.solver for e in entries for score in e.scores if score.status == "diverged"}
    return [
        *labels.notes(results, entries),
        *(f"{printable(solver)} diverged on some images." for solver in sorted(diverged)),
        *[PROJECTED] * any(entry.solver == PROJECTION for entry in entries),
    ]


def _number(value: float | None, digits: int, sign: str = "") -> str:
    return "" if value is None else f"{value:{sign}.{digits}f}".replace("-", "−")


def _p(gap: Difference) -> Cell:
    return Cell("–" if gap.p is None else "<0.001" if gap.p < 0.001 else f"{gap.p:.3f}")


def _included(document: str) -> set[str]:
    """The figures that `_document` names, without their endings."""
    return set(re.findall(r"(?<=\{)\.\./figures/[a-z0-9-]+(?=\.pdf\})", document))


def _document(tables: Sequence[str], figures: Sequence[Saved]) -> str:
    def caption(figure: Saved) -> str:
        return " ".join([f"{figure.subject.strip()}.", figure.caption, *figure.notes])

    lines = [
        "% Every table and figure of this run. In this folder: pdflatex all.tex",
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,float,graphicx}",
        r"\floatplacement{table}{H}",
        r"\begin{document}",
        *(rf"\input{{{name}}}" for name in tables),
        *(
            rf"\begin{{figure}}[H]\centering\includegraphics{{../figures/{each.name}.pdf}}"
            rf"\caption{{{escape_latex(caption(each))}}}\end{{figure}}"
            for each in figures
        ),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"
