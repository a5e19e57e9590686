import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation, gaussian_filter

from ganprior import InputError
from ganprior.files.masks import read_mask

ROWS, COLUMNS = np.indices((48, 40))
HOLE = (abs(ROWS - COLUMNS - 3) < 3) | (np.hypot(ROWS - 9, COLUMNS - 29) < 5)
WHITE = np.uint8(255) * HOLE
BLACK = np.zeros_like(WHITE)
SOFT = gaussian_filter(WHITE, 1.5)
SPECKS = np.random.default_rng(0).random(HOLE.shape)
OPAQUE = ~BLACK


def margin(width):
    """Opacity, with a clear margin."""
    return np.pad(OPAQUE[width:-width, width:-width], width)


def read(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)
    return read_mask(path)


MASKS = {
    "plain.png": WHITE,
    "one-bit.png": HOLE,
    "zeros-and-ones.png": HOLE.astype("u1"),
    "deep.png": HOLE * np.uint16(65535),
    "deep-ones.tif": HOLE.astype("u2"),
    "float.tif": HOLE.astype("f4"),
    "off-black.png": np.where(HOLE, 240, 12).astype("u1"),
    "red.png": np.dstack([WHITE, BLACK, BLACK]),
    "opaque.png": np.dstack([WHITE, WHITE, WHITE, ~BLACK]),
    "black-strokes.png": np.dstack([BLACK, BLACK, BLACK, WHITE]),
    "faint-strokes-on-hidden-white.png": np.dstack([~BLACK, WHITE // 9]),
    "black-and-white-strokes.png": np.dstack([OPAQUE * (ROWS < 24), WHITE]),
    "mixed-black.png": WHITE | (SPECKS < 0.5),
    "specks.png": WHITE | np.uint8(3) * (SPECKS < 0.02),
    "mixed-clear.png": np.dstack([BLACK, WHITE | (SPECKS < 0.5)]),
    "ringing.jpg": WHITE,
}


@pytest.mark.parametrize("name", MASKS)
def test_every_way_of_painting_marks_the_same_pixels(name, tmp_path):
    assert np.array_equal(read(tmp_path / name, MASKS[name]), HOLE)


@pytest.mark.parametrize("pixels", [SOFT, np.dstack([BLACK, SOFT])], ids=["grey", "alpha"])
def test_a_partly_marked_pixel_is_missing(pixels, tmp_path):
    assert np.array_equal(read(tmp_path / "a.png", pixels), SOFT > 0)


@pytest.mark.parametrize("width", [1, 12])
@pytest.mark.parametrize("name", ["plain.png", "off-black.png", "zeros-and-ones.png"])
def test_a_clear_margin_round_white_on_black_marks_nothing(name, width, tmp_path):
    missing = read(tmp_path / name, np.dstack([MASKS[name], margin(width)]))
    assert np.array_equal(missing, HOLE & (margin(width) > 0))


def test_a_soft_jpeg_marks_its_rim_but_not_its_ringing(tmp_path):
    missing = read(tmp_path / "a.jpg", SOFT)
    assert missing[SOFT > 25].all()
    assert not missing[~binary_dilation(SOFT > 0)].any()


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (BLACK, "hides nothing"),
        (np.dstack([WHITE, BLACK]), "hides nothing"),
        (~BLACK, "hides everything"),
        (WHITE | 128, "is grey"),
        ((5 * ROWS).astype("u1"), "is grey"),
        (
            np.dstack([BLACK, np.pad(BLACK[9:-9, 9:-9], 9, constant_values=255)]),
            "is a filled layer",
        ),
    ],
)
def test_an_unclear_mask_is_refused(pixels, message, tmp_path):
    with pytest.raises(InputError, match=f"a.png {message}"):
        read(tmp_path / "a.png", pixels)
