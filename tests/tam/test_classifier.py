"""`TAMClassifier`: accuracy, invariances, incremental learning and validation."""

import _thread
import copy
import pickle
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from ivnet import GaborFeatures, TAMClassifier
from tam import oracle

IRIS = load_iris(return_X_y=True)


def assert_same_model(first, second):
    for name in "nodes", "ranges", "input_spec":
        components = [getattr(model.model_, name) for model in (first, second)]
        assert_equal(*(component and component.get_fields() for component in components))
    assert_array_equal(first.classes_, second.classes_)


def generate_noisy_maps(count, n_maps=5, n_bins=6):
    rng = np.random.default_rng(0)
    return rng.random((count, n_maps, n_bins), np.float32) ** 6, rng.integers(3, size=count)


@parametrize_with_checks([TAMClassifier(), TAMClassifier.paper(vigilance_steps=100)])
def test_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [TAMClassifier(), TAMClassifier.paper()])
@pytest.mark.parametrize("load_dataset", [load_iris, load_wine])
def test_accuracy_on_unscaled_tabular_data(model, load_dataset):
    assert cross_val_score(model, *load_dataset(return_X_y=True), cv=10).mean() >= 0.94


def test_fit_on_tabular_data_matches_oracle():
    order = np.random.default_rng(0).permutation(150)
    X, y = IRIS[0][order], IRIS[1][order]
    model = TAMClassifier.paper(epochs=2, shuffle=False).fit(X, y)
    maps = oracle.encode_rows(X, X.min(axis=0), X.max(axis=0), 10)
    expected = oracle.Network(model, 4, 10, 3).fit_epoch(maps, y).fit_epoch(maps, y)
    assert max(expected.accepted_vigilances) > 0
    assert_allclose(model.weights_, expected.w, atol=1e-4)
    assert_allclose(
        model.predict_proba(X),
        oracle.compute_probabilities(maps, expected.w, expected.p),
        atol=1e-4,
    )


def test_thousands_of_columns_do_not_underflow():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 3
    X = rng.normal(size=(120, 3000)) + rng.normal(size=(3, 3000))[y]
    model = TAMClassifier().fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) == 1
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_constant_columns_are_ignored():
    X, y = IRIS
    padded = np.hstack([np.full((150, 500), 7.0), X])
    model = TAMClassifier().fit(padded, y)
    padded[:, :500] = -1
    assert_array_equal(model.predict_proba(padded), TAMClassifier().fit(X, y).predict_proba(X))


def test_all_constant_columns_predict_majority_class():
    model = TAMClassifier(max_nodes_per_class=1).fit(np.ones((40, 3)), [0] * 4 + [1] * 36)
    assert model.predict([[1, 2, 3]]) == 1


def test_out_of_range_values_are_clipped():
    X, y = IRIS
    model = TAMClassifier().fit(X, y)
    expected = model.predict([X.min(axis=0), X.max(axis=0)])
    assert_array_equal(model.predict([[-1e308] * 4, [1e308] * 4]), expected)
    assert_allclose(model.predict_proba([[-1e308] * 4, [1e308] * 4]), 1 / 3, atol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-200, 0), (4e307, 0)])
def test_invariant_to_column_scale_and_offset(scale, offset):
    X, y = IRIS
    transformed = (X - 4) * scale + offset
    expected = TAMClassifier().fit(X, y).predict_proba(X)
    assert_allclose(
        TAMClassifier().fit(transformed, y).predict_proba(transformed), expected, atol=1e-4
    )


@pytest.mark.parametrize("scale", [2.0**-400, 2.0**400])
def test_invariant_to_map_scale(scale):
    maps, y = generate_noisy_maps(50)
    assert_same_model(
        TAMClassifier().fit(np.float64(maps) * scale, y), TAMClassifier().fit(maps, y)
    )


