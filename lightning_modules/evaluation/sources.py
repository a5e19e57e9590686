"""What a job depends on. A job whose sources are unchanged is never computed again."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

from ganprior import Prior
from ganprior.priors import Denoiser, LocalDenoiser
from ganprior.runtime.seeds import stream
from lightning_modules.data.whole import Photographs
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.fingerprints import (
    defining_code,
    fingerprint,
    named_files,
    plain_digest,
)
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.methods import PROJECTION
from lightning_modules.evaluation.tasks import Task


class Sources:
    """Fingerprints for one run. Each is taken once, before any job, as the code was imported."""

    def __init__(self) -> None:
        self.weights = cache(_weights)
        self.images = cache(_images)
        self.problem = cache(_problem)
        self.code = cache(lambda kind, name: fingerprint(defining_code(kind, name)))
        self._files = cache(fingerprint)
        self._learned = cache(lambda experiment, name: fingerprint(experiment.options.get(name)))

    def priors(self, experiment: Experiment, task: Task) -> list[str]:
        """Of the weights that the config names for this task."""
        second = experiment.second_prior if task.view == "pairs" else None
        return [self.weights(prior) for prior in (experiment.prior, second) if prior]

    def truth(self, experiment: Experiment, task: Task, images: TestSet) -> list[object]:
        """Of the true images and the priors, which is all that a projection needs."""
        trained = experiment.trained_priors.get(task.recipe or "")
        priors = self.priors(experiment, task), trained and self.weights(trained)
        return [priors, task.view, self.images(images, task.view == "pairs")]

    def measurements(self, experiment: Experiment, task: Task, images: TestSet) -> list[object]:
        return [self.truth(experiment, task, images), self.problem(task), experiment.seed]

    def solver(self, experiment: Experiment, label: str) -> list[object]:
        """Without what it has `learned`."""
        if label == PROJECTION:
            return [label]
        method = experiment.methods[label]
        files = [self._files(file) for file in named_files(method.options)]
        code = self.code("solver", method.name)
        return [label, method.name, experiment.search_of(label), method.options, files, code]

    def learned(self, experiment: Experiment, label: str) -> str:
        name = label if label == PROJECTION else experiment.methods[label].name
        return self._learned(experiment, name)

    def solution(
        self, experiment: Experiment, task: Task, label: str, images: TestSet
    ) -> list[object]:
        solver = self.solver(experiment, label), self.learned(experiment, label)
        return [self.measurements(experiment, task, images), solver]

    def metrics(self, metrics: Mapping[str, object]) -> dict[str, str]:
        return {name: f"{name} {self.code('metric', name)}" for name in metrics}


def _weights(prior: Prior) -> str:
    return plain_digest(prior, prior.tuning, prior.info, *_answers(prior))


@torch.no_grad()
def _answers(prior: Prior) -> Iterator[Tensor]:
    """What a user's parts give on a fixed input, since a change of their code counts too."""
    draws = stream("answers")
    if prior.generator is not None and prior.architecture is None:
        yield prior(torch.randn(2, prior.latent_dim, generator=draws).to(prior.device))
    if not isinstance(prior.denoiser, Denoiser | LocalDenoiser | None):
        x = torch.rand(1, *prior.image_shape or (3, 64, 64), generator=draws).to(prior.device)
        with suppress(RuntimeError, ValueError):  # One for any size may take only grey images.
            yield prior.denoiser(x, x.new_tensor([0.1]))


def _images(images: TestSet, with_partners: bool) -> str:
    if isinstance(images, Photographs):
        return fingerprint(images.ids, images.paths)
    return fingerprint(images.ids, images.images, images.partners if with_partners else None)


def _problem(task: Task) -> str:
    files = named_files(vars(task.simulation))
    return fingerprint(task.problem, task.setting, files, defining_code("operator", task.problem))
