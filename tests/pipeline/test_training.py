import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

import ganprior
from ganprior.priors import Architecture
from lightning_modules.cli.parsing import bundled_configs
from lightning_modules.settings import GanSettings
from lightning_modules.training import stages
from lightning_modules.training.denoiser import DenoiserModule
from lightning_modules.training.gan import GAMES, GanModule, find_game
from lightning_modules.training.gan_aids import NOISE_VARIANCE, Autoencoding


@pytest.fixture
def arguments(mnist_folder, monkeypatch):
    """These runs skip the tuning, which takes longer than their training and changes no weight."""
    monkeypatch.setattr(stages, "measure_tuning", lambda prior, _: prior.tuning)

    def build(out, steps, *more):
        return [
            *("train-generator", "--data_dir", mnist_folder, "--out", out),
            *("--architecture.width", 32, "--architecture.latent_dim", 4, "--batch_size", 16),
            *("--denoiser.width", 2, "--denoiser.batch_size", 4, "--denoiser.steps", 0),
            *("--validation_images", 4, "--covariance_rank", 4, "--wandb.mode", "disabled"),
            *("--trainer.accelerator", "cpu", "--trainer.precision", "32-true"),
            *("--trainer.max_steps", steps, "--trainer.val_check_interval", 10),
            *("--trainer.log_every_n_steps", 5, *more),
        ]

    return build


def checkpoint(out, name="last"):
    return torch.load(out / f"{name}.ckpt", weights_only=True)


def assert_same_weights(first, second, name="last"):
    first, second = checkpoint(first, name), checkpoint(second, name)
    assert first["global_step"] == second["global_step"]
    torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)


def test_cross_entropy_matches_pytorch(random):
    real, fake = 30 * torch.randn(2, 9, generator=random)
    game, ones, zeros = GAMES["cross-entropy"], torch.ones(9), torch.zeros(9)
    expected = cross_entropy(real, ones) + cross_entropy(fake, zeros)
    torch.testing.assert_close(game.discriminator_loss(real, fake), expected)
    torch.testing.assert_close(game.generator_loss(fake, True), cross_entropy(fake, ones))
    torch.testing.assert_close(game.generator_loss(fake, False), -cross_entropy(fake, zeros))


@pytest.mark.parametrize("non_saturating", [True, False])
@pytest.mark.parametrize("name", GAMES)
def test_every_game_pulls_the_players_apart(name, non_saturating):
    real, fake = (torch.tensor([0.4], requires_grad=True) for _ in range(2))
    on_real, on_fake = torch.autograd.grad(GAMES[name].discriminator_loss(real, fake), [real, fake])
    (on_generator,) = torch.autograd.grad(GAMES[name].generator_loss(fake, non_saturating), fake)
    assert on_real < 0 < on_fake
    assert on_generator < 0


def test_a_users_own_phi_and_psi_are_found(tmp_path, monkeypatch):
    (tmp_path / "my_losses.py").write_text("linear = (lambda d: d, lambda d: -d)")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_game("my_losses:linear").discriminator_loss(torch.ones(2), torch.zeros(2)) == -1


def test_training_improves_the_projection_and_keeps_the_best(command, arguments, tmp_path, caplog):
    assert command(*arguments(tmp_path, 250, "--trainer.val_check_interval", 60)) == 0
    lines = [message.split() for message in caplog.messages if message.startswith("Step")]
    scores = {int(line[1][:-1]): float(line[-2]) for line in lines}
    assert list(scores) == [60, 120, 180, 240, 250]
    assert scores[250] > scores[60] + 1
    prior = ganprior.load_prior(tmp_path / "prior.safetensors")
    z, info = torch.randn(2000, 4), prior.info
    assert (prior.encoder(prior(z)) - z).var() < 0.9  # An untrained one gives 1.
    assert round(info["validation_psnr"], 2) == max(scores.values()) == scores[info["step"]]


@pytest.mark.parametrize("stop", [10, 13])
def test_a_resumed_run_equals_an_unbroken_one(stop, command, arguments, tmp_path):
    command(*arguments(tmp_path / "whole", 30))
    command(*arguments(tmp_path / "parts", stop))
    assert checkpoint(tmp_path / "parts")["global_step"] == stop
    command(*arguments(tmp_path / "parts", 30))
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")


def test_the_autoencoding_loss_is_an_error_plus_a_divergence(random):
    loss = Autoencoding(Architecture("fc", latent_dim=3, channels=1, size=8, width=8))
    loss.log_deviations.data = torch.tensor([-1.0, 0, 0.5])
    x = torch.rand(5, 1, 8, 8, generator=random)
    codes = Normal(loss.encoder(x), loss.log_deviations.exp())
    divergence = kl_divergence(codes, Normal(0, 1)).sum(1).mean()
    expected = x.square().mean() + 2 * NOISE_VARIANCE * divergence / 64
    torch.testing.assert_close(loss(lambda z: torch.zeros_like(x), x), expected)


