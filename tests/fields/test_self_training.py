"""`FieldReader.self_train`, and `--self-train`."""

import copy
import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ivnet
from cli_runner import invoke_cli, run_cli
from ivnet import FieldReader
from ivnet.fields._model import PREDICTED
from ivnet.fields._self_training import _combine_votes
from synthetic_fields import generate_numbers, generate_words, render_handwritten, render_printed

PATTERN = r"\d+"


@pytest.fixture(scope="module")
def batch():
    """Noisy, condensed handwriting, of which the pretrained reader misreads some."""
    texts, rng = generate_numbers(120, 7), np.random.default_rng(0)
    images = [image[:, ::2] for image in render_handwritten(texts, 7)]
    return [np.uint8(rng.normal(image, 14).clip(0, 255)) for image in images], texts


@pytest.fixture(scope="module")
def adapted_reader(pretrained_reader, batch):
    return copy.copy(pretrained_reader).self_train(batch[0], PATTERN)


def test_self_train_reduces_errors(pretrained_reader, adapted_reader, batch):
    assert adapted_reader.score(*batch, PATTERN) > pretrained_reader.score(*batch, PATTERN)
    assert adapted_reader.n_samples_seen_ == pretrained_reader.n_samples_seen_ + len(batch[0])
    assert not len(adapted_reader.unaligned_)


def test_learned_prediction_keeps_its_held_out_confidence(adapted_reader, batch):
    model, count = adapted_reader.model_, len(batch[0])
    is_learned = model.sample_index.labels[-count:] == PREDICTED
    confidences = np.array([result.confidence for result in adapted_reader.read(batch[0], PATTERN)])
    excess = (confidences - model.max_confidences[-count:])[is_learned]
    assert excess.max() == 0
    is_wrong = adapted_reader.predict(batch[0], PATTERN) != np.array(batch[1], object)
    assert is_wrong[confidences > 0.9].mean() <= 0.04


def test_small_batch_keeps_its_correct_results(pretrained_reader, batch):
    images, texts = (items[:20] for items in batch)
    adapted = copy.copy(pretrained_reader).self_train(images, PATTERN)
    was_correct = pretrained_reader.predict(images, PATTERN) == np.array(texts, object)
    assert (adapted.predict(images, PATTERN) == np.array(texts, object))[was_correct].all()


def test_vote_keeps_the_initial_probability_of_a_longer_text():
    text, confidence = _combine_votes({"8390": 0.6, "839.0": 0.3}, {"8390": 1.0}, weight=0.95)
    assert (text, confidence) == ("8390", pytest.approx(0.7))


def test_self_trained_reader_is_saved_and_forgotten_exactly(
    pretrained_reader, adapted_reader, batch, tmp_path
):
    images = batch[0][:20]
    ivnet.save(adapted_reader, tmp_path / "reader")
    restored = ivnet.load(tmp_path / "reader")
    assert [restored.read([image])[0] for image in images] == adapted_reader.read(images)
    restored.forget(range(pretrained_reader.n_samples_seen_, restored.n_samples_seen_))
    assert restored.read(images) == pretrained_reader.read(images)


def test_transcriptions_outrank_predictions(pretrained_reader, adapted_reader, batch):
    images, texts = batch
    correction = ["9" + texts[0][1:] if texts[0][0] != "9" else "4" + texts[0][1:]]
    corrected_later = copy.copy(adapted_reader).partial_fit(images[:1], correction)
    corrected_first = copy.copy(pretrained_reader).partial_fit(images[:1], correction)
    corrected_first.self_train(images[:30], PATTERN)
    assert corrected_later.predict(images[:1]) == corrected_first.predict(images[:1]) == correction


def test_self_train_is_invariant_to_thread_count(reader, batch):
    images, texts = (items[:20] for items in batch)
    first, second = (
        copy.copy(reader).set_params(n_jobs=n_jobs).self_train(images, choices=iter(texts))
        for n_jobs in (1, 2)
    )
    assert first.read(images) == second.read(images) != reader.read(images)


