"""Forgetting, renaming and weighting classes."""

from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine

import ivnet
from ivnet import InterpolatingVectorClassifier, NeocognitronClassifier

CLASSIFIER_FACTORIES = [
    InterpolatingVectorClassifier,
    partial(NeocognitronClassifier, augment=300, max_planes=32, keep_images=True),
]
MISLABELLED = np.arange(5, 300, 25)
WINES = load_wine(return_X_y=True)


@pytest.fixture(scope="module", params=CLASSIFIER_FACTORIES, ids=["vectors", "images"])
def create_classifier(request):
    return request.param


@pytest.fixture(scope="module")
def labels(rows):
    labels = rows[1][:300].copy()
    labels[MISLABELLED] = (labels[MISLABELLED] + 3) % 10
    return labels


@pytest.fixture(scope="module")
def _mislabeled_model(create_classifier, rows, labels):
    return create_classifier().fit(rows[0][:300], labels)


@pytest.fixture
def model(_mislabeled_model):
    return copy(_mislabeled_model)


def test_forget_removes_references_and_their_labels(model, rows, labels, tmp_path):
    x, y = rows
    assert np.isin(MISLABELLED, model.reference_samples_).all()
    ivnet.save(model.forget(MISLABELLED), tmp_path / "m")
    model = ivnet.load(tmp_path / "m")
    assert not np.isin(MISLABELLED, model.reference_samples_).any()
    assert not (model.predict(x[MISLABELLED]) == labels[MISLABELLED]).any()
    assert model.explain(x[299:300]).answer.examples(0, 1)[0] == [299]
    assert model.score(x[300:700], y[300:700]) > 0.85


def test_sample_indices_are_stable_as_the_model_grows(model, rows):
    x, y = rows
    model.forget(MISLABELLED).partial_fit(x[300:700], y[300:700])
    assert not np.isin(MISLABELLED, model.reference_samples_).any()
    assert_array_equal(model.reference_labels_, y[model.reference_samples_])


def test_class_is_forgotten_and_relearned(model, rows):
    x, y = rows
    model.forget(np.flatnonzero(y[:300] == 0), classes=[3, 7]).forget(MISLABELLED)
    assert model.classes_.tolist() == [1, 2, 4, 5, 6, 8, 9]
    assert_allclose(model.predict_proba(x[:50]).sum(axis=1), 1)
    assert (model.partial_fit(x[y == 7][:20], [7] * 20).predict(x[y == 7][:40]) == 7).mean() > 0.9


def test_renaming_changes_only_names(model, rows):
    x = rows[0][300:400]
    before = model.predict_proba(x)
    model.rename({digit: "jihgfedcba"[digit] for digit in range(10)})
    assert "".join(model.classes_) == "abcdefghij"
    assert_allclose(model.predict_proba(x), before[:, ::-1], atol=1e-6)


def test_rename_merges_classes_of_one_name(model, rows):
    x, y = (array[300:700] for array in rows)
    model.rename({digit: digit % 2 for digit in range(10)})
    assert model.classes_.tolist() == [0, 1]
    assert model.score(x, y % 2) > 0.85


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (lambda model: model.forget([3, 300]), "no sample 300"),
        (lambda model: model.forget([-1]), "no sample -1"),
        (lambda model: model.forget([True, False]), "integer positions"),
        (lambda model: model.forget([3], classes=["3"]), "no class '3'"),
        (lambda model: model.forget(range(300)), "forget everything"),
        (lambda model: model.rename({1: 2, 11: 3}), "no class 11"),
        (lambda model: model.rename({1: "one"}), "all text or all whole numbers"),
    ],
)
def test_invalid_edit_leaves_model_unchanged(model, change, expected_message):
    before = model.model_
    with pytest.raises(ValueError, match=expected_message):
        change(model)
    assert model.model_ is before


def test_forget_rejects_the_paper_preset():
    with pytest.raises(ValueError, match="paper's search"):
        InterpolatingVectorClassifier.paper().fit(*WINES).forget([0])


@pytest.mark.parametrize("name", ["vectors", "neocognitron"])
def test_format_1_model_can_be_edited(name, tmp_path):
    model = ivnet.load(Path(__file__).parents[1] / f"models/format-1/{name}.ivnet")
    first, second, *others = model.classes_.tolist()
    sample = model.reference_samples_[-1]
    ivnet.save(model.forget([sample]).rename({first: second}), tmp_path / "m")
    model = ivnet.load(tmp_path / "m")
    assert model.classes_.tolist() == [second, *others]
    assert sample not in model.reference_samples_
    assert model.model_.readout.classes.counts.sum() == len(model.model_.sample_index.labels) - 1


@given(st.lists(st.sets(st.integers(1, 177), max_size=60), max_size=3))
def test_forget_removes_exactly_the_given_samples(batches):
    model = InterpolatingVectorClassifier(order=2, ridge=1).fit(*WINES)
    for batch in batches:
        model.forget(batch)
    assert set(model.reference_samples_) == set(range(178)).difference(*batches)
    assert np.isfinite(model.predict_proba(WINES[0])).all()


def test_class_weight_favors_its_class_and_is_saved(create_classifier, rows, tmp_path):
    x, y = rows[0], rows[1].astype(str)
    counts = []
    for weight in 0, 1, 50:
        ivnet.save(
            create_classifier(class_weight={"8": weight}).fit(x[:100], y[:100]), tmp_path / "m"
        )
        model = ivnet.load(tmp_path / "m")
        assert model.class_weight == {"8": weight}
        assert_array_equal(model.predict(x), model.classes_[model.predict_proba(x).argmax(axis=1)])
        counts.append((model.predict(x[100:]) == "8").sum())
    assert 0 == counts[0] < counts[1] < counts[2]
    assert model.rename({"8": "B"}).class_weight == {"B": 50}


def test_balanced_weights_raise_recall_of_rare_class():
    rng, y = np.random.default_rng(0), np.arange(2000) % 20 == 0
    x, rare_samples = rng.normal(size=(2000, 4)) + y[:, None], rng.normal(size=(500, 4)) + 1
    unweighted, balanced = (
        InterpolatingVectorClassifier(class_weight=weights).fit(x, y).predict(rare_samples).mean()
        for weights in (None, "balanced")
    )
    assert balanced > max(0.6, unweighted + 0.2)


@pytest.mark.parametrize("weights", [{"nobody": 2}, {0: -1}, "even", [1, 2]])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(ValueError, match="class_weight"):
        InterpolatingVectorClassifier(class_weight=weights).fit(*WINES)


@pytest.mark.parametrize("wrong_label", [1, 3], ids=["known class", "new class"])
@pytest.mark.parametrize("indices", [[7], [*range(50)]], ids=["one row", "many rows"])
def test_corrected_row_replaces_the_earlier_one(indices, wrong_label):
    rows, labels = WINES
    wrong_labels = labels.copy()
    wrong_labels[indices] = wrong_label
    model = InterpolatingVectorClassifier().fit(rows, wrong_labels)
    model.partial_fit(rows[indices], labels[indices])
    assert set(model.reference_samples_) == set(range(178 + len(indices))) - set(indices)
    assert model.score(rows, labels) == 1
    assert model.predict_proba(rows[indices])[:, 0].min() > 0.8


def test_repeated_categorical_rows_are_all_kept():
    rows, labels = np.tile(np.eye(2), (20, 1)), np.tile([0, 1], 20)
    model = InterpolatingVectorClassifier().fit(rows, labels).partial_fit(rows[:1], [1])
    assert len(model.reference_samples_) == 41