def test_max_nodes_per_class_bounds_growth_on_noisy_labels():
    maps, y = generate_noisy_maps(2000)
    model = TAMClassifier(max_nodes_per_class=20).fit(maps, y)
    assert_array_equal(np.bincount(model.founders_), [20, 20, 20])
    new_sample = np.eye(5, 6)[None]
    assert model.partial_fit(new_sample, [9]).predict(new_sample) == 9


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.sets(st.integers(1, 149), max_size=5), st.booleans())
def test_invariant_to_batch_split(split_indices, is_tabular):
    X, y = generate_noisy_maps(150)
    X = X[:, 0] if is_tabular else X
    reference = TAMClassifier(epochs=1, shuffle=False, value_range=(0, 1)).fit(X, y)
    incremental = clone(reference)
    batch_probabilities = []
    for rows in np.split(np.arange(150), sorted(split_indices)):
        incremental.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
        batch_probabilities.append(reference.predict_proba(X[rows]))
    assert_same_model(incremental, reference)
    assert_array_equal(np.concatenate(batch_probabilities), reference.predict_proba(X))
    assert_array_equal(incremental.predict_proba(X), reference.predict_proba(X))


def test_invariant_to_thread_count():
    maps, y = generate_noisy_maps(1500, n_maps=64, n_bins=16)
    serial, parallel = (TAMClassifier(epochs=1, n_jobs=n_jobs).fit(maps, y) for n_jobs in (1, 2))
    assert serial.n_nodes_ > 300  # Enough for the engine to split the nodes between threads.
    assert_same_model(serial, parallel)
    assert_array_equal(serial.predict_proba(maps), parallel.predict_proba(maps))


def test_invariant_to_memory_layout_and_dtype():
    X, y = load_digits(return_X_y=True)
    X, y = X[:200], y[:200]
    for samples in X, X.reshape(-1, 4, 16):
        expected = TAMClassifier().fit(samples, y)
        strided = np.repeat(samples, 2, axis=-1)[..., ::2]
        for variant in np.asfortranarray(samples), strided, np.uint8(samples), np.float32(samples):
            assert_same_model(TAMClassifier().fit(variant, y), expected)


@pytest.mark.parametrize("batch_size", [1, 50])
def test_partial_fit_adds_classes_outside_initial_range(batch_size):
    X, y = IRIS
    names = np.array(["z", "m", "a longer name"])[y]
    model = TAMClassifier()
    for start in range(0, 150, batch_size):
        model.partial_fit(X[start : start + batch_size], names[start : start + batch_size])
    assert list(model.classes_) == ["a longer name", "m", "z"]
    assert_array_equal(model.column_ranges_, [X.min(axis=0), X.max(axis=0)])
    assert_allclose(model.votes_.sum(axis=1), 1, atol=1e-5)
    assert model.score(X, names) > 0.9


def test_widening_ranges_preserves_accuracy():
    X, y = IRIS
    model = TAMClassifier().fit(X, y).partial_fit([1.3 * X.max(axis=0)], [2])
    assert model.score(X, y) > 0.93


def test_failed_fit_leaves_model_unchanged():
    maps, y = generate_noisy_maps(100)
    model = TAMClassifier().fit(maps, y)
    snapshot = copy.deepcopy(model)
    maps[-1, 0, 0] = np.nan
    for fit_method in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match="NaN"):
            fit_method(maps, y + 1)
        assert_same_model(model, snapshot)


def test_keyboard_interrupt_leaves_model_unchanged():
    model = TAMClassifier().fit(*IRIS)
    snapshot = copy.deepcopy(model)
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(epochs=10**6).fit(*generate_noisy_maps(3000))
    assert_same_model(model, snapshot)


def test_pickle_round_trip_and_feature_name_check():
    frame = pd.DataFrame(IRIS[0], columns=list("abcd"))
    model = TAMClassifier().fit(frame, IRIS[1])
    expected = model.predict_proba(frame)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(frame), expected)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("dcba")])


def test_verbose_prints_progress_to_stderr(capsys):
    TAMClassifier().fit(*IRIS).predict(IRIS[0])
    assert capsys.readouterr() == ("", "")
    TAMClassifier(verbose=True).fit(*IRIS).predict(IRIS[0])
    out, err = capsys.readouterr()
    assert not out
    assert "epoch 3 of 3" in err
    assert "predicting" in err


