"""IDX files and .npz archives."""

import gzip
import io
import struct
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

from ivnet.datasets import iter_inputs, load, read_idx

IDX_TYPE_CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}
IMAGES = np.arange(5 * 3 * 4, dtype=np.uint8).reshape(5, 3, 4)
LABELS = np.array([7, 0, 7, 10, 2], np.uint8)
STRING_LABELS = ["7", "0", "7", "10", "2"]


def encode_idx_header(*shape, code=8):
    return struct.pack(f">2xBB{len(shape)}I", code, len(shape), *shape)


def encode_idx(array):
    values = array.astype(array.dtype.newbyteorder(">")).tobytes()
    return encode_idx_header(*array.shape, code=IDX_TYPE_CODES[array.dtype.str[1:]]) + values


def write_idx_split(directory, prefix, count=5, suffix="-idx{}-ubyte", compress=bytes):
    (directory / f"{prefix}-labels{suffix.format(1)}").write_bytes(
        compress(encode_idx(LABELS[:count]))
    )
    path = directory / f"{prefix}-images{suffix.format(3)}"
    path.write_bytes(compress(encode_idx(IMAGES[:count])))
    return path


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    arrays.arrays(st.sampled_from(list(IDX_TYPE_CODES)), arrays.array_shapes(max_dims=4)),
    st.booleans(),
)
def test_idx_round_trip(tmp_path_factory, array, is_compressed):
    path = tmp_path_factory.getbasetemp() / "round.idx"
    path.write_bytes(gzip.compress(encode_idx(array)) if is_compressed else encode_idx(array))
    np.testing.assert_array_equal(read_idx(path), array, strict=True)


