import subprocess
import sys

import pytest
import yaml

from lightning_modules.cli.main import COMMANDS
from lightning_modules.cli.parsing import bundled_configs

ERRORS = {
    "evalute-solvers": "did you mean evaluate-solvers",
    "evaluate-solvers --config dmeo": "did you mean demo",
    "evaluate-solvers --config nowhere.yaml": "nowhere.yaml does not exist",
    "evaluate-solvers --imagse 3": "did you mean images",
    "evaluate-solvers --trainer.devics=2": "did you mean trainer.devices",
    "evaluate-solvers --images 0": "images",
    "evaluate-solvers --solvers [mapp]": "did you mean map",
    "evaluate-solvers --solvers []": "at least one problem and one solver",
    "evaluate-solvers --problems [denoize]": "did you mean denoise",
    "evaluate-solvers --prior nowhere.safetensors": "nowhere.safetensors does not exist",
    "evaluate-solvers --data_dir nowhere": "data folder nowhere does not exist",
    "evaluate-solvers --data_dir .": "cannot read MNIST",
    "evaluate-solvers --trainer.accelerator abacus": "abacus",
    "evaluate-solvers --solvers [end-to-end] --end_to_end denoize": "did you mean denoise",
    "evaluate-solvers --problems [{name}]": "name has no value",
    "train-generator --data_dir nowhere": "data folder nowhere does not exist",
    "train-generator --config celeba-dcgan": "no CelebA faces in data",
    "train-generator --dataset folder": "--data_dir",
    "train-generator --dataset folder --data_dir .": "has 0 images",
    "train-generator --architecture.kind dcgn": "did you mean dcgan",
    "train-generator --architecture.size 5000": "size must be 8 to 256",
    "train-generator --gan.loss hinj": "did you mean hinge",
    "train-generator --gan.loss nowhere:game": "cannot load the loss",
    "train-generator --trainer.barebones true": "since it turns off self.log",
    "train-generator --trainer.precision bf16-true": "since a prior's weights are float32",
    "train-generator --trainer.limit_val_batches 0": "cannot do without those images",
    "train-generator --trainer.callbacks Erly": "Erly",
    "evaluate-solvers --trainer.callbacks+=Timer --trainer.callbacks.duration x": "DD:HH:MM:SS",
    "evaluate-solvers --trainer.callbacks+=EarlyStopping": "EarlyStopping': the following",
    "evaluate-solvers --trainer.strategy ddp_spawn": "neither spawns nor forks",
    "evaluate-solvers --trainer.precision bf16-mixed": "scores are float32",
    "train-generator --batch_size 1": "at least 2",
}


@pytest.mark.parametrize("line", ERRORS)
def test_bad_input_gets_one_line_and_leaves_nothing(line, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert command(*line.split()) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert ERRORS[line] in message
    assert not list(tmp_path.iterdir())


def printed_config(command, capsys, *arguments):
    with pytest.raises(SystemExit):
        command(*arguments, "--print_config")
    return yaml.safe_load(capsys.readouterr().out)


def test_options_override_the_config_wherever_they_stand(command, capsys):
    arguments = "train-generator", "--architecture.width", 7, "--config", "celeba-dcgan"
    architecture = printed_config(command, capsys, *arguments)["architecture"]
    assert (architecture["width"], architecture["latent_dim"]) == (7, 100)


def test_configs_add_up_and_lists_grow(command, capsys, tmp_path):
    (tmp_path / "mine.yaml").write_text("solvers: [map]")
    configs = "--config", "celeba", "--config", tmp_path / "mine.yaml"
    config = printed_config(command, capsys, "evaluate-solvers", *configs, "--solvers+", "tv")
    assert (config["prior"], config["solvers"]) == ("celeba-dcgan", ["map", "tv"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_may_be_saved_on_windows(encoding, command, capsys, tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes("gan:\r\n  learning_rate: 1e-3\r\n".encode(encoding))
    config = printed_config(command, capsys, "train-generator", "--config", path)
    assert config["gan"]["learning_rate"] == 0.001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gan: {los: hinge}", "did you mean gan.loss"),
        ("a: [", "not valid YAML"),
        ("- a", "must hold"),
    ],
)
def test_a_bad_config_is_explained(text, message, command, capsys, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    assert command("train-generator", "--config", tmp_path / "mine.yaml") == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("config", sorted(bundled_configs("evaluate").keys() - {"photo"}))
def test_every_bundled_experiment_is_valid(config, command, capsys):
    assert command("dashboard", "--config", config, "--dry_run") == 0
    assert "sensing m=100: PSNR" in capsys.readouterr().out


def test_the_photo_experiment_is_valid(command, image_folder, capsys):
    line = "--config", "photo", "--data_dir", image_folder
    assert command("dashboard", *line, "--dry_run") == 0
    assert "block-sensing" in capsys.readouterr().out


@pytest.mark.parametrize("name", COMMANDS)
def test_help_needs_no_pytorch(name):
    module = [sys.executable, "-X", "importtime", "-m", "lightning_modules.cli.main"]
    done = subprocess.run([*module, name, "--help"], capture_output=True, text=True, check=True)
    assert f"ganprior {name}" in done.stdout and "argparse" in done.stderr
    assert "torch" not in done.stderr
