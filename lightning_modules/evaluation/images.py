"""Each task's validation and test images."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from jsonargparse import Namespace

from ganprior import InputError, Prior
from ganprior.errors import look_up
from ganprior.operators import grey
from ganprior.simulation.imaging import Deblur
from lightning_modules.data import DATASETS, HeldOut
from lightning_modules.data.image_data import ImageData, Split
from lightning_modules.data.whole import (
    STANDARD_KERNELS,
    STANDARD_SETS,
    Photographs,
    WholePhotoData,
    has_standard_sets,
)
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.methods import Listed
from lightning_modules.evaluation.tasks import Task, parse_tasks
from lightning_modules.settings import optional_path

TestSet = HeldOut | Photographs

log = logging.getLogger(__name__)


def first_batches(test: TestSet, count: int) -> list[slice]:
    """The fewest batches that hold the first `count` images."""
    return [rows for rows in test.batches(count) if rows.start < count]


def dataset_of(prior: Prior, chosen: str | None = None) -> str:
    return chosen or prior.info.get("dataset", "folder")


def open_data(settings: Namespace, prior: Prior, name: str | None = None) -> ImageData:
    """At the prior's shape, or else at the dataset's own, or else as whole photographs."""
    dataset = look_up("dataset", dataset_of(prior, name), DATASETS)
    folder, shape = optional_path(settings.data_dir), prior.image_shape or dataset.own_shape
    return dataset(folder, (shape[0], shape[1], shape[2])) if shape else WholePhotoData(folder)


def tasks_for(settings: Namespace, prior: Prior, solvers: Sequence[Listed]) -> list[Task]:
    """The config's tasks. Where it names the standard tests' files, they are in the data folder.

    A folder that has none of the standard sets takes the same tests on its own images.
    """
    tasks = parse_tasks(settings.problems, solvers)
    if not (settings.data_dir and any(task.test_set in STANDARD_SETS for task in tasks)):
        return tasks
    if not isinstance(data := open_data(settings, prior, settings.dataset), WholePhotoData):
        return tasks
    kernels = data.root / STANDARD_KERNELS
    absent: list[tuple[str, Any]] = [] if kernels.is_dir() else [("kernel", STANDARD_KERNELS)]
    if not has_standard_sets(data.root):
        blur = ", under simulated motion blur" * bool(absent)
        log.warning(f"{data.root} has no standard test set, so its own test split is scored{blur}.")
        absent += [("test_set", name) for name in STANDARD_SETS]
        entries = ({"name": p} if isinstance(p, str) else p for p in settings.problems)
        own = [dict(item for item in entry.items() if item not in absent) for entry in entries]
        tasks = parse_tasks(own, solvers)
    return [
        replace(task, simulation=replace(task.simulation, kernel=str(kernels)))
        if isinstance(task.simulation, Deblur) and task.simulation.kernel == STANDARD_KERNELS
        else task
        for task in tasks
    ]


def held_out_images(
    settings: Namespace, experiment: Experiment
) -> tuple[Mapping[Task, HeldOut], Mapping[Task, TestSet]]:
    """Validation images for each task that has a sweep, and test images for every task."""
    data = open_data(settings, experiment.prior, settings.dataset)
    others = open_data(settings, experiment.second_prior) if experiment.second_prior else data
    has_pairs = any(task.view == "pairs" for task in experiment.tasks)

    @cache
    def load(split: Split, count: int) -> HeldOut:
        held_out = data.held_out(split, count)
        if not has_pairs:
            return held_out
        following = others.held_out(split, count + 1).images
        partners = following[torch.arange(1, len(held_out.ids) + 1) % len(following)]
        return replace(held_out, partners=partners)

    @cache
    def load_test(subfolder: str | None, count: int) -> TestSet:
        if isinstance(data, WholePhotoData):
            if has_pairs:
                raise InputError("a mixture needs images of one size, and photographs have any")
            test: TestSet = data.photographs(subfolder, count)
        elif subfolder is None:
            test = load("test", count)
        else:
            raise InputError("test_set is for photographs, under a prior for any size, as photo is")
        if subfolder is None and len(test.ids) < count == settings.images:
            log.warning(f"There are only {len(test.ids)} test images; all of them are scored.")
        return test

    validations, tests = {}, {}
    for task in experiment.tasks:
        count = min(task.images or settings.images, settings.images)
        tests[task] = test = load_test(task.test_set, count)
        # A setting that does not fit these images fails now, not later.
        channels = {_checked(experiment, task, test.part(rows)) for rows in test.examples}
        if any(map(experiment.swept_options, task.solvers)):
            chosen = load("validation", min(settings.validation_images, settings.images))
            if channels == {1} and chosen.images.shape[1] == 3:
                chosen = replace(chosen, images=grey()(chosen.images))
            validations[task] = chosen
    return validations, tests


def _checked(experiment: Experiment, task: Task, batch: HeldOut) -> int:
    """The batch's channels, once the task is known to measure and score it."""
    truth, _, _ = experiment.measure(task, batch)
    task.scored(truth)
    return batch.images.shape[1]
