import gzip
import json
import os
import re
import socket
import subprocess
import sys
from copy import copy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import wandb
import yaml
from PIL import Image

from ganprior.priors import load_prior, save_prior
from lightning_modules.cli.parsing import bundled_configs
from lightning_modules.data import HeldOut
from lightning_modules.evaluation.entries import Entry, Score
from lightning_modules.evaluation.experiment import Experiment
from lightning_modules.evaluation.results import Results
from lightning_modules.evaluation.tasks import parse_tasks
from lightning_modules.reporting import tracking, wandb_results
from lightning_modules.reporting.dashboards import evaluation_workspace, training_workspace
from lightning_modules.reporting.privacy import anonymous_config, anonymous_task
from lightning_modules.settings import WandbSettings

PROBLEMS = [{"name": "sensing", "m": [40, 80]}, "sigmoid"]
SOLVERS = ["map", "pgd", "gaussian"]
TINY = "--images", 1, "--problems", "[denoise]", "--solvers", "[gaussian]"
OWN_TRAINING = "train-generator", "--config", "./SECRETrecipe"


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


def files_of(folder):
    """Name → bytes, for the files that a run uploads besides its records."""
    paths = filter(Path.is_file, folder.glob("files/**/*"))
    return {path.relative_to(folder / "files").as_posix(): path.read_bytes() for path in paths}


def assert_nothing_private(sent, folder):
    for private in "SECRET", folder.parent, Path.cwd(), sys.prefix, "requirements":
        assert os.fsencode(private) not in sent


