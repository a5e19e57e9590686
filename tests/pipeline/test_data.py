import os
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from ganprior import InputError
from lightning_modules.data import CelebaData, FolderData, MnistData, folder
from lightning_modules.data.batches import TrainingBatches, on_unit_range

DIGIT, SMALL = (1, 28, 28), (3, 8, 8)


def test_mnist_validation_is_set_aside_from_training(mnist_folder):
    data = MnistData(mnist_folder, DIGIT)
    assert data.training_images().shape == (200, *DIGIT)
    assert data.held_out("validation", 2).ids == ["200", "201"]
    assert data.held_out("test", 100).ids == [str(number) for number in range(9)]
    assert MnistData(mnist_folder, (1, 32, 32)).held_out("test", 1).images.shape == (1, 1, 32, 32)


def test_the_bundled_digits_keep_their_official_ids():
    data = MnistData(None, DIGIT)
    assert data.held_out("validation", 1).ids == ["55000"]
    test = data.held_out("test", 500)
    assert (test.ids[0], test.images.min(), test.images.max()) == ("0", 0, 1)


def test_a_failed_download_says_what_to_put_where(tmp_path, monkeypatch):
    def refuse(self):
        raise RuntimeError("Error downloading train-images-idx3-ubyte.gz:\n403")

    monkeypatch.setattr("torchvision.datasets.MNIST.download", refuse)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"files in data.MNIST.raw \(Error downloading"):
        MnistData(None, DIGIT).training_images()


def aligned_face(path):
    """Red exactly on the central 108 pixels."""
    pixels = np.zeros((218, 178, 3), np.uint8)
    pixels[55:163, 35:143, 0] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")


@pytest.mark.parametrize("layout", [".", "img_align_celeba", "celeba/img_align_celeba"])
def test_celeba_has_the_official_split_and_the_papers_crop(layout, tmp_path):
    for number in 1, 162770, 162771, 182637, 182638:
        aligned_face(tmp_path / layout / f"{number:06}.jpg")
    (tmp_path / layout / "list_eval_partition.txt").touch()
    data = CelebaData(tmp_path, (3, 64, 64))
    assert len(data.training_images()) == 2
    assert data.held_out("validation", 9).ids == ["162771.jpg", "182637.jpg"]
    test = data.held_out("test", 9)
    assert test.ids == ["182638.jpg"]
    assert test.images.mean((0, 2, 3)).tolist() == [1, 0, 0]


def test_celeba_prefers_the_cropped_folder_and_does_not_crop_it_again(tmp_path, random):
    aligned_face(tmp_path / "celeba/img_align_celeba/200000.jpg")
    pixels = torch.randint(256, (64, 64, 3), dtype=torch.uint8, generator=random)
    (tmp_path / "celeba64").mkdir()
    Image.fromarray(pixels.numpy()).save(tmp_path / "celeba64/200000.jpg", "PNG")
    data = CelebaData(tmp_path, (3, 64, 64))
    assert torch.equal(data.held_out("test", 1).images[0], pixels.permute(2, 0, 1) / 255)
    with pytest.raises(InputError, match="no images in the train split"):
        data.training_images()


def test_a_folders_split_survives_new_files(tmp_path):
    data = FolderData(tmp_path, SMALL)
    paths = [tmp_path / f"{number}.png" for number in range(2000)]
    before, after = data.split(paths[:1000]), data.split(paths[::-1])
    assert sorted(path for split in after.values() for path in split) == sorted(paths)
    assert all(set(before[split]) < set(after[split]) for split in before)
    assert 70 < len(after["test"]) < 130
    assert [len(split) for split in data.split(paths[:3]).values()] == [1, 1, 1]


def test_a_folder_is_cropped_not_stretched(tmp_path):
    pixels = np.zeros((8, 24), np.uint8)
    pixels[:, 8:16] = 255
    for name in "abc":
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    assert FolderData(tmp_path, (1, 8, 8)).training_images().min() == 255


def test_images_are_decoded_once_until_the_folder_changes(image_folder, monkeypatch):
    reads, read_pages = [], folder.read_pages
    monkeypatch.setattr(folder, "read_pages", lambda path: reads.append(path) or read_pages(path))

    def load():
        reads.clear()
        return FolderData(image_folder, SMALL).training_images()

    first = np.array(load())
    edited = FolderData(image_folder, SMALL).split(sorted(image_folder.iterdir()))["train"][0]
    again = load()
    assert isinstance(again, np.memmap)
    assert np.array_equal(again, first)
    assert not reads

    Image.new("RGB", (9, 9), "white").save(edited)
    assert load()[0].min() == 255
    edited.unlink()
    changed = load()
    assert np.array_equal(changed, first[1:])
    assert len(list(changed.filename.parent.glob("*.npy"))) == 1
    assert changed.filename.is_relative_to(os.environ["GANPRIOR_CACHE"])


def all_images(data):
    held_out = [data.held_out(split, 99).images for split in ("validation", "test")]
    return torch.cat([on_unit_range(torch.tensor(data.training_images())), *held_out])


@pytest.mark.parametrize("channels", [1, 3])
def test_eight_bit_images_keep_the_bytes_that_checkpoints_remember(channels, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (13, 17, 4), dtype=np.uint8)
    for name in "RGBA.png", "LA.png", "P.gif", "1.bmp", "RGB.jpg", "CMYK.tif", "RGBA.tif", "L.tif":
        Image.fromarray(pixels).convert(name.split(".")[0]).save(tmp_path / name)
    data = FolderData(tmp_path, (channels, 8, 8))
    for split in "train", "validation", "test":
        for image, name in zip(*data.first_images(split, 9), strict=True):
            layer = Image.open(tmp_path / name).convert("RGBA")
            flat = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer)
            flat = flat.convert("L" if channels == 1 else "RGB")
            expected = np.atleast_3d(ImageOps.fit(flat, (8, 8), Image.Resampling.BILINEAR))
            np.testing.assert_array_equal(image.transpose(1, 2, 0), expected, strict=True)
    assert data.training_images().dtype == np.uint8


