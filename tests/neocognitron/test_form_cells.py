"""Classification of form cells: clutter, blanks, scribbles, duplicates and relabeling."""

from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import grey_dilation

from ivnet import GaborFeatures, NeocognitronClassifier
from ivnet.interpolating import _references
from synthetic_handwriting import (
    DETACHED,
    SIDE,
    TOUCHING,
    draw_shape,
    generate_digits,
    simulate_scan,
)

TRAIN_SET, TEST_SET = generate_digits(400, seed=1), generate_digits(100, seed=2)
BLANK = np.zeros((SIDE, SIDE))


def fit_classifier(inks, labels, **parameters):
    return NeocognitronClassifier(**{"augment": 200} | parameters).fit(simulate_scan(inks), labels)


def compute_error_rate(model, inks, labels):
    return np.mean(model.predict(simulate_scan(inks, 1)) != labels)


def compute_acceptance_rate(model, inks):
    return np.mean(model.predict_proba(simulate_scan(inks, 1)).max(axis=1) >= 0.9)


def select_digits(digits, dataset):
    indices = np.flatnonzero(np.isin(dataset[1], digits))
    return [dataset[0][index] for index in indices], dataset[1][indices]


@pytest.fixture(scope="module")
def model():
    return fit_classifier(*TRAIN_SET)


@pytest.mark.parametrize("kind", DETACHED | TOUCHING)
def test_predict_ignores_clutter(model, kind):
    cluttered = map((DETACHED | TOUCHING)[kind], TEST_SET[0])
    assert compute_error_rate(model, cluttered, TEST_SET[1]) <= (0.02 if kind in DETACHED else 0.05)


def test_small_bold_character_is_not_removed_as_clutter(model):
    bold = [np.pad(grey_dilation(ink, 9), 120) for ink in select_digits([2, 3, 5], TEST_SET)[0]]
    assert compute_error_rate(model, bold, select_digits([2, 3, 5], TEST_SET)[1]) <= 0.1


def test_clutter_filter_keeps_dot_of_i():
    stem = draw_shape(BLANK, "line", (50, 45, 50, 85), fill=255, width=3)
    dotted = draw_shape(stem, "ellipse", (45, 24, 55, 34), fill=255)
    model = fit_classifier([stem, dotted] * 3, list("li") * 3)
    assert model.predict(simulate_scan([stem, dotted], 1)).tolist() == ["l", "i"]


def test_fit_accepts_cluttered_images():
    clutter_functions = 30 * [*(DETACHED | TOUCHING).values()]
    model = fit_classifier(
        [
            add_clutter(ink)
            for add_clutter, ink in zip(clutter_functions, TRAIN_SET[0], strict=False)
        ],
        TRAIN_SET[1],
    )
    assert compute_error_rate(model, *TEST_SET) <= 0.02


def test_all_methods_use_same_clutter_variant(model):
    images = simulate_scan(map(DETACHED["wide page edge"], TEST_SET[0][:10]))
    top_class = model.explain(images).answer
    probabilities = model.predict_proba(images)
    assert_array_equal(top_class.labels, model.predict(images))
    assert_array_equal(top_class.probabilities, probabilities.max(axis=1))
    assert_array_equal(probabilities[3], model.predict_proba(images[3:4])[0])
    assert model.layer_responses(images)["U0"].mean() < 0.3


