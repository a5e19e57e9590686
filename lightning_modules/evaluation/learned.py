"""What an experiment needs and the package does not bundle: it is trained once, and cached."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from jsonargparse import Namespace
from safetensors.torch import load_file, save
from torch import Tensor

from ganprior import SOLVERS, InputError, Prior, learn_dictionary, load_prior
from ganprior.atomic import write_atomically
from ganprior.priors.file import locate_prior
from ganprior.seeds import derive_seed
from ganprior.solvers.dictionary import DICTIONARY_STEPS
from lightning_modules.cache_folder import cache_folder
from lightning_modules.cli import train_generator
from lightning_modules.cli.parsing import bundled_configs
from lightning_modules.data import ImageData
from lightning_modules.data.batches import evenly_spaced, on_unit_range
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.training.end_to_end import END_TO_END_STEPS, new_network, train_end_to_end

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
    weights = locate_prior(settings.prior).read_bytes()
    folder = _folder(
        data, "end-to-end", steps, settings.seed, task.simulation, derive_seed(weights)
    )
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


def _prior(recipe: str, settings: Namespace, data: ImageData) -> Prior:
    config = bundled_configs("train").get(recipe, Path(recipe))
    text = config.read_bytes() if config.is_file() else None
    folder = _folder(data, "prior", text, settings.training_steps)
    arguments = ["--config", recipe, "--out", str(folder), "--wandb.mode", "disabled"]
    arguments += ["--trainer.accelerator", settings.trainer.accelerator]
    if data.folder:
        arguments += ["--data_dir", str(data.folder)]
    if settings.training_steps:
        arguments += ["--trainer.max_steps", str(settings.training_steps)]
    with FileLock(folder / "lock"):  # Every rank asks; the first one trains.
        if not (folder / "finished").exists():
            train_generator.run(arguments)
            (folder / "finished").touch()
    return load_prior(folder / "prior.safetensors")


def _cached(learn: Callable[[], dict[str, Tensor]], folder: Path) -> dict[str, Tensor]:
    path = folder / "weights.safetensors"
    with FileLock(folder / "lock"):
        if not path.exists():
            write_atomically(path, save({n: t.cpu().contiguous() for n, t in learn().items()}))
    return load_file(path)


def _folder(data: ImageData, *key: object) -> Path:
    """Its name follows the training images too, so other data gets other weights."""
    images = data.training_images()
    sample = evenly_spaced(images, 64).tobytes()
    return cache_folder((*key, images.shape, derive_seed(sample)))