@pytest.mark.parametrize(("dtype", "low", "high"), [("u2", 0, 4095), ("f4", 100, 3000)])
def test_deep_images_share_one_scale_and_are_not_rounded(dtype, low, high, tmp_path):
    paths = [tmp_path / f"{number}.tif" for number in range(6)]
    splits = FolderData(tmp_path, SMALL).split(paths)
    order = splits["train"] + splits["validation"] + splits["test"]
    for brightest in 200, 3000:  # A held-out file changes, and so does the scale of the others.
        values = [100, 101, 102, 103, 104, brightest]
        for path, value in zip(order, values, strict=True):
            if not path.exists() or value == brightest:
                tifffile.imwrite(path, np.full((9, 12), value, dtype))
        found = all_images(FolderData(tmp_path, SMALL)).mean((1, 2, 3))
    assert found.tolist() == pytest.approx((np.array(values) - low) / (high - low), abs=1e-6)


@pytest.mark.parametrize(
    ("dtypes", "white"), [(("u2", "u4"), 4095), (("f4", "f8"), 3000), (("u2", "f4"), 3000)]
)
def test_number_types_share_the_scale(dtypes, white, tmp_path):
    values = [0, 100, 200, 3000]
    for value, dtype in zip(values, 2 * dtypes, strict=True):
        tifffile.imwrite(tmp_path / f"{value}.tif", np.full((8, 8), value, dtype))
    found = all_images(FolderData(tmp_path, SMALL)).mean((1, 2, 3))
    assert sorted((white * found).tolist()) == pytest.approx(values, abs=0.01)


def test_bytes_and_unit_floats_have_no_say_in_the_scale(tmp_path):
    for dtype, value in ("u1", 153), ("f4", 0.6), ("u2", 9):
        pixels = np.dstack([np.full((8, 8), value, dtype)] * 3)
        tifffile.imwrite(tmp_path / f"{dtype}.tif", pixels, photometric="rgb")
    torch.testing.assert_close(
        all_images(FolderData(tmp_path, SMALL)), torch.full((3, *SMALL), 0.6)
    )


def test_bytes_keep_their_brightness_among_deep_images(tmp_path):
    for number in range(12):
        pixels = np.full((8, 8), 204, "u1") * (np.uint16(257) if number % 2 else 1)
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    images = all_images(FolderData(tmp_path, SMALL))
    torch.testing.assert_close(images, torch.full((12, *SMALL), 0.8))


@pytest.mark.parametrize("files", [1, 2, 4])
def test_every_page_counts_once(files, tmp_path):
    stacks = np.arange(20, dtype="u1").repeat(64).reshape(files, -1, 8, 8)
    for number, stack in enumerate(stacks):
        tifffile.imwrite(tmp_path / f"{number}.tif", stack)
    data = FolderData(tmp_path, SMALL)
    assert sorted((255 * all_images(data)[:, 0, 0, 0]).round().tolist()) == list(range(20))
    if files == 4:
        first, *later = data.held_out("test", 5).ids
        assert later == [f"{first}#{page}" for page in range(2, 6)]


def test_a_training_image_with_nan_is_named(image_folder):
    for name, value in ("good", 0.5), ("bad", np.nan):
        tifffile.imwrite(image_folder / f"{name}.tif", np.full((8, 8), value))
    with pytest.raises(InputError, match=r"bad\.tif holds NaN"):
        all_images(FolderData(image_folder, SMALL))


def test_a_damaged_training_image_is_named(image_folder):
    damaged = FolderData(image_folder, SMALL).split(sorted(image_folder.iterdir()))["train"][5]
    damaged.write_bytes(b"not an image")
    with pytest.raises(InputError, match=damaged.name):
        FolderData(image_folder, SMALL).training_images()


def stream_of(count, step=0, rank=0, world=1, accumulate=1, **limits):
    strategy = SimpleNamespace(root_device=torch.device("cpu"))
    trainer = SimpleNamespace(
        global_step=step,
        global_rank=rank,
        world_size=world,
        strategy=strategy,
        accumulate_grad_batches=accumulate,
    )
    return (batch.tolist() for batch in TrainingBatches(np.arange(count), 4, 0, trainer, **limits))


def test_ranks_share_an_epoch_without_overlap():
    seen = [i for rank in (0, 1) for batch in islice(stream_of(24, 0, rank, 2), 3) for i in batch]
    assert sorted(seen) == list(range(24)) != seen


@pytest.mark.parametrize("count", [3, 22])
def test_the_stream_resumes_at_any_step(count):
    assert list(islice(stream_of(count, step=7), 9)) == list(islice(stream_of(count), 7, 16))
    assert next(stream_of(count, step=7, accumulate=3)) == next(stream_of(count, step=21))


def test_a_limit_shortens_each_epoch_and_overfitting_repeats_the_first():
    whole = list(islice(stream_of(24), 8))
    assert list(islice(stream_of(24, epoch_length=2), 4)) == whole[:2] + whole[6:]
    assert list(islice(stream_of(24, epoch_length=2, repeats=True), 4)) == 2 * whole[:2]
