"""One run of `evaluate-solvers`, from its settings to its folder."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import yaml
from jsonargparse import Namespace

from ganprior import InputError, load_prior
from ganprior.files.atomic import write_atomically
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.images import (
    dataset_of,
    held_out_images,
    open_data,
    tasks_for,
)
from lightning_modules.evaluation.learned import DEFAULT_SOLVERS, with_learned
from lightning_modules.evaluation.ledger import (
    has_changed,
    ledger_of,
    require_extensible,
    write_ledger,
)
from lightning_modules.evaluation.metrics import Metric, find_metrics
from lightning_modules.evaluation.plan import Plan
from lightning_modules.evaluation.results import Results, evaluate
from lightning_modules.evaluation.sources import Sources
from lightning_modules.evaluation.store import FINISHED, Store
from lightning_modules.reporting.leaderboard import leaderboard
from lightning_modules.reporting.report import write_report
from lightning_modules.reporting.tables import write_tables
from lightning_modules.reporting.tracking import wandb_run
from lightning_modules.reporting.wandb_results import log_results
from lightning_modules.run_folder import (
    CONFIG,
    UNFINISHED,
    claimed,
    numbered,
    signed,
)
from lightning_modules.settings import optional_path
from lightning_modules.trainer import build_trainer
from lightning_modules.training.slurm import requeue_on_signal

log = logging.getLogger(__name__)


def build_experiment(settings: Namespace, name: str) -> Experiment:
    """Under the first seed, for the prior of that name or path."""
    prior = load_prior(name)
    tasks = tasks_for(
        settings, prior, DEFAULT_SOLVERS if settings.solvers is None else settings.solvers
    )
    tasks = [replace(task, prior=name, names_prior=len(priors_of(settings)) > 1) for task in tasks]
    second = load_prior(settings.second_prior) if settings.second_prior else None
    return Experiment(prior, tasks, settings.search, seeds_of(settings)[0], second)


def priors_of(settings: Namespace) -> list[str]:
    return _listed(settings, "prior")


def seeds_of(settings: Namespace) -> list[int]:
    return _listed(settings, "seed")


def _listed(settings: Namespace, name: str) -> list:
    if (values := settings[f"{name}s"]) == []:
        raise InputError(f"an experiment needs at least one {name}")
    return list(dict.fromkeys(values or [settings[name]]))


@requeue_on_signal()
def evaluate_solvers(settings: Namespace, config: str, name: str) -> None:
    """`config` is the settings as YAML, and `name` that of the config that they start from."""
    metrics, sources = find_metrics(settings.metrics), Sources()
    plans = [_plan(settings, prior, metrics) for prior in priors_of(settings)]
    config = signed(config, *priors_of(settings), settings.second_prior)
    ledger = ledger_of(plans, settings, sources)
    chosen = optional_path(settings.out)
    folders = [chosen] if chosen else numbered(Path("runs", name))
    # A rank that has finished waits for the slowest one.
    trainer = build_trainer(settings.trainer, longest_wait=timedelta(days=1))
    with claimed(folders, partial(require_extensible, ledger=ledger), trainer) as out:
        plans = [_with_learned(plan, settings) for plan in plans]
        ledger, store = ledger_of(plans, settings, sources, learned=True), Store(out)
        if trainer.is_global_zero:
            require_extensible(out, ledger)
            if has_changed(out, ledger):
                log.info("The code or its inputs have changed, so their scores are computed again.")
            if not (out / FINISHED).exists():  # If it does, the config stays that of its rows.
                write_atomically(out / CONFIG, config)
            write_ledger(out / UNFINISHED, ledger)
        results = evaluate(trainer, plans, settings, metrics, store, sources)
        if trainer.is_global_zero:
            write_atomically(out / CONFIG, config)
            _report(results, settings, config, name, out)
            write_ledger(out / FINISHED, ledger)
            store.finish()
            log.info(f"The report is {out / 'report.html'}, beside tables/ and figures/")


def _plan(settings: Namespace, prior: str, metrics: Mapping[str, Metric]) -> Plan:
    first = build_experiment(settings, prior)
    experiments = [replace(first, seed=seed) for seed in seeds_of(settings)]
    plan, task = Plan(experiments, *held_out_images(settings, first)), first.tasks[0]
    truth = task.scored(first.truth(task, plan.tests[task].part(plan.tests[task].batches(2)[0])))
    for metric in metrics.values():  # One that cannot score fails now, and not after the sweeps.
        metric(0.9 * truth + 0.05, truth)
    return plan


def _with_learned(plan: Plan, settings: Namespace) -> Plan:
    """Each seed has its own operator, and so learns anew."""
    data, experiments = open_data(settings, plan.experiments[0].prior, settings.dataset), []
    for experiment in plan.experiments:
        (seeded := settings.clone()).seed = experiment.seed
        experiments.append(with_learned(experiment, seeded, data))
    return plan._replace(experiments=experiments)


def _report(results: Results, settings: Namespace, config: str, name: str, out: Path) -> None:
    write_tables(results, out)
    write_report(results, out / "report.html", name, config)
    print(leaderboard(results), end="\n\n", flush=True)
    datasets = [dataset_of(each.prior, settings.dataset) for each in results.experiments]
    datasets += [dataset_of(second)] if (second := results.experiments[0].second_prior) else []
    with wandb_run(settings.wandb, out, "evaluate", yaml.safe_load(config), datasets) as tracked:
        if tracked:
            log_results(tracked, results)
