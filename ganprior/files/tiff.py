"""Reading and writing TIFF, of any number type and any number of pages."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffWriter

from ganprior.files.page import CENTIMETRE, INCH, NO_UNIT, Page, Resolution
from ganprior.files.photos import NOTE_KEY, samples_of

# ImageJ leaves the resolution without a unit, and names one in its description.
UNITS_IN_A_CENTIMETRE = {"mm": 10, "micron": 1e4, "um": 1e4, "µm": 1e4, r"\u00B5m": 1e4, "nm": 1e7}
LARGEST_CLASSIC_FILE = 2**32 - 2**25


def read(file: BinaryIO, check_pixels: Callable[[int], None]) -> list[Page]:
    with TiffFile(file) as tiff:
        entries: list[Any] = [entry.aspage() for entry in tiff.pages]
        _require_whole(tiff)
        entries = [each for each in entries if not (each.is_reduced or each.is_mask)] or entries[:1]
        # ImageJ describes a large stack by its first page alone.
        sources = tiff.series[:1] if len(entries) == 1 and tiff.series[0].is_truncated else entries
        check_pixels(sum(each.size // each.keyframe.samplesperpixel for each in sources))
        return [page for source in sources for page in _pages(source, tiff, file)]


def read_note(file: BinaryIO) -> str | None:
    with TiffFile(file) as tiff:
        program, _, note = tiff.pages.first.software.partition(" ")
    return note if program == NOTE_KEY else None


def write(file: BinaryIO, pages: Sequence[Page], note: str) -> None:
    is_large = sum(page.samples.nbytes for page in pages) > LARGEST_CLASSIC_FILE
    with TiffWriter(file, bigtiff=is_large) as tiff:
        for page in pages:
            tiff.write(
                page.samples,
                photometric="rgb" if page.colours.shape[2] == 3 else "minisblack",
                planarconfig="contig" if page.samples.ndim == 3 else None,
                extrasamples=None if page.alpha is None else ["unassalpha"],
                iccprofile=page.fitting_profile,
                resolution=page.resolution and page.resolution[:2],
                resolutionunit=page.resolution and page.resolution.unit,
                software=f"{NOTE_KEY} {note}",
                metadata=None,
            )


def _require_whole(tiff: TiffFile) -> None:
    """tifffile stops at a broken link between pages, and would give only those before it."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    (link,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    if link or not tiff.pages:
        raise ValueError("it is cut short")


def _pages(source: Any, tiff: TiffFile, file: BinaryIO) -> list[Page]:
    """A directory entry holds one page, or a volume of them."""
    entry = source.keyframe
    is_plain = (
        entry.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        and entry.bitspersample >= 8
        and EXTRASAMPLE.ASSOCALPHA not in entry.extrasamples
    )
    profile, resolution = entry.iccprofile, _resolution(entry, tiff)
    orientation = entry.tags.valueof("Orientation")
    if not is_plain and entry.bitspersample <= 8 and source is entry:
        with Image.open(file) as image:  # Palettes, CMYK, Lab and the like. It turns them upright.
            image.seek(entry.index)
            samples = samples_of(image)
        if resolution and orientation in range(5, 9):
            resolution = resolution.transposed
        page = Page.of(samples, profile, resolution)
        is_grey = entry.photometric == PHOTOMETRIC.PALETTE and page.is_grey and not profile
        return [page.with_channels(1) if is_grey else page]
    _, _, height, width, _ = entry.shaped
    planes = np.moveaxis(source.asarray().reshape(-1, *entry.shaped), 1, -1)
    stack = _grey_or_rgb(planes.reshape(-1, height, width, entry.samplesperpixel), entry)
    return [Page.of(samples, profile, resolution).upright(orientation) for samples in stack]


def _grey_or_rgb(stack: np.ndarray, entry: Any) -> np.ndarray:
    """(N, H, W, C) samples in the entry's colour space → grey or RGB, and then any alpha."""
    space, kind, channels = entry.photometric, stack.dtype.kind, stack.shape[-1]
    if kind not in "uif":
        raise ValueError(f"its values are {stack.dtype}, not real numbers")
    count = channels - len(entry.extrasamples)
    if channels > count + 1:
        raise ValueError(f"it has {channels} channels; save them as pages, or as RGB")
    colours, alpha = stack[..., :count], stack[..., count:]
    white = 1 if kind == "f" else 2 ** (entry.bitspersample - (kind == "i")) - 1
    if EXTRASAMPLE.ASSOCALPHA in entry.extrasamples:
        straight = colours / np.where(alpha > 0, alpha / white, 1)
        colours = straight if kind == "f" else straight.round().clip(max=white)
    if space == PHOTOMETRIC.MINISWHITE:
        colours = white - colours if kind == "u" else colours
    elif space == PHOTOMETRIC.PALETTE:
        colours = entry.colormap.T[colours[..., 0]]
    elif space == PHOTOMETRIC.SEPARATED and count == 4:
        colours = (white - colours[..., :3]) * (1 - colours[..., 3:] / white)
    elif space == PHOTOMETRIC.CIELAB and stack.dtype == np.uint16:
        from imagecodecs import cms_profile, cms_transform

        lab = colours ^ np.array([0, 2**15, 2**15], np.uint16)  # TIFF's a and b are signed.
        profiles = cms_profile("lab4"), cms_profile("srgb")
        colours = cms_transform(lab, *profiles, colorspace="lab", outcolorspace="rgb")
    elif space not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        raise ValueError(f"its colour space is {PHOTOMETRIC(space).name}; save it as RGB")
    return np.concatenate([colours, alpha], -1, dtype=stack.dtype.char, casting="unsafe")


def _resolution(entry: Any, tiff: TiffFile) -> Resolution | None:
    fractions = [entry.tags.valueof(tag, (0, 1)) for tag in ("XResolution", "YResolution")]
    across, down = (count / (length or 1) for count, length in fractions)
    unit = entry.tags.valueof("ResolutionUnit", INCH)
    if unit in (INCH, CENTIMETRE):
        return Resolution(across, down, unit)
    if factor := UNITS_IN_A_CENTIMETRE.get((tiff.imagej_metadata or {}).get("unit", "")):
        return Resolution(factor * across, factor * down, CENTIMETRE)
    return None if across == down == 1 else Resolution(across, down, NO_UNIT)