class WandbServer(ThreadingHTTPServer):
    """Enough of a W&B server, on loopback, to receive runs and to save workspaces.

    Attributes:
        received: The address, headers and body of every request.
        files: Name → bytes, for each uploaded file.
        views: Id → the saved view.
        refusal: If set, the status and the body with which a view is refused.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.files, self.views, self.refusal = [], {}, {}, None

    def answer(self, operation, variables):
        if operation == "UpsertView2":
            id_ = variables.get("id", f"view{len(self.views)}")
            self.views[id_] = variables | {"id": id_}
            return {"upsertView": {"view": self.views[id_]}}
        if operation == "View":
            named = [view for view in self.views.values() if view["name"] == variables["viewName"]]
            return {"project": {"allViews": {"edges": [{"node": view} for view in named]}}}
        if operation == "UpsertBucket":
            project = {"name": "ganprior", "entity": {"name": "team"}}
            run = {"id": "1", "name": variables["name"], "project": project}
            return {"upsertBucket": {"bucket": run}}
        if operation == "CreateRunFiles":
            files = [{"name": n, "uploadUrl": f"{self.url}/{n}"} for n in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "1", "entity": "team", "username": "member"}}


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.files[self.path[1:]] = self.body()
        self.reply(200, {})

    def do_POST(self):
        body = self.body()
        if self.path != "/graphql":
            return self.reply(200, {})
        request = json.loads(body)
        operation = re.search(r"(?:query|mutation) (\w*)", request["query"])[1]
        if operation == "UpsertView2" and self.server.refusal:
            return self.reply(*self.server.refusal)
        return self.reply(200, {"data": self.server.answer(operation, request.get("variables"))})

    def body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        self.server.received.append(f"{self.path}\n{self.headers}".encode() + body)
        return body

    def reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """A server, and a login to it."""
    with WandbServer() as server, monkeypatch.context() as patch:
        Thread(target=server.serve_forever, args=[0.01]).start()
        patch.setenv("WANDB_BASE_URL", server.url)
        patch.setenv("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL", server.url)
        patch.setenv("WANDB_API_KEY", "0" * 40)
        patch.delenv("WANDB_MODE")
        wandb.teardown()  # It reads the environment once.
        yield server
        wandb.teardown()
        server.shutdown()


@pytest.fixture(scope="module")
def evaluation(command, read_wandb, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluation")
    experiment = "--problems", json.dumps(PROBLEMS), "--solvers", json.dumps(SOLVERS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wandb_results, "TABLE_ROWS", 20)
        assert command("evaluate-solvers", "--images", 3, *experiment, "--out", out) == 0
    return out, read_wandb(out)


@pytest.mark.slow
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
    assert sorted(sizes) == [(3 * 4 - 1) * 3 - 20, 20]  # One pair does not apply.


def test_every_training_panel_has_its_metric_in_a_real_run(
    command, read_wandb, mnist_folder, tmp_path
):
    small = "--architecture.width", 8, "--validation_images", 2, "--covariance_rank", 2
    brief = "--trainer.max_steps", 4, "--trainer.log_every_n_steps", 2
    command("train-generator", "--data_dir", mnist_folder, "--out", tmp_path, *small, *brief)
    assert metrics_shown(training_workspace("team", "p")) <= metrics_logged(read_wandb(tmp_path))


@pytest.mark.slow
def test_with_no_login_and_no_home_the_run_is_offline_and_says_how_to_upload(
    command, tmp_path, monkeypatch, capfd
):
    for name in [name for name in os.environ if re.fullmatch(r"WANDB_(MODE|.*_DIR)|XDG_.*", name)]:
        monkeypatch.delenv(name)
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    assert command("evaluate-solvers", *TINY, "--out", tmp_path / "out", apart=True) == 0
    (run,) = tmp_path.glob("out/wandb/offline-run-*")
    messages = capfd.readouterr().err
    assert f"wandb sync {run}" in messages and not re.search("ERROR|INFO", messages)
    assert list(run.glob("files/media/table/tables/results*"))


def test_with_a_login_the_run_is_online_and_describes_no_machine(
    command, server, tmp_path, monkeypatch
):
    monkeypatch.setattr(socket, "gethostname", lambda: "SECRET-host")
    assert command("evaluate-solvers", *TINY, "--out", tmp_path / "SECRET-out") == 0
    (folder,) = tmp_path.glob("*/wandb/run-*")
    assert server.files.keys() == {*files_of(folder), "config.yaml", "wandb-summary.json"}
    assert sum(name.startswith("media/") for name in server.files) == 4
    assert_nothing_private(b"".join(server.received), tmp_path)


@pytest.mark.slow
def test_a_moved_run_is_whole_and_can_be_synced(evaluation, server, tmp_path):
    out, records = evaluation
    (folder,) = out.glob("wandb/offline-run-*")
    assert all(path.resolve().is_relative_to(out) for path in out.rglob("*"))
    assert "artifact" not in records
    moved = folder.rename(tmp_path / folder.name)
    try:
        subprocess.run([sys.executable, "-m", "wandb", "sync", moved], check=True, timeout=120)
    finally:
        moved.rename(folder)
    media = {name: data for name, data in files_of(folder).items() if name.startswith("media/")}
    assert {item["path"] for record in records["files"] for item in record["files"]} == {*media}
    assert len(media) > 5 and media.items() <= server.files.items()
    assert_nothing_private(b"".join(server.received), tmp_path)


def test_a_second_dashboard_replaces_the_first(command, server, capsys):
    server.views["own"] = own = {"id": "own", "name": "nw-other-v", "displayName": "Evaluation"}
    for problem in "denoise", "inpaint":
        assert command("dashboard", "--project", "mine", "--problems", f"[{problem}]") == 0
    kept, *views = server.views.values()
    assert kept is own
    assert [(view["entityName"], view["projectName"], view["displayName"]) for view in views] == [
        ("team", "mine", "Training"),
        ("team", "mine", "Evaluation"),
    ]
    assert "inpaint" in views[1]["spec"] and "denoise" not in views[1]["spec"]
    addresses = capsys.readouterr().out.splitlines()
    assert len(addresses) == 4 and addresses[:2] == addresses[2:]


@pytest.mark.parametrize("status", [200, 400, 403])
def test_a_rejected_dashboard_is_one_line(command, server, capfd, status):
    server.refusal = status, {"errors": [{"message": "too many panels\nin this view"}]}
    assert command("dashboard", "--entity", "team", "--problems", "[denoise]") == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("error: W&B did not save the dashboard") and "too many panels" in line


def test_a_dashboard_needs_a_login(command, capsys):
    assert command("dashboard", "--problems", "[denoise]") == 1
    assert "needs `wandb login`" in capsys.readouterr().err


@pytest.fixture(scope="module")
def own(tmp_path_factory, prior):
    """A user's project, in which every name has SECRET in it."""
    root = tmp_path_factory.mktemp("SECRET-project")
    (root / "SECRETscans").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 28, 28), "u1")):
        Image.fromarray(pixels).save(root / f"SECRETscans/SECRET-{number}.png")
    Image.fromarray(255 * np.eye(28, dtype="u1")).save(root / "SECRET mask.png")
    (root / "SECRETrecipe").write_text(
        "{dataset: folder, architecture: {width: 8}, validation_images: 1, covariance_rank: 2,"
        " encoder_steps: 0, denoiser: {steps: 0}, batch_size: 2, trainer: {max_steps: 2}}"
    )
    personal = copy(prior)
    personal.info = {"dataset": "folder"}
    save_prior(personal, root / "SECRET.safetensors")
    subprocess.run(["git", "init", "-q", root], check=True)
    subprocess.run(["git", "-C", root, "remote", "add", "origin", "/SECRET.git"], check=True)
    return root


