"""`dashboard`: a W&B workspace for each kind of run, which is saved or only listed."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import wandb
import wandb_workspaces.reports.v2 as panels
from jsonargparse import Namespace
from wandb_workspaces.workspaces import RunsetSettings, Section, Workspace
from wandb_workspaces.workspaces._api import get_view_dict

from ganprior.errors import InputError, first_line
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.run import build_experiment, priors_of
from lightning_modules.evaluation.tasks import Task
from lightning_modules.reporting import keys
from lightning_modules.reporting.privacy import anonymous_task, pictured_tasks
from lightning_modules.reporting.tables import curves_over_m
from lightning_modules.reporting.tracking import logged_in


def training_workspace(entity: str, project: str) -> Workspace:
    def curve(title: str, *metrics: str) -> panels.LinePlot:
        return panels.LinePlot(title=title, x=keys.STEP, y=list(metrics))

    sections = {
        "Validation": [
            curve("Projection PSNR (dB)", keys.PROJECTION_PSNR),
            curve("Projection error", keys.PROJECTION_MSE),
            curve("Spread of samples against the data's", keys.DIVERSITY),
            curve("Denoised PSNR (dB)", keys.DENOISER_PSNR),
        ],
        "Training": [
            curve("Losses", keys.GENERATOR_LOSS, keys.DISCRIMINATOR_LOSS),
            curve("Encoder loss", keys.ENCODER_LOSS),
            curve("Denoiser loss", keys.DENOISER_LOSS),
            panels.MediaBrowser(title="Samples", media_keys=[keys.SAMPLES]),
        ],
    }
    return _workspace(entity, project, "Training", "train", sections)


def evaluation_workspace(
    entity: str,
    project: str,
    experiment: Experiment,
    datasets: Sequence[str] = (),
    own_images: bool = False,
    metrics: Iterable[str] = (),
) -> Workspace:
    """`datasets` and `own_images` decide, as they do for a run, which tasks have pictures."""
    tasks = [anonymous_task(experiment.applicable(task)) for task in experiment.tasks]

    metrics = keys.metrics(metrics)

    def shown(task: Task) -> list[str]:
        return [*task.solvers, *experiment.references(task)]

    leaderboards = [
        panels.BarPlot(
            title=f"{task}: {metric.upper()}",
            metrics=[keys.score(metric, task, solver) for solver in shown(task)],
        )
        for task in tasks
        for metric in metrics
    ]
    times = [
        _plot(f"{task}: {metric.upper()} against time", metric, keys.SECONDS, task, shown(task))
        for task in tasks
        for metric in metrics
    ]
    falls = [
        panels.LinePlot(
            title=f"{task}: the objective's remaining fall",
            x=keys.SOLVER_STEP,
            # Which solvers keep a history is known only once they have run.
            metric_regex=f"^{keys.curves(keys.FALL, keys.SOLVER_STEP, task)}.*",
            log_x=True,
            log_y=True,
        )
        for task in tasks
    ]
    over_m = [
        _plot(f"{curve}: {metric.upper()}", metric, keys.M, curve, shown(first))
        for curve, (first, *_) in curves_over_m(tasks).items()
        for metric in metrics
    ]
    sweeps = [
        _plot(f"{task}: validation {metric.upper()}", metric, keys.LAMBDA, task, tuned)
        for task in tasks
        for metric in keys.METRICS
        if (tuned := experiment.tuned_solvers(task))
    ]
    pictures = [
        panels.MediaBrowser(title=title, media_keys=[key(task)])
        for task in pictured_tasks(experiment, datasets, own_images)
        for key, title in [
            (keys.reconstructions, str(task)),
            (keys.cases, f"{task}: typical and worst"),
        ]
    ]
    descents = [
        _plot(f"{task}: pgd's loss", "loss", keys.ITERATION, task, ["measured", "predicted"])
        for task in map(anonymous_task, experiment.diagnosed_tasks())
    ]
    tables = ["summary", "results"] + ["sweeps"] * bool(sweeps) + ["theory"] * bool(descents)
    tables += ["differences"] * any(len(task.solvers) > 1 for task in tasks)
    sections = {
        "Leaderboards": leaderboards,
        "Quality against m": over_m,
        "Quality against time": times,
        "λ sweeps": sweeps,
        "Convergence": falls + descents,
        "Reconstructions": pictures,
        "Tables": [panels.WeavePanelSummaryTable(table_name=keys.table(name)) for name in tables],
    }
    return _workspace(entity, project, "Evaluation", "evaluate", sections)


def _plot(title: str, metric: str, axis: str, task: object, lines: list[str]) -> panels.LinePlot:
    return panels.LinePlot(
        title=title,
        x=axis,
        y=[keys.curve(metric, axis, task, line) for line in lines],
        log_x=axis != keys.ITERATION,
        log_y=axis == keys.ITERATION,
    )


def _workspace(entity: str, project: str, name: str, job_type: str, sections: dict) -> Workspace:
    return Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[
            Section(name=title, panels=content, is_open=True)
            for title, content in sections.items()
            if content
        ],
        runset_settings=RunsetSettings(filters=f"Metric('JobType') = '{job_type}'"),
    )


def publish(settings: Namespace) -> None:
    experiments = [build_experiment(settings, prior) for prior in priors_of(settings)]
    project = settings.project or settings.wandb.project
    entity = settings.entity or settings.wandb.entity
    datasets = [settings.dataset] if settings.dataset else []

    def for_one_prior(entity: str, experiment: Experiment) -> list[Workspace]:
        return [
            training_workspace(entity, project),
            evaluation_workspace(
                entity, project, experiment, datasets, settings.wandb.images, settings.metrics
            ),
        ]

    def workspaces(entity: str) -> list[Workspace]:
        (training, evaluation), *others = (for_one_prior(entity, each) for each in experiments)
        for _, other in others:  # One set of tables holds every prior.
            evaluation.sections[-1:-1] = other.sections[:-1]
        return [training, evaluation]

    if settings.dry_run:
        print(*map(_outline, workspaces(entity or "")), sep="\n")
        return
    try:
        if not logged_in():
            raise InputError("saving a dashboard needs `wandb login`; --dry_run lists its panels")
        for workspace in workspaces(entity or wandb.Api().default_entity or ""):
            print(f"{workspace.name}: {_save(workspace).url}")
    except InputError:
        raise
    except Exception as error:  # The errors of W&B's clients have no other base in common.
        raise InputError(f"W&B did not save the dashboard: {first_line(error)}") from error


def _save(workspace: Workspace) -> Workspace:
    """Replace the view that an earlier call saved.

    It is found by a fixed internal name, since the user may have another of the same title.
    """
    name = f"ganprior{workspace.name.lower()}"
    workspace._internal_name = f"nw-{name}-v"
    with suppress(ValueError):  # There is none yet.
        workspace._internal_id = get_view_dict(workspace.entity, workspace.project, name)["id"]
    return workspace.save()


def _outline(workspace: Workspace) -> str:
    lines = [workspace.name]
    for section in workspace.sections:
        lines.append(f"  {section.name}")
        lines += [
            f"    {getattr(p, 'title', None) or vars(p)['table_name']}" for p in section.panels
        ]
    return "\n".join(lines)
