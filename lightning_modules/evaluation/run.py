"""One run of `evaluate-solvers`, from its settings to its folder."""

import logging
import shutil
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import yaml
from jsonargparse import Namespace

from ganprior import Prior, load_prior
from ganprior.errors import look_up
from ganprior.files.atomic import write_atomically
from lightning_modules.data import DATASETS, HeldOut
from lightning_modules.data.image_data import ImageData, Split
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.fingerprints import defining_files, fingerprint, named_files
from lightning_modules.evaluation.learned import UNTRAINED, with_learned
from lightning_modules.evaluation.results import Results, evaluate
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.reporting.leaderboard import leaderboard
from lightning_modules.reporting.report import write_report
from lightning_modules.reporting.tables import write_tables
from lightning_modules.reporting.tracking import wandb_run
from lightning_modules.reporting.wandb_results import log_results
from lightning_modules.run_folder import (
    CONFIG,
    UNFINISHED,
    claimed,
    essence,
    numbered,
    require_free,
    signed,
    split_config,
)
from lightning_modules.settings import optional_path
from lightning_modules.trainer import build_trainer
from lightning_modules.training.slurm import requeue_on_signal

log = logging.getLogger(__name__)


def build_experiment(settings: Namespace) -> Experiment:
    tasks = parse_tasks(
        settings.problems, UNTRAINED if settings.solvers is None else settings.solvers
    )
    second = load_prior(settings.second_prior) if settings.second_prior else None
    return Experiment(load_prior(settings.prior), tasks, settings.search, settings.seed, second)


@requeue_on_signal()
def evaluate_solvers(settings: Namespace, config: str, name: str) -> None:
    """`config` is the settings as YAML, and `name` that of the config that they start from."""
    experiment = build_experiment(settings)
    validation, test = _held_out(settings, experiment)
    config = signed(config, settings.prior, settings.second_prior)
    inputs = _fingerprint(experiment, config, validation, test)
    chosen = optional_path(settings.out)
    folders = [chosen] if chosen else numbered(Path("runs", name))
    # A rank that has finished waits for the slowest one.
    trainer = build_trainer(settings.trainer, longest_wait=timedelta(days=1))
    with claimed(folders, partial(require_free, config=config), trainer) as out:
        experiment = with_learned(
            experiment, settings, _data(settings, experiment.prior, settings.dataset)
        )
        learned = experiment.options, experiment.trained_priors
        store = out / UNFINISHED / fingerprint(inputs, learned)
        if trainer.is_global_zero:
            write_atomically(out / CONFIG, config)
            if any(other != store for other in store.parent.glob("*")) and not store.exists():
                log.info("The code or its inputs have changed, so every score is computed again.")
        results = evaluate(
            trainer,
            experiment,
            validation,
            test,
            settings.rule,
            settings.batch_size,
            store,
            settings.uncertainty_images,
        )
        if trainer.is_global_zero:
            _report(results, settings, config, name, out)


def _fingerprint(experiment: Experiment, config: str, *splits: HeldOut) -> str:
    """Of all that the scores depend on, but for what is still to be learned."""
    return fingerprint(
        essence(*split_config(config)),
        named_files([task.options for task in experiment.tasks]),
        defining_files("solver", experiment.solvers),
        defining_files("operator", [task.problem for task in experiment.tasks]),
        experiment.prior,
        experiment.second_prior,
        [vars(split) for split in splits],
    )


def _report(results: Results, settings: Namespace, config: str, name: str, out: Path) -> None:
    experiment = results.experiment
    write_tables(results, out)
    write_report(results, out / "report.html", name, config)
    print(leaderboard(results), end="\n\n", flush=True)
    datasets = [_dataset_of(experiment.prior, settings.dataset)]
    datasets += [_dataset_of(experiment.second_prior)] if experiment.second_prior else []
    with wandb_run(settings.wandb, out, "evaluate", yaml.safe_load(config), datasets) as tracked:
        if tracked:
            log_results(tracked, results)
    shutil.rmtree(out / UNFINISHED)
    log.info(f"The report is {out / 'report.html'}")


def _dataset_of(prior: Prior, chosen: str | None = None) -> str:
    return chosen or prior.info.get("dataset", "folder")


def _data(settings: Namespace, prior: Prior, name: str | None = None) -> ImageData:
    channels, height, width = prior.fixed_shape
    dataset = look_up("dataset", _dataset_of(prior, name), DATASETS)
    return dataset(optional_path(settings.data_dir), (channels, height, width))


def _held_out(settings: Namespace, experiment: Experiment) -> tuple[HeldOut, HeldOut]:
    data = _data(settings, experiment.prior, settings.dataset)
    others = _data(settings, experiment.second_prior) if experiment.second_prior else data

    def load(split: Split, count: int) -> HeldOut:
        held_out = data.held_out(split, count)
        if all(task.view != "pairs" for task in experiment.tasks):
            return held_out
        following = others.held_out(split, count + 1).images
        partners = following[torch.arange(1, len(held_out.ids) + 1) % len(following)]
        return replace(held_out, partners=partners)

    test = load("test", settings.images)
    if len(test.ids) < settings.images:
        log.warning(f"There are only {len(test.ids)} test images; all of them are scored.")
    for task in experiment.tasks:  # A setting that does not fit these images fails now, not later.
        experiment.measure(task, test.part(slice(1)))
    if not any(map(experiment.tuned_solvers, experiment.tasks)):
        return test, test
    return load("validation", min(settings.validation_images, settings.images)), test
