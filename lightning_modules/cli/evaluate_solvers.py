"""Sweep λ on validation images, score every solver on test images, and write a report."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import torch
import yaml
from jsonargparse import ArgumentParser, Namespace
from jsonargparse.typing import NonNegativeInt, PositiveInt

from ganprior import SOLVERS, Prior, load_prior
from ganprior.atomic import write_atomically
from ganprior.errors import look_up
from lightning_modules.cli.learned import with_learned
from lightning_modules.cli.run_folder import CONFIG, UNFINISHED, first_free, require_free, signed
from lightning_modules.cli.settings import new_parser, optional_path, parse, to_yaml
from lightning_modules.cli.trainer import add_device_arguments, build_trainer
from lightning_modules.data import DATASETS, HeldOut
from lightning_modules.data.image_data import ImageData, Split
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.results import evaluate
from lightning_modules.evaluation.sweep import Rule
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.reporting.leaderboard import leaderboard
from lightning_modules.reporting.report import write_report
from lightning_modules.reporting.tables import write_tables
from lightning_modules.reporting.tracking import WandbSettings, wandb_run
from lightning_modules.reporting.wandb_results import log_results

UNTRAINED = [name for name in SOLVERS if name not in ("dictionary", "end-to-end")]

log = logging.getLogger(__name__)


def add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=str | None, help="The run's folder. By default, runs/CONFIG.")
    add("--prior", type=str, default="mnist-fc", help="A bundled prior's name, or a prior file.")
    add("--second_prior", type=str | None, help="For the second image of a mixture.")
    add("--dataset", type=str | None, help=f"{', '.join(DATASETS)}. By default, the prior's.")
    add("--data_dir", type=str | None, help="By default, the bundled digits, or else ./data.")
    add("--images", type=PositiveInt, default=100, help="How many test images to score.")
    add("--validation_images", type=PositiveInt, default=32, help="For λ; at most --images.")
    add("--uncertainty_images", type=NonNegativeInt, default=0, help="How many auto samples for.")
    add(
        "--problems",
        type=list[str | dict[str, Any]],
        default=["sensing"],
        help="Such as '[denoise, {name: sensing, m: [50, 100]}]'.",
    )
    add("--solvers", type=list[str], default=UNTRAINED, help="Such as '[map, csgm]'.")
    add("--end_to_end", type=str | dict[str, Any], default="sensing", help="Its training problem.")
    add("--training_steps", type=PositiveInt | None, help="Bounds whatever must be trained.")
    add("--search", type=Literal["fast", "thorough", "paper"], default="fast")
    add("--rule", type=Rule, default="best-mean", help="Which λ the test images get.")
    add("--seed", type=int, default=0)
    add("--batch_size", type=PositiveInt, default=100, help="Test images in one device's job.")
    add("--wandb", type=WandbSettings, default=WandbSettings())
    add_device_arguments(parser)


def build_experiment(settings: Namespace) -> Experiment:
    tasks = parse_tasks(settings.problems, settings.solvers)
    second = load_prior(settings.second_prior) if settings.second_prior else None
    return Experiment(load_prior(settings.prior), tasks, settings.search, settings.seed, second)


def run(arguments: Sequence[str]) -> None:
    parser = new_parser("evaluate-solvers", __doc__)
    add_settings(parser)
    given, name = parse(parser, arguments, "evaluate", default="demo")
    settings = parser.instantiate(given)
    experiment = build_experiment(settings)
    validation, test = _held_out(settings, experiment)
    config = signed(to_yaml(parser, given), settings.prior, settings.second_prior)
    out = optional_path(settings.out) or first_free(Path("runs", name), config)
    require_free(out, config)
    experiment = with_learned(
        experiment, settings, _data(settings, experiment.prior, settings.dataset)
    )
    # A rank that has finished its share waits for the slowest one.
    trainer = build_trainer(settings.trainer, out, longest_wait=timedelta(days=1))
    if trainer.is_global_zero:
        write_atomically(out / CONFIG, config)

    results = evaluate(
        trainer,
        experiment,
        validation,
        test,
        settings.rule,
        settings.batch_size,
        out / UNFINISHED,
        settings.uncertainty_images,
    )
    if not trainer.is_global_zero:
        return
    write_tables(results, out)
    write_report(results, out / "report.html", name, config)
    print(leaderboard(results), end="\n\n", flush=True)
    with wandb_run(settings.wandb, out, "evaluate", yaml.safe_load(config)) as tracked:
        if tracked:
            log_results(tracked, results)
    shutil.rmtree(out / UNFINISHED)
    log.info(f"The report is {out / 'report.html'}")


def _data(settings: Namespace, prior: Prior, name: str | None = None) -> ImageData:
    assert prior.architecture is not None
    dataset = look_up("dataset", name or prior.info.get("dataset", "folder"), DATASETS)
    return dataset(optional_path(settings.data_dir), prior.architecture.image_shape)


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
