"""Reference learning, the searches and adjusting, compared with the oracles of section 2."""

from collections import namedtuple
from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ivnet import InterpolatingVectorClassifier, _core
from oracles import interpolation as oracle
from oracles.comparison import EPSILON, assert_within, compute_rounding_bound, generators, odd_sizes
from oracles.layers import extract_inputs
from oracles.references import Learner, normalize_vectors

LearnerState = namedtuple("LearnerState", "sums labels counts sample_ids")

NO_SUBSETS = np.empty((0, 3), np.int64)
feature_counts = st.sampled_from([5, 7, 16, 17, 33, 65])


class RandomLayers:
    """Random layers of three overlapping classes: `rows` for the engine, `x` for the oracle."""

    def __init__(self, rng, n_samples, planes, size=1, signed=False):
        c = np.float32([[1]] if size == 1 else [[0, 0.5, 0], [0.5, 1, 0.5], [0.25, 0.5, 0]])
        shape = (size + len(c) - 1,) * 2 + (planes,)
        self.labels = rng.permutation(n_samples) % 3
        cells = (
            rng.random((n_samples, *shape)) ** 3 + 0.3 * rng.random((3, *shape))[self.labels] ** 3
        )
        cells = np.float32(cells - 0.33 * signed)
        self.rows = cells.reshape(n_samples, -1)
        self.receptive_field = _core.ReceptiveField(c, planes, shape[0])
        self.weights = extract_inputs(cells[0], c, size)[1]
        self.x = np.array(
            [extract_inputs(layer, c, size)[0].reshape(size**2, -1) for layer in cells]
        )

    def create_search(self, references, labels, order, extrapolate=True, eliminated=NO_SUBSETS):
        return _core.ExhaustiveSearch(
            self.receptive_field, references, labels, 3, order, extrapolate, eliminated, 2
        )

    def compute_scores(self, references, labels, order, extrapolate=True):
        references, samples = (
            normalize_vectors(references, self.weights),
            normalize_vectors(self.x, self.weights),
        )
        return oracle.compute_subset_scores(references, labels, samples, order, extrapolate)


def to_subset_set(rows):
    return {tuple(row[row >= 0].tolist()) for row in rows[:, :3]}


def check_learning(layers, split_index, threshold, margin, budget=10**9, cosine=True):
    """Assert that two rounds of two blocks each equal two rounds of one sample at a time."""
    expected = Learner(layers.weights, threshold, margin, budget, cosine, min_class_size=3)
    for x, label in 2 * list(zip(layers.x, layers.labels, strict=True)):
        expected.learn_sample(x, label)
    assume(expected.min_decision_gap > 3e-6)
    empty_state = np.empty((0, layers.receptive_field.depth)), [], [], []
    sample_ids = np.arange(len(layers.x))
    learner = _core.ReferenceLearner(
        layers.receptive_field, cosine, threshold, margin, budget, *empty_state, 2, 3
    )
    for _ in range(2):
        learner.start_round()
        for block in np.split(sample_ids, [split_index]):
            assert learner.present_samples(layers.rows[block], layers.labels[block], block, 2) == 0
    actual = LearnerState(*learner.get_state())
    assert_array_equal(actual.labels, expected.labels)
    assert_array_equal(actual.counts, expected.counts)
    assert_within(actual.sums, expected.sums, 4 * EPSILON * expected.counts[:, None] ** 1.5)
    assert_array_equal(layers.labels[actual.sample_ids], actual.labels)


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize(("threshold", "margin"), [(0, 0), (0.75, 0), (0, 0.05), (0.6, 0.2)])
@settings(max_examples=6)
@given(generators, st.sampled_from([63, 65, 150]), st.sampled_from([5, 9, 17]), st.booleans())
def test_blocked_learning_matches_sequential(
    size, threshold, margin, rng, n_samples, planes, signed
):
    layers = RandomLayers(rng, n_samples, planes, size, signed)
    if size == 2:  # Without a center cell, new references are seeded from the last position.
        layers.x = layers.x[:, [0, 1, 3, 2]]
    check_learning(layers, rng.integers(n_samples), threshold, margin)


