"""Fully connected networks with two hidden layers."""

from torch import nn

from ganprior.priors.layers import Centre

DROPOUT = 0.3


def generator(latent_dim: int, channels: int, size: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(latent_dim, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(inplace=True),
        nn.Linear(width, channels * size * size),
        nn.Sigmoid(),
        nn.Unflatten(1, (channels, size, size)),
    )


def discriminator(channels: int, size: int, width: int) -> nn.Module:
    narrow = (width + 1) // 2
    return nn.Sequential(
        Centre(),
        nn.Flatten(),
        nn.Linear(channels * size * size, width),
        nn.LeakyReLU(0.2),
        nn.Dropout(DROPOUT),
        nn.Linear(width, narrow),
        nn.LeakyReLU(0.2),
        nn.Dropout(DROPOUT),
        nn.Linear(narrow, 1),
        nn.Flatten(0),
    )
