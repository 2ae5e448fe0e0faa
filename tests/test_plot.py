"""Each plot shows the values that the model reports, and renders without warnings."""

import math
import sys
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager, get_data_path, pyplot
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import ivnet
from ivnet import plot
from ivnet.neocognitron import COMPACT, SCells
from ivnet.plot._canvas import BLACK, BLUE, GREEN, ORANGE

X, TARGETS = load_digits().images[:300], load_digits().target[:300]
# These labels are invalid mathtext, and contain a control character.
Y = np.array([f"$\\x{number}$\x1b" for number in range(10)])[TARGETS]


@pytest.fixture(autouse=True)
def _use_headless_backend():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    return ivnet.NeocognitronClassifier(max_planes=8, augment=0, keep_images=True).fit(
        X[:99], Y[:99]
    )


def render_texts(figure):
    figure.savefig(BytesIO(), dpi=20)
    return [text.get_text() for text in figure.axes[0].texts]


def get_images(figure):
    return [np.asarray(image.get_array()) for image in figure.axes[0].images]


def decode_colors(rgb, color=BLACK):
    """Return the values that `rgb` shows, with orange as -1, white as 0 and `color` as 1."""
    blue_minus_red = [-1, 0, 1]
    differences = rgb @ blue_minus_red
    positive_unit, negative_unit = np.abs(np.dot([to_rgb(color), to_rgb(ORANGE)], blue_minus_red))
    return differences / np.where(differences < 0, negative_unit, positive_unit)