@pytest.mark.slow
def test_reconstruction_widens_the_range_and_resumes(command, arguments, tmp_path, capsys):
    def train(out, steps, weight):
        more = "--gan.reconstruction", weight, "--trainer.val_check_interval", 60
        return command(*arguments(tmp_path / out, steps, *more, "--encoder_steps", 0))

    for run in ("plain", 60, 0), ("whole", 60, 1000), ("parts", 20, 1000), ("parts", 60, 1000):
        assert train(*run) == 0
    plain, whole = (
        ganprior.load_prior(tmp_path / out / "prior.safetensors").info["validation_psnr"]
        for out in ("plain", "whole")
    )
    assert whole > plain + 0.7
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    config = (tmp_path / "plain/config.yaml").read_text()
    assert train("plain", 70, 1000) == 1
    assert "gan.reconstruction > 0 False, not True" in capsys.readouterr().err
    assert (tmp_path / "plain/config.yaml").read_text() == config


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.slow
def test_a_killed_run_fails_and_resumes(ending, command, arguments, tmp_path):
    words = map(str, arguments(tmp_path / "killed", 10**6))
    with subprocess.Popen([sys.executable, "-m", "lightning_modules.cli.main", *words]) as process:
        while not (tmp_path / "killed/last.ckpt").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(ending)
    assert process.returncode != 0
    steps = checkpoint(tmp_path / "killed")["global_step"] + 15
    for out in "killed", "whole":
        assert command(*arguments(tmp_path / out, steps)) == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "killed")


def test_a_time_limit_counts_from_each_start(command, arguments, tmp_path):
    steps = []
    for _ in range(2):
        command(*arguments(tmp_path, 10**6, "--trainer.max_time", "00:00:00:01"))
        steps.append(checkpoint(tmp_path)["global_step"])
    assert 0 < steps[0] < steps[1]


def test_two_ranks_train_and_resume(arguments, tmp_path):
    """The second rank runs the same script, so one pair of processes serves every run."""
    two = "--trainer.devices", 2, "--denoiser.steps", 10
    watch = {"class_path": "EarlyStopping", "init_args": {"monitor": "validation/diversity"}}
    more = "--trainer.accumulate_grad_batches", 2, "--trainer.callbacks", watch
    runs = ("more", 1, *more), ("whole", 20), ("parts", 10), ("parts", 20)
    lines = [[str(word) for word in arguments(tmp_path / out, *rest, *two)] for out, *rest in runs]
    (script := tmp_path / "script.py").write_text(
        "from lightning_modules.cli.main import main\n"
        "from lightning_modules.training import stages\n"
        f"for line in {lines}:\n"
        "    assert main(line) == 0\n"
        "    stages.measure_tuning = lambda prior, _: prior.tuning  # Once is enough.\n"
    )
    subprocess.run([sys.executable, script], check=True, timeout=300)
    assert checkpoint(tmp_path / "more", "denoiser")["global_step"] == 1
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    whole, parts = (
        ganprior.load_prior(tmp_path / o / "prior.safetensors") for o in ("whole", "parts")
    )
    assert parts.denoiser.width == 2
    torch.testing.assert_close(parts.encoder.state_dict(), whole.encoder.state_dict())


def test_each_rank_and_step_draws_its_own_latents(monkeypatch):
    module, draws = GanModule(Architecture(width=4), GanSettings()), set()
    for rank, step in (0, 0), (1, 0), (0, 1), (0, 0):
        monkeypatch.setattr(GanModule, "global_rank", rank)
        monkeypatch.setattr(GanModule, "global_step", step)
        module._seed_step()
        draws.add(torch.randn(()).item())
    assert len(draws) == 3


def sabotage(monkeypatch, value):
    """From step 12 on, fill the generator's weights with `value`."""
    update = GanModule._update_average

    def update_badly(self):
        update(self)
        if self.global_step >= 12:
            for weight in [*self.generator.parameters(), *self.average.parameters()]:
                weight.data.fill_(value)

    monkeypatch.setattr(GanModule, "_update_average", update_badly)


@pytest.mark.parametrize(("log_every", "noticed"), [(5, 15), (50, 20)])
def test_nan_stops_the_run_and_spoils_no_file(
    log_every, noticed, command, arguments, tmp_path, monkeypatch, capsys
):
    with monkeypatch.context() as patch:
        sabotage(patch, torch.nan)
        assert command(*arguments(tmp_path, 40, "--trainer.log_every_n_steps", log_every)) == 1
    assert f"diverged to NaN by step {noticed}" in capsys.readouterr().err
    assert ganprior.load_prior(tmp_path / "prior.safetensors").info["step"] == 10
    assert command(*arguments(tmp_path, 20, "--gan.learning_rate", "1e-5")) == 0
    assert checkpoint(tmp_path)["optimizer_states"][0]["param_groups"][0]["lr"] == 1e-5


def test_collapse_is_reported_and_the_best_prior_survives(
    command, arguments, tmp_path, monkeypatch, capsys
):
    sabotage(monkeypatch, 0.0)
    assert command(*arguments(tmp_path, 20)) == 0
    assert "collapsed, or has not learned yet: its samples vary 0%" in capsys.readouterr().err
    assert ganprior.load_prior(tmp_path / "prior.safetensors").info["step"] == 10


