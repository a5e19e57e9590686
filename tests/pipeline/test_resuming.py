"""A second start in a run's folder: nothing is lost, and config.yaml stays true."""

import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import yaml

from ganprior import load_prior
from ganprior.simulation import find_simulation
from ganprior.solvers import preset
from ganprior.tuning import Papers, Tuning
from lightning_modules.data import MnistData
from lightning_modules.training import gan
from lightning_modules.training.denoiser import DenoiserModule
from lightning_modules.training.encoder import EncoderModule
from lightning_modules.training.end_to_end import EndToEndModule, train_end_to_end
from lightning_modules.training.gan import GanModule
from lightning_modules.training.tuning import measure_tuning

PRIOR, CANDIDATE = "prior.safetensors", "candidate.safetensors"


@pytest.fixture(scope="module")
def train(command, mnist_folder):
    def run(out, steps, *more, **how):
        return command(
            *("train-generator", "--data_dir", mnist_folder, "--out", out),
            *("--architecture.width", 32, "--architecture.latent_dim", 4, "--batch_size", 16),
            *("--denoiser.width", 2, "--denoiser.batch_size", 4, "--denoiser.steps", 4),
            *("--validation_images", 4, "--covariance_rank", 4, "--encoder_steps", 4),
            *("--trainer.accelerator", "cpu", "--trainer.precision", "32-true"),
            *("--trainer.max_steps", steps, "--trainer.val_check_interval", 10),
            *("--wandb.mode", "disabled", *more),
            **how,
        )

    return run


