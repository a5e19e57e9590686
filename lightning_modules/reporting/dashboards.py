"""Saved W&B workspaces for the two kinds of run."""

from collections.abc import Sequence

import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import RunsetSettings, Section, Workspace

from lightning_modules.evaluation.experiment import PROJECTION, Experiment
from lightning_modules.reporting import keys
from lightning_modules.reporting.curves import curves_over_m
from lightning_modules.reporting.privacy import anonymous_task, pictured_tasks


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
) -> Workspace:
    """`datasets` and `own_images` decide, as they do for a run, which tasks have pictures."""
    tasks = [anonymous_task(experiment.applicable(task)) for task in experiment.tasks]
    tuned = experiment.tuned_solvers
    leaderboards = [
        panels.BarPlot(
            title=f"{task}: {metric.upper()}",
            metrics=[keys.score(metric, task, solver) for solver in (*task.solvers, PROJECTION)],
        )
        for task in tasks
        for metric in keys.METRICS
    ]
    over_m = [
        panels.LinePlot(
            title=f"{curve}: {metric.upper()}",
            x=keys.M,
            y=[keys.over_m(metric, curve, solver) for solver in (*on_curve[0].solvers, PROJECTION)],
            log_x=True,
        )
        for curve, on_curve in curves_over_m(tasks).items()
        for metric in keys.METRICS
    ]
    sweeps = [
        panels.LinePlot(
            title=f"{task}: validation {metric.upper()}",
            x=keys.LAMBDA,
            y=[keys.over_lambda(metric, task, solver) for solver in tuned(task)],
            log_x=True,
        )
        for task in tasks
        for metric in keys.METRICS
        if tuned(task)
    ]
    pictures = [
        panels.MediaBrowser(title=str(task), media_keys=[keys.reconstructions(task)])
        for task in pictured_tasks(experiment, datasets, own_images)
    ]
    descents = [
        panels.LinePlot(
            title=f"{task}: pgd's loss",
            x=keys.ITERATION,
            y=[keys.over_iteration(task, curve) for curve in ("measured", "predicted")],
            log_y=True,
        )
        for task in map(anonymous_task, experiment.diagnosed_tasks())
    ]
    tables = [keys.SUMMARY_TABLE, keys.RESULTS_TABLE]
    tables += [keys.SWEEPS_TABLE] * bool(sweeps) + [keys.THEORY_TABLE] * bool(descents)
    sections = {
        "Leaderboards": leaderboards,
        "Quality against m": over_m,
        "λ sweeps": sweeps,
        "Convergence": descents,
        "Reconstructions": pictures,
        "Tables": [panels.WeavePanelSummaryTable(table_name=table) for table in tables],
    }
    return _workspace(entity, project, "Evaluation", "evaluate", sections)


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
