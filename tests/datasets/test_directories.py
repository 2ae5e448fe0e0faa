from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ivnet.datasets import iter_inputs, load


def write_images(root, *names, size=(6, 4)):
    """Write uniform images whose intensity is their index in `names`."""
    for intensity, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size, intensity).save(root / name, format="PNG")


def test_subdirectories_are_classes_and_other_files_are_skipped(tmp_path):
    image_names = ["007/a.PNG", "007/more/b.png", "NA/no extension", "e\u0301/c.png"]
    write_images(tmp_path, *image_names, ".cache/a.png", "__MACOSX/a.png")
    for other_name in [".DS_Store", "README", "007/Thumbs.db", "007/._a.png", "NA/notes.txt"]:
        (tmp_path / other_name).write_text("content")
    (tmp_path / "NA/loop").symlink_to(tmp_path)
    data = load(tmp_path)
    assert data.labels.tolist() == ["007", "007", "NA", "é"]
    assert data.names == [str(tmp_path / name) for name in image_names]
    assert (data.kind, data.samples.shape) == ("images", (4, 4, 6))
    assert data.samples[:, 0, 0].tolist() == [0, 1, 2, 3]


def test_mixed_sizes_are_returned_as_a_list(tmp_path):
    write_images(tmp_path, "a/1.png")
    write_images(tmp_path, "b/1.png", size=(3, 9))
    assert [image.shape for image in load(tmp_path).samples] == [(4, 6), (9, 3)]
    assert [image.shape for image in load(tmp_path, transpose=True).samples] == [(6, 4), (3, 9)]


def test_train_and_test_directories_are_splits(tmp_path):
    write_images(tmp_path, "Training/a/1.png", "Training/b/1.png")
    with pytest.raises(ValueError, match="has no test directory"):
        load(tmp_path, split="test")
    write_images(tmp_path, "test/b/1.png")
    assert load(tmp_path).labels.tolist() == ["a", "b"]
    assert load(tmp_path, split="test").labels.tolist() == ["b"]


def test_train_can_be_a_class(tmp_path):
    write_images(tmp_path, "car/1.png", "train/1.png")
    assert load(tmp_path, split="test").labels.tolist() == ["car", "train"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["a/1.png", "2.png"], "subdirectory for each class.*'2.png'"),
        (["data/a/1.png", "data/b/1.png"], "holds only 'data'"),
        (["car/red/1.png", "train/red/1.png"], "'train' may be a class or a split"),
    ],
)
def test_load_rejects_directory_without_classes(tmp_path, names, message):
    write_images(tmp_path, *names)
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("name", ["bad.png", "phone.HEIC", "two\nlines\x1b.png"])
def test_unreadable_image_gives_single_line_error(tmp_path, name):
    write_images(tmp_path, "a/1.png")
    (tmp_path / "a" / name).write_bytes(b"nothing")
    with pytest.raises(ValueError, match="is damaged, or is not") as error_info:
        load(tmp_path)
    assert repr(name)[1:-1] in str(error_info.value)
    assert str(error_info.value).isprintable()


@pytest.mark.parametrize("name", ["gone", "gone.csv", "gone.npz", "gone-images-idx3-ubyte"])
def test_missing_file_raises_file_not_found_error(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        load(tmp_path / name)


def test_files_and_directories_are_batched_in_order(tmp_path):
    write_images(tmp_path, "z.png", "in/a.png", "in/b/c.png", "in/d.png", "a.png")
    np.savez(tmp_path / "x.npz", np.full((1, 4, 6), 5))
    paths = [tmp_path / name for name in ["z.png", "in", "a.png", "x.npz"]]
    batches = list(iter_inputs(paths, batch_size=3))
    assert [batch.samples[:, 0, 0].tolist() for batch in batches] == [[0, 1, 2], [3, 4], [5]]
    assert all(batch.labels is None for batch in batches)


def test_large_images_reduce_the_batch_size(tmp_path):
    write_images(tmp_path, *(f"{i}.png" for i in range(40)), size=(512, 512))
    assert [len(batch) for batch in iter_inputs(tmp_path)] == [32, 8]


def test_iter_inputs_raises_or_calls_on_error_for_corrupt_image(tmp_path):
    write_images(tmp_path, "a.png", "d.png")
    (tmp_path / "b.png").write_bytes(b"")
    (tmp_path / "c.png").symlink_to("gone.png")
    with pytest.raises(ValueError, match=r"b\.png"):
        list(iter_inputs(tmp_path))
    errors = []
    (batch,) = iter_inputs(tmp_path, on_error=errors.append)
    assert [Path(name).name for name in batch.names] == ["a.png", "d.png"]
    assert "b.png" in str(errors[0])
    assert "c.png" in str(errors[1])


def test_files_and_classes_are_sorted_in_natural_order(tmp_path):
    write_images(tmp_path, "2/a.png", "2/a1.png", "2/a02.png", "2/a2.png", "2/a10.png", "10/1.png")
    for data in load(tmp_path), next(iter_inputs(tmp_path)):
        assert data.samples[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["scan.pdf", "scan.PCX", "photo.cr2", "figure.eps"])
def test_unsupported_image_format_is_reported(tmp_path, name):
    write_images(tmp_path, "a/1.png", "b/1.png")
    (tmp_path / "b/1.png").unlink()
    (tmp_path / "b" / name).write_bytes(b"%PDF-1.4")
    with pytest.raises(ValueError, match=name):
        load(tmp_path)
    errors = []
    assert len(next(iter_inputs(tmp_path, on_error=errors.append))) == 1
    assert [name in str(error) for error in errors] == [True]


@pytest.mark.parametrize("name", ["paper.pdf", "b/1.npy", "b/scans.zip"])
def test_load_warns_about_skipped_files(tmp_path, name):
    write_images(tmp_path, "a/1.png")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("content")
    with pytest.warns(UserWarning, match=Path(name).name):
        assert load(tmp_path).labels.tolist() == ["a"]


def test_documentation_and_manifests_among_classes_are_skipped(tmp_path):
    write_images(tmp_path, "a/1.png", "b/1.png")
    (tmp_path / "docs").mkdir()
    for other_name in "README.pdf", "docs/notes.txt", "train.csv", "a/list.csv":
        (tmp_path / other_name).write_text("file,label\na/1.png,x\n")
    assert load(tmp_path).labels.tolist() == ["a", "b"]
    assert len(next(iter_inputs(tmp_path))) == 2
