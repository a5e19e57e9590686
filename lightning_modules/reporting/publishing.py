"""One run of `dashboard`: save the workspaces to W&B, or list their panels."""

import wandb
from jsonargparse import Namespace
from wandb_workspaces.workspaces import Workspace

from ganprior.errors import InputError, first_line
from lightning_modules.evaluation.run import build_experiment
from lightning_modules.reporting.dashboards import evaluation_workspace, training_workspace
from lightning_modules.reporting.tracking import logged_in


def publish(settings: Namespace) -> None:
    experiment = build_experiment(settings)
    project, entity = (
        settings.project or settings.wandb.project,
        settings.entity or settings.wandb.entity,
    )

    def workspaces(entity: str) -> list[Workspace]:
        return [
            training_workspace(entity, project),
            evaluation_workspace(entity, project, experiment),
        ]

    if settings.dry_run:
        print(*map(_outline, workspaces(entity or "")), sep="\n")
        return
    if not logged_in():
        raise InputError("saving a dashboard needs `wandb login`; --dry_run lists its panels")
    try:
        for workspace in workspaces(entity or wandb.Api().default_entity or ""):
            print(f"{workspace.name}: {workspace.save().url}")
    except wandb.Error as error:
        raise InputError(f"W&B did not save the dashboard: {first_line(error)}") from error


def _outline(workspace: Workspace) -> str:
    lines = [workspace.name]
    for section in workspace.sections:
        lines.append(f"  {section.name}")
        lines += [
            f"    {getattr(p, 'title', None) or vars(p)['table_name']}" for p in section.panels
        ]
    return "\n".join(lines)
