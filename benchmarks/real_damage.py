"""`restore`, given no option that it can do without, against the classical remedy for each damage.

The damage is made with Pillow, SciPy and scikit-image, and saved to files as a user would have it.
Each remedy is told the truth, since it gets the best of several settings for each image.
"""

import argparse
import io
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, signal
from skimage import restoration
from skimage.util import random_noise
from tables import print_header, print_row

from ganprior.files.images import list_files
from lightning_modules.cli.main import main as ganprior

# Blur brings in what lies this far outside the scored crop.
RIM = 16
# An image that comes back unchanged would make a mean infinite.
MOST_DECIBELS = 60


class Damaged(NamedTuple):
    """What a user has: pixels on [0, 1], the JPEG quality if any, and a kernel or a mask."""

    pixels: np.ndarray
    quality: int | None = None
    kernel: np.ndarray | None = None
    mask: np.ndarray | None = None


class Case(NamedTuple):
    """`damage` takes the scene, with its rim, and draws. `remedy` gives several estimates."""

    problem: str
    damage: Callable[[np.ndarray, np.random.Generator], Damaged]
    remedy: Callable[[np.ndarray, Damaged], list[np.ndarray]]


def inside(scene):
    return scene[RIM:-RIM, RIM:-RIM]


def picture(pixels):
    return Image.fromarray((255 * pixels.clip(0, 1)).round().astype("u1"))


def resized(pixels, factor, method):
    size = round(factor * pixels.shape[1]), round(factor * pixels.shape[0])
    return np.asarray(picture(pixels).resize(size, method)) / 255


def saved(scene, draws, quality=None):
    return Damaged(inside(scene), quality)


def white(scene, draws, sigma, quality=None):
    return Damaged(draws.normal(inside(scene), sigma), quality)


def photons(scene, draws):
    """Counted in linear light, with a full well of 150, and then given a display's gamma."""
    counts = draws.poisson(150 * inside(scene) ** 2.2)
    return Damaged((draws.normal(counts, 1).clip(0) / 150) ** (1 / 2.2))


def speckle(scene, draws):
    return Damaged(random_noise(inside(scene), "speckle", rng=draws, var=0.04))


def demosaiced(scene, draws):
    """A noisy sensor with Bayer's pattern, whose colour differences are filled in bilinearly."""
    colour = (np.indices(scene.shape[:2]) % 2).sum(0)
    raw = draws.normal(np.take_along_axis(scene, colour[..., None], 2)[..., 0], 0.06)

    def filled(values, seen):
        smooth = partial(ndimage.convolve, weights=np.outer([1, 2, 1], [1, 2, 1]))
        return np.where(seen, values, smooth(values * seen) / smooth(1.0 * seen))

    green = filled(raw, colour == 1)
    red, blue = (green + filled(raw - green, colour == number) for number in (0, 2))
    return Damaged(inside(np.dstack([red, green, blue])))


def impulses(scene, draws):
    return Damaged(random_noise(inside(scene), "s&p", rng=draws, amount=0.05))


def shrunk(scene, draws, method, sigma=0):
    return Damaged(draws.normal(resized(inside(scene), 1 / 2, method), sigma))


def shake(draws):
    """A camera's path, whose velocity wanders, with its centre of mass in the middle."""
    path = (draws.normal(size=(200, 2)).cumsum(0) + draws.normal(0, 5, 2)).cumsum(0)
    path = (path - path.mean(0)) * 7 / np.abs(path - path.mean(0)).max()
    down, across = (1 - np.abs(path.T[..., None] - np.arange(-8, 9))).clip(0)
    return down.T @ across


def defocus(draws):
    return (3.5 - np.hypot(*np.ogrid[-3:4, -3:4])).clip(0, 1)


def blurred(scene, draws, blur, sigma=0, quality=None):
    kernel = blur(draws)
    kernel /= kernel.sum()
    whole = signal.fftconvolve(scene, kernel[..., None], "same", axes=(0, 1))
    return Damaged(draws.normal(inside(whole), sigma), quality, kernel)


def marked(scene, draws, count, width, reach):
    """White strokes of a `width`, each up to `reach` times the image's side."""
    pixels = inside(scene)
    size = np.array(pixels.shape[1::-1])
    mask = Image.new("L", tuple(size))
    for start in draws.uniform(0.15, 0.85, (count, 2)) * size:
        end = start + reach * size * draws.uniform(-1, 1, 2)
        ImageDraw.Draw(mask).line([*start, *end], 1, width)
    missing = np.asarray(mask) > 0
    return Damaged(np.where(missing[..., None], 1, pixels), mask=missing)


def posterised(scene, draws, levels):
    return Damaged((inside(scene) * (levels - 1)).round() / (levels - 1))


def as_it_is(y, damaged):
    return [y]


def non_local_means(y, damaged):
    filtered = partial(restoration.denoise_nl_means, y, 5, 6, channel_axis=2)
    return [filtered(h=0.6 * sigma, sigma=sigma) for sigma in (0.03, 0.045, 0.065, 0.09, 0.13)]


def median(y, damaged):
    return [ndimage.median_filter(y, side, axes=(0, 1)) for side in (3, 5)]


def bicubic(y, damaged):
    return [resized(y, 2, Image.BICUBIC)]


def wiener_or_lucy(y, damaged):
    methods = [partial(restoration.wiener, balance=b) for b in (0.001, 0.004, 0.016, 0.06)]
    methods += [partial(restoration.richardson_lucy, num_iter=steps) for steps in (8, 25)]
    # Both assume that the blur wraps, so the border is moved out of the way, and faded.
    planes = [np.pad(np.pad(p, RIM, "edge"), RIM, "linear_ramp", end_values=0.5) for p in y.T]
    results = (np.dstack([method(p.T, damaged.kernel) for p in planes]) for method in methods)
    return [inside(inside(result)) for result in results]