NON_CHARACTERS = {
    "blank": lambda x, y: BLANK,
    "dust": lambda x, y: draw_shape(BLANK, "rectangle", (x, y, x + 1, y + 4), fill=255),
    "full stop": lambda x, y: draw_shape(BLANK, "ellipse", (x, y, x + 6, y + 6), fill=255),
    "edge of a box": lambda x, y: draw_shape(
        BLANK, "line", (1, x // 4, 1, y + 35), fill=200, width=3
    ),
    "empty box": lambda x, y: draw_shape(
        BLANK, "rectangle", (6, 6, 93, 93), x / 20, outline=255, width=2
    ),
    "rounded box": lambda x, y: draw_shape(
        BLANK, "rounded_rectangle", (4, 4, 95, 95), radius=x // 3, outline=255, width=3 + y // 20
    ),
    "corner of a box": lambda x, y: draw_shape(
        BLANK, "line", (x // 5, 0, x // 5, 99 - y // 5, 99, 99 - y // 5), fill=255, width=3
    ),
    "empty line": lambda x, y: draw_shape(
        BLANK, "line", (0, x + 30, 99, x + 32), fill=255, width=2
    ),
    "page edge": lambda x, y: draw_shape(BLANK, "rectangle", (0, 0, x // 2, 99), fill=255),
}


@pytest.mark.parametrize("kind", NON_CHARACTERS)
def test_non_character_has_low_confidence(model, kind):
    positions = np.random.default_rng(0).integers(10, 60, (100, 2))
    assert (
        compute_acceptance_rate(model, [NON_CHARACTERS[kind](*position) for position in positions])
        <= 0.01
    )


def test_scribbles_have_low_confidence(model):
    polylines = np.random.default_rng(0).integers(15, 85, (200, 10))
    scribbles = [draw_shape(BLANK, "line", points, fill=255, width=5) for points in polylines]
    assert compute_acceptance_rate(model, scribbles) <= 0.08
    assert compute_acceptance_rate(model, TEST_SET[0]) >= 0.9


@pytest.mark.parametrize("train_digits", [[3], [3, 8]])
def test_unknown_classes_have_low_confidence(train_digits):
    model = fit_classifier(*select_digits(train_digits, generate_digits(1000, 1)))
    test_set = generate_digits(500, 2)
    assert (
        compute_acceptance_rate(
            model, select_digits(np.setdiff1d(range(10), train_digits), test_set)[0]
        )
        <= 0.15
    )
    assert compute_acceptance_rate(model, select_digits(train_digits, test_set)[0]) >= 0.9


def test_blank_images_do_not_affect_preprocessing():
    inks, labels = select_digits([3, 5], TRAIN_SET)
    inks, labels = [*inks, *[BLANK] * 60], [*labels, *[-1] * 60]
    model = fit_classifier(inks, labels)
    assert model.framing_.normalize_moments
    assert GaborFeatures().fit(simulate_scan(inks), labels).framing_[2]
    assert compute_error_rate(model, *select_digits([3, 5], TEST_SET)) <= 0.04
    assert compute_error_rate(model, [BLANK] * 20, -1) == 0
    updated = fit_classifier([BLANK], [-1]).partial_fit(simulate_scan(TRAIN_SET[0]), TRAIN_SET[1])
    assert (
        compute_error_rate(updated, [np.pad(ink, (0, 60)) for ink in TEST_SET[0]], TEST_SET[1])
        <= 0.02
    )


def test_near_duplicates_do_not_reduce_confidence():
    model = fit_classifier(
        np.repeat(TRAIN_SET[0][:100], 2, axis=0), np.repeat(TRAIN_SET[1][:100], 2)
    )
    assert compute_acceptance_rate(model, TEST_SET[0]) >= 0.7


def test_single_mislabeled_sample_is_rarely_predicted():
    rng = np.random.default_rng(0)
    noisy_labels = np.where(rng.random(400) < 0.1, rng.permutation(TRAIN_SET[1]), TRAIN_SET[1])
    noisy_labels[0] = 99
    assert (
        np.mean(
            fit_classifier(TRAIN_SET[0], noisy_labels).predict(simulate_scan(TEST_SET[0])) == 99
        )
        <= 0.02
    )


@pytest.mark.parametrize("convert_image", [lambda image: image, lambda image: image / 255])
def test_partial_fit_relabels_known_image(model, convert_image):
    images, labels = simulate_scan(TEST_SET[0][:30]), TEST_SET[1][:30]
    updated = copy(model).partial_fit(images, np.roll(labels, 1))
    assert_array_equal(updated.predict(images), np.roll(labels, 1))
    updated.partial_fit([convert_image(image) for image in images], labels)
    assert_array_equal(updated.predict(images), labels)
    assert not np.isin(updated.reference_samples_, 400 + np.arange(30)).any()


def test_relabeling_restores_confidence():
    labels = np.r_[np.roll(TRAIN_SET[1][:80], 1), TRAIN_SET[1][80:]]
    model = fit_classifier(TRAIN_SET[0], labels).partial_fit(
        simulate_scan(TRAIN_SET[0])[:80], TRAIN_SET[1][:80]
    )
    assert compute_acceptance_rate(model, TEST_SET[0]) >= 0.8


def test_duplicate_in_batch_takes_last_label(model):
    images, labels = simulate_scan(TEST_SET[0][:30]), TEST_SET[1][:30]
    updated = copy(model).partial_fit([*images, *images], np.r_[np.roll(labels, 1), labels])
    assert_array_equal(updated.predict(images), labels)


def test_model_at_size_limit_stays_bounded_and_learns(monkeypatch):
    monkeypatch.setattr(_references, "_BUDGET", 100)
    monkeypatch.setattr(_references, "_BUDGET_PER_CLASS", 10)
    rng = np.random.default_rng(0)
    model = NeocognitronClassifier(augment=0)
    for seed in range(4):
        inks, labels = select_digits(range(9), generate_digits(400, seed + 5))
        noisy_labels = np.where(rng.random(len(labels)) < 0.2, rng.permutation(labels), labels)
        assert len(model.partial_fit(simulate_scan(inks), noisy_labels).references_) <= 1.3 * 200
    nines = select_digits([9], TRAIN_SET)
    assert (
        compute_error_rate(model.partial_fit(simulate_scan(nines[0]), nines[1]), *TEST_SET) <= 0.1
    )
    images, new_labels = simulate_scan(inks)[:20], (noisy_labels[:20] + 1) % 9
    assert_array_equal(model.partial_fit(images, new_labels).predict(images), new_labels)