@pytest.fixture
def run_own(own, command, read_wandb, tmp_path, monkeypatch):
    """Run a command in that project. It gives the records, the files, and all that would go."""
    monkeypatch.chdir(own)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", ["SECRET-program", "SECRET-argument"])
    monkeypatch.setattr(socket, "gethostname", lambda: "SECRET-host")
    monkeypatch.setenv("USER", "SECRET-user")
    monkeypatch.setenv("WANDB_DOCKER", "SECRET-image")
    wandb.teardown()  # It reads the machine once.

    def run(*arguments):
        out = own / f"SECRET-{tmp_path.name}"
        assert command(*arguments, "--out", out) == 0
        (folder,) = out.glob("wandb/offline-run-*")
        records, files = read_wandb(out), files_of(folder)
        (log,) = folder.glob("*.wandb")
        sent = json.dumps([records, [*files]]).encode(), log.read_bytes(), *files.values()
        return records, files, b"".join(sent)

    yield run
    wandb.teardown()


def assert_only_scores(records, files, sent, own):
    assert_nothing_private(sent, own)
    assert not {"environment", "stats", "artifact", "output", "output_raw"} & records.keys()
    assert not {"host", "git"} & records["run"][0].keys()
    assert all(name.endswith(".table.json") for name in files)


def image_ids(files):
    (table,) = (json.loads(data) for name, data in files.items() if "tables/results" in name)
    return {row[table["columns"].index("image_id")] for row in table["data"]}


def test_training_on_own_images_sends_only_settings_and_scores(run_own, own):
    records, files, sent = run_own(*OWN_TRAINING, "--data_dir", own / "SECRETscans")
    assert_only_scores(records, files, sent, own)
    assert "validation/projection_psnr" in metrics_logged(records)
    assert records["run"][0]["config"]["update"]["architecture"]["width"] == 8


def test_evaluating_own_images_sends_only_settings_and_scores(run_own, own):
    problems = [
        {"name": "inpaint", "mask": [str(own / "SECRET mask.png"), "SECRET mask.png"]},
        {"name": "sensing", "m": 40, "recipe": "SECRETrecipe"},
        {"name": "sensing", "m": 40, "solvers": ["pgd"]},
    ]
    records, files, sent = run_own(
        *("evaluate-solvers", "--images", 1, "--solvers", "[gaussian]", "--uncertainty_images", 0),
        *("--prior", own / "SECRET.safetensors", "--second_prior", "SECRET.safetensors"),
        *("--data_dir", "SECRETscans", "--problems", json.dumps(problems)),
        *("--end_to_end", json.dumps({"name": "inpaint", "mask": "SECRET mask.png"})),
    )
    assert_only_scores(records, files, sent, own)
    assert image_ids(files) == {"0"}
    assert sum(name.startswith("psnr/") for name in metrics_logged(records)) == 4 * 2
    experiment = Experiment(load_prior("SECRET.safetensors"), parse_tasks(problems, ["gaussian"]))
    workspace = evaluation_workspace("team", "p", experiment)
    assert metrics_shown(workspace) <= metrics_logged(records)
    assert "SECRET" not in workspace._to_model().model_dump_json()


def test_digits_are_not_pictured_through_an_own_prior(run_own, own):
    chosen = "--prior", "SECRET.safetensors", "--dataset", "mnist"
    assert_only_scores(*run_own("evaluate-solvers", *TINY, *chosen), own)


