"""Where a folder's rows came from, and whether a run may add to them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from jsonargparse import Namespace

from ganprior import InputError
from ganprior.files.atomic import write_atomically
from lightning_modules.evaluation.fingerprints import fingerprint, plain_digest
from lightning_modules.evaluation.plan import Plan
from lightning_modules.evaluation.sources import Sources
from lightning_modules.evaluation.store import FINISHED
from lightning_modules.run_folder import PRODUCTS, UNFINISHED, read_config

LEDGER = "ledger.json"
# What is recorded of each group of rows, and how a refusal says that it differs.
DIFFERENCES = {
    "settings": "other settings or weights",
    "options": "other options",
    "code": "other code or images",
    "learned": "other trained weights",
}

# A group of rows, in words → a digest for each of the `DIFFERENCES`.
type Ledger = Mapping[str, Mapping[str, str]]


def ledger_of(
    plans: Iterable[Plan], settings: Namespace, sources: Sources, learned: bool = False
) -> Ledger:
    """`learned` says whether the plans have what must be trained first."""
    rows = (each for plan in plans for each in _rows(plan, settings, sources, learned))
    metrics = sources.metrics(dict.fromkeys(settings.metrics))
    return dict(rows) | {f"the metric {name}": {"code": code} for name, code in metrics.items()}


def _rows(
    plan: Plan, settings: Namespace, sources: Sources, learned: bool
) -> Iterator[tuple[str, dict[str, str]]]:
    for experiment in plan.experiments:
        for task, label in [(t, label) for t in experiment.tasks for label in t.solvers]:
            test, method = plan.tests[task], experiment.methods[label]
            chosen: list[object] = [settings.batch_size, test.ids]
            images = [test]
            if experiment.swept_options(label):
                images.append(plan.validations[task])
                chosen += [settings.rule, plan.validations[task].ids, plan.experiments[0].seed]
            digests = {
                "settings": plain_digest(chosen, sources.priors(experiment, task)),
                "options": plain_digest(vars(method) | {"search": experiment.search_of(label)}),
                "code": fingerprint(
                    sources.problem(task),
                    sources.solver(experiment, label),
                    [sources.images(each, task.view == "pairs") for each in images],
                ),
            }
            if learned:
                digests["learned"] = fingerprint(sources.solution(experiment, task, label, test))
            where = f"{task.problem} {task.setting} with {task.prior} and seed {experiment.seed}"
            yield f"{label} on {where}", digests


def require_extensible(folder: Path, ledger: Ledger) -> None:
    """A run may add to a folder's rows, but may neither drop nor change one.

    The rows of an unfinished run are no results yet. Its code and options may change.
    """
    read_config(folder)  # It refuses a config.yaml that is the user's own.
    finished, begun = (_read(folder / part / LEDGER) for part in (FINISHED, UNFINISHED))
    own = [UNFINISHED] + ["results.csv"] * bool(finished or begun)
    if others := [name for name in PRODUCTS if name not in own and (folder / name).exists()]:
        raise InputError(
            f"{folder} holds {others[0]} of a run with other settings or code; choose another --out"
        )
    held = f"{folder} holds {'results.csv' if finished else UNFINISHED} of a run with"
    for rows, digests in (finished or begun).items():
        if rows not in ledger:
            raise InputError(
                f"{held} other settings: this run lacks {rows}; add it, or choose another --out"
            )
        for kind in DIFFERENCES if finished else ["settings"]:
            if kind in ledger[rows] and ledger[rows][kind] != digests.get(kind):
                raise InputError(f"{held} {DIFFERENCES[kind]}, for {rows}; choose another --out")


def has_changed(folder: Path, ledger: Ledger) -> bool:
    """Whether an unfinished run there began some of these rows from other sources."""
    begun = _read(folder / UNFINISHED / LEDGER)
    return any(ledger.get(rows, digests) != digests for rows, digests in begun.items())


def write_ledger(folder: Path, ledger: Ledger) -> None:
    write_atomically(folder / LEDGER, json.dumps(ledger, indent=1))


def _read(path: Path) -> Ledger:
    """A damaged ledger vouches for no row."""
    try:
        return {rows: dict(digests) for rows, digests in json.loads(path.read_bytes()).items()}
    except AttributeError, FileNotFoundError, TypeError, ValueError:
        return {}
