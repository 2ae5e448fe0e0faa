"""Every estimator gives one result for one image, whatever its form and its batch."""

import io
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline

import ivnet
import synthetic_fields
import synthetic_handwriting
from cli_runner import run_cli
from ivnet import datasets
from ivnet._estimator.base import hash_samples

GLYPHS, DIGITS = synthetic_handwriting.generate_digits(40, 0)
BACKGROUND_COLOR = np.array([240, 238, 230])
STROKE_COLORS = {"red": (200, 35, 30), "blue": (40, 85, 192)}
SMALL_NETWORK = {"max_planes": 16, "augment": 30}
IMAGE_MODELS = {
    "classifier": lambda: ivnet.NeocognitronClassifier(**SMALL_NETWORK),
    "paper classifier": lambda: ivnet.NeocognitronClassifier.paper(max_planes=8),
    "features": lambda: ivnet.NeocognitronFeatures(max_planes=8),
    "gabor": ivnet.GaborFeatures,
    "paper gabor": lambda: ivnet.GaborFeatures.paper(n_orientations=2),
    "tam": lambda: make_pipeline(ivnet.GaborFeatures(), ivnet.TAMClassifier(epochs=1)),
}
MODEL_NAMES = [*IMAGE_MODELS, "reader"]
ROW_MODELS = [
    ivnet.InterpolatingVectorClassifier(),
    ivnet.InterpolatingVectorClassifier.paper(),
    ivnet.TAMClassifier(),
    ivnet.TAMClassifier.paper(),
]


def render_glyph(glyph, color):
    return np.uint8(BACKGROUND_COLOR + np.clip(glyph, 0, 1)[..., None] * (color - BACKGROUND_COLOR))


@cache
def get_model(name):
    """Return a fitted model. The classifier needs color, because its classes are stroke colors."""
    if name == "reader":
        return ivnet.FieldReader.digits()
    images = [render_glyph(glyph, color) for color in STROKE_COLORS.values() for glyph in GLYPHS]
    if name == "paper classifier":  # It ignores color.
        return IMAGE_MODELS[name]().fit(images[:10], DIGITS[:10].astype(str))
    return IMAGE_MODELS[name]().fit(images, np.repeat([*STROKE_COLORS], len(GLYPHS)))


def compute_outputs(model, inputs):
    if isinstance(model, ivnet.FieldReader):
        return np.array([repr(result) for result in model.read(inputs)])
    return model.predict_proba(inputs) if hasattr(model, "predict") else model.transform(inputs)


def generate_image(seed, size, mode):
    """Return a digit in either color, at a random position on a page of `size`."""
    rng = np.random.default_rng(seed)
    side = int(min(size) * rng.uniform(0.2, 1))
    digit = render_glyph(GLYPHS[seed % len(GLYPHS)], [*STROKE_COLORS.values()][seed % 2])
    page = Image.new("RGB", size, tuple(BACKGROUND_COLOR))
    position = tuple(int(rng.integers(length - side + 1)) for length in size)
    page.paste(Image.fromarray(digit).resize((side, side)), position)
    if mode == "gray RGB":
        return page.convert("L").convert("RGB")
    if mode == "RGBA":
        page.putalpha(page.convert("L").point(lambda value: 255 - value))
    return page.convert(mode, dither=Image.Dither.NONE)


@pytest.mark.parametrize("name", MODEL_NAMES)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 1000),
    size=st.tuples(st.integers(30, 1100), st.integers(30, 700)),
    encoding=st.sampled_from(
        [("png", mode) for mode in ("L", "RGB", "gray RGB", "RGBA", "1")]
        + [("jpg", "RGB"), ("tif", "RGB"), ("webp", "gray RGB")]
    ),
)
@example(seed=1, size=(3300, 2100), encoding=("jpg", "RGB"))
@example(seed=2, size=(900, 700), encoding=("png", "gray RGB"))
@example(seed=3, size=(600, 90), encoding=("png", "1"))
def test_every_form_of_an_image_gives_one_result(name, seed, size, encoding):
    model, (extension, mode) = get_model(name), encoding
    with TemporaryDirectory() as directory:
        path = Path(directory, "class", f"image.{extension}")
        path.parent.mkdir()
        generate_image(seed, size, mode).save(path)
        content, array = path.read_bytes(), np.asarray(Image.open(io.BytesIO(path.read_bytes())))
        loaded = datasets.load(directory).samples
        forms_of_image = {
            "bare path": str(path),
            "bytes": content,
            "file object": [io.BytesIO(content)],
            "Pillow image": Image.open(io.BytesIO(content)),
            "array": [array],
            "stack": array[None],
            "read_image": [datasets.read_image(path)],
            "load": loaded,
            "loaded array": [np.asarray(loaded[0])],
            "iter_inputs": next(datasets.iter_inputs(path)).samples,
        }
        expected = compute_outputs(model, [path])
        for form, inputs in forms_of_image.items():
            assert_array_equal(compute_outputs(model, inputs), expected, err_msg=form)
            if hasattr(model, "partial_fit"):
                assert hash_samples(model, inputs) == hash_samples(model, [path]), form
        if hasattr(model, "predict"):
            ivnet.save(model, model_path := Path(directory, "model"))
            (row,) = run_cli("predict", model_path, path).rows()
            confidence = model.read(path)[0].confidence if name == "reader" else expected.max()
            assert row["label"] == model.predict([path])[0]
            assert row["confidence"] == f"{confidence:.4f}"


