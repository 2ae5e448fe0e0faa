"""The public API of `FieldReader`."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import ivnet
from ivnet import FieldReader, plot
from ivnet.fields import AlignmentWarning
from ivnet.fields._language_model import compute_text_odds
from ivnet.fields._sequences import LabelSequences
from ivnet.pretrained import READER_PATHS
from synthetic_fields import generate_numbers, generate_words, render_handwritten, render_printed

FAST_PARAMS = {"augment": 150}
BLANK_IMAGE = np.uint8(np.random.default_rng(0).normal(220, 4, (50, 160)))


def test_fit_learns_touching_digits(reader, test_set):
    assert reader.score(*test_set) >= 0.9
    assert "".join(reader.characters_) == "0123456789"
    assert not len(reader.unaligned_)


def test_fit_trains_smaller_encoder_on_request(train_set, test_set):
    reader = FieldReader(**FAST_PARAMS, max_planes=48, n_components=40).fit(*train_set)
    encoder = reader.model_.window_encoder
    assert (encoder.encoder.n_planes[-1], encoder.embedding_size) == (48, 60)
    assert reader.score(*test_set) >= 0.9


def test_fit_learns_band_and_polarity(reader, train_set, test_set):
    def render_sign(image):
        return 255 - np.pad(image, ((0, 100), (0, 0)), "median")

    reader = clone(reader).fit(map(render_sign, train_set[0]), train_set[1])
    search = reader.model_.line_search
    assert search.has_light_text
    assert not search.is_band_first  # Connected components find these lines, in any position.
    assert search.band[0] == pytest.approx(25 / 150, abs=0.03)
    assert reader.score(map(render_sign, test_set[0]), test_set[1]) >= 0.9


def test_fit_reads_band_first_if_components_miss_the_text(reader, train_set, test_set):
    def add_pictures(image):
        picture = np.where(np.indices((70, 40)).sum(axis=0) % 14 < 7, 30, 230)
        return np.uint8(np.hstack([picture, np.pad(image, ((10, 10), (0, 0)), "median"), picture]))

    reader = clone(reader).fit(map(add_pictures, train_set[0]), train_set[1])
    assert reader.model_.line_search.is_band_first
    assert reader.score(map(add_pictures, test_set[0]), test_set[1]) >= 0.85


def test_fit_learns_spaces_between_single_characters():
    texts = [" ".join(text) for text in generate_numbers(40, 0)]
    images = [render_printed(text, gap=4) for text in texts]
    assert (
        FieldReader(**FAST_PARAMS).fit(images[:30], texts[:30]).score(images[30:], texts[30:]) == 1
    )


def test_fit_learns_spaces_punctuation_and_other_scripts():
    texts = generate_words(80, 0)
    test_texts = generate_words(30, 1)
    translation = str.maketrans({"A": "ж", "B": "कि", "E": "語"})
    images = [255 - render_printed(text, 20 + index % 12) for index, text in enumerate(texts)]
    reader = FieldReader(**FAST_PARAMS).fit(images, [text.translate(translation) for text in texts])
    assert {"कि", " ", "-"} <= set(reader.characters_)
    expected = [text.translate(translation) for text in test_texts]
    assert reader.score([render_printed(text) for text in test_texts], expected) >= 0.9


def test_fit_ignores_printed_prompt_and_second_line(train_set, test_set):
    def render_form(image):
        form = np.full((100, 320), 230, np.uint8)
        prompt = np.minimum(render_printed("No AB", 16)[:, :55], 230)
        form[4:36, :55] = form[48:80, :55] = prompt
        form[40:90, 60 : 60 + image.shape[1]] = image
        return form

    train_images, train_texts = train_set
    test_images, test_texts = test_set
    reader = FieldReader(**FAST_PARAMS).fit(map(render_form, train_images), train_texts)
    assert reader.score(map(render_form, test_images), test_texts) >= 0.85


def draw_lines(image, *regions):
    image = image.copy()
    for region in regions:
        image[region] = 40
    return image


SPACED_DIGITS = render_printed("30581", gap=18)
CLUTTERED_IMAGES = {
    "light on dark": 255 - SPACED_DIGITS,
    "ruling line": draw_lines(SPACED_DIGITS, np.s_[33]),
    "comb boxes": draw_lines(SPACED_DIGITS, np.s_[5], np.s_[48], np.s_[5:48, 5::34]),
    "black page edge": np.pad(SPACED_DIGITS, ((0, 0), (70, 0))),
    "small in a large photo": np.pad(SPACED_DIGITS, ((900, 700), (500, 900)), constant_values=240),
    "tight crop": SPACED_DIGITS[16:39, 14:-30],
    "shadow": np.uint8(SPACED_DIGITS * np.linspace(0.4, 1, SPACED_DIGITS.shape[1])),
    "skewed": np.asarray(
        Image.fromarray(SPACED_DIGITS).rotate(6, Image.Resampling.BILINEAR, True, fillcolor=240)
    ),
    "color": np.dstack([SPACED_DIGITS, SPACED_DIGITS, np.full_like(SPACED_DIGITS, 240)]),
}


@pytest.mark.parametrize("kind", CLUTTERED_IMAGES)
def test_pretrained_reader_handles_clutter(pretrained_reader, kind):
    assert pretrained_reader.predict([CLUTTERED_IMAGES[kind]]) == ["30581"]


def test_pretrained_reader_recognizes_print_punctuation_and_handwriting(
    pretrained_reader, test_set
):
    texts = ["1,250.75", "31/12/1999", "2024-06-08", "-17", "7"]
    images = [render_printed(text) for text in texts]
    assert pretrained_reader.predict(images).tolist() == texts
    assert pretrained_reader.score(*test_set) >= 0.75
    assert READER_PATHS["digits"].stat().st_size <= 8_000_000


@pytest.mark.parametrize("text", ["4444", "7777", "1444.44", "2" * 26, "7", ".75"])
@pytest.mark.parametrize("margin", [0, 12, 100])
def test_horizontal_strokes_are_not_removed_as_ruling_lines(pretrained_reader, text, margin):
    image = Image.fromarray(240 - render_printed(text, 32, gap=0))
    foreground = np.pad(image.crop(image.getbbox()), margin)
    assert pretrained_reader.predict([240 - foreground]) == [text]


def test_partial_fit_rejects_misaligned_transcriptions(pretrained_reader, test_set):
    reader = copy.copy(pretrained_reader)
    images, texts = test_set
    with pytest.warns(AlignmentWarning, match="could not be aligned"):
        reader.partial_fit([*images[1:], BLANK_IMAGE], [*texts[:-1], "Z"])
    assert len(reader.unaligned_) >= 0.8 * len(texts)
    assert "Z" not in reader.characters_


def test_empty_field_has_empty_text(pretrained_reader):
    boxed = draw_lines(BLANK_IMAGE, np.s_[3], np.s_[46], np.s_[3:46, 4::38])
    underlined = draw_lines(BLANK_IMAGE, np.s_[40])
    for result in pretrained_reader.read([BLANK_IMAGE, np.zeros((30, 90)), boxed, underlined]):
        assert (result.text, result.characters) == ("", ())
        assert result.confidence > 0.9


def test_unknown_characters_have_low_confidence(pretrained_reader):
    results = pretrained_reader.read([render_printed(word) for word in generate_words(30, 2)])
    is_accepted = [result.text != "" and result.confidence > 0.9 for result in results]
    assert np.mean(is_accepted) <= 0.1


@pytest.mark.parametrize("text", ["-", "+49 170 555", "12:30", "75%", "(040) 123", "1 1/2"])
def test_pretrained_reader_recognizes_spaces_and_symbols(pretrained_reader, text):
    assert pretrained_reader.predict([render_printed(text.replace(" ", "  "), 32)]) == [text]


def draw_strikethrough(image):
    return draw_lines(image, np.s_[25:28, 10:-10])


@pytest.mark.parametrize(
    "render_field",
    [
        lambda text: np.vstack([render_printed(text), render_printed(text[::-1])]),
        lambda text: draw_strikethrough(render_printed(text)),
        lambda text: render_printed(f"{text[:2]}K{text[2:]}"),
    ],
    ids=["second line", "strike-through", "unknown character"],
)
def test_unread_foreground_lowers_confidence(pretrained_reader, render_field):
    texts = ["4072", "3851", "9264", "7530"]
    assert min(r.confidence for r in pretrained_reader.read(map(render_printed, texts))) > 0.9
    assert max(r.confidence for r in pretrained_reader.read(map(render_field, texts))) < 0.9


def test_symbol_absent_from_training_lowers_confidence(reader):
    (plain, negative) = reader.read([render_printed("472"), render_printed("-472")])
    assert negative.confidence < 0.9 < plain.confidence


def test_read_returns_character_boxes_and_sorted_confidences(pretrained_reader):
    image = np.pad(SPACED_DIGITS, ((600, 600), (300, 800)), constant_values=240)
    (result,) = pretrained_reader.read([image])
    assert "".join(character.text for character in result.characters) == result.text == "30581"
    left, top, right, bottom = np.array([character.box for character in result.characters]).T
    np.testing.assert_allclose((left + right) / 2, 322 + 34 * np.arange(5), atol=5)
    np.testing.assert_allclose((top + bottom) / 2, 627, atol=3)
    confidences = [result.confidence, *(other.confidence for other in result.alternatives)]
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) <= 1 + 1e-9


def test_fit_skips_and_reports_wrong_transcriptions(train_set, test_set):
    images, texts = [*train_set[0], BLANK_IMAGE, BLANK_IMAGE], [*train_set[1], "12", ""]
    texts[3], texts[20] = "989898", "1" * 200
    with pytest.warns(AlignmentWarning, match="3 of the fields"):
        reader = FieldReader(**FAST_PARAMS).fit(images, texts)
    assert reader.unaligned_.tolist() == [3, 20, 60]
    assert reader.score(*test_set) >= 0.9


def test_partial_fit_applies_corrections_to_pretrained_reader(pretrained_reader, test_set):
    reader = copy.copy(pretrained_reader)
    images = render_handwritten(["4172"], seed=9)
    for text in "4112", "9172", "4172":
        assert reader.partial_fit(images, [text]).predict(images) == [text]
    assert reader.score(*test_set) >= pretrained_reader.score(*test_set) - 0.05


def test_partial_fit_adds_characters_to_pretrained_reader(pretrained_reader):
    texts = generate_words(40, 3, "AKX1234")
    test_texts = generate_words(20, 4, "AKX56789")
    reader = copy.copy(pretrained_reader).partial_fit(map(render_printed, texts), texts)
    assert reader.score(map(render_printed, test_texts), test_texts) >= 0.8


def test_fit_in_several_batches_limits_references(train_set, test_set, monkeypatch):
    monkeypatch.setattr("ivnet.fields._examination._BATCH_SIZE", 16)
    reader = FieldReader(**FAST_PARAMS, max_references=300).fit(*train_set)
    assert reader.score(*test_set) >= 0.85
    assert len(reader.model_.search.references) == 300


@pytest.mark.parametrize("count", [1, 2, 5])
def test_partial_fit_starts_from_few_fields(train_set, count):
    subset = train_set[0][:count], train_set[1][:count]
    assert FieldReader(**FAST_PARAMS).partial_fit(*subset).score(*subset) == 1


def test_results_are_invariant_to_thread_count_and_batch_size(reader, train_set, test_set):
    single_threaded = clone(reader).set_params(n_jobs=1).fit(*train_set)
    assert [single_threaded.read([image])[0] for image in test_set[0]] == reader.read(test_set[0])


def test_save_and_pickle_preserve_results(reader, pretrained_reader, test_set, tmp_path):
    for original in reader, pretrained_reader:
        ivnet.save(original, tmp_path / "reader")
        for restored in ivnet.load(tmp_path / "reader"), pickle.loads(pickle.dumps(original)):
            assert restored.read(test_set[0][:5]) == original.read(test_set[0][:5])
    resaved_size = (tmp_path / "reader").stat().st_size
    assert resaved_size == pytest.approx(READER_PATHS["digits"].stat().st_size, rel=1e-3)


def test_explain_returns_fields_that_contain_the_character(reader, train_set, test_set):
    _, train_texts = train_set
    images, _ = test_set
    for text, explanation in zip(reader.predict(images), reader.explain(images), strict=True):
        assert "".join(explanation.answer.labels) == text
        for index, character in enumerate(text):
            sample_ids, _ = explanation.answer.examples(index)
            assert all(character in train_texts[sample_id] for sample_id in sample_ids)


def test_plot_shows_each_field_with_its_text_and_examples(
    reader, pretrained_reader, train_set, test_set
):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    image, text = test_set[0][0], test_set[1][0]
    # The pretrained reader stores thumbnails, so it needs no training images.
    for model, training_images in (reader, train_set[0]), (pretrained_reader, None):
        figure = plot.fields(model, [image, BLANK_IMAGE], training_images, examples=2)
        pyplot.close(figure)
        (axes,) = figure.axes
        assert len(axes.images) == 2 + 2 * len(text)
        first_field, *patches, second_field = (artist.get_array() for artist in axes.images)
        assert first_field.shape[:2] == image.shape
        assert second_field.shape[:2] == BLANK_IMAGE.shape
        assert all(np.ptp(patch) > 0 for patch in patches)

        first_heading, *annotations, second_heading = (artist.get_text() for artist in axes.texts)
        assert first_heading.startswith(f"{text} (")
        assert second_heading.startswith("empty (")
        assert annotations[::2] == list(text)
        assert all(confidence.endswith("%") for confidence in annotations[1::2])


@pytest.mark.parametrize(
    ("images", "texts", "message"),
    [
        ([SPACED_DIGITS] * 2, ["1"], "2 images but 1 texts"),
        ([SPACED_DIGITS], [30581], "not a string"),
        ([SPACED_DIGITS], [np.nan], "not a string"),
        ([SPACED_DIGITS], "3", "list of strings"),
        ([SPACED_DIGITS], ["1" * 401], "over 400"),
        (SPACED_DIGITS, ["1"], "one image"),
        ([], [], "0 samples"),
        ([np.zeros((20, 16_385))], ["1"], "over 16,384"),
        ([np.full((9, 9), np.nan)], ["1"], "NaN"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unchanged(reader, images, texts, message):
    reader = copy.copy(reader)
    original_model = reader.model_
    for fit in reader.fit, reader.partial_fit:
        with pytest.raises(ValueError, match=message):
            fit(images, texts)
    assert reader.model_ is original_model


def test_fit_requires_text_lines_and_read_requires_fit():
    with pytest.raises(ValueError, match="No field has both"):
        FieldReader().fit([BLANK_IMAGE, SPACED_DIGITS], ["1", ""])
    with pytest.raises(NotFittedError):
        FieldReader().read([SPACED_DIGITS])


def test_verbose_prints_progress(reader, test_set, capsys):
    images, texts = test_set
    copy.copy(reader).set_params(verbose=True).partial_fit(images[:2], texts[:2]).read(images)
    assert {"learning:", "reading:"} <= set(capsys.readouterr().err.split())


def test_dask_reads_a_chunked_stack(pretrained_reader):
    da = pytest.importorskip("dask.array")
    texts = ["105", "207", "309", "481"]
    stack = da.from_array(np.stack([render_printed(text)[:, :70] for text in texts]), (2, -1, -1))
    predictions = stack.map_blocks(
        pretrained_reader.predict, drop_axis=(1, 2), meta=np.empty(0, object)
    )
    assert predictions.compute().tolist() == texts


def test_forget_removes_characters_of_removed_fields(reader, train_set):
    texts = ["X7", "4X1", "XX2"]
    images = [render_printed(text) for text in texts]
    updated = copy.copy(reader).partial_fit(images, texts)
    assert updated.predict(images).tolist() == texts
    with pytest.raises(ValueError, match="no sample 63"):
        updated.forget([60, 63])
    updated.forget([60, 61, 62])
    assert "X" not in "".join([*updated.predict(images), *updated.characters_])
    assert updated.score(*train_set) == reader.score(*train_set)


def test_forget_restores_earlier_results_exactly(pretrained_reader, train_set, test_set, tmp_path):
    reader = copy.copy(pretrained_reader)
    images, texts = train_set
    first_id, initial = reader.n_samples_seen_, reader.read(test_set[0])
    intermediate = reader.partial_fit(images[:20], texts[:20]).read(test_set[0])
    # The last image replaces the transcription of an earlier one.
    reader.partial_fit([*images[20:30], images[0]], [*texts[20:30], "X" + texts[0][1:]])
    assert initial != intermediate != reader.read(test_set[0])
    ivnet.save(reader, tmp_path / "reader")
    reader = ivnet.load(tmp_path / "reader")
    assert reader.forget(range(first_id + 20, first_id + 31)).read(test_set[0]) == intermediate
    assert reader.forget(range(first_id, first_id + 20)).read(test_set[0]) == initial


def test_corrections_survive_later_training(pretrained_reader, train_set):
    images = render_handwritten(["4172", "905", "3368"], seed=9)
    corrections = ["4112", "906", "336"]
    reader = copy.copy(pretrained_reader).partial_fit(images, corrections)
    assert reader.partial_fit(*train_set).predict(images).tolist() == corrections


def test_added_words_are_learned_without_harming_digits(pretrained_reader, test_set):
    words = generate_words(60, 5)
    reader = copy.copy(pretrained_reader).partial_fit(map(render_printed, words), words)
    assert reader.score(*test_set) >= pretrained_reader.score(*test_set)
    test_words = generate_words(20, 6)
    images = [*map(render_printed, test_words)]
    assert reader.score(images, test_words) >= 0.9
    assert reader.predict(images[:1], choices=[test_words[0], "12"]) == test_words[:1]
    first_id = pretrained_reader.n_samples_seen_
    sample_ids, _ = reader.explain(images[:1])[0].answer.examples(0)
    assert all(test_words[0][0] in words[index - first_id] for index in sample_ids)

    corrected_images = [render_printed("KERT"), test_set[0][0]]
    corrections, initial = ["KSRT", "7" + test_set[1][0][1:]], reader.read(corrected_images)
    reader.partial_fit(corrected_images, corrections)
    assert reader.predict(corrected_images).tolist() == corrections
    assert reader.forget([first_id + 60, first_id + 61]).read(corrected_images) == initial
    reader.forget(range(first_id, first_id + 60))
    assert reader.read(images) == pretrained_reader.read(images)


def test_repeated_training_texts_get_higher_odds():
    texts = LabelSequences.from_strings(["ANNA", "ANNA", "ANNA", "EVA", "EVA", "NAVE", ""])
    distinct, odds = compute_text_odds(texts)
    assert distinct.to_strings() == ["ANNA", "EVA", "NAVE"]
    assert (odds > 1).all()
    assert (compute_text_odds(distinct)[1] == 1).all()


def test_partial_fit_recalibrates_confidence(pretrained_reader, train_set):
    reader = copy.copy(pretrained_reader).partial_fit(*train_set)
    calibrator = reader.model_.calibrator
    assert len(calibrator.is_correct) == len(train_set[1])
    assert (calibrator.weights != pretrained_reader.model_.calibrator.weights).any()


@pytest.fixture(scope="module")
def alphanumeric_reader():
    return FieldReader.from_pretrained("alphanumeric")


@pytest.mark.parametrize("text", ["KX-42", "Anna Weber", "B 4071 TW", "PETER", "R"])
def test_alphanumeric_reader_recognizes_print(alphanumeric_reader, text):
    assert alphanumeric_reader.predict([render_printed(text.replace(" ", "  "), 32)]) == [text]


def test_alphanumeric_reader_skips_a_caption(alphanumeric_reader):
    caption, text = render_printed("The Garden State of Plenty", 12), render_printed("KXT472", 48)
    image = np.vstack([np.pad(caption, ((0, 0), (0, 300)), "edge")[:, : len(text.T)], text[10:-10]])
    assert alphanumeric_reader.predict([image, 255 - image]).tolist() == ["KXT472"] * 2


def test_pattern_settles_letter_against_digit(alphanumeric_reader):
    image = render_printed("O0", 32)
    for pattern, expected in (r"[A-Z]+", "OO"), (r"\d+", "00"):
        assert alphanumeric_reader.predict([image], pattern) == [expected]


def test_alphanumeric_reader_on_real_names(data_directory, alphanumeric_reader):
    dataset = ivnet.datasets.load(data_directory / "names")
    texts = alphanumeric_reader.predict(dataset.samples[:150])
    assert np.mean([*map(str.endswith, texts, dataset.labels[:150])]) > 0.55
    assert READER_PATHS["alphanumeric"].stat().st_size <= 12_000_000


def test_from_pretrained_rejects_unknown_name():
    with pytest.raises(ValueError, match="name must be one of 'digits', 'alphanumeric'"):
        FieldReader.from_pretrained("letters")


def test_accuracy_on_real_cheques(data_directory, pretrained_reader):
    dataset = ivnet.datasets.load(data_directory / "cheques")
    images, texts = dataset.samples, dataset.labels
    assert FieldReader().fit(images[:100], texts[:100]).score(images[600:], texts[600:]) > 0.8
    digits = [
        "".join(filter(str.isdigit, text)) for text in pretrained_reader.predict(images[600:])
    ]
    assert np.mean(digits == texts[600:]) > 0.76


def generate_degenerate_image(kind, index):
    """Return an image of the given `kind`. Its size varies with `index` for noise and print."""
    match kind:
        case "blank":
            return BLANK_IMAGE
        case "noise":
            return np.random.default_rng(0).integers(0, 255, (30, 70))[:, index:]
        case "printed 42":
            return render_printed("42", 20 + index)
        case "diagonal":
            return np.eye(7)


OVERLONG_TEXT = "7" * 60
DEGENERATE_FIELDS = st.tuples(
    st.sampled_from(["", "1", "42", OVERLONG_TEXT]),
    st.sampled_from(["blank", "noise", "printed 42", "diagonal"]),
)


@given(st.lists(DEGENERATE_FIELDS, min_size=1, max_size=14))
@example([("42", "printed 42"), ("1", "blank"), (OVERLONG_TEXT, "printed 42"), ("", "blank")])
@settings(max_examples=15)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_degenerate_training_fields_are_learned_or_reported_as_unaligned(reader, fields):
    texts = [text for text, _ in fields]
    images = [generate_degenerate_image(kind, index) for index, (_, kind) in enumerate(fields)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        updated = copy.copy(reader).partial_fit(images, texts)

    first_id = reader.n_samples_seen_
    is_unaligned = np.isin(first_id + np.arange(len(fields)), updated.unaligned_)
    assert any(warning.category is AlignmentWarning for warning in caught) == is_unaligned.any()
    predictions = updated.predict(images)
    for index, (text, kind) in enumerate(fields):
        if text == OVERLONG_TEXT or kind == "blank":
            assert is_unaligned[index] == (text != "")
        elif (text, kind) == ("42", "printed 42"):
            assert not is_unaligned[index]
            assert predictions[index] == "42"

    readers = [updated]
    if ("1", "printed 42") in fields or ("42", "printed 42") in fields:  # `fit` needs one to align.
        readers.append(FieldReader(augment=20, max_planes=8, keep_images=True).fit(images, texts))
    for trained_reader in readers:
        assert all(0 <= result.confidence <= 1 for result in trained_reader.read(images))
        assert len(trained_reader.explain(images, pattern=".+")) == len(images)