@pytest.fixture(scope="module")
def finished(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert train(out, 10) == 0
    return out


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def contents(folder):
    names = PRIOR, "last.ckpt", "config.yaml"
    return [(folder / name).read_bytes() for name in names]


def config(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def assert_same_prior(first, second):
    first, second = load_prior(first / PRIOR), load_prior(second / PRIOR)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert first.info == second.info


def after_step(patch, module, step, action):
    def hook(self, *_):
        if self.global_step == step:
            action(self)

    patch.setattr(module, "on_train_batch_end", hook)


def kill(module):
    raise OSError("killed")


def spoil(module):
    next(p for p in module.parameters() if p.requires_grad).data.fill_(torch.nan)


def run_out_of_time(module):
    module.trainer.should_stop = True


@pytest.fixture(scope="module")
def further(train, finished, tmp_path_factory):
    out = shutil.copytree(finished, tmp_path_factory.mktemp("further") / "run")
    assert train(out, 30) == 0
    return out


def test_training_further_replaces_the_generator_with_its_encoder(finished, further):
    before, after = load_prior(finished / PRIOR), load_prior(further / PRIOR)
    assert after.info["step"] > before.info["step"]
    assert after.state_dict().keys() == before.state_dict().keys()
    assert not torch.equal(after.inverse_curvature, before.inverse_curvature)
    assert not (further / CANDIDATE).exists()


@pytest.mark.parametrize(
    ("module", "step", "stop", "status"),
    [
        (GanModule, 25, kill, 1),
        (GanModule, 20, run_out_of_time, 0),
        (EncoderModule, 2, kill, 1),
        (EncoderModule, 4, spoil, 1),
    ],
)
@pytest.mark.slow(except_for=["kill"])
def test_a_stop_while_training_further_leaves_the_prior_whole(
    module, step, stop, status, train, out, finished, further, monkeypatch
):
    with monkeypatch.context() as patch:
        after_step(patch, module, step, stop)
        assert train(out, 30) == status
    assert_same_prior(out, finished)
    assert load_prior(out / CANDIDATE).info["step"] > 10
    assert train(out, 30) == 0
    assert_same_prior(out, further)


@pytest.mark.slow
def test_the_stored_generator_is_scored_as_its_rivals_are(train, out, finished, monkeypatch):
    project = Mock(wraps=gan.project)
    monkeypatch.setattr(gan, "project", project)
    assert train(out, 11) == 0
    stored, rival = (call.args[1] for call in project.call_args_list)
    assert torch.equal(*(next(p.parameters()) for p in (stored, load_prior(finished / PRIOR))))
    assert stored.state_dict().keys() == rival.state_dict().keys()


@pytest.mark.slow
def test_a_prior_that_is_moved_away_comes_back_from_the_candidate(train, out, further, monkeypatch):
    with monkeypatch.context() as patch:
        after_step(patch, EncoderModule, 2, kill)
        assert train(out, 30) == 1
    (out / PRIOR).unlink()
    assert train(out, 30) == 0
    assert_same_prior(out, further)


@pytest.mark.slow
def test_a_new_run_takes_no_candidate_from_a_deleted_one(train, finished, further, tmp_path):
    shutil.copy(further / PRIOR, tmp_path / CANDIDATE)
    assert train(tmp_path, 10) == 0
    assert_same_prior(tmp_path, finished)


@pytest.mark.parametrize("deleted", [[], ["denoiser.ckpt"]])
@pytest.mark.slow
def test_the_denoiser_stays_when_its_stage_is_left_out(deleted, train, out, further):
    for name in deleted:
        (out / name).unlink()
    assert train(out, 30, "--denoiser.steps", 0, "--denoiser.batch_size", 8) == 0
    assert_same_prior(out, further)
    assert config(out)["denoiser"] == config(further)["denoiser"]


def test_the_prior_holds_the_recipes_papers_and_its_measured_tuning(finished, mnist_folder):
    prior = load_prior(finished / PRIOR)
    assert prior.tuning.papers == Papers(0.1, 0.002, 1000, 0.01, "pixels")
    assert preset("csgm", prior).lam == 0.1
    images = MnistData(mnist_folder, prior.image_shape).held_out("validation", 4).images
    assert prior.tuning == measure_tuning(prior, images)
    assert prior.tuning.searches != Tuning().searches
    assert prior.tuning.deviation_scale != Tuning().deviation_scale


def test_a_finished_run_takes_new_papers_settings_without_training(train, out, finished):
    assert train(out, 10, "--papers.csgm_lam", 0.5) == 0
    assert_same_prior(out, finished)
    before = load_prior(finished / PRIOR).tuning
    assert load_prior(out / PRIOR).tuning == replace(
        before, papers=replace(before.papers, csgm_lam=0.5)
    )
    assert config(out)["papers"]["csgm_lam"] == 0.5


def test_a_run_of_release_0_3_goes_on_from_its_checkpoints(train, tmp_path, monkeypatch):
    """That release wrote the folder, with the settings of `train` at 10 steps and a width of 4."""
    out = shutil.copytree(Path(__file__).parent / "run-0.3", tmp_path / "run")
    before, steps = contents(out), []
    assert train(out, 10, "--architecture.width", 4) == 0
    assert contents(out) == before
    for module in GanModule, DenoiserModule:
        monkeypatch.setattr(
            module, "on_train_batch_end", lambda self, *_: steps.append(self.global_step)
        )
    assert train(out, 12, "--architecture.width", 4, "--denoiser.steps", 6) == 0
    assert steps == [11, 12, 5, 6]
    assert load_prior(out / PRIOR).info["tuned"]


def as_in_release_0_3(out):
    checkpoint = torch.load(out / "last.ckpt", weights_only=True)
    keys = "format_version", "identity", "fingerprints"
    checkpoint["ganprior"] = {key: checkpoint["ganprior"][key] for key in keys}
    torch.save(checkpoint, out / "last.ckpt")


def without_denoiser_checkpoint(out):
    (out / "denoiser.ckpt").unlink()


def with_edited_config(out):
    path = out / "config.yaml"
    path.write_text(path.read_text().replace("seed: 0", "seed: 1"))


@pytest.mark.parametrize(
    "alter", [as_in_release_0_3, without_denoiser_checkpoint, with_edited_config]
)
@pytest.mark.slow(except_for=["as_in_release"])
def test_a_change_that_cannot_be_obeyed_is_refused(alter, train, out, capsys):
    alter(out)
    before = contents(out)
    for name, stored, given in [
        ("seed", 0, 1),
        ("covariance_rank", 4, 5),
        ("denoiser.mirror", False, True),
        ("denoiser.width", 2, 4),
        ("encoder_steps", 4, 0),
    ]:
        assert train(out, 20, f"--{name}", str(given).lower()) == 1
        assert f"with {name} {stored}, not {given}" in capsys.readouterr().err
    assert contents(out) == before
    assert train(out, 11) == 0


def test_a_damaged_config_is_named(train, out, capsys):
    with (out / "config.yaml").open("a") as file:
        file.write("seed: [")
    assert train(out, 20) == 1
    assert "config.yaml is damaged" in capsys.readouterr().err


def test_a_resumed_run_keeps_the_users_own_config(train, out, capsys):
    (out / "config.yaml").write_text("seed: 0")
    assert train(out, 20) == 1
    assert "ganprior did not write" in capsys.readouterr().err
    assert (out / "config.yaml").read_text() == "seed: 0"


@pytest.mark.slow
def test_changes_that_a_stage_obeys_are_recorded(train, out):
    changes = "--gan.loss", "hinge", "--batch_size", 8, "--validation_images", 6
    assert train(out, 11, *changes, "--encoder_steps", 6, "--denoiser.steps", 5) == 0
    recorded = config(out)
    assert recorded["gan"]["loss"] == "hinge" and recorded["denoiser"]["steps"] == 5
    assert [recorded[name] for name in ("batch_size", "validation_images")] == [8, 6]
    assert load_prior(out / PRIOR).info["encoder_steps"] == recorded["encoder_steps"] == 6


def test_a_change_to_a_finished_run_is_reported(train, out, caplog):
    assert train(out, 10, "--gan.loss", "hinge") == 0
    assert "records gan.loss cross-entropy, not hinge" in caplog.text


def test_changes_that_come_too_late_are_not_recorded(train, out, finished, caplog):
    late = "--gan.loss", "hinge", "--batch_size", 8
    assert train(out, 6, *late, "--denoiser.steps", 100) == 0
    expected = config(finished) | {"out": str(out)}
    expected["denoiser"]["steps"] = 6
    assert config(out) == expected
    assert "records gan.loss cross-entropy, not hinge" in caplog.text


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """One task of job 77. Gives the file in which `scontrol` notes its arguments."""
    scontrol = tmp_path / "bin/scontrol"
    scontrol.parent.mkdir()
    scontrol.write_text('#!/bin/sh\necho "$@" >> "$0.calls"\n')
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(scontrol.parent), prepend=os.pathsep)
    variables = {"JOB_ID": 77, "JOB_NAME": "a", "NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    return scontrol.with_suffix(".calls")


def warn_of_time_limit(*_):
    assert callable(signal.getsignal(signal.SIGUSR1)), "the signal would end the job for good"
    signal.raise_signal(signal.SIGUSR1)


def requeue(module):
    warn_of_time_limit()
    kill(module)


needs_signal = pytest.mark.skipif(os.name == "nt", reason="SLURM's signal needs Unix")


@needs_signal
@pytest.mark.slow
def test_a_job_is_requeued_from_every_stage(slurm, train, finished, tmp_path, monkeypatch):
    out = tmp_path / "run"
    for stage in GanModule, EncoderModule, "curvature", DenoiserModule:
        with monkeypatch.context() as patch:
            if stage == "curvature":  # No Trainer is running then.
                patch.setattr(EncoderModule, "finished_prior", requeue)
            else:
                after_step(patch, stage, 2, requeue)
            assert train(out, 10) == 1
    assert slurm.read_text() == 4 * "requeue 77\n"
    assert train(out, 10) == 0
    assert_same_prior(out, finished)
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


@needs_signal
@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("train-generator", "training.run.load_data"),
        ("train-generator", "training.run.wandb_run"),
        ("evaluate-solvers", "evaluation.run.build_experiment"),
    ],
)
def test_a_job_is_requeued_while_it_starts(
    name, step, slurm, command, mnist_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(f"lightning_modules.{step}", lambda *_: requeue(None))
    assert command(name, "--data_dir", mnist_folder, "--out", tmp_path / "run") == 1
    assert slurm.read_text() == "requeue 77\n"


@needs_signal
def test_a_task_of_an_array_requeues_only_itself(slurm, train, out, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "77")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    after_step(monkeypatch, GanModule, 11, requeue)
    assert train(out, 20) == 1
    assert slurm.read_text() == "requeue 77_3\n"


@needs_signal
def test_training_goes_on_if_the_job_cannot_be_requeued(slurm, train, out, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(out))
    after_step(monkeypatch, GanModule, 11, warn_of_time_limit)
    assert train(out, 12) == 0
    assert "could not be requeued" in caplog.text


def test_lightnings_own_checkpoints_are_passed_over(slurm, train, finished, further, tmp_path):
    shutil.copy(further / "last.ckpt", tmp_path / "hpc_ckpt_1.ckpt")
    assert train(tmp_path, 10) == 0
    assert_same_prior(tmp_path, finished)


@needs_signal
def test_end_to_end_training_is_requeued_and_ignores_the_working_folder(
    slurm, finished, mnist_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(finished / "last.ckpt", "hpc_ckpt_1.ckpt")
    after_step(monkeypatch, EndToEndModule, 1, warn_of_time_limit)
    data = MnistData(mnist_folder, (1, 28, 28), batch_size=4)
    train_end_to_end(load_prior(finished / PRIOR), find_simulation("sensing"), data, 2, 0, "cpu")
    assert slurm.read_text() == "requeue 77\n"
    assert [path.name for path in tmp_path.glob("*.ckpt")] == ["hpc_ckpt_1.ckpt"]
