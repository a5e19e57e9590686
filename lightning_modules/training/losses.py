"""The game: min over G, max over D of mean φ(D(real)) + mean ψ(D(G(z))). D gives a logit."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import logsigmoid

from ganprior.errors import InputError, look_up
from ganprior.importing import imported, is_import_path

Payoff = Callable[[Tensor], Tensor]


class Game(NamedTuple):
    """φ and ψ, and what a non-saturating generator maximises if that is not φ."""

    phi: Payoff
    psi: Payoff
    reward: Payoff | None = None

    def discriminator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        return -self.phi(real).mean() - self.psi(fake).mean()

    def generator_loss(self, fake: Tensor, non_saturating: bool) -> Tensor:
        return -(self.reward or self.phi)(fake).mean() if non_saturating else self.psi(fake).mean()


GAMES = {
    "cross-entropy": Game(logsigmoid, lambda d: logsigmoid(-d)),
    "least-squares": Game(lambda d: -(d - 1).square(), lambda d: -d.square()),
    "hinge": Game(lambda d: -(1 - d).relu(), lambda d: -(1 + d).relu(), reward=lambda d: d),
}


def find_game(name: str) -> Game:
    """A built-in game by its name, or a user's as `module:attribute`."""
    if not is_import_path(name):
        return look_up("loss", name, GAMES)
    try:
        return Game(*imported("loss", name))
    except TypeError as error:
        raise InputError(f"the loss {name} must be a pair of functions, (φ, ψ)") from error
