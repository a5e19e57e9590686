"""Writing PNG, with OpenImageIO. Pillow cannot write colour at 16 bits."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from ganprior.files.page import CENTIMETRE, INCH, NO_UNIT, NOTE_KEY, Page

UNITS_IN_AN_INCH = {INCH: 1, CENTIMETRE: 2.54}
# PNG counts whole pixels in a metre, and OpenImageIO rounds down.
HALF_A_STEP = 0.0254 / 2


def write(path: Path, pages: Sequence[Page], note: str) -> None:
    # Imported late: if the command line freezes it with `gc.freeze`, it prints leaks at exit.
    from OpenImageIO import ImageBuf

    (page,) = pages
    image = ImageBuf(np.ascontiguousarray(np.atleast_3d(page.samples)))
    spec = image.specmod()
    spec[NOTE_KEY] = note
    spec["oiio:UnassociatedAlpha"] = 1
    spec["oiio:ColorSpace"] = "unknown"  # Or it would call every image sRGB.
    if profile := page.fitting_profile:
        profile = profile[: int.from_bytes(profile[:4])]  # PNG allows nothing past its length.
        spec.attribute("ICCProfile", f"uint8[{len(profile)}]", np.frombuffer(profile, np.uint8))
    if page.resolution:
        across, down, unit = page.resolution
        if unit == NO_UNIT:
            spec["PixelAspectRatio"] = down / across
        else:
            spec["ResolutionUnit"] = "in"
            spec["XResolution"] = across * UNITS_IN_AN_INCH[unit] + HALF_A_STEP
            spec["YResolution"] = down * UNITS_IN_AN_INCH[unit] + HALF_A_STEP
    with TemporaryDirectory() as folder:  # OpenImageIO takes only UTF-8 names.
        if not image.write(draft := f"{folder}/draft.png"):
            raise OSError(image.geterror())
        with Image.open(draft) as written:  # It does not report a full disk.
            written.verify()
        shutil.copyfile(draft, path)


def read_note(path: Path) -> str | None:
    with Image.open(path, formats=["PNG"]) as image:
        return image.info.get(NOTE_KEY)