@settings(max_examples=10)
@given(generators, feature_counts, st.sampled_from([-1, 0.7]), st.sampled_from([0, 0.1]))
def test_blocked_euclidean_learning_matches_sequential(rng, n_features, threshold, margin):
    layers = RandomLayers(rng, 150, n_features, signed=True)
    check_learning(layers, rng.integers(150), threshold, margin, cosine=False)


@settings(max_examples=10)
@given(generators, feature_counts)
def test_margin_decays_as_references_approach_budget(rng, n_features):
    check_learning(RandomLayers(rng, 150, n_features), 70, 0, 0.3, budget=60)


def test_seed_vector_uses_strongest_position_if_center_is_zero():
    layer = np.zeros((5, 5, 2), np.float32)
    layer[0, 4], layer[4, 1] = (1, 1), (0, 3)
    assert_array_equal(
        _core.ReceptiveField([[1]], 2, 5).extract_seed_vectors(layer.reshape(1, -1), 1), [[0, 3]]
    )


def test_oracle_eq_6_is_maximum_of_eq_4():
    x_i, x_j, x = normalize_vectors(np.random.default_rng(0).random((3, 6)))
    angles = np.linspace(-np.pi, np.pi, 100_000)[:, None]
    similarities = normalize_vectors(np.cos(angles) * x_i + np.sin(angles) * x_j) @ x
    s_max, (p, q) = oracle.compute_line_similarity(x_i @ x, x_j @ x, x_i @ x_j)
    assert s_max == pytest.approx(similarities.max(), abs=1e-8)
    assert np.arctan2(q, p) == pytest.approx(angles[similarities.argmax(), 0], abs=1e-4)


def compute_span_tolerance(references, labels, order):
    """Return the rounding error of a similarity, amplified by the worst-conditioned subset."""
    min_eigenvalue = min(
        np.linalg.eigvalsh(np.inner(members, members))[0]
        for label in np.unique(labels)
        for members in combinations(references[labels == label], min(order, sum(labels == label)))
    )
    return 2 * compute_rounding_bound(references.shape[1]) / min_eigenvalue


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("extrapolate", [True, False])
@pytest.mark.parametrize("signed", [False, True])
@settings(max_examples=12)
@given(generators, odd_sizes, feature_counts, st.integers(3, 22), st.sampled_from([1, 2, 5]))
def test_exhaustive_search_matches_oracle(
    order, extrapolate, signed, rng, n_samples, planes, n_references, size
):
    layers = RandomLayers(rng, n_samples, planes, size, signed)
    train_layers = RandomLayers(rng, n_references, planes, size, signed)
    references = np.float32(train_layers.x[:, 0] * rng.uniform(1, 50, (n_references, 1)))
    labels = train_layers.labels
    scores = layers.compute_scores(references, labels, order, extrapolate)
    spans = [subset for subset in scores if len(subset) > 1]
    eliminated = {subset for subset in spans if rng.random() < 0.2}
    rows = np.reshape([(*subset, -1)[:3] for subset in eliminated], (-1, 3))
    search = layers.create_search(references, labels, order, extrapolate, rows)
    assert search.lines + search.planes == len(spans) - len(eliminated)

    expected = oracle.compute_class_scores(scores, labels, eliminated)
    references, x = (
        normalize_vectors(references, layers.weights),
        normalize_vectors(layers.x, layers.weights),
    )
    tolerance = compute_span_tolerance(references, labels, order)
    distances, members, weights = search.explain(layers.rows, 2)
    assert_within(1 - distances / 2, expected, tolerance)
    assert_array_equal(search.compute_distances(layers.rows, 1), distances)
    position_scores = search.search((x @ references.T).reshape(-1, n_references), 2)
    assert_within(position_scores.reshape(n_samples, -1, 3).max(axis=1), expected, tolerance)

    # The weights reconstruct ξ (eq. 3), whose similarity (eq. 4) at some position is the score.
    xi = normalize_vectors(np.einsum("nro,nrod->nrd", weights, references[members]))
    errors = np.einsum("nrd,npd->nrp", xi, x) + np.sort(-expected, axis=1)[:, :2, None]
    assert np.abs(errors).min(axis=2).max() <= 2 * tolerance + 1e-6
    assert extrapolate or weights.min() >= 0


