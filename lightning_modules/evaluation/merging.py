"""A solver's batches on one task, as one entry."""

from collections.abc import Mapping, Sequence
from statistics import median

import torch
from torch import Tensor

from lightning_modules.evaluation.details import details_of, enlarged
from lightning_modules.evaluation.entries import Case, Entry, Score
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.methods import PROJECTION
from lightning_modules.evaluation.scoring import Batch
from lightning_modules.evaluation.tasks import Task


def merged(
    experiment: Experiment,
    task: Task,
    solver: str,
    test: TestSet,
    chosen: Mapping[str, float],
    batches: Mapping[int, Sequence[Batch]],
) -> Entry:
    """`batches` has each seed's, in order. `experiment` is that of the first seed."""
    if solver == PROJECTION:
        entry = Entry(task, solver, None, search="thorough")
    else:
        options = {**experiment.methods[solver].options, **chosen}
        lam = options.pop("lam", None)
        entry = Entry(task, solver, lam, search=experiment.search_of(solver), options=options)
    if notes := [batch.note for each in batches.values() for batch in each if batch.note]:
        return entry._replace(lam=None, note=notes[0])
    first = batches[experiment.seed]
    details, history = _joined([b.details for b in first]), _joined([b.history for b in first])
    assert details is not None
    return entry._replace(
        scores=[score for seed, each in batches.items() for score in _scores(each, test, seed)],
        pictures=enlarged(details, test),
        cases=_cases(experiment, task, test, first),
        history=history,
    )


def _scores(batches: Sequence[Batch], test: TestSet, seed: int) -> list[Score]:
    rows = (
        (dict(zip(batch.values, values, strict=True)), batch.seconds / len(batch.status), status)
        for batch in batches
        for status, *values in zip(batch.status, *batch.values.values(), strict=True)
    )
    return [Score(image_id, *row, seed) for image_id, row in zip(test.ids, rows, strict=True)]


def _cases(
    experiment: Experiment, task: Task, test: TestSet, batches: Sequence[Batch]
) -> dict[str, Case]:
    psnr = [value for batch in batches for value in batch.values["psnr"]]
    candidates = {row: x for batch in batches for row, x in batch.candidates.items()}

    def nearest(level: float) -> Case:
        row = min(candidates, key=lambda row: abs(psnr[row] - level))
        truth = experiment.truth(task, test.part(slice(row, row + 1)))
        details = details_of(truth, truth, test), candidates[row][None] / 255
        return Case(test.ids[row], psnr[row], *(enlarged(x, test) for x in details))

    return {"worst": nearest(min(psnr)), "typical": nearest(median(psnr))}


def _joined(parts: Sequence[Tensor | None]) -> Tensor | None:
    present = [part for part in parts if part is not None]
    return torch.cat(present) if present else None
