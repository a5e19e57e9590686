"""Seeded problems that no solver was tuned for: an operator, a sensor, noise and a scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import conv2d, normalize

from ganprior import operators
from ganprior.operators.fourier import line_mask
from ganprior.runtime.dct import dct

# More rows would only make a dense matrix slow.
MOST_ROWS = 1200


class Draws(Random):
    """The same on any device."""

    def __init__(self, seed, device):
        super().__init__(seed)
        self.tensors, self.device = torch.Generator().manual_seed(seed), device

    def log_uniform(self, low, high):
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def normal(self, *shape):
        return torch.randn(shape, generator=self.tensors).to(self.device)

    def unit(self, *shape):
        return torch.rand(shape, generator=self.tensors).to(self.device)

    def matrix_shape(self, shape):
        n = math.prod(shape)
        return round(self.log_uniform(0.15, 1) * min(n / 2, MOST_ROWS)), n


def dense(shape, draws):
    return operators.Matrix(normalize(draws.normal(*draws.matrix_shape(shape))))


def sparse(shape, draws):
    m, n = draws.matrix_shape(shape)
    kept = draws.unit(m, n) < draws.log_uniform(3, 50) / n
    return operators.Matrix((draws.normal(m, n) * kept).to_sparse())


def zeros_and_ones(shape, draws):
    return operators.Matrix(draws.unit(*draws.matrix_shape(shape)) < draws.choice([0.1, 0.5]))


def ill_conditioned(shape, draws):
    rows = dense(shape, draws).matrix
    gains = torch.logspace(0, -draws.uniform(1, 3), len(rows), device=draws.device)
    return operators.Matrix(torch.linalg.qr(draws.normal(len(rows), len(rows))).Q * gains @ rows)


def rank_deficient(shape, draws):
    rows = dense(shape, draws).matrix
    rank = round(draws.uniform(0.3, 0.8) * len(rows))
    return operators.Matrix(normalize(draws.normal(len(rows), rank)) @ rows[:rank])


def blind_to_the_mean(shape, draws):
    rows, side = dense(shape, draws).matrix, round(draws.uniform(0.3, 0.7) * shape[1])
    return draws.choice(
        [
            operators.Matrix(rows - rows.mean(1, keepdim=True)),
            lambda x: dct(x)[..., :side, :side].flatten(2)[..., 1:].flatten(1),
            lambda x: torch.cat([x.diff(dim=2).flatten(1), x.diff(dim=3).flatten(1)], 1)[:, ::3],
        ]
    )


def convolution(shape, draws):
    bell = (-((torch.arange(-6, 7) / draws.uniform(0.5, 2.5)) ** 2) / 2).exp()
    kernel = draws.choice([bell.outer(bell).to(draws.device), draws.unit(5, 5) ** 4])
    blur, stride = operators.blur(kernel / kernel.sum()), draws.choice([1, 1, 2, 3])
    signed = draws.normal(1, 1, 3, 3).expand(shape[0], -1, -1, -1) / 3
    if draws.random() < 0.25:
        return lambda x: conv2d(x, signed, stride=min(stride, 2), groups=shape[0])
    return lambda x: blur(x)[..., ::stride, ::stride]


def mask(shape, draws):
    pixels = draws.unit(*draws.choice([shape[1:], (shape[1], 1)])).expand(shape[1:])
    return operators.Mask(pixels < draws.uniform(0.25, 0.9))


def transform(shape, draws):
    views, side = draws.randint(6, 24), round(draws.uniform(0.3, 0.7) * shape[1])
    return draws.choice(
        [
            operators.Identity(),
            operators.Radon(torch.arange(views) * 180 / views, circle=False),
            operators.Fourier(line_mask(*shape[1:], draws.uniform(0.2, 0.5), draws.tensors)),
            lambda x: dct(x)[..., :side, :side].flatten(1),
        ]
    )


OPERATORS = (
    *(dense, sparse, zeros_and_ones, ill_conditioned, rank_deficient, blind_to_the_mean),
    *(convolution, convolution, mask, transform, transform),
)
SENSORS = {"linear": 11, "saturating": 4, "magnitude": 2, "quantising": 3}
NOISES = {"none": 3, "gaussian": 9, "poisson": 4, "outliers": 4}


@dataclass(frozen=True)
class RandomProblem:
    """Measurements, and what only the benchmark knows about them.

    Attributes:
        deviation: The root mean square of what was added to y.
        scale: Multiplies the operator and y, in `scaled`.
    """

    kinds: tuple[str, str, str]
    y: Tensor
    operator: Callable[[Tensor], Tensor]
    deviation: float
    scale: float

    def scaled(self):
        if self.scale == 1:
            return self.y, self.operator
        return self.scale * self.y, lambda x: self.scale * self.operator(x)


def random_problem(x, seed):
    """For images x, (B, C, H, W). Rounding and noise are added to y, and the solver is not told."""
    draws = Draws(seed, x.device)
    family = draws.choice(OPERATORS)
    linear = family(x.shape[1:], draws)
    linear = linear.to(x.device) if isinstance(linear, operators.Operator) else linear
    sensor, noise = (draws.choices([*each], each.values())[0] for each in (SENSORS, NOISES))
    if linear(x).is_complex() and sensor != "magnitude":
        sensor = "linear"
    operator = _with_sensor(linear, sensor, linear(x), draws)
    clean = operator(x)
    observed = operator(draws.unit(*x.shape)).ne(0) | clean.ne(0)
    values = torch.view_as_real(clean) if clean.is_complex() else clean
    if noise == "poisson" and values.min() < 0:
        noise = "gaussian"
    y = _with_noise(values, noise, draws)
    if sensor == "quantising":
        step = (values.max() - values.min()) / draws.choice([4, 8, 16, 64])
        y = step * (y / step).round()
    y = (torch.view_as_complex(y) if clean.is_complex() else y) * observed
    deviation = (y - clean)[observed].abs().square().mean() / (2 if y.is_complex() else 1)
    scale = draws.choice([1, draws.log_uniform(1e-4, 1e4)])
    kinds = family.__name__.replace("_", " "), sensor, noise
    return RandomProblem(kinds, y, operator, float(deviation.sqrt()), scale)


def _with_sensor(linear, sensor, values, draws):
    if sensor == "magnitude":
        return lambda x: linear(x).abs()
    if sensor != "saturating":
        return linear
    centre, reach = values.mean(), draws.uniform(0.3, 1.5) * values.std()
    if draws.random() < 0.5:
        return lambda x: linear(x).clamp(centre - reach, centre + reach)
    return lambda x: reach * (((linear(x) - centre) / reach).tanh() + (centre / reach).tanh())


def _with_noise(values, noise, draws):
    spread, shape = values.std(), values.shape
    if noise == "none":
        return values
    if noise == "gaussian":
        return values + draws.log_uniform(0.003, 0.5) * spread * draws.normal(*shape)
    if noise == "poisson":
        photon = values.max() / draws.log_uniform(10, 3000)
        return photon * torch.poisson((values / photon).cpu(), draws.tensors).to(draws.device)
    low, high = values.min(), values.max()
    wrong = draws.choice(
        [
            low.lerp(high, draws.unit(*shape).round()),
            low.lerp(high, draws.unit(*shape)),
            values + 5 * spread * draws.normal(*shape),
        ]
    )
    noisy = values + draws.log_uniform(0.003, 0.1) * spread * draws.normal(*shape)
    return wrong.where(draws.unit(*shape) < draws.uniform(0.02, 0.15), noisy)