@pytest.mark.parametrize("suffix", ["-idx{}-ubyte", "-idx{}-ubyte.gz", ".idx{}-ubyte"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_mnist_directory_has_train_and_test_splits(tmp_path, suffix, compress):
    write_idx_split(tmp_path, "train", 5, suffix, compress)
    test_file = write_idx_split(tmp_path, "t10k", 2, suffix, compress)
    train = load(tmp_path)
    np.testing.assert_array_equal(train.samples, IMAGES, strict=True)
    assert (train.kind, train.labels.tolist()) == ("images", STRING_LABELS)
    for test in load(tmp_path, split="test"), load(test_file), next(iter_inputs(tmp_path)):
        assert list(test.names) == [f"{test_file}:1", f"{test_file}:2"]


def test_idx_imports_neither_pandas_nor_pillow(tmp_path):
    write_idx_split(tmp_path, "train")
    script = (
        "import sys, ivnet.datasets; ivnet.datasets.load(sys.argv[1]);"
        "print({'clevercsv', 'pandas', 'PIL', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b"set()"


def test_emnist_images_are_transposed(tmp_path):
    path = write_idx_split(tmp_path, "emnist-letters-test")
    transposed = IMAGES.swapaxes(1, 2)
    np.testing.assert_array_equal(load(tmp_path, split="test").samples, transposed)
    np.testing.assert_array_equal(load(path, transpose=True).samples, transposed)
    np.testing.assert_array_equal(next(iter_inputs(path)).samples, transposed)
    np.testing.assert_array_equal(load(path, transpose=False).samples, IMAGES)


def test_load_rejects_missing_or_ambiguous_idx_files(tmp_path):
    path = write_idx_split(tmp_path, "a-train")
    with pytest.raises(ValueError, match="no IDX image file for split='test'"):
        load(tmp_path, split="test")
    write_idx_split(tmp_path, "b-train")
    with pytest.raises(ValueError, match="several IDX image files"):
        load(tmp_path)
    labels = tmp_path / "a-train-labels-idx1-ubyte"
    labels.write_bytes(encode_idx(LABELS[:4]))
    with pytest.raises(ValueError, match="labels-idx1-ubyte: 5 samples need one label each"):
        load(path)
    labels.unlink()
    with pytest.raises(ValueError, match="has no label file"):
        load(path)


INVALID_IDX_FILES = {
    "is not an IDX file": b"<html>",
    "truncated header": encode_idx_header(5, 3, 4)[:9],
    "is truncated: its header": encode_idx(IMAGES)[:-1],
    "more data than": encode_idx(IMAGES) + b"\0",
    r"shape is \(\)": encode_idx_header(),
    r"shape is \(4294967295, 0\)": encode_idx_header(2**32 - 1, 0),
    "255 dimensions": encode_idx_header(*[1] * 255),
    "4,294,967,295 samples": encode_idx_header(2**32 - 1, 28, 28),
    "values per sample": encode_idx_header(1, 2**32 - 1, 2**32 - 1),
    "bytes; the limit": encode_idx_header(20_000_000, 28, 28),
    "compression ratio of 500": encode_idx_header(1_000_000, 28, 28),
    "damaged.*ended before": gzip.compress(encode_idx(IMAGES))[:-9],
    "damaged.*CRC": gzip.compress(encode_idx(IMAGES))[:-8] + bytes(8),
}


@pytest.mark.parametrize("message", INVALID_IDX_FILES)
def test_read_idx_rejects_invalid_files(tmp_path, message):
    (tmp_path / "bad.idx").write_bytes(INVALID_IDX_FILES[message])
    with pytest.raises(ValueError, match=rf"bad\.idx: .*{message}"):
        read_idx(tmp_path / "bad.idx")


def measure_peak_memory(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("count", "message"), [(1, "more data"), (1024, "compression ratio")])
def test_gzip_bomb_is_not_decompressed(tmp_path, count, message):
    path = tmp_path / "bomb.idx.gz"
    path.write_bytes(
        gzip.compress(encode_idx_header(count, 1024, 1024)) + gzip.compress(bytes(2**20)) * 1024
    )

    def assert_rejected():
        with pytest.raises(ValueError, match=message):
            read_idx(path)

    assert measure_peak_memory(assert_rejected) < 2**23


@pytest.mark.parametrize("name", ["x.idx", "x.npz"])
def test_iter_inputs_keeps_one_batch_in_memory(tmp_path, name):
    images = np.zeros((20_000, 28, 28), np.uint8)
    (tmp_path / "x.idx").write_bytes(encode_idx(images))
    np.savez_compressed(tmp_path / "x.npz", images)
    sizes = map(len, iter_inputs(tmp_path / name, batch_size=100))
    assert measure_peak_memory(lambda: sum(sizes)) < images.nbytes / 10


def encode_npz(**members):
    content = io.BytesIO()
    np.savez_compressed(content, **members)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("fuzz.idx", encode_idx(IMAGES)),
        ("fuzz.idx.gz", gzip.compress(encode_idx(IMAGES), mtime=0)),
        ("fuzz.npz", encode_npz(x=IMAGES)),
    ],
    ids=["idx", "gzip", "npz"],
)
def test_corrupt_file_yields_samples_or_single_line_error(tmp_path, name, content):
    rng = np.random.default_rng(0)
    path = tmp_path / name
    messages = []
    for _ in range(400):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged[: rng.integers(4 * len(content))].tobytes())
        try:
            assert sum(batch.samples.nbytes for batch in iter_inputs(path)) == IMAGES.nbytes
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 100
    assert all(message.startswith(f"{path}: ") and message.isprintable() for message in messages)


@pytest.mark.parametrize("keys", [("x_{}", "y_{}"), ("X_{}", "Y_{}"), ("{}_images", "{}_labels")])
def test_npz_has_train_and_test_splits(tmp_path, keys):
    members = {}
    for split, count in ("train", 5), ("test", 2):
        members |= {keys[0].format(split): IMAGES[:count], keys[1].format(split): LABELS[:count]}
    np.savez(tmp_path / "a.npz", **members)
    assert load(tmp_path / "a.npz").labels.tolist() == STRING_LABELS
    np.testing.assert_array_equal(load(tmp_path / "a.npz", split="test").samples, IMAGES[:2])


@pytest.mark.parametrize(
    "stored",
    [np.asfortranarray(IMAGES), IMAGES.astype(">f4"), IMAGES[..., None], IMAGES[:, None]],
)
def test_array_layouts_give_the_same_images(tmp_path, stored):
    np.savez(tmp_path / "a.npz", x=stored, y=LABELS)
    np.testing.assert_array_equal(load(tmp_path / "a.npz").samples, IMAGES)
    batches = list(iter_inputs(tmp_path / "a.npz", batch_size=2))
    np.testing.assert_array_equal(np.concatenate([batch.samples for batch in batches]), IMAGES)
    assert batches[-1].names[0].endswith("a.npz:5")


@pytest.mark.parametrize("labels", [LABELS / 1, LABELS[:, None], LABELS.astype("S"), STRING_LABELS])
def test_label_dtypes_give_the_same_strings(tmp_path, labels):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=labels)
    assert load(tmp_path / "a.npz").labels.tolist() == STRING_LABELS


