import json
from types import SimpleNamespace

import pytest
from wandb_workspaces.workspaces import Workspace

from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.reporting import tracking, wandb_results
from lightning_modules.reporting.dashboards import evaluation_workspace, training_workspace

PROBLEMS = [{"name": "sensing", "m": [40, 80]}, "sigmoid"]
SOLVERS = ["map", "pgd", "gaussian"]


def metrics_shown(workspace):
    shown = set()
    for panel in (panel for section in workspace.sections for panel in section.panels):
        names = [getattr(panel, field, None) for field in ("x", "table_name")]
        for field in "y", "metrics", "media_keys":
            names += getattr(panel, field, [])
        assert any(names)
        shown.update(filter(None, names))
    return shown


def history(records):
    return [record["item"] for record in records["history"]]


def metrics_logged(records):
    # A picture or a table is logged as several fields under its name.
    return {name.partition(".")[0] for item in history(records) for name in item}


@pytest.fixture(scope="module")
def evaluation(command, read_wandb, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluation")
    experiment = "--problems", json.dumps(PROBLEMS), "--solvers", json.dumps(SOLVERS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wandb_results, "TABLE_ROWS", 20)
        assert command("evaluate-solvers", "--images", 2, *experiment, "--out", out) == 0
    return out, read_wandb(out)


def test_every_evaluation_panel_has_its_metric_in_a_real_run(evaluation, prior):
    workspace = evaluation_workspace("team", "p", Experiment(prior, parse_tasks(PROBLEMS, SOLVERS)))
    shown = metrics_shown(workspace)
    assert len(shown) > 50
    assert shown <= metrics_logged(evaluation[1])
    assert evaluation[1]["run"][0]["job_type"] == "evaluate"


def test_curves_run_over_lambda_and_m(evaluation):
    records = evaluation[1]
    axes = {
        metric["glob_name"]: metric["step_metric"]
        for metric in records["metric"]
        if "glob_name" in metric
    }
    assert (axes["psnr_by_lambda/*"], axes["ssim_by_m/*"]) == ("lambda", "m")
    curve = {
        item["m"]: item["psnr_by_m/sensing/map"]
        for item in history(records)
        if "psnr_by_m/sensing/map" in item
    }
    scores = history(records)[-1]
    assert curve == {m: scores[f"psnr/sensing_m_{m}/map"] for m in (40, 80)}


def test_a_long_table_is_split_and_loses_no_row(evaluation):
    out, _ = evaluation
    parts = sorted(out.glob("wandb/offline-*/files/media/table/tables/results*"))
    sizes = [len(json.loads(part.read_text())["data"]) for part in parts]
    assert sorted(sizes) == [(3 * 4 - 1) * 2 - 20, 20]  # One pair does not apply.


def test_every_training_panel_has_its_metric_in_a_real_run(
    command, read_wandb, mnist_folder, tmp_path
):
    small = "--architecture.width", 8, "--validation_images", 2, "--covariance_rank", 2
    brief = "--trainer.max_steps", 4, "--trainer.log_every_n_steps", 2
    command("train-generator", "--data_dir", mnist_folder, "--out", tmp_path, *small, *brief)
    assert metrics_shown(training_workspace("team", "p")) <= metrics_logged(read_wandb(tmp_path))


def test_with_no_login_the_run_is_offline_and_says_how_to_upload(
    command, tmp_path, monkeypatch, capfd
):
    monkeypatch.delenv("WANDB_MODE")
    tiny = "--images", 1, "--problems", "[denoise]", "--solvers", "[map]"
    assert command("evaluate-solvers", *tiny, "--out", tmp_path, apart=True) == 0
    (run,) = tmp_path.glob("wandb/offline-run-*")
    assert f"wandb sync {run}" in capfd.readouterr().err


def test_with_a_login_the_run_is_online(tmp_path, monkeypatch):
    def init(*_, mode, **__):
        raise KeyboardInterrupt(mode)

    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr(tracking, "logged_in", lambda: True)
    monkeypatch.setattr("wandb.init", init)
    run = tracking.wandb_run(tracking.WandbSettings(), tmp_path, "train", {}, ["mnist"])
    with pytest.raises(KeyboardInterrupt, match="online"), run:
        pass


def test_the_dashboard_command_saves_both_workspaces(command, monkeypatch, capsys):
    views = []

    def save(workspace):
        views.append(workspace._to_model())  # What the client would send, validated.
        return SimpleNamespace(url="saved")

    assert command("dashboard", "--project", "mine") == 1
    assert "needs `wandb login`" in capsys.readouterr().err
    monkeypatch.setattr("lightning_modules.reporting.publishing.logged_in", lambda: True)
    monkeypatch.setattr(Workspace, "save", save)
    assert command("dashboard", "--project", "mine", "--entity", "team") == 0
    assert [(view.entity, view.project, view.display_name) for view in views] == [
        ("team", "mine", "Training"),
        ("team", "mine", "Evaluation"),
    ]