@pytest.mark.parametrize("order", [2, 3])
def test_span_does_not_match_negated_references(order):
    references = np.float32([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [-1, -1, -1, 3]])
    receptive_field = _core.ReceptiveField([[1]], 4, 1)
    search = _core.ExhaustiveSearch(
        receptive_field, references, [0, 0, 0, 1], 2, order, True, NO_SUBSETS, 1
    )
    assert_allclose(
        1 - search.compute_distances([[-1, -1, -1, 0]], 1) / 2, [[-(3**-0.5), 0.5]], rtol=1e-6
    )


@given(generators, feature_counts, st.sampled_from([2, 3]))
def test_parallel_and_zero_references_add_no_direction(rng, n_features, order):
    layers = RandomLayers(rng, 9, n_features)
    distinct, labels = rng.random((3, n_features), np.float32), np.arange(3)
    copies = np.concatenate([distinct, distinct, 3 * distinct, 0 * distinct])
    search = layers.create_search(copies, np.tile(labels, 4), order)
    assert search.lines == search.planes == 0
    expected = normalize_vectors(layers.x[:, 0]) @ normalize_vectors(distinct).T
    assert_within(
        1 - search.compute_distances(layers.rows, 1) / 2,
        expected,
        2 * compute_rounding_bound(n_features),
    )


@given(generators, feature_counts, st.sampled_from([1, 2, 3]), st.booleans())
def test_exhaustive_search_skips_excluded_references(rng, n_features, order, extrapolate):
    layers = RandomLayers(rng, 13, n_features)
    search = layers.create_search(layers.rows, layers.labels, order, extrapolate)
    scores = layers.compute_scores(layers.rows, layers.labels, order, extrapolate)
    for subset, score in scores.items():
        score[list(subset)] = -1
    actual = 1 - search.compute_distances(layers.rows, 2, np.c_[:13, :13]) / 2
    tolerance = compute_span_tolerance(normalize_vectors(layers.rows), layers.labels, order)
    assert_within(actual, oracle.compute_class_scores(scores, layers.labels), tolerance)


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("order", [2, 3])
def test_audit_lists_subsets_that_outscore_true_class(size, order):
    rng = np.random.default_rng(size)
    layers, train_layers = RandomLayers(rng, 4, 9, size), RandomLayers(rng, 18, 9, size)
    references, labels = np.float32(train_layers.x[:, 0]), train_layers.labels
    scores = layers.compute_scores(references, labels, order)
    true_scores = oracle.compute_class_scores(scores, labels)[np.arange(4), layers.labels]
    expected = {
        (*(*subset, -1)[:3], np.argmax(score > true_scores))
        for subset, score in scores.items()
        if len(subset) > 1 and (score > true_scores).any()
    }
    violations, _ = layers.create_search(references, labels, order).audit(
        layers.rows, layers.labels, 2
    )
    assert expected
    assert set(map(tuple, violations)) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("order", "extrapolate"), [(2, True), (2, False), (3, True), (3, False)])
def test_paper_preset_matches_oracle_end_to_end(seed, order, extrapolate):
    rng = np.random.default_rng(seed)
    layers, test_layers = RandomLayers(rng, 140, 9), RandomLayers(rng, 30, 9)
    model = InterpolatingVectorClassifier.paper(order=order, extrapolate=extrapolate)
    model.fit(layers.rows, layers.labels)
    learner = Learner(layers.weights)
    assert model.n_iter_ == learner.fit(layers.x, layers.labels)
    assert_array_equal(model.reference_labels_, learner.labels)
    assert_allclose(model.references_, learner.sums, rtol=1e-5)

    search_arguments = learner.sums, learner.labels, order, extrapolate
    scores = layers.compute_scores(*search_arguments)
    eliminated = oracle.find_eliminated_subsets(scores, learner.labels, layers.labels)
    assert eliminated
    assert to_subset_set(model.eliminated_) == eliminated
    assert model.n_segments_ == sum(len(subset) == 2 for subset in scores.keys() - eliminated)
    expected = oracle.compute_class_scores(
        test_layers.compute_scores(*search_arguments), learner.labels, eliminated
    )
    tolerance = compute_span_tolerance(normalize_vectors(learner.sums), learner.labels, order)
    assert_within(model.decision_function(test_layers.rows), expected, tolerance)


