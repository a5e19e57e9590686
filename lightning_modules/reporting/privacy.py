"""What W&B may be told: settings and scores, without the user's paths, file names or pictures."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ganprior.priors.file import bundled_priors
from ganprior.runtime.seeds import derive_seed
from lightning_modules.cli.parsing import bundled_configs
from lightning_modules.data.whole import STANDARD_SETS

if TYPE_CHECKING:
    from lightning_modules.evaluation.experiment import Experiment
    from lightning_modules.evaluation.results import Results
    from lightning_modules.evaluation.tasks import Task

PUBLIC_DATASETS = {"mnist", "mnist-phase", "celeba"}
# Their text is a choice from a table, or an import path. Any other setting may name a file.
CHOICES = (
    "architecture",
    "dataset",
    "gan",
    "metrics",
    "papers",
    "rule",
    "search",
    "wandb",
)
WORD_OR_NUMBER = re.compile(r"[\w-]*|[+-]?\d*\.?\d*(e[+-]?\d+)?", re.IGNORECASE)


def anonymous(value: Any) -> Any:
    """With an alias for each text that may name a file. One text always has the same alias."""
    if isinstance(value, dict):
        return {anonymous(key): anonymous(each) for key, each in value.items()}
    if isinstance(value, list):
        return [anonymous(each) for each in value]
    if isinstance(value, str) and _may_name_a_file(value):
        return _alias(value)
    return value


def _alias(name: str) -> str:
    return f"file-{derive_seed(name) % 16**6:06x}"


def _anonymous_option(name: str, value: Any) -> Any:
    """A test set is a folder, even where its name is a plain word."""
    if name != "test_set":
        return anonymous(value)
    if isinstance(value, list):
        return [_anonymous_option(name, each) for each in value]
    return value if value in STANDARD_SETS else _alias(str(value))


def _may_name_a_file(text: str) -> bool:
    bundled = text in bundled_priors() or text in bundled_configs("train")
    return not bundled and (not WORD_OR_NUMBER.fullmatch(text) or os.path.lexists(text))


def anonymous_config(config: dict[str, Any]) -> dict[str, Any]:
    def setting(name: str, value: Any) -> Any:
        if name == "problems":
            return [_anonymous_problem(problem) for problem in value]
        if name == "trainer":  # A callback or a logger may hold a path, or a key.
            return anonymous({k: v for k, v in value.items() if not isinstance(v, dict | list)})
        if name == "solvers":
            return _anonymous_solvers(value)
        if name == "end_to_end":
            return _anonymous_problem(value)
        return value if name in CHOICES else anonymous(value)

    return {name: setting(name, value) for name, value in config.items()}


def _anonymous_problem(problem: str | dict[str, Any]) -> str | dict[str, Any]:
    if isinstance(problem, str):
        return problem
    options = {k: v if k == "name" else _anonymous_option(k, v) for k, v in problem.items()}
    return options | {k: _anonymous_solvers(v) for k, v in problem.items() if k == "solvers"}


def _anonymous_solvers(listed: Any) -> Any:
    """Names and labels are sent as they are. An option may name a file."""
    if isinstance(listed, dict):
        return {k: v if k in ("name", "label") else anonymous(v) for k, v in listed.items()}
    return list(map(_anonymous_solvers, listed)) if isinstance(listed, list) else listed


def anonymous_task(task: Task) -> Task:
    """The same task, under a name with aliases for its files."""
    options = {k: _anonymous_option(k, v) for k, v in task.options.items()}
    return replace(task, options=options, prior=anonymous(task.prior))


def anonymous_results(results: Results) -> Results:
    """The same results, under the tasks' anonymous names. A note loses its free text."""
    renamed = {task: anonymous_task(task) for task in results.tasks}
    return replace(
        results,
        experiments=[replace(e, tasks=[renamed[t] for t in e.tasks]) for e in results.experiments],
        tests={renamed[task]: test for task, test in results.tests.items()},
        sweeps=[sweep._replace(task=renamed[sweep.task]) for sweep in results.sweeps],
        leaderboards={
            renamed[task]: [
                entry._replace(
                    task=renamed[task],
                    note=entry.note and "not applicable",
                    options=anonymous(dict(entry.options)),
                )
                for entry in entries
            ]
            for task, entries in results.leaderboards.items()
        },
        diagnoses={renamed[task]: each for task, each in results.diagnoses.items()},
        uncertainties={renamed[task]: each for task, each in results.uncertainties.items()},
    )


def may_show(datasets: Iterable[str], own_images: bool) -> bool:
    """Whether these datasets' pictures and ids may go. `own_images` is `--wandb.images`."""
    return own_images or PUBLIC_DATASETS.issuperset(datasets)


def pictured_tasks(experiment: Experiment, datasets: Iterable[str], own_images: bool) -> list[Task]:
    """The tasks whose pictures may go, under their anonymous names.

    A reconstruction also shows what the prior was trained on, and any file such as a mask.
    """
    trained_on = [
        prior.info.get("dataset", "folder")
        for prior in filter(None, (experiment.prior, experiment.second_prior))
    ]
    if not may_show([*datasets, *trained_on], own_images):
        return []
    renamed = ((task, anonymous_task(task)) for task in experiment.tasks)
    return [alias for task, alias in renamed if own_images or alias.options == task.options]
