"""Lightning's Trainer arguments, from the command line and from YAML."""

import csv
import inspect
import re
from pathlib import Path

import pytest
import torch
import yaml
from lightning import Trainer

from ganprior import load_prior
from lightning_modules.cli.trainer_options import OBJECTS, OPTIONS
from lightning_modules.reporting.privacy import anonymous_config
from lightning_modules.training import stages
from lightning_modules.training.recipe import read_recipe
from lightning_modules.training.stage_trainer import LOGGED

BY_DEFAULT = "GAN", "Encoder", "Denoiser"


@pytest.fixture
def train(command, mnist_folder, tmp_path, monkeypatch):
    """200 training digits make an epoch of 4 batches. Tuning uses no Trainer, so it is skipped."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stages, "measure_tuning", lambda prior, _: prior.tuning)

    def run(*more):
        return command(
            *("train-generator", "--data_dir", mnist_folder, "--out", "out", "--batch_size", 50),
            *("--architecture.width", 8, "--architecture.latent_dim", 2, "--encoder_steps", 2),
            *("--denoiser.width", 2, "--denoiser.batch_size", 2, "--denoiser.steps", 2),
            *("--validation_images", 2, "--covariance_rank", 2, "--trainer.accelerator", "cpu"),
            *("--wandb.mode", "disabled", *more),
        )

    return run


def checkpoint(name, folder="out"):
    return torch.load(f"{folder}/{name}.ckpt", weights_only=True)


def test_every_argument_of_the_trainer_is_an_option():
    assert {*OPTIONS, *OBJECTS} == set(inspect.signature(Trainer).parameters)


def test_the_guides_settings_reach_every_stage(train):
    guide = (Path(__file__).parents[2] / "docs/training.md").read_text("utf-8")
    config = yaml.safe_load(re.search("```yaml\n(.*?)```", guide, re.DOTALL)[1])
    config["trainer"]["callbacks"].append("spy.Spy")
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    Path("spy.py").write_text(
        "from lightning import Callback\n"
        "from torch.nn.utils import get_total_norm\n"
        "seen = []\n"
        "class Spy(Callback):\n"
        "    def on_train_end(self, trainer, module):\n"
        "        seen.append((trainer.fit_loop.total_batch_idx + 1, self.norm))\n"
        "    def on_train_batch_end(self, trainer, module, *_):\n"
        "        weights = [p for o in trainer.optimizers for p in o.param_groups[0]['params']]\n"
        "        self.norm = get_total_norm([p.grad for p in weights if p.grad is not None])\n"
    )
    own = "--config", "mnist-fc", "--config", "mine.yaml", "--trainer.gradient_clip_val", 0.01
    own += "--trainer.logger", config["trainer"]["logger"], "--trainer.log_every_n_steps", 1
    assert train(*own, "--trainer.max_steps", 2, "--trainer.precision", "bf16-mixed") == 0
    batches, norms = zip(*__import__("spy").seen, strict=True)
    assert batches == (8, 8, 8)
    assert norms == pytest.approx([0.01 * 2**0.5, 0.01, 0.01], rel=1e-3)  # G and D each have 0.01.
    (metrics,) = Path("logs").rglob("metrics.csv")
    columns = metrics.read_text().partition("\n")[0].split(",")
    by_default = {k for s in BY_DEFAULT for k in LOGGED[s]} - {"validation/frechet_distance"}
    assert {name for name in columns if "/" in name} == by_default


@pytest.mark.parametrize(("mode", "expected"), [("auto", "disabled"), ("offline", "offline")])
def test_a_logger_replaces_wandb_unless_its_mode_is_set(mode, expected):
    settings = read_recipe("mnist-fc", trainer={"logger": True}, wandb={"mode": mode})
    assert settings.wandb.mode == expected


def test_early_stopping_ends_its_stage_for_good_and_the_others_go_on(train, monkeypatch, caplog):
    score = "--trainer.callbacks.monitor", "validation/projection_psnr"
    stop = "--trainer.callbacks+=EarlyStopping", *score, "--trainer.callbacks.patience", 1
    stop += "--trainer.callbacks.min_delta", 99, "--trainer.val_check_interval", 2
    assert train(*stop, "--trainer.callbacks+=ModelCheckpoint", *score) == 0
    assert checkpoint("last")["global_step"] == 4
    assert load_prior("out/prior.safetensors").info["denoiser_steps"] == 2
    assert len(list(Path("out/gan").glob("*.ckpt"))) == 1 and not Path("out/denoiser").exists()
    monkeypatch.setattr(Trainer, "fit", None)
    assert train(*stop) == 0
    assert "leave out any EarlyStopping to go on" in caplog.text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("callbacks=EarlyStopping, callbacks.monitor=val/psnr", "unknown score to monitor"),
        ("callbacks=GradientAccumulationScheduler, callbacks.scheduling={0: 2}", "one long epoch"),
        (
            "callbacks=EarlyStopping, callbacks.monitor=validation/frechet_distance",
            "frechet_samples",
        ),
        ("devices=2, val_check_interval=00:00:10:00", "by its own clock"),
        ("devices=2, sync_batchnorm=true", "needs GPUs"),
    ],
)
def test_what_no_stage_can_honour_is_refused_at_once(options, reason, train, capsys):
    assert train(*(f"--trainer.{option}" for option in options.split(", "))) == 1
    assert reason in capsys.readouterr().err
    assert not Path("out").exists()


def test_epochs_become_steps_and_accumulation_resumes_exactly(train, caplog):
    how = "--trainer.accumulate_grad_batches", 2, "--trainer.check_val_every_n_epoch", 2
    how += "--trainer.limit_train_batches", 0.75, "--denoiser.steps", 0, "--encoder_steps", 0
    how += "--trainer.min_steps", 99
    assert train(*how, "--trainer.max_epochs", 4, "--out", "whole") == 0
    assert re.findall(r"Step (\d+)", caplog.text) == ["3", "6"]
    assert train(*how, "--trainer.max_steps", 2) == train(*how, "--trainer.max_epochs", 4) == 0
    assert re.findall(r"Step (\d+)", caplog.text)[2:] == ["2", "3", "6"]
    first, second = (checkpoint("last", out)["state_dict"] for out in ("whole", "out"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_fast_dev_run_visits_every_stage_and_keeps_nothing(train, capsys):
    callbacks = "[ModelCheckpoint, LearningRateMonitor]"
    assert train("--trainer.fast_dev_run", "true", "--trainer.callbacks", callbacks) == 0
    errors = capsys.readouterr().err
    assert all(f"{stage}: 100%" in errors for stage in BY_DEFAULT)
    assert not list(Path().iterdir())


def test_an_evaluation_obeys_limits_and_explains_the_rest(
    command, evaluation_line, tmp_path, caplog
):
    limit = "--images", 8, "--batch_size", 2, "--trainer.limit_test_batches", 1
    profile = {
        "class_path": "SimpleProfiler",
        "init_args": {"dirpath": str(tmp_path), "filename": "p"},
    }
    more = "--trainer.profiler", profile, "--trainer.gradient_clip_val", 1
    assert command(*evaluation_line, *limit, *more, "--out", tmp_path / "out") == 0
    with (tmp_path / "out/results.csv").open() as file:
        assert len({row["image_id"] for row in csv.DictReader(file)}) == 2
    assert "test_step" in (tmp_path / "test-p.txt").read_text()
    assert "gradient_clip_val has no effect, since an evaluation's" in caplog.text


def test_wandb_is_told_no_path_or_key_of_the_trainers():
    logger = {"class_path": "a.B", "init_args": {"api_key": "SECRET"}}
    trainer = {"max_steps": 3, "logger": logger, "default_root_dir": "/SECRET"}
    told = anonymous_config({"trainer": trainer})
    assert told["trainer"]["max_steps"] == 3 and "SECRET" not in str(told)
