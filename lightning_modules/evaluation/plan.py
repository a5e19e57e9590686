"""All that is run with one prior."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lightning_modules.data import HeldOut
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import TestSet
from lightning_modules.evaluation.tasks import Task


class Plan(NamedTuple):
    """An experiment for each seed, and the images that they share. The first seed tunes them."""

    experiments: Sequence[Experiment]
    validations: Mapping[Task, HeldOut]
    tests: Mapping[Task, TestSet]