def test_self_train_updates_an_extension(pretrained_reader, batch):
    words, new_words = generate_words(40, 5), generate_words(12, 6)
    reader = copy.copy(pretrained_reader).partial_fit(map(render_printed, words), words)
    images = [*map(render_printed, new_words), *batch[0][:12]]
    texts = [*new_words, *batch[1][:12]]
    initial_score = reader.score(images, texts)
    assert reader.self_train(images).score(images, texts) >= initial_score
    for model in reader.model_, reader.model_.extension:
        assert (model.sample_index.labels[model.lines.sample_ids] == PREDICTED).any()


def test_self_train_learns_a_bounded_number_of_distinct_fields(reader, batch, monkeypatch):
    monkeypatch.setattr("ivnet.fields._self_training.MAX_SELF_TRAINING_FIELDS", 10)
    labels = copy.copy(reader).self_train(batch[0][:15] * 2).model_.sample_index.labels[-30:]
    assert 0 < np.count_nonzero(labels[:15] == PREDICTED) <= 10
    assert PREDICTED not in labels[15:]


@pytest.mark.parametrize("image", [np.full((30, 90), 250), render_printed("42")])
def test_single_or_empty_field_changes_nothing(reader, test_set, image):
    assert copy.copy(reader).self_train([image]).read(test_set[0]) == reader.read(test_set[0])


def test_transcribed_fields_get_sample_ids_and_change_nothing(reader, train_set, test_set):
    updated = copy.copy(reader).self_train(train_set[0][:12])
    assert updated.n_samples_seen_ == reader.n_samples_seen_ + 12
    assert updated.read(test_set[0]) == reader.read(test_set[0])


def test_adapted_reader_reports_an_invalid_image_and_reads_the_rest(adapted_reader, batch):
    errors, image = [], batch[0][0]
    results = adapted_reader.read([np.full((9, 9), np.nan), b"?", image], on_error=errors.append)
    assert (len(errors), results[2]) == (2, adapted_reader.read([image])[0])


@pytest.mark.parametrize(
    ("images", "pattern", "message"),
    [
        ([render_printed("1"), np.full((9, 9), np.nan)], None, "index 1.*NaN"),
        ([render_printed("1")], "(", "not a valid regular expression"),
        ([], None, "0 samples"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unchanged(reader, images, pattern, message):
    updated = copy.copy(reader)
    with pytest.raises(ValueError, match=message):
        updated.self_train(images, pattern)
    assert updated.model_ is reader.model_


def test_command_equals_library_and_reports_an_invalid_input_once(batch, tmp_path):
    images = batch[0][:30]
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    (tmp_path / "3a.png").write_bytes(b"not an image")
    result = invoke_cli("read", tmp_path, "--self-train", "--pattern", PATTERN)
    assert (result.status, result.err.count("3a.png")) == (1, 1)
    expected = FieldReader.digits().self_train(images, PATTERN).read(images, PATTERN)
    assert [row["text"] for row in result.rows()] == [field.text for field in expected]
    confidences = [float(row["confidence"]) for row in result.rows()]
    assert confidences == pytest.approx([field.confidence for field in expected], abs=1e-3)


def test_command_self_trains_on_table_cells(tmp_path):
    synthetic_pages = pytest.importorskip("synthetic_pages")
    texts, path = synthetic_pages.generate_numbers(8, 4), tmp_path / "page.png"
    synthetic_pages.draw_table(texts).image().save(path)
    arguments = "read", path, "--table", "--column-pattern", "2", r"\d*"
    assert list(csv.reader(run_cli(*arguments, "--self-train").out.splitlines())) == [
        [*row] for row in texts
    ]
    assert run_cli(*arguments, "--cells", "--self-train").out != run_cli(*arguments, "--cells").out


def test_command_rejects_a_classifier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("cv2")
    ivnet.save(ivnet.InterpolatingVectorClassifier().fit(np.eye(4), [0, 0, 1, 1]), "model")
    Path("page.png").touch()
    result = invoke_cli("read", "page.png", "--table", "--model", "model", "--self-train")
    assert "self-training needs a field reader" in result.err
