"""What an experiment needs and the package does not bundle: it is trained once, and cached."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from jsonargparse import Namespace
from safetensors.torch import load, save
from torch import Tensor

from ganprior import SOLVERS, InputError, Prior, learn_dictionary
from ganprior.solvers.dictionary import DICTIONARY_STEPS
from lightning_modules.cache_folder import cache_folder
from lightning_modules.data import ImageData
from lightning_modules.data.batches import evenly_spaced, on_unit_range
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.fingerprints import defining_files, fingerprint, named_files
from lightning_modules.evaluation.stored import stored
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.training.end_to_end import END_TO_END_STEPS, new_network, train_end_to_end
from lightning_modules.training.recipe import read_recipe, recipe_file
from lightning_modules.training.run import load_data, train_prior

DICTIONARY_IMAGES = 5000


def with_learned(experiment: Experiment, settings: Namespace, data: ImageData) -> Experiment:
    """The experiment, with its problems' own priors and its solvers' learned options."""
    learners = ((name, LEARNERS[name]) for name in experiment.solvers if name in LEARNERS)
    options = {name: learn(experiment.prior, settings, data) for name, learn in learners}
    recipes = dict.fromkeys(task.recipe for task in experiment.tasks if task.recipe)
    priors = {recipe: _prior(recipe, settings, data) for recipe in recipes}
    return replace(experiment, options=options, trained_priors=priors)


def _atoms(prior: Prior, settings: Namespace, data: ImageData) -> dict[str, Any]:
    steps = min(DICTIONARY_STEPS, settings.training_steps or DICTIONARY_STEPS)

    def learn() -> dict[str, Tensor]:
        images = data.training_images()
        chosen = on_unit_range(torch.tensor(evenly_spaced(images, DICTIONARY_IMAGES)))
        return {"atoms": learn_dictionary(chosen, steps=steps, seed=settings.seed)}

    return _cached(learn, _folder(data, "dictionary", steps, settings.seed))


def _network(prior: Prior, settings: Namespace, data: ImageData) -> dict[str, Any]:
    steps = min(END_TO_END_STEPS, settings.training_steps or END_TO_END_STEPS)
    task, *others = parse_tasks([settings.end_to_end], [])
    if others:
        raise InputError("end_to_end must be one problem at one setting")
    files = named_files(task.options) + defining_files("operator", [task.problem])
    folder = _folder(data, "end-to-end", steps, settings.seed, task.simulation, files, prior)
    network = new_network(prior)
    network.load_state_dict(
        _cached(
            lambda: train_end_to_end(
                prior, task.simulation, data, steps, settings.seed, settings.trainer.accelerator
            ).state_dict(),
            folder,
        )
    )
    return {"network": network.requires_grad_(False)}


# The solvers that learn, and what gives their options.
LEARNERS = {"dictionary": _atoms, "end-to-end": _network}
UNTRAINED = [name for name in SOLVERS if name not in LEARNERS]
# Each takes hundreds of passes of a network for every λ, so it runs only if a config names it.
SLOW = "iagan", "ilo", "diffpir", "dps"
DEFAULT_SOLVERS = [name for name in UNTRAINED if name not in SLOW]


def _prior(recipe: str, settings: Namespace, data: ImageData) -> Prior:
    """A recipe names its own dataset and loss, which need not be the experiment's."""
    steps = settings.training_steps
    trainer = {"accelerator": settings.trainer.accelerator, "devices": 1, "num_nodes": 1}
    changes: dict[str, Any] = {"trainer": trainer | ({"max_steps": int(steps)} if steps else {})}
    own = read_recipe(recipe, **changes | ({"data_dir": str(data.folder)} if data.folder else {}))
    images = load_data(own)
    validation = images.held_out("validation", own.validation_images).images
    loss = defining_files("loss", [own.gan.loss])
    folder = _folder(images, "prior", recipe_file(recipe), steps, loss, validation)
    with FileLock(folder / "lock"):  # Every rank asks; the first one trains.
        return train_prior(own, images, folder)


def _cached(learn: Callable[[], dict[str, Tensor]], folder: Path) -> dict[str, Tensor]:
    def compute() -> bytes:
        return save({name: tensor.cpu().contiguous() for name, tensor in learn().items()})

    with FileLock(folder / "lock"):
        return load(stored(folder / "weights", compute))


def _folder(data: ImageData, *inputs: object) -> Path:
    """Other inputs, training images or source get another folder, and so other weights."""
    return cache_folder(fingerprint(*inputs, data.training_images()))
