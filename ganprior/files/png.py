"""Writing PNG. Pillow cannot write colour at 16 bits, and imagecodecs writes only the pixels."""

import struct
import zlib
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from imagecodecs import png_encode
from PIL.PngImagePlugin import putchunk

from ganprior.files.page import CENTIMETRE, INCH, Page
from ganprior.files.photos import NOTE_KEY

HEADER_BYTES = 33
UNITS_IN_A_METRE = {INCH: 1 / 0.0254, CENTIMETRE: 100}


def write(file: BinaryIO, pages: Sequence[Page], note: str) -> None:
    (page,) = pages
    encoded = png_encode(np.ascontiguousarray(page.samples))
    file.write(encoded[:HEADER_BYTES])
    putchunk(file, b"tEXt", f"{NOTE_KEY}\0{note}".encode())
    if profile := page.fitting_profile:
        putchunk(file, b"iCCP", b"ICC profile\0\0", zlib.compress(profile))
    if page.resolution:
        *density, unit = page.resolution
        counts = [round(each * UNITS_IN_A_METRE.get(int(unit), 1)) for each in density]
        if all(0 < count < 2**32 for count in counts):
            putchunk(file, b"pHYs", struct.pack(">II?", *counts, unit in UNITS_IN_A_METRE))
    file.write(encoded[HEADER_BYTES:])
