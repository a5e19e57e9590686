"""Reading and writing TIFF, of any number type and any number of pages."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffWriter

from ganprior.files.page import CENTIMETRE, INCH, NO_UNIT, NOTE_KEY, Page, Resolution
from ganprior.files.photos import samples_of
from ganprior.files.scale import Scale

# ImageJ leaves the resolution without a unit, and names one in its description.
UNITS_IN_A_CENTIMETRE = {"mm": 10, "micron": 1e4, "um": 1e4, "µm": 1e4, r"\u00B5m": 1e4, "nm": 1e7}
LARGEST_CLASSIC_FILE = 2**32 - 2**25


def read(path: Path, check_pixels: Callable[[int], None]) -> list[Page]:
    with TiffFile(path) as tiff:
        entries: list[Any] = [entry.aspage() for entry in tiff.pages]
        # tifffile stops at a broken link between pages. A whole file's last link is zero.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize) or not entries:
            raise ValueError("it is cut short")
        entries = [each for each in entries if not (each.is_reduced or each.is_mask)] or entries[:1]
        # ImageJ describes a large stack by its first page alone.
        sources = tiff.series[:1] if len(entries) == 1 and tiff.series[0].is_truncated else entries
        check_pixels(sum(each.size // each.keyframe.samplesperpixel for each in sources))
        return [page for source in sources for page in _pages(source, tiff, path)]


def read_note(path: Path) -> str | None:
    with TiffFile(path) as tiff:
        program, _, note = tiff.pages.first.software.partition(" ")
    return note if program == NOTE_KEY else None


def write(path: Path, pages: Sequence[Page], note: str) -> None:
    is_large = sum(page.samples.nbytes for page in pages) > LARGEST_CLASSIC_FILE
    with TiffWriter(path, bigtiff=is_large) as tiff:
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


def _pages(source: Any, tiff: TiffFile, path: Path) -> list[Page]:
    """A directory entry holds one page, or a volume of them."""
    entry = source.keyframe
    space, bits, channels = entry.photometric, entry.bitspersample, entry.samplesperpixel
    if entry.dtype is None or entry.dtype.kind == "c":
        raise ValueError("its values are not real numbers")
    if len(entry.extrasamples) > 1:
        raise ValueError(f"it has {channels} channels; save them as pages, or as RGB")
    profile, resolution = entry.iccprofile, _resolution(entry, tiff)
    orientation = entry.tags.valueof("Orientation")
    if space in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and bits >= 8:
        planes = np.moveaxis(source.asarray().reshape(-1, *entry.shaped), 1, -1)
        stack = planes.reshape(-1, entry.imagelength, entry.imagewidth, channels)
        pages = (Page.of(samples, profile, resolution).upright(orientation) for samples in stack)
        is_premultiplied = EXTRASAMPLE.ASSOCALPHA in entry.extrasamples
        return [_unmultiplied(page) if is_premultiplied else page for page in pages]
    if source is entry and entry.imagedepth == 1 and bits <= 8:
        # Palettes, CMYK, Lab and the like. Pillow turns them upright, but wrongly if given a path.
        with path.open("rb") as file, Image.open(file) as image:
            image.seek(entry.index)
            page = Page.of(
                samples_of(image), profile, resolution and resolution.upright(orientation)
            )
        is_grey = space == PHOTOMETRIC.PALETTE and page.is_grey and not profile
        return [page.with_channels(1) if is_grey else page]
    raise ValueError(f"it is {PHOTOMETRIC(space).name} of {bits} bits; save it as grey or RGB")


def _unmultiplied(page: Page) -> Page:
    colours = page.colours / np.where(page.opacity > 0, page.opacity, 1)
    return replace(page, colours=Scale(0, 1).from_unit(colours, page.colours.dtype))


def _resolution(entry: Any, tiff: TiffFile) -> Resolution | None:
    fractions = [entry.tags.valueof(tag, (0, 1)) for tag in ("XResolution", "YResolution")]
    across, down = (count / (length or 1) for count, length in fractions)
    unit = entry.tags.valueof("ResolutionUnit", INCH)
    if unit in (INCH, CENTIMETRE):
        return Resolution(across, down, unit)
    if factor := UNITS_IN_A_CENTIMETRE.get((tiff.imagej_metadata or {}).get("unit", "")):
        return Resolution(factor * across, factor * down, CENTIMETRE)
    return None if across == down == 1 else Resolution(across, down, NO_UNIT)