def test_flat_rows_are_vectors_without_image_shape(tmp_path):
    np.savez(tmp_path / "a.npz", x=IMAGES.reshape(5, 12), y=LABELS)
    assert load(tmp_path / "a.npz").kind == "vectors"
    np.testing.assert_array_equal(load(tmp_path / "a.npz", image_shape=(3, 4)).samples, IMAGES)
    with pytest.raises(
        ValueError, match=r"a\.npz: rows of 12 values do not fit image_shape=\(2, 2\)"
    ):
        load(tmp_path / "a.npz", image_shape=(2, 2))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickled objects are never loaded"),
        ({"x": IMAGES, "y": np.eye(5)}, "one label each"),
        ({"x": IMAGES, "y": LABELS / 4}, "whole numbers or text"),
        ({"x": IMAGES, "classes": LABELS}, "no array 'y_train' or 'y'; it holds 'x', 'classes'"),
        ({"x": LABELS, "y": LABELS}, "neither vectors"),
        ({"x": np.where(IMAGES == 13, np.nan, 0), "y": LABELS}, "sample 2 holds NaN"),
    ],
)
def test_load_rejects_invalid_npz(tmp_path, members, message):
    np.savez(tmp_path / "a.npz", **members)
    with pytest.raises(ValueError, match=rf"a\.npz: .*{message}"):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.idx"])
def test_iter_inputs_skips_only_non_finite_samples(tmp_path, name):
    samples = IMAGES.astype(np.float32)
    samples[[1, 2, 3], 0, 0] = np.nan, np.inf, np.nan
    np.save(tmp_path / "a.npy", samples)
    np.savez(tmp_path / "a.npz", samples)
    (tmp_path / "a.idx").write_bytes(encode_idx(samples))
    path, errors = tmp_path / name, []
    batches = list(iter_inputs(path, batch_size=2, on_error=errors.append))
    assert [list(batch.names) for batch in batches] == [[f"{path}:1"], [f"{path}:5"]]
    np.testing.assert_array_equal([batch.samples[0] for batch in batches], IMAGES[[0, 4]])
    assert list(map(str, errors)) == [
        f"{path}: sample {n} holds NaN or infinity" for n in (2, 3, 4)
    ]
    with pytest.raises(ValueError, match="sample 2 holds NaN"):
        list(iter_inputs(path))


def test_load_rejects_oversized_npz_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        declared = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**4)}
        np.lib.format.write_array_header_1_0(member, declared)
    with pytest.raises(ValueError, match="declares 800,000,000,000 bytes"):
        load(tmp_path / "a.npz")


def test_channels_first_layout_is_converted(tmp_path):
    images = np.arange(2 * 5 * 6 * 3).reshape(2, 5, 6, 3)
    np.savez(tmp_path / "a.npz", x=images.transpose(0, 3, 1, 2), y=[0, 1])
    np.testing.assert_array_equal(load(tmp_path / "a.npz").samples, images)


@pytest.mark.parametrize("samples", [IMAGES, np.asfortranarray(IMAGES), IMAGES[:, 0] / 2])
def test_npy_is_accepted_only_as_unlabeled_input(tmp_path, samples):
    np.save(tmp_path / "a.npy", samples)
    batches = iter_inputs(tmp_path / "a.npy", batch_size=2)
    np.testing.assert_array_equal(np.concatenate([batch.samples for batch in batches]), samples)
    with pytest.raises(ValueError, match=r"a\.npy: holds one array and no labels"):
        load(tmp_path / "a.npy")


def test_emnist_mapping_converts_labels_to_characters(tmp_path):
    write_idx_split(tmp_path, "emnist-letters-train")
    assert load(tmp_path).labels.tolist() == STRING_LABELS
    mapping = tmp_path / "emnist-letters-mapping.txt"
    mapping.write_text("".join(f"{n} {64 + n} {96 + n}\n" for n in range(1, 27)))
    with pytest.raises(ValueError, match=r"mapping\.txt: has no character for the class '0'"):
        load(tmp_path)
    mapping.write_text("0 48\n" + mapping.read_text())
    assert load(tmp_path).labels.tolist() == list("G0GJB")

    copy = tmp_path / "emnist-letters-test.csv"
    copy.write_text("26,1,2,3,4\n")
    data = load(copy, label_column="1", image_shape=(2, 2))
    assert (data.labels.tolist(), data.samples.tolist()) == (["Z"], [[[1, 3], [2, 4]]])