def test_threshold_1_gives_published_segment_count():
    X, y = np.random.default_rng(0).random((5000, 24)), np.arange(5000) % 10
    model = InterpolatingVectorClassifier.paper(threshold=1, adjust=False).fit(X, y)
    assert len(model.references_) == 5000
    assert model.n_segments_ == 1_247_500


def create_nearest_search(references, labels, order, ridge, factors=None, n_coarse_components=None):
    factors = np.ones(labels.max() + 1) if factors is None else factors
    n_coarse_components = n_coarse_components or references.shape[1]
    return _core.NearestSearch(references, labels, order, ridge, n_coarse_components, factors, 2)


@settings(max_examples=80)
@given(generators, odd_sizes, odd_sizes, odd_sizes, st.sampled_from([0.02, 0.3, 50]))
def test_nearest_search_matches_oracle(rng, n_features, n_per_class, order, ridge):
    references = rng.standard_normal((2 * n_per_class + 1, n_features), np.float32)
    labels = rng.permutation(len(references)) % 2
    factors = np.float32([1, 0.75])
    samples = rng.standard_normal((7, n_features), np.float32)
    search = create_nearest_search(references, labels, order, ridge, factors)
    distances, members, weights = search.explain(samples, 2)
    assert_array_equal(search.compute_distances(samples, 1), distances)
    tolerance = compute_rounding_bound(n_features) * (1 + order / ridge)
    for row, x in enumerate(samples):
        for rank, label in enumerate(distances[row].argsort(kind="stable")):
            class_rows = np.flatnonzero(labels == label)
            distance, nearest, expected_weights = oracle.compute_hull_distance(
                x, references[class_rows], order, ridge
            )
            assert distances[row, label] == pytest.approx(distance * factors[label], rel=tolerance)
            is_used = members[row, rank] >= 0
            assert_array_equal(np.sort(members[row, rank, is_used]), np.sort(class_rows[nearest]))
            actual = weights[row, rank, is_used][members[row, rank, is_used].argsort()]
            assert_within(
                actual,
                expected_weights[nearest.argsort()],
                tolerance * np.abs(expected_weights).sum(),
            )


@given(generators, odd_sizes, st.integers(3, 40), st.sampled_from([1, 3, 50]))
def test_order_1_finds_the_two_nearest_classes(rng, n_features, n_classes, n_per_class):
    references = rng.standard_normal((n_classes * n_per_class, n_features), np.float32)
    labels = rng.permutation(len(references)) % n_classes
    samples = rng.standard_normal((5, n_features), np.float32)
    actual = create_nearest_search(references, labels, 1, 0.5).compute_distances(samples, 2)
    expected = oracle.compute_hull_distances(samples, references, labels, 1, 0.5)
    assert_array_equal(actual.argmin(axis=1), expected.argmin(axis=1))
    assert_allclose(
        np.sort(actual)[:, :2],
        np.sort(expected)[:, :2],
        rtol=2 * compute_rounding_bound(n_features),
    )


@pytest.mark.parametrize("n_coarse_components", [64, 24])
def test_coarse_search_rarely_changes_predictions(n_coarse_components, digits):
    pixels = digits[0].reshape(-1, 64) - digits[0].mean(axis=0).ravel()
    rows = np.float32(pixels @ np.linalg.svd(pixels, full_matrices=False).Vh.T)
    references, labels, samples = rows[:1200], digits[1][:1200], rows[1200:1500]
    search = create_nearest_search(
        references, labels, 8, 0.3, n_coarse_components=n_coarse_components
    )
    actual = search.compute_distances(samples, 2)
    expected = oracle.compute_hull_distances(samples, references, labels, 8, 0.3)
    assert np.mean(actual.argmin(axis=1) == expected.argmin(axis=1)) >= 0.99
    assert np.mean(np.isclose(actual.min(axis=1), expected.min(axis=1), rtol=1e-4)) >= 0.95


