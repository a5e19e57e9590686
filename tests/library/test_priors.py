import json
import sys
from copy import deepcopy
from dataclasses import asdict
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from ganprior import InputError, load_prior
from ganprior.architecture import KINDS
from ganprior.priors import (
    Architecture,
    Denoiser,
    Prior,
    Sharpener,
    bundled_priors,
    fit_gaussian,
    save_prior,
)
from ganprior.priors.networks import new_discriminator, new_encoder, new_generator
from ganprior.priors.prior import PARTS
from ganprior.runtime.dct import dct, inverse_dct
from ganprior.tuning import Papers, Tuning, searches_for


@pytest.mark.parametrize("kind", ["fc", "dcgan", "resnet"])
@pytest.mark.parametrize(("channels", "size"), [(1, 8), (1, 28), (3, 45), (3, 64)])
def test_networks_fit_any_image_shape(kind, channels, size):
    architecture = Architecture(kind, 5, channels, size, width=4, spectral_norm=True)
    images = new_generator(architecture)(torch.randn(2, 5))
    assert images.shape == (2, channels, size, size)
    assert new_discriminator(architecture)(images).shape == (2,)


def test_a_dcgan_for_faces_has_four_hidden_layers_in_each_network():
    architecture = Architecture("dcgan", 100, 3, 64, width=4)
    for network in new_generator(architecture), new_discriminator(architecture):
        assert sum(isinstance(layer, nn.LeakyReLU) for layer in network.modules()) == 4


@pytest.mark.parametrize("name", sorted(bundled_priors().keys() - {"photo"}))
def test_a_bundled_prior_is_frozen_and_its_rows_do_not_interact(name, random):
    prior = load_prior(name).train()
    z = torch.randn(6, prior.latent_dim, generator=random)
    x = prior(z)
    assert x.shape == (6, *prior.image_shape)
    assert 0 <= x.min() < x.max() <= 1
    assert not x.requires_grad
    torch.testing.assert_close(prior(z[:1]), x[:1], atol=1e-4, rtol=0)
    assert bundled_priors()[name].with_suffix(".md").exists()


@pytest.mark.parametrize("name", sorted(bundled_priors().keys() - {"photo"}))
def test_a_bundled_generator_has_a_slope_at_zero(name):
    prior = load_prior(name)
    z = torch.zeros(1, prior.latent_dim, requires_grad=True)
    assert torch.autograd.grad(prior(z).sum(), z)[0].norm() > 1


def test_a_saved_prior_comes_back_whole(colour_prior, tmp_path):
    save_prior(colour_prior, tmp_path / "prior.safetensors")
    state = torch.get_rng_state()
    loaded = load_prior(str(tmp_path / "prior.safetensors"))
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.architecture == colour_prior.architecture
    for name, tensor in colour_prior.state_dict().items():
        rounding = 1e-3 if name == "gaussian.factors" else 0
        torch.testing.assert_close(loaded.state_dict()[name], tensor, atol=rounding, rtol=0)
    assert [path.name for path in tmp_path.iterdir()] == ["prior.safetensors"]


def rewrite_header(path, **changes):
    with safe_open(path, "pt") as file:
        header = file.metadata()
    save_file({k: v.clone() for k, v in load_file(path).items()}, path, header | changes)


def generator_entry(architecture):
    return json.dumps({"generator": {"kind": "generator", "architecture": architecture}})


