"""Reading every format but TIFF. Pillow opens the file, and decodes it if it has 8 bits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from ganprior.files.page import INCH, Page, Resolution

NOTE_KEY = "ganprior"
# In other formats, further frames are layers or other sizes of the first.
FORMATS_WITH_PAGES = "AVIF", "GIF", "HEIF", "PNG", "WEBP"
GREY_MODES = "1", "L", "LA"
DEEP_GREY_MODES = "F", "I", "I;16", "I;16B"
MPO_INDEX = 0xB002


def read(file: BinaryIO, check_pixels: Callable[[int], None]) -> list[Page]:
    with _open(file) as image:
        frames = _frames(image)
        check_pixels(_pixels_in(image, frames))
        deep = _deep_frames(image, file)
        pages = []
        for frame in frames:
            image.seek(frame)
            samples = samples_of(image) if deep is None else deep[frame]
            page = Page.of(samples, image.info.get("icc_profile"), _resolution(image))
            pages.append(page.upright(image.getexif().get(Tag.Orientation)))
        has_palette = image.mode in ("P", "PA") or image.format == "GIF"
    is_grey = has_palette and all(page.is_grey and not page.profile for page in pages)
    channels = 1 if is_grey else max(page.colours.shape[2] for page in pages)
    has_alpha = any(page.alpha is not None for page in pages)
    return [_like_the_others(page, channels, has_alpha) for page in pages]


def read_note(file: BinaryIO) -> str | None:
    with Image.open(file, formats=["PNG"]) as image:
        return image.info.get(NOTE_KEY)


def samples_of(image: Image.Image) -> np.ndarray:
    """The current frame as grey or RGB, with any transparency as alpha."""
    if image.mode in DEEP_GREY_MODES:
        samples = np.asarray(image)
        return samples.astype(samples.dtype.newbyteorder("="))
    mode = ("L" if image.mode in GREY_MODES else "RGB") + "A" * image.has_transparency_data
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _open(file: BinaryIO) -> Image.Image:
    if file.read(8).endswith(b"ftyp"):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    return Image.open(file)


def _frames(image: Any) -> Sequence[int]:
    if image.format == "MPO":  # A phone adds previews and gain maps; a stereo camera adds views.
        kinds = (entry["Attribute"]["MPType"] for entry in image.mpinfo[MPO_INDEX])
        return [n for n, kind in enumerate(kinds) if n == 0 or kind.startswith("Multi-Frame")]
    return range(image.n_frames) if image.format in FORMATS_WITH_PAGES else [image.tell()]


def _pixels_in(image: Image.Image, frames: Sequence[int]) -> int:
    if image.format not in ("HEIF", "MPO"):  # An animation has one size, and seeking decodes it.
        return len(frames) * image.width * image.height
    pixels = 0
    for frame in frames:
        image.seek(frame)
        pixels += image.width * image.height
    return pixels


def _deep_frames(image: Any, file: BinaryIO) -> Any:
    """The frames of a file of over 8 bits, which Pillow would round. None for any other file."""
    if image.format == "PPM":
        return _deep_netpbm(image, file)
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        from pillow_heif import open_heif

        return [np.array(frame) for frame in open_heif(_content(file), convert_hdr_to_8bit=False)]
    if image.format == "PNG" and ";16" in image.tile[0].args:
        from imagecodecs import apng_decode, png_decode

        return apng_decode(_content(file)) if image.is_animated else [png_decode(_content(file))]
    if image.format == "AVIF" and (bits := _avif_bits(content := _content(file))) > 8:
        from imagecodecs import avif_decode

        frames = avif_decode(content) << (16 - bits)  # White stays white, as in HEIC.
        return frames if image.is_animated else [frames]
    return None


def _deep_netpbm(image: Any, file: BinaryIO) -> list[np.ndarray] | None:
    decoder, _, offset, arguments = image.tile[0]
    if image.mode != "I" and not (image.mode == "RGB" and decoder != "raw" and arguments[1] > 255):
        return None
    body = _content(file)[offset:]
    shape = image.height, image.width, len(image.getbands())
    values = np.array(body.split(), "u2") if decoder == "ppm_plain" else np.frombuffer(body, ">u2")
    return [values[: np.prod(shape)].astype("u2").reshape(shape)]


def _avif_bits(content: bytes) -> int:
    """From two flags of the codec's configuration, which no library here reports."""
    flags = content[content.index(b"av1C") + 6]
    return 8 + 2 * (flags & 0x60).bit_count()


def _content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _resolution(image: Image.Image) -> Resolution | None:
    if dpi := image.info.get("dpi"):
        return Resolution(float(dpi[0]), float(dpi[1]))
    exif = image.getexif()
    across, down = exif.get(Tag.XResolution), exif.get(Tag.YResolution)
    if isinstance(across, Real) and isinstance(down, Real):
        return Resolution(float(across), float(down), exif.get(Tag.ResolutionUnit, INCH))
    return None


def _like_the_others(page: Page, channels: int, has_alpha: bool) -> Page:
    """Pillow may give colour or alpha to only some frames of an animation."""
    if has_alpha and page.alpha is None:
        opaque = np.full_like(page.colours[..., :1], np.iinfo(page.colours.dtype).max)
        page = replace(page, alpha=opaque)
    return page if page.colours.shape[2] == channels else page.with_channels(channels)