def test_explain_covers_distant_runner_up_without_changing_distances():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    references = np.float32(4 * np.eye(20)[labels] + rng.normal(0, 0.3, (300, 20)))
    search = create_nearest_search(references, labels, 5, 0.3, n_coarse_components=8)
    samples = references[:30] + 0.1
    distances, members, weights = search.explain(samples, 2)
    assert_array_equal(distances, search.compute_distances(samples, 1))
    assert (labels[members] == distances.argsort(axis=1)[:, :2, None]).all()
    assert_allclose(weights.sum(axis=2), 1, rtol=1e-4)


# Neighbors are too close for int8 quantization in 2 dimensions, but not in 12.
@pytest.mark.parametrize(("n_features", "noise_scale"), [(2, 1), (12, 0.6)])
def test_ivf_search_approximates_oracle(n_features, noise_scale):
    rng = np.random.default_rng(0)
    centers, clusters = rng.standard_normal((300, n_features)), rng.integers(300, size=100_060)
    rows = np.float32(
        centers[clusters] + noise_scale / 2 * rng.standard_normal((len(clusters), n_features))
    )
    references, labels, samples = (
        rows[60:],
        clusters[60:] % (2 if n_features == 2 else 3),
        rows[:60],
    )
    search = create_nearest_search(references, labels, 4, 0.3)
    actual = search.compute_distances(samples, 2)
    expected = oracle.compute_hull_distances(samples, references, labels, 4, 0.3)
    assert np.mean(np.isclose(actual.min(axis=1), expected.min(axis=1), rtol=1e-3)) >= 0.9
    assert np.mean(actual.argmin(axis=1) == expected.argmin(axis=1)) >= 0.98
    assert_array_equal(
        actual, np.concatenate([search.explain(row, 1)[0] for row in samples[:, None]])
    )
    members = search.explain(references[:20], 2)[1]
    assert (members[:, :, 0] == np.arange(20)[:, None]).any(axis=1).all()
    assert (members[:, 1, 0] >= 0).all()
    true_class = np.arange(20), labels[:20]
    held_out = search.compute_distances(references[:20], 2, np.c_[:20, :20])
    assert (held_out[true_class] != search.compute_distances(references[:20], 2)[true_class]).all()


def test_classes_outside_probed_clusters_keep_their_ranking():
    rng, labels = np.random.default_rng(0), np.arange(100_000) % 8
    references = np.float32(rng.standard_normal((len(labels), 2)) + 30 * labels[:, None])
    search = create_nearest_search(references, labels, 4, 0.3)
    distances = search.compute_distances(references[:80:8] + 0.01, 2)
    assert (np.diff(distances) > 0).all()


@given(generators, odd_sizes, st.integers(1, 9))
def test_nearest_search_skips_excluded_references(rng, n_features, order):
    references, labels = rng.standard_normal((12, n_features), np.float32), np.arange(12) % 2
    search = create_nearest_search(references, labels, order, 0.5)
    actual = search.compute_distances(references, 2, np.c_[:12, :12])
    for row, others in enumerate(~np.eye(12, dtype=bool)):
        expected = oracle.compute_hull_distances(
            references[[row]], references[others], labels[others], order, 0.5
        )
        assert_allclose(actual[[row]], expected, rtol=1e-4)


@given(generators, feature_counts, st.sampled_from([1, 4]))
def test_near_duplicates_far_from_origin_are_distinguished(rng, n_features, order):
    points = np.float32(100 + 1e-2 * rng.standard_normal((70, n_features)))
    references, labels, samples = points[:60], np.arange(60) % 2, points[60:]
    actual = create_nearest_search(references, labels, order, 0.5).compute_distances(samples, 2)
    assert_allclose(
        actual, oracle.compute_hull_distances(samples, references, labels, order, 0.5), 1e-4
    )