@pytest.mark.parametrize(
    "parameter",
    [
        {"epochs": 0},
        {"smoothing": 1},
        {"smoothing_per_map": "no"},
        {"match_ratio": 1.5},
        {"max_vigilance": np.inf},
        {"vigilance_steps": 2.5},
        {"alpha": 0},
        {"inhibition_rate": -1},
        {"min_feedback": 1},
        {"max_nodes_per_class": 0},
        {"n_bins": 1},
        {"value_range": (1, 0)},
        {"value_range": (1, 1)},
        {"value_range": (0, [1, 2])},
        {"value_range": 5},
        {"n_jobs": 0},
    ],
)
def test_error_names_invalid_parameter(parameter):
    with pytest.raises(ValueError, match=next(iter(parameter))):
        TAMClassifier(**parameter).fit(*IRIS)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 6, 5), "6 maps of 5 bins, but TAMClassifier is expecting 5 maps of 6 bins"),
        ((2, 30), "30 features, but TAMClassifier is expecting 5 maps of 6 bins"),
        ((2, 5, 6, 3), "GaborFeatures"),
        ((2, 5, 0), "feature maps"),
    ],
)
def test_predict_rejects_mismatched_shape(shape, message):
    with pytest.raises(ValueError, match=message):
        TAMClassifier().fit(*generate_noisy_maps(10)).predict(np.ones(shape))


def test_fit_rejects_images_and_suggests_gabor_features(digits):
    with pytest.raises(ValueError, match="GaborFeatures"):
        TAMClassifier().fit(*digits)
    maps = (digits[0] + 1) / (digits[0] + 1).sum(axis=2, keepdims=True)
    assert TAMClassifier().fit(maps, digits[1]).score(maps, digits[1]) > 0.8


def test_calibrated_confidence_matches_accuracy():
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 4
    X = rng.normal(size=(3000, 200)) + 0.2 * rng.normal(size=(4, 200))[y]
    models = [TAMClassifier(calibrate=flag).fit(X[:1500], y[:1500]) for flag in (True, False)]
    accuracy = models[0].score(X[1500:], y[1500:])
    calibrated, raw = (model.predict_proba(X[1500:]) for model in models)
    assert_array_equal(calibrated.argmax(axis=1), raw.argmax(axis=1))
    assert calibrated.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)
    assert raw.max(axis=1).mean() > accuracy + 0.05


def test_fit_rejects_too_many_columns():
    with pytest.raises(ValueError, match="maps or columns"):
        TAMClassifier().fit(np.zeros((2, 2**16 + 1)), [0, 1])


@pytest.mark.parametrize(
    ("component_name", "field_name", "corrupt"),
    [
        ("nodes", "weights", lambda w: w[0]),
        ("nodes", "weights", lambda w: w * np.nan),
        ("nodes", "weights", lambda w: w / 2),
        ("nodes", "class_weights", lambda p: p[:, :2]),
        ("nodes", "class_weights", lambda p: "text"),
        ("nodes", "inhibition", lambda b: -b),
        ("nodes", "experience", lambda n: n[1:]),
        ("nodes", "initial_labels", lambda labels: labels + 3),
        ("ranges", "low", lambda low: low + 100),
        ("ranges", "high", lambda high: high[1:]),
        ("ranges", "low", lambda low: low[0]),
        (None, "classes", lambda classes: classes[::-1]),
        (None, "classes", lambda classes: classes[1:]),
        (None, "classes", tuple),
        (None, "ranges", lambda ranges: replace(ranges, low=ranges.low[1:], high=ranges.high[1:])),
        (None, "input_spec", lambda spec: replace(spec, shape=(5,))),
    ],
)
def test_components_reject_inconsistent_fields(component_name, field_name, corrupt):
    model = TAMClassifier().fit(*IRIS).model_
    component = getattr(model, component_name) if component_name else model
    invalid_value = corrupt(getattr(component, field_name))
    # Removing a column of class_weights is detected as an out-of-range initial label.
    with pytest.raises(ValueError, match=f"{field_name}|initial_labels"):
        replace(component, **{field_name: invalid_value})


@pytest.mark.parametrize("train_classes", [[0], [0, 1], [3, 8]])
def test_most_samples_of_unseen_classes_get_low_confidence(train_classes):
    digits = load_digits()
    maps = GaborFeatures().fit_transform(digits.images)
    is_known = np.isin(digits.target, train_classes)
    model = TAMClassifier().fit(maps[is_known][::2], digits.target[is_known][::2])
    assert np.mean(model.predict_proba(maps[is_known][1::2]).max(axis=1) > 0.9) > 0.85
    assert np.mean(model.predict_proba(maps[~is_known]).max(axis=1) > 0.9) < 0.5


def test_rows_far_outside_training_range_get_low_confidence():
    X, y = load_iris(return_X_y=True)
    assert TAMClassifier().fit(X, y).predict_proba(10 * X).max() < 0.5
