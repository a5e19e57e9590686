"""One run of `evaluate-solvers`, from its settings to its folder."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import yaml
from jsonargparse import Namespace

from ganprior import load_prior
from ganprior.files.atomic import write_atomically
from lightning_modules.data.whole import Photographs
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.fingerprints import defining_files, fingerprint, named_files
from lightning_modules.evaluation.images import (
    TestSet,
    dataset_of,
    held_out_images,
    open_data,
    tasks_for,
)
from lightning_modules.evaluation.learned import UNTRAINED, with_learned
from lightning_modules.evaluation.metrics import find_metrics
from lightning_modules.evaluation.results import Results, evaluate
from lightning_modules.evaluation.tasks import Task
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
    prior = load_prior(settings.prior)
    tasks = tasks_for(settings, prior, UNTRAINED if settings.solvers is None else settings.solvers)
    tasks = [replace(task, prior=settings.prior) for task in tasks]
    second = load_prior(settings.second_prior) if settings.second_prior else None
    return Experiment(prior, tasks, settings.search, settings.seed, second)


@requeue_on_signal()
def evaluate_solvers(settings: Namespace, config: str, name: str) -> None:
    """`config` is the settings as YAML, and `name` that of the config that they start from."""
    experiment, metrics = build_experiment(settings), find_metrics(settings.metrics)
    validations, tests = held_out_images(settings, experiment)
    config = signed(config, settings.prior, settings.second_prior)
    inputs = _fingerprint(experiment, config, validations, tests), defining_files("metric", metrics)
    chosen = optional_path(settings.out)
    folders = [chosen] if chosen else numbered(Path("runs", name))
    # A rank that has finished waits for the slowest one.
    trainer = build_trainer(settings.trainer, longest_wait=timedelta(days=1))
    with claimed(folders, partial(require_free, config=config), trainer) as out:
        experiment = with_learned(
            experiment, settings, open_data(settings, experiment.prior, settings.dataset)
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
            validations,
            tests,
            settings.rule,
            settings.batch_size,
            store,
            settings.uncertainty_images,
            metrics,
        )
        if trainer.is_global_zero:
            _report(results, settings, config, name, out)


def _fingerprint(experiment: Experiment, config: str, *splits: Mapping[Task, TestSet]) -> str:
    """Of all that the scores depend on, but for what is still to be learned."""
    return fingerprint(
        essence(*split_config(config)),
        named_files([vars(task.simulation) for task in experiment.tasks]),
        defining_files("solver", experiment.solvers),
        defining_files("operator", [task.problem for task in experiment.tasks]),
        experiment.prior,
        experiment.second_prior,
        [_content(each) for split in splits for each in dict.fromkeys(split.values())],
    )


def _content(images: TestSet) -> object:
    return (images.ids, images.paths) if isinstance(images, Photographs) else vars(images)


def _report(results: Results, settings: Namespace, config: str, name: str, out: Path) -> None:
    (experiment,) = results.experiments
    write_tables(results, out)
    write_report(results, out / "report.html", name, config)
    print(leaderboard(results), end="\n\n", flush=True)
    datasets = [dataset_of(experiment.prior, settings.dataset)]
    datasets += [dataset_of(experiment.second_prior)] if experiment.second_prior else []
    with wandb_run(settings.wandb, out, "evaluate", yaml.safe_load(config), datasets) as tracked:
        if tracked:
            log_results(tracked, results)
    shutil.rmtree(out / UNFINISHED)
    log.info(f"The report is {out / 'report.html'}")
