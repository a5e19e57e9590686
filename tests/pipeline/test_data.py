import os
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from ganprior import InputError
from lightning_modules.data import CelebaData, FolderData, MnistData, folder
from lightning_modules.data.batches import TrainingBatches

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
    reads, read_image = [], folder.read_image
    monkeypatch.setattr(folder, "read_image", lambda *a: reads.append(a[0]) or read_image(*a))

    def load():
        reads.clear()
        return FolderData(image_folder, SMALL).training_images()

    first = np.array(load())
    edited = reads[0]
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


def test_a_damaged_training_image_is_named(image_folder):
    damaged = FolderData(image_folder, SMALL).split(sorted(image_folder.iterdir()))["train"][5]
    damaged.write_bytes(b"not an image")
    with pytest.raises(InputError, match=damaged.name):
        FolderData(image_folder, SMALL).training_images()


def stream_of(count, step=0, rank=0, world=1):
    strategy = SimpleNamespace(root_device=torch.device("cpu"))
    trainer = SimpleNamespace(
        global_step=step, global_rank=rank, world_size=world, strategy=strategy
    )
    return (batch.tolist() for batch in TrainingBatches(np.arange(count), 4, 0, trainer))


def test_ranks_share_an_epoch_without_overlap():
    seen = [i for rank in (0, 1) for batch in islice(stream_of(24, 0, rank, 2), 3) for i in batch]
    assert sorted(seen) == list(range(24)) != seen


@pytest.mark.parametrize("count", [3, 22])
def test_the_stream_resumes_at_any_step(count):
    assert list(islice(stream_of(count, step=7), 9)) == list(islice(stream_of(count), 7, 16))
