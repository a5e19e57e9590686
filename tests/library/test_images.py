import numpy as np
import pytest
from PIL import Image

from ganprior import InputError
from ganprior.atomic import atomic_path
from ganprior.images import list_images, read_image

COLOUR = np.random.default_rng(0).integers(0, 256, (4, 6, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def sideways(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise.
    Image.fromarray(np.rot90(COLOUR)).save(path, exif=exif)


SAVED = {
    "palette.png": (lambda path: Image.fromarray(COLOUR).quantize(24).save(path), COLOUR),
    "alpha.png": (lambda path: Image.fromarray(COLOUR).convert("RGBA").save(path), COLOUR),
    "clear.png": (lambda path: Image.new("RGBA", (6, 4)).save(path), np.full_like(COLOUR, 255)),
    "cmyk.tif": (lambda path: Image.fromarray(COLOUR).convert("CMYK").save(path), COLOUR),
    "rotated.png": (sideways, COLOUR),
    "deep.png": (lambda path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path), GREY),
    "float.tif": (lambda path: Image.fromarray(GREY.astype(np.float32) / 255).save(path), GREY),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_pixels(name, tmp_path):
    save, expected = SAVED[name]
    save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name, 3 if expected.ndim == 3 else 1), expected)


def test_a_truncated_file_is_named(tmp_path):
    path = tmp_path / "cut.jpg"
    Image.fromarray(COLOUR).resize((90, 90)).save(path)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        read_image(path, 3)


def test_listing_passes_over_stray_files(tmp_path):
    for name in "b/é 1.JPG", "a.png", "notes.txt", "._a.png", ".thumbnails/a.png", "wandb/s.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / "a.png", tmp_path / "b/é 1.JPG"]


def test_listing_follows_links_once(tmp_path):
    for name in "images", "elsewhere":
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.png").touch()
    (tmp_path / "images/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "images/loop").symlink_to(tmp_path / "images")
    assert list_images(tmp_path / "images") == [tmp_path / "images/more/a.png"]


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
