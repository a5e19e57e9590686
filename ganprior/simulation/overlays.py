"""Scratches and text over an image of any size: (H, W), True where a pixel is hidden.

Their sizes are in pixels, so a larger image gets more of them, and loses the same share.
"""

from string import ascii_letters

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

# A scratch is an arc, with its length and width in these ranges. Together they hide about 6%.
PIXELS_A_SCRATCH, LENGTHS, WIDTHS = 5000, (40, 200), (1, 5)
# A caption's size, in lines across the whole image. They hide about 20%.
FONT_SIZE, LINE_HEIGHT = 20, 26


def scratches(height: int, width: int, generator: torch.Generator) -> Tensor:
    canvas = Image.new("L", (width, height))
    draw, along = ImageDraw.Draw(canvas), np.linspace(-0.5, 0.5, 17)
    count = -(-height * width // PIXELS_A_SCRATCH)
    for x, y, heading, turn, length, thickness in torch.rand(count, 6, generator=generator).numpy():
        directions = np.exp(2j * np.pi * heading + 1j * (2 * turn - 1) * along)
        path = directions.cumsum() * np.interp(length, (0, 1), LENGTHS) / len(along)
        path += complex(x * width, y * height) - path[len(path) // 2]
        stroke = int(np.interp(thickness, (0, 1), (WIDTHS[0], WIDTHS[1] + 1)))
        draw.line([(point.real, point.imag) for point in path], 1, stroke, "curve")
    return torch.from_numpy(np.array(canvas) > 0)


def text(height: int, width: int, generator: torch.Generator) -> Tensor:
    canvas, font = Image.new("L", (width, height)), ImageFont.load_default(FONT_SIZE)
    alphabet = ascii_letters + " " * 10
    for top in range(-FONT_SIZE // 4, height, LINE_HEIGHT):
        letters = torch.randint(len(alphabet), (width // 4 + 2,), generator=generator)
        line = "".join(alphabet[letter] for letter in letters.tolist()).lstrip()
        ImageDraw.Draw(canvas).text((-2, top), line, 255, font)
    return torch.from_numpy(np.array(canvas) > 64)  # A pixel that is a quarter covered is spoilt.