@pytest.mark.parametrize("name", ["classifier", "reader"])
@pytest.mark.parametrize("size", [(90, 70), (900, 600)])
@pytest.mark.parametrize("scale", [1, 200])
def test_uint16_array_equals_its_16_bit_file(name, size, scale, tmp_path):
    model, path = get_model(name), tmp_path / "image.png"
    array = np.asarray(generate_image(0, size, "L"), np.uint16) * scale
    Image.fromarray(array).save(path)
    for inputs in [array], array[None], [array.astype(">u2")]:
        assert hash_samples(model, inputs) == hash_samples(model, [path])
        assert_array_equal(compute_outputs(model, inputs), compute_outputs(model, [path]))


def test_classifier_fixture_uses_color():
    assert get_model("classifier").model_.feature_extractor.auxiliary_features.has_color


def test_large_array_file_gives_the_estimators_result(tmp_path):
    model, array = get_model("classifier"), np.asarray(generate_image(0, (900, 600), "RGB"))
    ivnet.save(model, tmp_path / "model")
    np.save(tmp_path / "stack.npy", array[None])
    expected = model.predict_proba([array])
    (row,) = run_cli("predict", tmp_path / "model", tmp_path / "stack.npy").rows()
    assert row["confidence"] == f"{expected.max():.4f}"
    assert_array_equal(model.predict_proba([np.float64(array)]), expected)


def test_large_image_is_loaded_lazily(tmp_path):
    (tmp_path / "class").mkdir()
    image = generate_image(0, (1000, 600), "RGB")
    image.save(tmp_path / "class/large.png")
    (sample,) = datasets.load(tmp_path).samples
    assert (type(sample), sample.shape) == (datasets.LazyImage, (600, 1000, 3))
    assert_array_equal(sample, image)
    assert max(datasets.load(tmp_path, max_side=512).samples.shape) == 512


@pytest.mark.parametrize("name", MODEL_NAMES)
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_image_result_is_independent_of_its_batch(name, seed):
    model, rng = get_model(name), np.random.default_rng(seed)
    images = [np.asarray(generate_image(seed + index, (90, 70), "RGB")) for index in range(6)]
    # Noisy fields are ambiguous, so the reader also tries them at other scales.
    for field in synthetic_fields.render_handwritten(
        synthetic_fields.generate_numbers(30, seed), seed
    ):
        images.append(np.uint8(np.clip(field + rng.normal(0, 30, field.shape), 0, 255)))
    images.append(np.full((40, 90), 200, np.uint8))
    assert_batch_invariance(model, images, rng)


@pytest.mark.parametrize("model", ROW_MODELS, ids=repr)
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_row_result_is_independent_of_its_batch(model, seed):
    rows, labels = load_wine(return_X_y=True)
    rng = np.random.default_rng(seed)
    assert_batch_invariance(
        model.fit(rows, labels), list(rows * rng.uniform(0.5, 2, rows.shape)), rng
    )


def assert_batch_invariance(model, inputs, rng):
    order = rng.permutation(len(inputs))
    batches = np.split(order, [1, 2, *np.unique(rng.integers(3, len(inputs), 3))])
    outputs = [compute_outputs(model, [inputs[index] for index in batch]) for batch in batches]
    assert_array_equal(np.concatenate(outputs), compute_outputs(model, inputs)[order])