def test_an_earlier_run_is_never_overwritten(command, arguments, tmp_path, capsys):
    def refuses(message, *more):
        assert command(*arguments(tmp_path, 20, *more)) == 1
        assert message in capsys.readouterr().err
        assert (tmp_path / "prior.safetensors").read_bytes() == prior

    command(*arguments(tmp_path, 10))
    prior = (tmp_path / "prior.safetensors").read_bytes()
    refuses("holds a run with latent_dim 4, not 5", "--architecture.latent_dim", 5)
    other = checkpoint(tmp_path)
    other["ganprior"]["fingerprints"] = [0]
    torch.save(other, tmp_path / "last.ckpt")
    refuses("holds a run on other images")
    torch.save({"ganprior": {"format_version": 2}}, tmp_path / "last.ckpt")
    refuses("newer format version 2")
    (tmp_path / "last.ckpt").write_bytes(b"damaged")
    refuses("is damaged")
    (tmp_path / "last.ckpt").unlink()
    refuses("prior.safetensors of a run with other settings", "--seed", 1)
    assert command(*arguments(tmp_path, 10)) == 0  # As after a kill before the first checkpoint.


@pytest.mark.slow
def test_the_denoiser_beats_the_wiener_filter_and_resumes(
    command, arguments, digits, random, tmp_path, monkeypatch
):
    stage = "--denoiser.steps", 40, "--denoiser.width", 8, "--encoder_steps", 0
    assert command(*arguments(tmp_path / "whole", 40, *stage)) == 0
    prior = ganprior.load_prior(tmp_path / "whole/prior.safetensors")
    noisy, sigma = (
        digits + 0.2 * torch.randn(digits.shape, generator=random),
        torch.full((200,), 0.2),
    )
    estimates = prior.denoiser(noisy, sigma), prior.gaussian.denoise(noisy, sigma)
    learned, filtered = ((x.clamp(0, 1) - digits).square().mean() for x in estimates)
    assert learned < 0.8 * filtered

    loss = DenoiserModule.loss
    with monkeypatch.context() as patch:
        patch.setattr(DenoiserModule, "loss", lambda s, x, n: loss(s, x, n) / (n < 25))
        assert command(*arguments(tmp_path / "parts", 40, *stage)) == 1
    assert checkpoint(tmp_path / "parts", "denoiser")["global_step"] == 20
    assert command(*arguments(tmp_path / "parts", 40, *stage)) == 0
    assert_same_weights(tmp_path / "whole", tmp_path / "parts", "denoiser")

    assert command(*arguments(tmp_path / "whole", 80, *stage)) == 0
    later = ganprior.load_prior(tmp_path / "whole/prior.safetensors")
    assert later.info["step"] > 40
    torch.testing.assert_close(later.denoiser.state_dict(), prior.denoiser.state_dict())


def test_a_run_of_release_0_1_opens_and_gains_a_denoiser(command, arguments, tmp_path):
    out = shutil.copytree(Path(__file__).parent / "run-0.1", tmp_path / "run")
    before = ganprior.load_prior(out / "prior.safetensors")
    assert before.denoiser is None and before.encoder is not None
    same = "--architecture.width", 4, "--denoiser.steps", 3
    assert command(*arguments(out, 10, *same)) == 0
    after = ganprior.load_prior(out / "prior.safetensors")
    assert after.info["denoiser_steps"] == 3
    torch.testing.assert_close(
        before.state_dict(), {n: after.state_dict()[n] for n in before.state_dict()}
    )
    assert command(*arguments(out, 12, *same)) == 0
    assert checkpoint(out)["global_step"] == 12


# Complex images, and networks from Hugging Face, have tests of their own.
REAL_RECIPES = sorted(
    {*bundled_configs("train")} - {"mnist-complex", "mnist-two-channel", "celeba-large"}
)


@pytest.mark.parametrize("config", REAL_RECIPES)
@pytest.mark.slow(except_for=["mnist-fc"])
def test_every_recipe_trains_a_prior_that_evaluates(config, command, image_folder, tmp_path):
    common = "--data_dir", image_folder, "--wandb.mode", "disabled"
    small = "--architecture.width", 4, "--architecture.size", 16, "--architecture.latent_dim", 4
    small += "--denoiser.width", 4
    brief = (
        "--trainer.max_steps",
        3,
        "--batch_size",
        4,
        "--dataset",
        "folder",
        "--out",
        tmp_path / "t",
    )
    assert command("train-generator", "--config", config, *common, *small, *brief) == 0
    prior = "--prior", tmp_path / "t/prior.safetensors", "--out", tmp_path / "e"
    one = "--images", 1, "--problems", "[denoise]", "--solvers", "[auto, gaussian]"
    assert command("evaluate-solvers", *prior, *common, *one) == 0
    assert (tmp_path / "e/results.csv").read_text().count(".png") == 3
