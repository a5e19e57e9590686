"""One run of `dashboard`: save the workspaces to W&B, or list their panels."""

from contextlib import suppress

import wandb
from jsonargparse import Namespace
from wandb_workspaces.workspaces import Workspace
from wandb_workspaces.workspaces._api import get_view_dict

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

    datasets = [settings.dataset] if settings.dataset else []

    def workspaces(entity: str) -> list[Workspace]:
        return [
            training_workspace(entity, project),
            evaluation_workspace(entity, project, experiment, datasets, settings.wandb.images),
        ]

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
