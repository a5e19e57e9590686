"""Writing PNG. Pillow cannot write colour at 16 bits, and imagecodecs writes only the pixels."""

import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from imagecodecs import png_encode
from PIL import Image
from PIL.PngImagePlugin import putchunk

from ganprior.files.page import CENTIMETRE, INCH, NOTE_KEY, Page

# The signature and the IHDR chunk, which must come first.
HEADER_BYTES = 33
UNITS_IN_A_METRE = {INCH: 1 / 0.0254, CENTIMETRE: 100}


def write(path: Path, pages: Sequence[Page], note: str) -> None:
    (page,) = pages
    encoded = png_encode(np.ascontiguousarray(page.samples))
    with path.open("wb") as file:
        file.write(encoded[:HEADER_BYTES])
        putchunk(file, b"tEXt", f"{NOTE_KEY}\0{note}".encode())
        if profile := page.fitting_profile:
            profile = profile[: int.from_bytes(profile[:4])]  # PNG allows nothing past its length.
            putchunk(file, b"iCCP", b"ICC profile\0\0", zlib.compress(profile))
        if page.resolution:
            *density, unit = page.resolution
            # Without a unit, only the ratio is kept.
            factor = UNITS_IN_A_METRE.get(int(unit), 100 / density[0])
            counts = [round(each * factor) for each in density]
            if all(0 < count < 2**32 for count in counts):
                putchunk(file, b"pHYs", struct.pack(">II?", *counts, unit in UNITS_IN_A_METRE))
        file.write(encoded[HEADER_BYTES:])


def read_note(path: Path) -> str | None:
    with Image.open(path, formats=["PNG"]) as image:
        return image.info.get(NOTE_KEY)