DAMAGE = {
    "damaged or not a prior": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "not a prior file": lambda path: torch.save({"weights": torch.ones(3)}, path),
    "checksum": lambda path: path.write_bytes(path.read_bytes()[:-9] + b"\x01" * 9),
    "newer format version 5": lambda path: rewrite_header(path, format_version="5"),
    "not a ganprior prior": lambda path: save_file({"weights": torch.ones(3)}, path),
    "damaged": lambda path: rewrite_header(path, parts=generator_entry({"kind": "fc"})),
    "upgrade ganprior": lambda path: rewrite_header(path, parts='{"denoiser": {"kind": "new"}}'),
    "does not exist": lambda path: path.unlink(),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_prior_file_gets_one_line(message, colour_prior, tmp_path):
    path = tmp_path / "prior.safetensors"
    save_prior(colour_prior, path)
    DAMAGE[message](path)
    with pytest.raises(InputError, match=message) as raised:
        load_prior(path)
    assert str(path) in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("claim", ["width", "latent_dim"])
def test_a_header_is_compared_with_the_tensors_before_anything_is_built(kind, claim, tmp_path):
    shape, path = Architecture(kind, 4, 2, 8, 4, spectral_norm=True), tmp_path / "prior.safetensors"
    save_prior(Prior(generator=new_generator(shape), discriminator=new_discriminator(shape)), path)
    assert load_prior(path).architecture == shape
    # No machine has the memory for this, so only a check can give this message.
    rewrite_header(path, parts=generator_entry(asdict(shape) | {claim: 10**12}))
    with pytest.raises(InputError, match="header calls for a weight"):
        load_prior(path)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's memory map")
def test_a_loaded_prior_holds_nothing_of_its_file(prior, tmp_path):
    save_prior(prior, path := tmp_path / "prior.safetensors")
    loaded = load_prior(path)
    assert str(path) not in Path("/proc/self/maps").read_text()
    path.write_bytes(b"another file, copied over it")
    torch.testing.assert_close(loaded.state_dict(), prior.state_dict(), rtol=0, atol=0)


def test_a_misspelt_prior_gets_the_closest_name():
    with pytest.raises(InputError, match="did you mean mnist-fc"):
        load_prior("mnist_fc")


def dense_covariance(gaussian):
    size = gaussian.mean.numel()
    return gaussian.covariance_times(torch.eye(size).view(-1, *gaussian.mean.shape)).flatten(1)


def test_a_full_rank_gaussian_is_numpys_covariance(random):
    x = (torch.randn(400, 48, generator=random) @ torch.rand(48, 48, generator=random) / 7).view(
        -1, 3, 4, 4
    )
    gaussian = fit_gaussian(lambda: x.split(64), rank=48)
    np.testing.assert_allclose(gaussian.mean, x.mean(0), atol=1e-6)
    expected = np.cov(x.flatten(1).T, bias=True)
    np.testing.assert_allclose(dense_covariance(gaussian), expected, atol=1e-4)


def test_a_compact_gaussian_finds_planted_components_and_colour(random):
    patterns = torch.randn(2, 3, 8, 8, generator=random)
    strong = torch.einsum("bk,kchw->bchw", torch.randn(4000, 2, generator=random), patterns)
    colour = torch.tensor([1.0, 0.5, -0.5])
    x = strong + 0.3 * torch.randn(4000, 1, 8, 8, generator=random) * colour[:, None, None]
    gaussian = fit_gaussian(lambda: x.split(500), rank=2)
    np.testing.assert_allclose(
        gaussian.spectrum.mean((2, 3)), 0.09 * colour.outer(colour), atol=5e-3
    )
    expected = np.cov(x.flatten(1).T, bias=True)
    np.testing.assert_allclose(dense_covariance(gaussian), expected, atol=0.02)
    assert gaussian.total_variance() == pytest.approx(expected.trace(), rel=1e-2)


@pytest.fixture(scope="module")
def whole(colour_prior):
    """With every part, and a tuning of its own."""
    torch.manual_seed(0)
    return colour_prior.with_parts(
        encoder=new_encoder(colour_prior.architecture),
        denoiser=Denoiser(colour_prior.gaussian, 4),
        inverse_curvature=torch.rand(6, 6),
        tuning=Tuning(Papers(csgm_lam=0.3), searches_for(2), hops=3, deviation_scale=1.1),
        info={"dataset": "noise"},
    )


def test_a_file_holds_any_set_of_parts_and_the_tuning(whole, tmp_path):
    path = tmp_path / "prior.safetensors"
    whole = whole.with_parts(sharpener=Sharpener(2, whole.image_shape))
    for absent in (set(each) for count in range(7) for each in combinations(PARTS, count)):
        part = whole.with_parts(**dict.fromkeys(absent))
        if "gaussian" in absent and "denoiser" not in absent:
            with pytest.raises(InputError, match="only with its own Gaussian model"):
                save_prior(part, path)
            continue
        save_prior(part, path)
        loaded = load_prior(path)
        assert {name for name in PARTS if getattr(loaded, name) is None} == absent
        assert (loaded.tuning, loaded.info) == (whole.tuning, whole.info)
        assert loaded.image_shape == part.image_shape
        torch.testing.assert_close(loaded.state_dict(), part.state_dict(), atol=1e-3, rtol=1e-3)


ADDED_LATER = {1: ("encoder", "denoiser", "inverse_curvature"), 2: ("inverse_curvature",), 3: ()}


@pytest.mark.parametrize("version", ADDED_LATER)
@pytest.mark.parametrize(("name", "csgm_lam"), [("prior", 0.1), ("faces", 0.00025)])
def test_an_older_file_opens_whole_with_its_releases_settings(
    name, csgm_lam, version, request, tmp_path
):
    older = request.getfixturevalue(name).with_parts(
        sharpener=None, **dict.fromkeys(ADDED_LATER[version])
    )
    save_prior(older, path := tmp_path / "older.safetensors")
    with safe_open(path, "pt") as file:
        header = {key: file.metadata()[key] for key in ("format", "info", "sha256")}
    header["architecture"] = json.dumps(asdict(older.architecture))
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file(tensors, path, header | {"format_version": str(version)})
    loaded = load_prior(path)
    torch.testing.assert_close(loaded.state_dict(), older.state_dict(), rtol=0, atol=0)
    assert loaded.info == older.info and loaded.tuning.papers.csgm_lam == csgm_lam


def test_a_truncated_gaussian_keeps_each_frequencys_colour_covariance(colour_prior):
    def by_frequency(gaussian):
        waves = inverse_dct(torch.eye(432).view(-1, 3, 12, 12))
        return dct(gaussian.covariance_times(waves)).view(3, 144, 3, 144).diagonal(dim1=1, dim2=3)

    whole, short = colour_prior.gaussian, colour_prior.gaussian.truncated(2)
    assert torch.equal(short.factors, whole.factors[:2])
    torch.testing.assert_close(by_frequency(short), by_frequency(whole))


def test_weights_are_halved_only_where_that_loses_nothing(colour_prior, tmp_path):
    rounded = deepcopy(colour_prior.generator).half().float()
    for generator, dtype in (colour_prior.generator, torch.float32), (rounded, torch.float16):
        save_prior(colour_prior.with_parts(generator=generator), path := tmp_path / "p.safetensors")
        assert load_file(path)["generator.0.weight"].dtype == dtype
        stored = load_prior(path).generator
        torch.testing.assert_close(stored.state_dict(), generator.state_dict(), rtol=0, atol=0)