def split_mosaic(mosaic, plane_size):
    """Return the tiles of `mosaic` in row-major order, without borders or upsampling."""
    zoom = math.ceil(30 / plane_size)
    pitch = plane_size * zoom + 4
    grid = mosaic.reshape(len(mosaic) // pitch, pitch, -1, pitch, 3).swapaxes(1, 2)
    return grid.reshape(-1, pitch, pitch, 3)[:, 2:-2:zoom, 2:-2:zoom]


def rescale_to_unit_range(image):
    return (image - image.min()) / np.ptp(image)


def test_layers_shows_every_layer_and_reference(model):
    figure = plot.layers(model, X[4])
    assert {*model.layer_responses(X[:1]), "$\\x4$\\…"} <= set(render_texts(figure))
    marker_count = sum(len(markers.get_offsets()) for markers in figure.axes[1].collections)
    assert marker_count == model.n_planes_[-1]


def test_layers_shows_each_cell_plane_of_transformer():
    transformer = ivnet.NeocognitronFeatures(max_planes=5).fit(X[:20])
    responses = {name: layer[0] for name, layer in transformer.layer_responses(X[3:4]).items()}
    figure = plot.layers(transformer, X[3])
    assert [text for text in render_texts(figure) if text in responses] == list(responses)
    input_tile, *mosaics = get_images(figure)
    input_layer = responses.pop("U0")[0]
    assert_allclose(decode_colors(input_tile), rescale_to_unit_range(input_layer), atol=1e-5)
    for (name, planes), mosaic in zip(responses.items(), mosaics, strict=True):
        tiles = split_mosaic(mosaic, planes.shape[1])[: len(planes)]
        expected = np.clip(planes / np.quantile(np.abs(planes[planes != 0]), 0.98), -1, 1)
        assert_allclose(decode_colors(tiles, GREEN if "C" in name else BLUE), expected, atol=1e-5)


def test_layers_accepts_blank_flattened_image():
    figure = plot.layers(ivnet.NeocognitronFeatures(max_planes=5).fit(X[:20]), np.zeros(64))
    assert len(get_images(figure)) == 6
    assert "5 planes" in render_texts(figure)
    assert_allclose(get_images(figure)[0], 1)
    assert all(np.isfinite(mosaic).all() for mosaic in get_images(figure))


def test_explanation_is_same_for_stored_and_explicit_training_images(model):
    inputs = [X[200], np.pad(X[201], ((0, 9), (2, 0)))]
    stored = plot.explanation(model, inputs)
    explicit = plot.explanation(model, inputs, X[:99])
    assert f"{model.explain(inputs).answer.weights[1, 0]:.2f}" in render_texts(stored)
    assert any(text.startswith(f"$\\x{TARGETS[200]}$\\x1b") for text in render_texts(stored))
    for actual, expected in zip(get_images(stored), get_images(explicit), strict=True):
        assert_allclose(actual, expected, atol=0.02)


def test_single_class_model_has_no_runner_up():
    model = ivnet.NeocognitronClassifier(augment=0).fit(X[:1], ["a"])
    assert "runner-up" not in render_texts(plot.explanation(model, X[:2], X[:1]))
    assert "a" in render_texts(plot.layers(model, X[0]))


def test_eliminated_segments_shows_endpoints_and_misclassified_sample():
    architecture = replace(COMPACT, top=SCells(side=3, radius=1.5))
    model = ivnet.NeocognitronClassifier.paper(architecture=architecture, max_planes=8)
    model.fit(X, TARGETS % 2)
    figure = plot.eliminated_segments(model, X, most=14)
    assert len(get_images(figure)) == 3 * min(14, len(model.eliminated_))
    segments = sorted(model.eliminated_.tolist(), key=lambda segment: segment[3])[:14]
    headings = [text for text in render_texts(figure) if text.isdigit()]
    assert headings == [str(model.reference_labels_[segment[0]]) for segment in segments]
    assert render_texts(figure)[0] in "01"
    sample_ids = []
    for first, second, _, error_sample_id in segments:
        sample_ids += [*model.reference_samples_[[first, second]], error_sample_id]
    input_layers = model.layer_responses(X[sample_ids])["U0"][:, 0]
    for tile, input_layer in zip(get_images(figure), input_layers, strict=True):
        assert_allclose(decode_colors(tile), rescale_to_unit_range(input_layer), atol=0.01)


def test_line_walk_similarity_peaks_at_matching_endpoint(model):
    figure = plot.line_walk(model, X[0], X[10], X[[10, 0]])
    assert "extrapolating" in render_texts(figure)
    peaks = [line.get_xydata()[0] for line in figure.axes[1].lines[1::2]]
    assert_allclose(peaks, [[0, 1], [1, 1]], atol=1e-4)
    assert len(plot.line_walk(model, X[0], np.zeros((9, 5))).axes) == 1


@pytest.mark.parametrize("n_channels", [1, 3, 4])
def test_gabor_shows_each_filter_and_response(n_channels):
    pipeline = make_pipeline(ivnet.GaborFeatures(n_orientations=10), ivnet.TAMClassifier())
    pipeline.fit(X[:20], Y[:20])
    filters = pipeline[0].filters_ / np.abs(pipeline[0].filters_).max()
    filter_tiles = np.array(get_images(plot.gabor(pipeline)))
    assert len(filter_tiles) == 10
    assert_allclose(decode_colors(filter_tiles, BLUE), filters, atol=1e-5)

    image = np.repeat(X[0][..., None], n_channels, axis=2)
    figure = plot.gabor(pipeline, image)
    tiles = get_images(figure)
    assert len(tiles) == 21
    assert tiles[0].shape == (8, 8, 3)
    assert_allclose(tiles[1::2], filter_tiles)
    contours = pipeline[0].contours(image[None])[0]
    actual = decode_colors(np.array(tiles[2::2]), GREEN)
    assert_allclose(actual, contours / contours.max(), atol=1e-5)
    angles = [text for text in render_texts(figure) if text.endswith("°")]
    assert angles == [f"{angle}°" for angle in range(0, 360, 36)]


def test_errors_are_sorted_by_decreasing_confidence():
    rows = X.reshape(-1, 64)
    model = ivnet.InterpolatingVectorClassifier().fit(rows[:30], TARGETS[:30])
    is_error = model.predict(rows) != TARGETS
    most_confident_index = np.argmax(model.predict_proba(rows).max(axis=1) * is_error)
    title, _, label, *_ = render_texts(plot.mistakes(model, rows, TARGETS, most=3))
    assert title == f"{is_error.sum()} of 300 misclassified: the 3 most confident"
    assert label == f"label {TARGETS[most_confident_index]}"
    assert render_texts(plot.mistakes(model, rows[:30], TARGETS[:30])) == ["0 of 30 misclassified"]


def test_errors_are_captioned_with_file_names(model, tmp_path):
    paths = [tmp_path / f"scan {index}.png" for index in range(3)]
    for path, image in zip(paths, X, strict=False):
        Image.fromarray(np.uint8(15 * image)).save(path)
    with Image.open(paths[1]) as opened:
        for images in paths, np.array(list(map(str, paths))), [X[0], opened, X[2]]:
            assert render_texts(plot.mistakes(model, images, Y[[0, 5, 2]]))[-1] == "scan 1.png"
    assert render_texts(plot.mistakes(model, X[:2], Y[[0, 5]], names=["a", "b"]))[-1] == "b"
    with pytest.raises(ValueError, match="names has 1 entries for 2 images"):
        plot.mistakes(model, X[:2], Y[:2], names=["a"])


def test_explanation_has_no_heading_over_empty_column():
    model = ivnet.NeocognitronClassifier.paper(architecture=COMPACT, max_planes=8)
    figure = plot.explanation(model.fit(X[:40], TARGETS[:40]), X[40:44], X[:40])
    spans = [image.get_extent()[:2] for image in figure.axes[0].images]
    for text in figure.axes[0].texts:
        assert any(left - 1e-6 <= text.get_position()[0] <= right for left, right in spans)


def write_font(path, character):
    """Write a font that contains only `character`, in regular weight."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in (400, 700), (800, 0):
        pen.lineTo(corner)
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord(character): "triangle"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "One Kanji", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)


def test_labels_use_installed_font_or_code_points(tmp_path, monkeypatch, caplog):
    plot._canvas._register_new_fonts()
    manager = font_manager.fontManager
    bundled_fonts = [font for font in manager.ttflist if font.fname.startswith(get_data_path())]
    monkeypatch.setattr(manager, "ttflist", bundled_fonts)
    write_font(tmp_path / "kanji.ttf", "回")
    manager.addfont(tmp_path / "kanji.ttf")
    model = ivnet.NeocognitronClassifier(max_planes=8, augment=0).fit(X[:2], ["回", "ありがとう"])
    figure = plot.mistakes(model, X[:2], ["ねこ", "回"])
    assert {"label U+306D 3053", "label 回"} <= {
        text.replace("\n", " ") for text in render_texts(figure)
    }
    (kanji,) = (text for text in figure.axes[0].texts if text.get_text() == "label 回")
    assert kanji.get_fontfamily()[-1].endswith("kanji.ttf")
    assert all(text.get_window_extent().width < 1.1 * figure.dpi for text in kanji.axes.texts[1:])
    for figure in plot.layers(model, X[0]), plot.explanation(model, X[:1], X[:2]):
        assert any(text.startswith("U+3042 308A") for text in render_texts(figure))
    assert not caplog.records


def test_invalid_arguments_raise_before_creating_figure(model):
    with pytest.raises(ValueError, match="fitted on 99 images"):
        plot.explanation(model, X[:1], X)
    with pytest.raises(ValueError, match="keep_images=True"):
        plot.explanation(ivnet.NeocognitronClassifier(augment=0).fit(X[:9], Y[:9]), X[:1])
    with pytest.raises(ValueError, match="from 1 to 32"):
        plot.explanation(model, X)
    with pytest.raises(ValueError, match="no segments"):
        plot.eliminated_segments(model)
    with pytest.raises(ValueError, match="one label each"):
        plot.mistakes(model, X[:5], Y[:1])
    with pytest.raises(TypeError, match="must be a GaborFeatures"):
        plot.gabor(model)
    with pytest.raises(NotFittedError):
        plot.gabor(ivnet.GaborFeatures())
    assert not pyplot.get_fignums()


def test_missing_matplotlib_error_has_install_command(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        plot.layers(model, X[0])