def test_digits_are_not_pictured_under_an_own_mask(run_own, own):
    problems = "[{name: inpaint, mask: [half, SECRET mask.png]}]"
    records, _, sent = run_own("evaluate-solvers", *TINY, "--problems", problems)
    assert_nothing_private(sent, own)
    pictures = {name for name in metrics_logged(records) if name.startswith("reconstructions/")}
    assert pictures == {"reconstructions/inpaint_mask_half"}


@pytest.mark.slow
def test_own_samples_go_when_asked_for(run_own):
    _, files, _ = run_own(*OWN_TRAINING, "--data_dir", "SECRETscans", "--wandb.images", "true")
    assert any(name.startswith("media/images/samples") for name in files)


@pytest.mark.slow
def test_own_pictures_and_names_go_when_asked_for(run_own):
    asked = "--dataset", "folder", "--data_dir", "SECRETscans", "--wandb.images", "true"
    _, files, _ = run_own("evaluate-solvers", *TINY, *asked)
    assert any(name.startswith("media/images/reconstructions") for name in files)
    assert re.fullmatch(r"SECRET-\d.png", *image_ids(files))


def test_a_name_that_is_not_utf8_is_spelt_out(prior, digits, tmp_path):
    experiment = Experiment(prior, parse_tasks(["denoise"], ["gaussian"]))
    (task,), name = experiment.tasks, "caf\udce9\x1b.png"
    entry = Entry(
        task,
        "gaussian",
        None,
        [Score(name, {"psnr": 20.0, "ssim": 0.5, "mse": 0.01}, 1.0, "converged")],
    )
    results = Results(
        [experiment], {task: HeldOut(digits[:1], [name])}, [], {task: [entry]}, {}, {}
    )
    with tracking.wandb_run(
        WandbSettings(images=True), tmp_path, "evaluate", {}, ["folder"]
    ) as run:
        wandb_results.log_results(run, results)
    assert image_ids(files_of(*tmp_path.glob("wandb/offline-*"))) == {r"caf\udce9\x1b.png"}


def test_a_solvers_reason_for_not_applying_stays_at_home(prior, digits, tmp_path):
    experiment = Experiment(prior, parse_tasks(["denoise"], ["gaussian"]))
    (task,) = experiment.tasks
    entry = Entry(task, "gaussian", None, note="not applicable: /SECRET/psf.npy is too wide")
    results = Results([experiment], {task: HeldOut(digits[:1], ["0"])}, [], {task: [entry]}, {}, {})
    with tracking.wandb_run(WandbSettings(), tmp_path, "evaluate", {}, ["mnist"]) as run:
        wandb_results.log_results(run, results)
    sent = b"".join(files_of(*tmp_path.glob("wandb/offline-*")).values())
    assert b"not applicable" in sent and b"SECRET" not in sent


def test_a_file_named_like_an_option_adds_none(tmp_path):
    Image.fromarray(np.eye(28, dtype=bool)).save(mask := tmp_path / "noise=1.png")
    (task,) = parse_tasks([{"name": "inpaint", "mask": str(mask)}], [])
    assert re.fullmatch(r"inpaint mask=file-\w+", str(anonymous_task(task)))


def test_an_own_operators_arguments_keep_their_words_and_lose_their_files():
    options = {"mode": "bilinear", "gain": "1e-3", "maps": [[{"SECRET.npy": r"C:\SECRET"}]]}
    problems = [{"name": "workshop:dim", "solvers": ["workshop:solve"], **options}]
    (task,) = map(anonymous_task, parse_tasks(problems, []))
    sent = f"{task} {anonymous_config({'problems': problems})}"
    assert "SECRET" not in sent and "1e-3" in sent and "workshop:solve" in sent
    assert str(task).startswith("workshop:dim mode=bilinear gain=0.001 maps=[{'file-")


@pytest.mark.parametrize("path", bundled_configs("evaluate").values(), ids=lambda path: path.stem)
def test_the_bundled_configs_keep_their_names(path):
    config = yaml.safe_load(path.read_bytes())
    tasks = parse_tasks([*config["problems"], {"name": "denoise", "rotated": True}], ["map"])
    assert anonymous_config(config) == config
    assert list(map(anonymous_task, tasks)) == tasks