def biharmonic(y, damaged):
    return [restoration.inpaint_biharmonic(y, damaged.mask, channel_axis=2)]


def gaussian_filter(y, damaged):
    return [ndimage.gaussian_filter(y, sigma, axes=(0, 1)) for sigma in (0.4, 0.6, 0.9, 1.4)]


FILTERS = "box", "bicubic", "lanczos", "nearest"
BLURS = {
    "shake": partial(blurred, blur=shake),
    "shake, noise 0.01": partial(blurred, blur=shake, sigma=0.01),
    "shake, JPEG 75": partial(blurred, blur=shake, quality=75),
    "defocus, JPEG 90": partial(blurred, blur=defocus, quality=90),
}
CASES = {
    "clean": Case("denoise", saved, as_it_is),
    "clipped noise 0.1": Case("denoise", partial(white, sigma=0.1), non_local_means),
    "photon noise": Case("denoise", photons, non_local_means),
    "speckle": Case("denoise", speckle, non_local_means),
    "noise, JPEG 75": Case("denoise", partial(white, sigma=0.08, quality=75), non_local_means),
    "demosaiced noise": Case("denoise", demosaiced, non_local_means),
    "salt and pepper": Case("denoise", impulses, median),
    **{
        f"{name} shrinking{', noise 0.05' * bool(sigma)}": Case(
            "super-resolve",
            partial(shrunk, method=Image.Resampling[name.upper()], sigma=sigma),
            bicubic,
        )
        for name, sigma in [*((name, 0) for name in FILTERS), ("bicubic", 0.05)]
    },
    **{name: Case("deblur", damage, wiener_or_lucy) for name, damage in BLURS.items()},
    "sharp": Case("blind-deblur", saved, as_it_is),
    **{f"unknown {name}": Case("blind-deblur", blur, as_it_is) for name, blur in BLURS.items()},
    "scratches": Case("inpaint", partial(marked, count=10, width=3, reach=0.5), biharmonic),
    "wide holes": Case("inpaint", partial(marked, count=2, width=40, reach=0.3), biharmonic),
    **{
        f"{levels} levels": Case("dequantize", partial(posterised, levels=levels), gaussian_filter)
        for levels in (4, 16)
    },
    **{f"JPEG {q}": Case("dejpeg", partial(saved, quality=q), as_it_is) for q in (10, 20, 30, 40)},
}


def read_scene(path, side):
    """The middle of an image, moved so that any JPEG blocks of its own miss the new ones."""
    pixels = np.asarray(Image.open(path).convert("RGB"))[3:, 3:] / 255
    height, width = (min(side + 2 * RIM, length) // 2 * 2 for length in pixels.shape[:2])
    top, left = (len(pixels) - height) // 16 * 8, (pixels.shape[1] - width) // 16 * 8
    return pixels[top : top + height, left : left + width]


def restored(problem, damaged, folder, prior):
    """The damaged file's pixels, and `restore`'s, by way of files in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ("damaged.jpg" if damaged.quality else "damaged.png")
    picture(damaged.pixels).save(path, quality=damaged.quality)
    words = [path, "--problem", problem, "--out", folder / "out", *["--prior", prior] * bool(prior)]
    if problem == "deblur":
        np.save(folder / "kernel.npy", damaged.kernel)
        words += ["--kernel", folder / "kernel.npy"]
    if problem == "inpaint":
        Image.fromarray(damaged.mask).save(folder / "mask.png")
        words += ["--mask", folder / "mask.png"]
    with redirect_stderr(io.StringIO()) as messages:
        if ganprior(["restore", *map(str, words)]):
            raise SystemExit(messages.getvalue())
    return (np.asarray(Image.open(each)) / 255 for each in (path, folder / "out/damaged.png"))


def decibels(estimate, truth):
    error = np.mean((estimate.clip(0, 1) - truth) ** 2)
    return -10 * np.log10(max(error, 10 ** (-MOST_DECIBELS / 10)))


def scores(case, scenes, folder, prior):
    """For each image: the remedy's PSNR, and `restore`'s."""
    for number, scene in enumerate(scenes):
        damaged, truth = case.damage(scene, np.random.default_rng(number)), inside(scene)
        y, x = restored(case.problem, damaged, folder / str(number), prior)
        yield max(decibels(each, truth) for each in case.remedy(y, damaged)), decibels(x, truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Clean colour photographs.")
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--side", type=int, default=480, help="The most pixels that are scored.")
    parser.add_argument("--problems", nargs="+", help="By default, all.")
    parser.add_argument("--prior", help="By default, restore's own choice.")
    parser.add_argument("--keep", type=Path, help="A folder for the damaged files and the results.")
    options = parser.parse_args()
    paths = list_files(options.folder)[0][: options.images]
    scenes = [read_scene(path, options.side) for path in paths]
    print_header("Problem", "Damage", "Remedy", "Its dB", "`restore`", "Gain", "Least gain")
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            if case.problem in (options.problems or [case.problem]):
                folder = (options.keep or Path(scratch)) / name
                theirs, ours = np.array(list(scores(case, scenes, folder, options.prior))).T
                means = (f"{each.mean():.2f}" for each in (theirs, ours))
                gains = (f"{gain:+.2f}" for gain in ((ours - theirs).mean(), min(ours - theirs)))
                remedy = case.remedy.__name__.replace("_", " ")
                print_row(f"`{case.problem}`", name, remedy, *means, *gains)


if __name__ == "__main__":
    main()
