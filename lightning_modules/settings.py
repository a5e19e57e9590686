"""The groups of settings. This file imports no PyTorch, so that `--help` is quick."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ganprior.errors import InputError, require_positive

# Which λ the test images get.
Rule = Literal["best-mean", "mean-of-best"]


@dataclass(frozen=True)
class GanSettings:
    """How the two networks learn.

    Args:
        loss: cross-entropy, least-squares, hinge, or your own (φ, ψ) as module:attribute.
        non_saturating: Whether G maximises φ(D(G(z))). If not, it minimises ψ, literally.
        learning_rate: Adam's, for both networks.
        betas: Adam's.
        average_decay: The prior gets this moving average of G's weights.
        reconstruction: The weight of G's squared error on real images, through an encoder.
        feature_critic: Whether a second D judges VGG features. It needs the perceptual extra.
    """

    loss: str = "cross-entropy"
    non_saturating: bool = True
    learning_rate: float = 5e-4
    betas: tuple[float, float] = (0.5, 0.999)
    average_decay: float = 0.999
    reconstruction: float = 0.0
    feature_critic: bool = False

    def __post_init__(self) -> None:
        require_positive(learning_rate=self.learning_rate)
        if not all(0 <= decay < 1 for decay in (*self.betas, self.average_decay)):
            raise InputError("betas and average_decay must be at least 0 and below 1")
        if not 0 <= self.reconstruction < math.inf:
            raise InputError(
                f"reconstruction must be finite and not negative, not {self.reconstruction}"
            )


@dataclass(frozen=True)
class DenoiserSettings:
    """The stage that trains the denoiser for the auto solver.

    Args:
        steps: How long it trains; 0 leaves it out.
        width: Channels in its narrowest layers.
        batch_size: Images a step, on each device.
        mirror: Whether mirror images are training images too. Faces are; digits are not.
        patch: The side of the patches that it learns from, with the dataset photos.
    """

    steps: int = 10_000
    width: int = 32
    batch_size: int = 32
    mirror: bool = False
    patch: int = 64

    def __post_init__(self) -> None:
        require_positive(width=self.width, batch_size=self.batch_size)
        if self.steps < 0:
            raise InputError(f"steps must not be negative, as {self.steps} is")


@dataclass(frozen=True)
class SharpenerSettings:
    """The adversarial stage, which lets the auto solver take a sharpness.

    Args:
        steps: How long it trains; 0 leaves it out.
        width: Channels in its narrowest layers.
        batch_size: Examples a step, on each device.
        examples: How many training images auto restores first, for it to learn from.
        adversarial: The weight of the critic's verdict.
        perceptual: The weight of log LPIPS. Above 0, it needs the perceptual extra.
    """

    steps: int = 0
    width: int = 32
    batch_size: int = 16
    examples: int = 2000
    adversarial: float = 0.1
    perceptual: float = 1.0

    def __post_init__(self) -> None:
        require_positive(width=self.width, batch_size=self.batch_size, examples=self.examples)
        if min(self.steps, self.adversarial, self.perceptual) < 0:
            raise InputError("steps, adversarial and perceptual must not be negative")


@dataclass(frozen=True)
class WandbSettings:
    """Where runs are logged.

    Args:
        project: The W&B project.
        entity: The user or team. By default, the login's own.
        mode: auto is online if you are logged in and offline if not; WANDB_MODE overrides it.
        images: Whether pictures and names of your own images are sent too.
    """

    project: str = "ganprior"
    entity: str | None = None
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    images: bool = False


def as_settings[T](kind: type[T], given: T | dict[str, Any] | None) -> T:
    """From the fields that a checkpoint holds, or the defaults for None."""
    return given if isinstance(given, kind) else kind(**given or {})  # type: ignore[arg-type]


def optional_path(setting: str | None) -> Path | None:
    return Path(setting).expanduser() if setting else None
