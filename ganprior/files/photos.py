"""Reading every format but TIFF. Pillow opens the file, and decodes it if it has 8 bits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import imagecodecs
import netpbmfile
import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from ganprior.files.page import INCH, Compression, Page, Resolution

# Pillow knows more formats, but would drop their depth or their pages without a word.
FORMATS = "JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF"
HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
GREY_MODES = {"1": "L", "L": "L", "LA": "L", "F": "F"}
MPO_INDEX = 0xB002


def read(path: Path, check_pixels: Callable[[int], None]) -> list[Page]:
    if is_heif := path.suffix.lower() in HEIF_SUFFIXES:
        from pillow_heif import register_heif_opener

        register_heif_opener()
    with Image.open(path, formats=(*FORMATS, "HEIF") if is_heif else FORMATS) as image:
        frames = _frames(image)
        check_pixels(_pixels_in(image, frames))
        deep = _deep_frames(image, path)
        pages = []
        for frame in frames:
            image.seek(frame)
            samples = samples_of(image) if deep is None else deep[frame]
            page = Page.of(samples, image.info.get("icc_profile"), _resolution(image))
            page = replace(page, compression=_compression(image))
            pages.append(page.upright(image.getexif().get(Tag.Orientation)))
        has_palette = image.mode in ("P", "PA") or image.format == "GIF"
    is_grey = has_palette and all(page.is_grey and not page.profile for page in pages)
    channels = 1 if is_grey else max(page.colours.shape[2] for page in pages)
    has_alpha = any(page.alpha is not None for page in pages)
    return [_like_the_others(page, channels, has_alpha) for page in pages]


def samples_of(image: Image.Image) -> np.ndarray:
    """The current frame as grey or RGB, with any transparency as alpha."""
    mode = GREY_MODES.get(image.mode, "RGB") + "A" * image.has_transparency_data
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _frames(image: Any) -> Sequence[int]:
    if image.format == "MPO":  # A phone adds previews and gain maps; a stereo camera adds views.
        kinds = (entry["Attribute"]["MPType"] for entry in image.mpinfo[MPO_INDEX])
        return [n for n, kind in enumerate(kinds) if n == 0 or kind.startswith("Multi-Frame")]
    return range(getattr(image, "n_frames", 1))


def _pixels_in(image: Image.Image, frames: Sequence[int]) -> int:
    if image.format not in ("HEIF", "MPO"):  # An animation has one size, and seeking decodes it.
        return len(frames) * image.width * image.height
    pixels = 0
    for frame in frames:
        image.seek(frame)
        pixels += image.width * image.height
    return pixels


def _deep_frames(image: Any, path: Path) -> Any:
    """The frames of a file of over 8 bits, which Pillow would round. None for any other file."""
    match image.format:
        case "PNG" if ";16" in image.tile[0].args:
            frames = imagecodecs.apng_decode(path.read_bytes())
            return frames if image.is_animated else [frames]
        case "PPM" if (frames := netpbmfile.imread(path)).dtype.char == "H":
            return [frames.astype(np.uint16).reshape(image.height, image.width, len(image.mode))]
        case "HEIF" if image.info["bit_depth"] > 8:
            from pillow_heif import open_heif

            return list(map(np.array, open_heif(path.read_bytes(), convert_hdr_to_8bit=False)))
        case "AVIF" if (frames := imagecodecs.avif_decode(path.read_bytes())).dtype == np.uint16:
            # It has 10 bits or 12, so 4 or 16 times Pillow's values. White stays white, as in HEIC.
            frames = frames if image.is_animated else frames[None]
            return frames << (4 if frames[0].max() / 8 > np.max(image) else 6)
    return None


def _compression(image: Any) -> Compression | None:
    if image.format not in ("JPEG", "MPO") or image.mode == "CMYK":
        return None
    names, across, down, tables = zip(*image.layer, strict=True)
    # Rare files hold RGB itself, or sample their planes in ratios that `operators.Jpeg` lacks.
    is_rgb = len(names) == 3 and (image.info.get("adobe_transform") == 0 or bytes(names) == b"RGB")
    if is_rgb or any(len(set(each[1:])) > 1 or each[0] % each[-1] for each in (down, across)):
        return None
    steps = np.array([image.quantization[table] for table in tables], np.float32).reshape(-1, 8, 8)
    return Compression(steps.clip(min=1), (down[0] // down[-1], across[0] // across[-1]))


def _resolution(image: Image.Image) -> Resolution | None:
    # Where a JPEG's header gives no unit, Pillow guesses its dpi from the EXIF, or makes it 72.
    is_guess = image.format in ("JPEG", "MPO") and not image.info.get("jfif_unit")
    if (dpi := image.info.get("dpi")) and not is_guess:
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
