"""What a prior's name may be: a bundled prior, a file, a user's function or a diffusers model."""

import re
from dataclasses import dataclass
from inspect import signature
from pathlib import Path

import torch

from ganprior.errors import InputError
from ganprior.importing import imported
from ganprior.priors.diffusion import load_diffusion
from ganprior.priors.file import locate_prior, read_prior
from ganprior.priors.prior import Prior
from ganprior.runtime.seeds import seeded_weights, stream

HUB = "hf:"
FUNCTION = re.compile(r"(?P<function>[\w.]+:[\w.]+)(\+(?P<file>.+))?")
# A generator is recognised by so many random projections of its images. Each is a weighted mean of
# the pixels, so it moves about as much as they do: by far less than this, on another device.
PROJECTIONS, SAME_GENERATOR = 16, 3e-3


@torch.inference_mode(False)  # Solvers differentiate through these weights.
def load_prior(source: str | Path) -> Prior:
    """Load a prior, onto the CPU unless a function puts it elsewhere.

    Args:
        source: A bundled prior's name, or a prior file. Or `module:function`, for a function that
            returns a prior, and `module:function+FILE` for its generator with the parts that
            `train-generator` fitted to it. Or `hf:` and a diffusers model's name or folder.
    """
    text = source if isinstance(source, str) and not Path(source).is_file() else ""
    if text.startswith(HUB):
        return load_diffusion(text.removeprefix(HUB))
    if not (named := FUNCTION.fullmatch(text)):
        prior = read_prior(source)
        if outside := prior.info.get("outside_generator"):
            # A file must never choose what code runs.
            raise InputError(
                f"{source} was fitted to a generator that it does not hold; "
                f"name both, as {outside['name']}+{source}"
            )
        return prior
    if named["file"]:
        return OutsideGenerator.named(named["function"]).with_file(Path(named["file"]).expanduser())
    return _returned_by(text)


def file_of(source: str) -> Path | None:
    """The prior file that `load_prior` reads, if it reads one."""
    if Path(source).is_file() or not (source.startswith(HUB) or FUNCTION.fullmatch(source)):
        return locate_prior(source)
    named = FUNCTION.fullmatch(source)
    return Path(named["file"]).expanduser() if named and named["file"] else None


@dataclass(frozen=True, eq=False)
class OutsideGenerator:
    """A generator that is code. A file holds the parts that were fitted to it, and its marks.

    Args:
        name: `module:function`.
        prior: What that returned. Only its generator and discriminator are used.
    """

    name: str
    prior: Prior

    @classmethod
    def named(cls, name: str) -> OutsideGenerator:
        if not ((named := FUNCTION.fullmatch(name)) and named["file"] is None):
            raise InputError(f"name the generator as module:function, not {name!r}")
        if (prior := _returned_by(name)).generator is None:
            raise InputError(f"the prior from {name} has no generator")
        return cls(name, prior)

    def joined(self, others: Prior) -> Prior:
        return others.to(self.prior.device).with_parts(
            generator=self.prior.generator,
            discriminator=self.prior.discriminator,
            latent_dim=self.prior.latent_dim,
            inverse_curvature=others.inverse_curvature,
        )

    def with_file(self, path: Path) -> Prior:
        others = read_prior(path)
        if not (stored := others.info.get("outside_generator")):
            raise InputError(f"{path} was not fitted to an outside generator")
        change = torch.tensor(stored["marks"]) - torch.tensor(self.marks())
        if not change.abs().max() < SAME_GENERATOR:
            raise InputError(f"{path} was fitted to another generator than {self.name} now gives")
        return self.joined(others)

    def without_code(self, prior: Prior) -> Prior:
        """The parts that a file can hold."""
        return prior.with_parts(
            generator=None,
            discriminator=None,
            inverse_curvature=prior.inverse_curvature,
            info=prior.info | {"outside_generator": {"name": self.name, "marks": self.marks()}},
        )

    @torch.no_grad()
    def marks(self) -> list[float]:
        draws = stream("marks")
        z = torch.randn(2, self.prior.latent_dim, generator=draws)
        x = self.prior(z.to(self.prior.device)).flatten().cpu()
        weights = torch.randn(PROJECTIONS, len(x), generator=draws)
        return (weights @ x / len(x) ** 0.5).tolist()


def _returned_by(name: str) -> Prior:
    function = imported("prior", name)
    try:
        signature(function).bind()
        is_function = not isinstance(function, Prior)
    except TypeError:
        is_function = False
    if not is_function:
        raise InputError(f"{name} must be a function that takes no arguments and returns a prior")
    with seeded_weights("outside"):  # Every process gets the same noise, if the function fixes any.
        prior = function()
    if not isinstance(prior, Prior):
        raise InputError(
            f"{name} must return a prior, such as a Wrapped, not a {type(prior).__name__}"
        )
    return prior
