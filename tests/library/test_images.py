import io

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from ganprior import InputError
from ganprior.files.atomic import atomic_path
from ganprior.files.images import list_files, read_note, read_pages, suffix_for, write_pages
from ganprior.files.page import CENTIMETRE, NO_UNIT, Page, Resolution
from ganprior.files.scale import Scale, choose_scale, extents_of

DEEP = np.random.default_rng(0).integers(0, 2**16, (5, 6, 4), dtype=np.uint16)
COLOUR = (DEEP[..., :3] >> 8).astype(np.uint8)
GREY = COLOUR[..., 0]
SMOOTH = np.linspace((40, 90, 200), (200, 120, 60), 32)[None].repeat(24, 0).round().astype("u1")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
CMYK = np.dstack([~DEEP[..., :3], 0 * GREY])


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def pillow(pixels, change=lambda image: image, **options):
    return lambda path: change(Image.fromarray(pixels)).save(path, **options)


def raw(content):
    return lambda path: path.write_bytes(content)


def samples(path):
    return [page.samples for page in read_pages(path)]


SAVED = {
    "palette.png": (pillow(COLOUR, lambda image: image.quantize(30)), COLOUR),
    "palette.tif": (pillow(COLOUR, lambda image: image.quantize(30)), COLOUR),
    "grey.gif": (pillow(GREY), GREY),
    "keyed.png": (
        pillow(GREY, lambda image: image.convert("P"), transparency=int(GREY[0, 0])),
        np.dstack([GREY, np.uint8(255) * (GREY[0, 0] != GREY)]),
    ),
    "one-bit.tif": (pillow(GREY > 99), np.uint8(255) * (GREY > 99)),
    "cmyk.tif": (pillow(COLOUR, lambda image: image.convert("CMYK")), COLOUR),
    "plain.ppm": (pillow(COLOUR), COLOUR),
    "misnamed.jpg": (raw(imagecodecs.png_encode(DEEP)), DEEP),
    "deep-grey.png": (pillow(DEEP[..., 0]), DEEP[..., 0]),
    "deep-grey-alpha.png": (raw(imagecodecs.png_encode(DEEP[..., :2].copy())), DEEP[..., :2]),
    "deep-rgba.png": (raw(imagecodecs.png_encode(DEEP)), DEEP),
    "deep.ppm": (raw(b"P6 6 5 65535\n" + DEEP[..., :3].astype(">u2").tobytes()), DEEP[..., :3]),
    "text.pgm": (raw(b"P2 2 1 4095\n7 4000\n"), np.array([[7, 4000]], "u2")),
    "float.pfm": (pillow(GREY / np.float32(3)), GREY / np.float32(3)),
    "big-endian.tif": (tiff(DEEP, byteorder=">", photometric="rgb"), DEEP),
    "planar.tif": (
        tiff(DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        DEEP,
    ),
    "signed.tif": (tiff(DEEP[..., 0].view("i2"), compression="lzw"), DEEP[..., 0].view("i2")),
    "double.tif": (tiff(DEEP[..., :3] / 7, photometric="rgb"), DEEP[..., :3] / 7),
    "inverted.tif": (tiff(~GREY, photometric="miniswhite"), GREY),
    "premultiplied.tif": (
        tiff(np.full((5, 6, 4), 0.5), photometric="rgb", extrasamples=["assocalpha"]),
        np.full((5, 6, 4), (1, 1, 1, 0.5)),
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_stored_values(name, tmp_path):
    save, expected = SAVED[name]
    save(tmp_path / name)
    np.testing.assert_array_equal(*samples(tmp_path / name), expected, strict=True)


def deep_heic(path):
    pillow_heif.from_bytes("RGB;16", (32, 24), (SMOOTH * np.uint16(257)).tobytes()).save(path)


LOSSY = {
    "a.jfif": (pillow(SMOOTH), "u1"),
    "a.avif": (pillow(SMOOTH), "u1"),
    "a.heic": (lambda path: pillow_heif.from_pillow(Image.fromarray(SMOOTH)).save(path), "u1"),
    "lab.tif": (pillow(SMOOTH, lambda image: image.convert("LAB")), "u1"),
    "jpeg.tif": (tiff(SMOOTH, compression="jpeg"), "u1"),
    "deep.avif": (raw(imagecodecs.avif_encode(SMOOTH * np.uint16(4), bitspersample=10)), "u2"),
    "deeper.avif": (raw(imagecodecs.avif_encode(SMOOTH * np.uint16(16), bitspersample=12)), "u2"),
    "deep.heic": (deep_heic, "u2"),
    "misnamed.png": (pillow(SMOOTH, format="JPEG"), "u1"),
}


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_files_keep_their_colours_and_depth(name, tmp_path):
    save, dtype = LOSSY[name]
    save(tmp_path / name)
    (found,) = samples(tmp_path / name)
    assert found.dtype == dtype
    assert np.abs(found / np.iinfo(dtype).max - SMOOTH / 255).mean() < 0.015


REFUSED = {
    "cmyk.tif": (tiff(CMYK, photometric="separated"), "SEPARATED of 16 bits"),
    "lab.tif": (tiff(DEEP[..., :3], photometric="cielab"), "CIELAB of 16 bits"),
    "inverted.tif": (tiff(DEEP[..., 0], photometric="miniswhite"), "MINISWHITE of 16 bits"),
    "misnamed.tif": (pillow(COLOUR, format="PNG"), "not a TIFF file"),
    "misnamed.png": (tiff(DEEP), "not a .png file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_misread_is_refused(name, tmp_path):
    save, message = REFUSED[name]
    save(tmp_path / name)
    with pytest.raises(InputError, match=message):
        read_pages(tmp_path / name)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif", "cmyk.tif"])
def test_a_page_is_turned_upright_with_its_resolution(name, orientation, tmp_path):
    image = Image.fromarray(COLOUR)
    image.getexif()[0x0112] = orientation
    saved = image.convert("CMYK" if name == "cmyk.tif" else "RGB")
    saved.save(tmp_path / name, exif=image.getexif().tobytes(), dpi=(254, 508))
    (page,) = read_pages(tmp_path / name)
    assert np.array_equal(page.colours, ImageOps.exif_transpose(image))
    assert page.resolution[:2] == pytest.approx((254, 508) if orientation < 5 else (508, 254))


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp", ".tif"])
def test_every_frame_is_a_page(suffix, tmp_path):
    frames = [COLOUR, COLOUR[::-1], 255 - COLOUR]
    first, *others = map(Image.fromarray, frames)
    first.save(tmp_path / f"a{suffix}", save_all=True, append_images=others, lossless=True)
    assert np.array_equal([page.colours for page in read_pages(tmp_path / f"a{suffix}")], frames)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"volumetric": True}]
)
def test_a_stack_is_read_however_it_is_stored(options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP.T, photometric="minisblack", **options)
    assert np.array_equal(samples(tmp_path / "a.tif"), DEEP.T)


def test_previews_are_not_pages(tmp_path):
    photo = Image.fromarray(SMOOTH)
    photo.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[photo.reduce(2)])
    assert [page.size for page in read_pages(tmp_path / "a.jpg")] == [(24, 32)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(COLOUR[:2], subfiletype=1)
        file.write(SMOOTH, subifds=1)
        file.write(SMOOTH[::2, ::2], subfiletype=1)
        file.write(GREY)
    assert [page.size for page in read_pages(tmp_path / "a.tif")] == [(24, 32), (5, 6)]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp", ".avif"])
def test_the_resolution_is_read_from_every_format(suffix, tmp_path):
    exif = Image.Exif()
    exif.update({0x011A: 254, 0x011B: 254, 0x0128: 2})
    options = {"exif": exif} if suffix in (".webp", ".avif") else {"dpi": (254, 254)}
    Image.fromarray(SMOOTH).save(tmp_path / f"a{suffix}", **options)
    assert read_pages(tmp_path / f"a{suffix}")[0].resolution == pytest.approx((254, 254, 2), 1e-4)


@pytest.mark.parametrize(
    ("tags", "resolution"),
    [({0x0112: 1}, None), ({0x011A: 100, 0x011B: 50, 0x0128: 3}, (100, 50, CENTIMETRE))],
)
def test_a_jpeg_has_only_the_resolution_that_it_states(tags, resolution, tmp_path):
    exif = Image.Exif()
    exif.update(tags)
    Image.fromarray(SMOOTH).save(tmp_path / "a.jpg", exif=exif)
    assert read_pages(tmp_path / "a.jpg")[0].resolution == resolution


def test_a_microscopes_pixel_size_is_kept(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, GREY, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    assert read_pages(path)[0].resolution == (20_000, 20_000, CENTIMETRE)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "f2", "f8"])
def test_what_is_written_is_read_back(dtype, channels, tmp_path):
    page = Page.of((DEEP[..., :channels] // 3).astype(dtype), SRGB, Resolution(254, 508))
    path = tmp_path / f"a{suffix_for([page])}"
    write_pages(path, [page], "note")
    (found,) = read_pages(path)
    assert path.suffix == (".png" if dtype in ("u1", "u2") else ".tif")
    np.testing.assert_array_equal(found.samples, page.samples, strict=True)
    assert found.profile == (SRGB if channels > 2 else None)  # It does not describe grey.
    assert found.resolution == pytest.approx(page.resolution)
    assert read_note(path) == "note"


def test_a_png_takes_a_padded_profile_and_a_resolution_without_a_unit(tmp_path):
    page = Page(COLOUR, None, SRGB + bytes(3), Resolution(0.2, 0.4, NO_UNIT))
    write_pages(tmp_path / "a.png", [page], "note")
    with Image.open(tmp_path / "a.png") as image:
        assert (image.info["icc_profile"], image.info["aspect"]) == (SRGB, (100, 200))


def test_a_png_claims_no_colour_space_and_keeps_its_exact_resolution(tmp_path):
    write_pages(tmp_path / "a.png", [Page(COLOUR, resolution=Resolution(72, 96))], "note")
    with Image.open(tmp_path / "a.png") as image:
        assert not {"srgb", "gamma", "chromaticity"} & image.info.keys()
        assert image.info["dpi"] == pytest.approx((72.009, 96.012))


def scale_of(values):
    return choose_scale(values.dtype, extents_of([values]))


def noisy_strokes(black, white, noise):
    stroke = np.full((28, 28, 1), float(black))
    stroke[4:24, 13:15] = white
    return stroke + noise * np.random.default_rng(0).standard_normal((200, *stroke.shape))


@pytest.mark.parametrize(
    ("black", "white", "noise"), [(0, 1, 0.3), (0, 1, 0.5), (1, 0, 0.5), (0, 0.2, 0.15)]
)
def test_noise_does_not_rescale_floats(black, white, noise):
    assert set(map(scale_of, noisy_strokes(black, white, noise))) == {(0, 1)}


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize(("black", "white"), [(-1, 1), (1, -1), (0, 255), (0, 3), (0, 1e-4)])
def test_floats_in_other_units_get_their_own_range(black, white, noise):
    for values in noisy_strokes(black, white, noise * (white - black)):
        assert scale_of(values) == (values.min(), values.max())


def test_one_pixel_changes_the_units_only_if_it_is_far_out():
    values = noisy_strokes(0, 1, 0)[0]
    for pixel, scale in (-1, (0, 1)), (2, (0, 1)), (900, (0, 900)):
        values[0, 0] = pixel
        assert scale_of(values) == scale


@pytest.mark.parametrize(
    ("values", "dtype", "scale"),
    [
        ((3, 9), "u1", (0, 255)),
        ((900, 2048), "u2", (0, 4095)),
        ((0, 4096), "u2", (0, 8191)),
        ((0, 2**20 - 1), "u4", (0, 2**20 - 1)),
        ((-1000, 3000), "i2", (-1000, 3000)),
        ((0.1, 0.3), "f8", (0, 1)),
        ((-0.6, 1.5), "f8", (0, 1)),
        ((-0.5, 0.5), "f8", (-0.5, 0.5)),
        ((0, 1e-6), "f8", (0, 1e-6)),
        ((1e9, 1e9 + 1), "f8", (1e9, 1e9 + 1)),
        ((7, 7), "f4", (7, 7)),
        ((0, 0), "u2", (0, 0)),
    ],
)
def test_the_scale_follows_the_type_and_the_values(values, dtype, scale):
    values = np.array(values, dtype).repeat(50)[:, None]
    found = scale_of(values)
    assert found == scale
    np.testing.assert_allclose(found.from_unit(found.to_unit(values), values.dtype), values, 1e-6)


def test_results_never_wrap_around():
    assert Scale(-10, 300).from_unit(np.array([0.0, 1.0]), np.dtype("u1")).tolist() == [0, 255]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_truncated_file_is_named(suffix, tmp_path):
    image, path = Image.fromarray(COLOUR).resize((90, 90)), tmp_path / f"cut{suffix}"
    image.save(path)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=path.name):
        read_pages(path)


def test_a_stack_that_lost_its_last_pages_is_refused(tmp_path):
    tifffile.imwrite(content := io.BytesIO(), DEEP.T, photometric="minisblack", metadata=None)
    with tifffile.TiffFile(io.BytesIO(content.getvalue())) as file:
        (tmp_path / "a.tif").write_bytes(content.getvalue()[: file.pages[2].offset])
    with pytest.raises(InputError, match="cut short"):
        read_pages(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".gif", ".tif"])
def test_the_limit_is_on_all_pages_together(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(GREY).save(path, save_all=True, append_images=[Image.fromarray(~GREY)])
    with pytest.raises(InputError, match="over 59 pixels"):
        read_pages(path, 59)


def test_listing_passes_over_stray_files(tmp_path):
    for name in "b/é 1.JPG", "a.png", "notes.txt", "._a.png", ".thumbnails/a.png", "wandb/s.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_files(tmp_path) == (
        [tmp_path / "a.png", tmp_path / "b/é 1.JPG"],
        [tmp_path / "notes.txt"],
    )


def test_listing_follows_links_once(tmp_path):
    for name in "images", "elsewhere":
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.png").touch()
    (tmp_path / "images/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "images/loop").symlink_to(tmp_path / "images")
    assert list_files(tmp_path / "images")[0] == [tmp_path / "images/more/a.png"]


def test_the_longest_names_can_be_written_side_by_side(tmp_path):
    first, second = (tmp_path / (letter + "é" * 127) for letter in "ab")
    with atomic_path(first) as one, atomic_path(second) as other:
        one.write_text("one")
        other.write_text("other")
    assert (first.read_text(), second.read_text()) == ("one", "other")


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
