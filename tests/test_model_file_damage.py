"""`ivnet.load` rejects a corrupted or inconsistent file with an error that gives the cause."""

import copy
import io
import json
import struct
import tracemalloc
import warnings
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import is_classifier

import ivnet

FORMAT_1_DIRECTORY = Path(__file__).with_name("models") / "format-1"
MODEL_NAMES = sorted(path.stem for path in FORMAT_1_DIRECTORY.glob("*.ivnet"))
FUZZ_VALUES = [
    *(None, True, -1, 0, 1, 3, 200, 2**31, 10**400, -0.5, 1e-300, 1e300, "", "all", [], [1, 2], {}),
    *({"float": "nan"}, {"tuple": []}, {"tuple": [2, 2]}, {"objects": ["a", 1]}, {"array": "x"}),
]
ARRAY_MUTATIONS = [
    lambda array: array[:0],
    lambda array: array[1:],
    lambda array: array[..., 1:],
    lambda array: array[::-1],
    lambda array: array[None],
    lambda array: array.T,
    lambda array: array.astype(np.float16),
    lambda array: array.astype(str),
    np.zeros_like,
    *(lambda array, fill=fill: np.full_like(array, fill) for fill in (-1, 99, 3e38, np.nan)),
]


class EditableModelFile:
    """The header and arrays of a model file, which can be edited and saved with valid checksums."""

    def __init__(self, name, directory=FORMAT_1_DIRECTORY):
        self.source_path = directory / f"{name}.ivnet"
        with np.load(self.source_path) as archive:
            self.arrays = dict(archive)
        self.header = json.loads(self.arrays.pop("header.json"))

    def transform_array(self, attribute, transform):
        """Apply `transform` to a format-1 attribute. It returns an array or raw NPY bytes."""
        key = self.header["model"]["state"][attribute]["array"]
        self.arrays[key] = transform(self.arrays[key])

    def get_parent_node(self, key_path):
        """Return the dict or list of the header that contains the last key of `key_path`."""
        return reduce(getitem, key_path[:-1], self.header)

    def write_archive(self, path, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(path, "w", compression) as archive:
            archive.writestr("header.json", json.dumps(self.header))
            for name, array in self.arrays.items():
                content = array if isinstance(array, bytes) else encode_npy(array)
                archive.writestr(f"{name}.npy", content)
        return path


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def iter_key_paths(node, prefix=()):
    """Yield the sequence of keys to every descendant of the JSON value `node`."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*prefix, key)
            yield from iter_key_paths(node[key], (*prefix, key))


def mutate_random_array(model_file, rng):
    """Transform one array, or delete it if the mutation does not apply to its shape or dtype."""
    key = rng.choice(list(model_file.arrays))
    mutate_array = rng.choice(ARRAY_MUTATIONS)
    with warnings.catch_warnings(action="ignore"):
        try:
            model_file.arrays[key] = mutate_array(model_file.arrays[key])
        except (ValueError, OverflowError, IndexError):
            del model_file.arrays[key]


def mutate_random_header_value(model_file, rng):
    key_paths = list(iter_key_paths(model_file.header))
    key_path = key_paths[rng.integers(len(key_paths))]
    parent = model_file.get_parent_node(key_path)
    if rng.random() < 0.1:
        del parent[key_path[-1]]
    else:
        parent[key_path[-1]] = copy.deepcopy(FUZZ_VALUES[rng.integers(len(FUZZ_VALUES))])


def assert_model_is_usable(model, inputs):
    with warnings.catch_warnings(action="ignore"):
        outputs = model.predict_proba(inputs) if is_classifier(model) else model.transform(inputs)
        assert np.isfinite(outputs).all()
        for method_name in "explain", "layer_responses", "contours":
            if hasattr(model, method_name):
                getattr(model, method_name)(inputs)
        if hasattr(model, "partial_fit"):
            model.partial_fit(inputs, model.predict(inputs))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "corrupted"


@pytest.mark.parametrize("is_migrated", [False, True], ids=["format 1", "format 3"])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_mutated_file_is_rejected_or_usable(name, is_migrated, path, tmp_path):
    ivnet.save(ivnet.load(FORMAT_1_DIRECTORY / f"{name}.ivnet"), tmp_path / f"{name}.ivnet")
    with np.load(FORMAT_1_DIRECTORY / f"{name}.expected.npz") as expected:
        inputs = expected["inputs"]
    rng = np.random.default_rng(0)
    error_messages = []
    for _ in range(100):
        model_file = EditableModelFile(name, tmp_path if is_migrated else FORMAT_1_DIRECTORY)
        if rng.random() < 0.35:
            mutate_random_array(model_file, rng)
        else:
            mutate_random_header_value(model_file, rng)
        try:
            model = ivnet.load(model_file.write_archive(path))
        except ValueError as error:
            error_messages.append(str(error))
        else:
            assert_model_is_usable(model, inputs)
    assert len(error_messages) > 50
    for message in error_messages:
        assert message.startswith(str(path))
        assert message.isprintable()


def test_truncation_is_rejected_and_bit_flip_is_rejected_or_harmless(path):
    source_path = FORMAT_1_DIRECTORY / "tam.ivnet"
    content = source_path.read_bytes()
    ivnet.save(ivnet.load(source_path), path)
    expected_bytes = path.read_bytes()
    for offset in np.random.default_rng(0).integers(len(content), size=400).tolist():
        path.write_bytes(content[:offset])
        with pytest.raises(ValueError, match="cut short"):
            ivnet.load(path)

        corrupted = bytearray(content)
        corrupted[offset] ^= 1 << (offset % 8)
        path.write_bytes(corrupted)
        try:
            model = ivnet.load(path)
        except ValueError:
            continue
        ivnet.save(model, path)  # The bit was in an unused ZIP field, such as a timestamp.
        assert path.read_bytes() == expected_bytes


@pytest.mark.parametrize(
    ("name", "attribute", "transform", "message"),
    [
        ("vectors", "reference_classes_", lambda array: array + 1, "none of the classes"),
        ("vectors", "reference_sums_", lambda array: array[:, 1:], r"shape \(any, 4\)"),
        ("vectors", "reference_sums_", lambda array: array * np.nan, "must be finite"),
        ("vectors", "reference_sums_", lambda array: array * 0 + 3e38, "to 1e"),
        ("vectors", "reference_samples_", lambda array: array + 1, "never saw"),
        (
            "vectors",
            "class_counts_",
            lambda array: array.astype(object),
            "neither numbers nor text",
        ),
        (
            "vectors-paper",
            "eliminated_",
            lambda _: np.array([[0, 999, -1, 0]]),
            "eliminated subset",
        ),
        ("neocognitron", "classes_", lambda array: array[::-1], "sorted"),
        (
            "neocognitron",
            "classes_",
            lambda array: (array.astype("i4") + 2**24).view("U1"),
            "Unicode",
        ),
        ("neocognitron", "kept_images_", lambda array: array[:, 1:, 1:], "thumbnails' shape"),
        ("neocognitron-top", "reference_sums_", lambda array: array[:, 1:], "sums must be"),
        ("tam", "votes_", lambda array: array / 2, "sum to 1"),
    ],
)
def test_load_reports_inconsistent_array(name, attribute, transform, message, path):
    model_file = EditableModelFile(name)
    model_file.transform_array(attribute, transform)
    with pytest.raises(ValueError, match=message):
        ivnet.load(model_file.write_archive(path))


@pytest.mark.parametrize(
    ("name", "key_path", "value", "message"),
    [
        ("tam", ["version"], 4, "format 4.*upgrade"),
        ("tam", ["model", "estimator"], "os.system", "not one of ivnet's classes"),
        ("tam", ["model", "state", "predict"], 1, "not a known fitted attribute"),
        ("tam", ["model", "parameters", "colour"], 1, "colour"),
        ("pipeline", ["model", "pipeline", 0, 1, "parameters", "grid"], 4, "expecting 9 maps"),
        (
            "neocognitron-top",
            ["model", "parameters", "random_state", "random_state", 1],
            10**6,
            "Twister",
        ),
    ],
)
def test_load_reports_inconsistent_header(name, key_path, value, message, path):
    model_file = EditableModelFile(name)
    model_file.get_parent_node(key_path)[key_path[-1]] = value
    with pytest.raises(ValueError, match=message):
        ivnet.load(model_file.write_archive(path))


def test_load_rejects_archives_without_valid_header(path):
    with pytest.raises(ValueError, match="not an ivnet model"):
        ivnet.load(FORMAT_1_DIRECTORY / "tam.expected.npz")
    for header, message in ("[" * 100_000, "damaged"), ("{", "not JSON"), (" " * 2**24, "limit"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("header.json", header)
        with pytest.raises(ValueError, match=message):
            ivnet.load(path)


def test_load_accepts_non_native_byte_order(path):
    model_file = EditableModelFile("vectors")
    model_file.transform_array(
        "reference_sums_", lambda array: array.astype(array.dtype.newbyteorder())
    )
    swapped = ivnet.load(model_file.write_archive(path))
    original = ivnet.load(model_file.source_path)
    np.testing.assert_array_equal(swapped.references_, original.references_, strict=True)


def write_zip_bomb(path):
    model_file = EditableModelFile("tam")
    model_file.transform_array("weights_", lambda _: np.zeros(2**23, np.float32))
    model_file.write_archive(path, zipfile.ZIP_DEFLATED)


def write_overstated_shape(path):
    def encode_with_wrong_shape(array):
        # The nine extra digits replace padding, so the length of the NPY header is unchanged.
        return encode_npy(array[:1]).replace(b"(1,), }" + b" " * 9, b"(1000000000,), }")

    model_file = EditableModelFile("tam")
    model_file.transform_array("experience_", encode_with_wrong_shape)
    model_file.write_archive(path)


def write_overstated_member_size(path):
    """Set both sizes in the last entry of the ZIP central directory to 2 GiB."""
    content = bytearray((FORMAT_1_DIRECTORY / "tam.ivnet").read_bytes())
    sizes_offset = content.rindex(b"PK\1\2") + 20
    struct.pack_into("<II", content, sizes_offset, 2**31, 2**31)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (write_zip_bomb, "compressed"),
        (write_overstated_shape, "declared shape"),
        (write_overstated_member_size, "end"),
    ],
)
def test_load_rejects_oversized_members_before_allocating(write_file, message, path):
    write_file(path)
    load_model = ivnet.load  # Trigger the lazy import before tracing starts.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load_model(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < 2**20
    finally:
        tracemalloc.stop()
