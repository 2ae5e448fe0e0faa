"""Fuzz tests: no argument passed from Python may crash the extension.

Each scenario is a valid sequence of calls, in which `mutate` randomly replaces some arguments.
It must return or raise a Python exception. CI repeats this under the sanitizers.
"""

from contextlib import suppress

import numpy as np
import pytest

from ivnet import _core

EDGE_CASE_INTEGERS = [-(2**63), -(2**31), -1, 0, 1, 2, 3, 7, 257, 513, 2**31 - 1, 2**63 - 1]
EDGE_CASE_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -1.0, 1e-42, 1e-20, 0.999_999_9, 1.0, 1e19, 3e38]
WRONG_TYPE_VALUES = [
    None,
    "text",
    b"bytes",
    [],
    [[1], [1, 2]],
    [None],
    {},
    object(),
    1j,
    np.array(None),
]


def mutate_argument(value, rng):
    """Return `value` with edge-case contents or layout, or occasionally a value of another type."""

    def choose_option(options):
        return options[rng.integers(len(options))]

    if rng.random() < 0.1 or not isinstance(value, int | float | np.ndarray):
        return choose_option(WRONG_TYPE_VALUES)
    if not isinstance(value, np.ndarray):
        return choose_option(
            [
                *(EDGE_CASE_INTEGERS if isinstance(value, int) else EDGE_CASE_FLOATS),
                value + 1,
                value - 1,
            ]
        )
    if rng.random() < 0.6:
        edge_case = choose_option(
            EDGE_CASE_INTEGERS if value.dtype.kind == "i" else EDGE_CASE_FLOATS
        )
        return np.where(rng.random(value.shape) < choose_option([0.05, 0.5, 1]), edge_case, value)
    axis = rng.integers(value.ndim)
    resized = value.take(
        np.arange(choose_option([0, 1, value.shape[axis] - 1, 70])), axis, mode="wrap"
    )
    unaligned = np.frombuffer(b"\0" + value.tobytes(), value.dtype, offset=1).reshape(value.shape)
    return choose_option(
        [resized, resized, resized, value.T, value[::-1], value[None], value[0], unaligned]
    )


def run_matrix_functions(mutate, rng):
    _core.PackedMatrix(mutate(rng.random((5, 9))), 2).multiply(mutate(rng.random((6, 5))), 2)
    _core.standardize_rows(
        mutate(rng.random((4, 3))), mutate(np.zeros(3)), mutate(np.ones(3)), True, 2
    )
    _core.compute_directions(mutate(rng.random((4, 3))), int(rng.integers(-1, 5)), 1, 0.5, 9, 3)
    _core.split_lengths(mutate(rng.random((4, 3))))
    rows = _core.SparseRows(mutate(70))
    rows.append(mutate(rng.random((3, 70))), 2)
    return rows.expand(mutate(np.array([2, 0, 2])), 2)


def run_normalizer(mutate, rng):
    shape = 2, *rng.integers(9, 50, 2), rng.choice([1, 3, 4])
    images = rng.random(shape) ** rng.choice([1, 8, 99])
    images[:, rng.random(images.shape[1]) < 0.1] = 1
    images[:, :, rng.random(images.shape[2]) < 0.1] = 1
    _core.ImageNormalizer(7, 0.3, *[bool(rng.integers(2))] * 4).compute_auxiliary_features(
        mutate(images), 2
    )
    _core.compute_hashes(mutate(images), bool(rng.integers(2)), 2)
    _core.compute_brightness(mutate(images[0]))
    _core.compute_border_stats(mutate(images), 2)
    normalizer = _core.ImageNormalizer(
        mutate(7), mutate(0.3), True, *rng.random(3) < 0.5, mutate(2.5)
    )
    normalizer.normalize_variants(mutate(images), 2)
    return normalizer.normalize_images([mutate(images[0]), mutate(images[1])], 2)


def create_s_layer(mutate):
    return _core.SLayer(mutate(np.ones((3, 3))), mutate(5), mutate(2), mutate(5), mutate(0.5), True)


def run_network(mutate, rng):
    sums, a = mutate(rng.random((3, 18))), mutate(rng.random((3, 3)))
    stage = _core.Stage(create_s_layer(mutate), sums, a, mutate(3), mutate(2), rng.random() < 0.5)
    network = _core.Network(
        _core.ImageNormalizer(mutate(7), mutate(0.3), False, False, False),
        mutate(rng.standard_normal((2, 3, 3))),
        rng.random() < 0.5,
        [mutate(stage)],
        (
            _core.PackedMatrix(mutate(rng.random((27, 4))), 1, rng.random() < 0.5),
            mutate(rng.random(4)),
        ),
    )
    images = rng.random((3, 6, 8))
    network.compute_layers(mutate(rng.random((7, 7))))
    network.forward_normalized(mutate(rng.random((2, 49))), 2)
    network.forward_with_flags(mutate(images), 2)
    return network.forward(
        mutate(images), 2, (mutate(rng.random((2, 99))), mutate(np.arange(-1, 2)))
    )


def run_self_organizer(mutate, rng):
    organizer = _core.SelfOrganizer(create_s_layer(mutate), mutate(1.5), mutate(0.3), mutate(20))
    organizer.present_patterns(mutate(rng.random((4, 50)) ** 4), 2)
    return organizer.get_sums()


def create_receptive_field(mutate):
    return _core.ReceptiveField(mutate(np.ones((2, 2))), mutate(2), mutate(4))


def run_top_layer(mutate, rng):
    receptive_field = create_receptive_field(mutate)
    receptive_field.extract_seed_vectors(mutate(rng.random((3, 32))), 2)
    return receptive_field.compute_similarities(
        mutate(rng.random((5, 8))), mutate(rng.random((3, 32))), 2
    )


def run_reference_learner(mutate, rng):
    params = rng.random() < 0.5, mutate(0.5), mutate(0.1), mutate(100)
    initial_state = rng.random((3, 8)), np.arange(3), np.ones(3, int), np.arange(3)
    learner = _core.ReferenceLearner(
        mutate(create_receptive_field(mutate)), *params, *map(mutate, initial_state), 2
    )
    for _ in range(2):
        learner.start_round()
        learner.present_samples(
            *map(mutate, (rng.random((70, 32)), np.arange(70) % 3, np.arange(70))), 2
        )
    return learner.get_state()[0]


def run_queries(search, mutate, samples):
    search.explain(mutate(samples), 2)
    return search.compute_distances(mutate(samples), 2, mutate(np.array([[0, 1], [2, 3]])))


def run_exhaustive_search(mutate, rng):
    arguments = rng.random((12, 8)), np.arange(12) % 3, 3, int(rng.integers(1, 4))
    eliminated = mutate(np.array([[0, 3, -1], [1, 4, 7]]))
    search = _core.ExhaustiveSearch(
        create_receptive_field(mutate), *map(mutate, arguments), rng.random() < 0.5, eliminated, 2
    )
    search.search(mutate(rng.random((3, 12))), 2)
    search.audit(mutate(rng.random((3, 32))), mutate(np.arange(3)), 2)
    return run_queries(search, mutate, rng.random((3, 32)))


def run_nearest_search(mutate, rng):
    n_classes = rng.choice([1, 2, 12])
    arguments = rng.random((60, 9)), np.arange(60) % n_classes, 4, 0.3, 5, np.ones(n_classes)
    return run_queries(_core.NearestSearch(*map(mutate, arguments), 2), mutate, rng.random((5, 9)))


def run_gabor_layer(mutate, rng):
    filters = rng.standard_normal((2, 3, 3))
    layer = _core.GaborLayer(mutate(np.r_[filters, rng.choice([-1, 1]) * filters]))
    images = rng.random((2, 9, 18, rng.choice([1, 3, 4])))
    layer.compute_contours(mutate(images), 2)
    layer.compute_level_maps([mutate(images[0]), mutate(images[1])], 2)
    return layer.compute_cell_maps([mutate(images[0]), mutate(images[1])], mutate(3), 2)


def generate_tam_samples(rng):
    """Return samples of five features, or of five maps with four bins each."""
    return rng.random((40, 5) if rng.random() < 0.5 else (40, 5, 4))


def run_tam_learner(mutate, rng):
    nodes = rng.random((2, 5, 4)), rng.random((2, 3)), rng.random((2, 5)), rng.random(2)
    rates = ["alpha", "smoothing", "inhibition_rate", "match_ratio", "min_feedback"]
    params = {name: mutate(rng.random()) for name in rates}
    params |= {"vigilances": mutate(np.array([1.0, 10])), "max_nodes_per_class": mutate(9)}
    learner = _core.TamLearner(*map(mutate, nodes), mutate(np.arange(2)), **params)
    learner.learn(mutate(generate_tam_samples(rng)), mutate(np.arange(40) % 3), 2)
    return learner.get_nodes()[0]


def run_tam_predictor(mutate, rng):
    predictor = _core.TamPredictor(mutate(rng.random((19, 5, 4))), mutate(rng.random((19, 3))))
    return predictor.predict(mutate(generate_tam_samples(rng)), 2)[0]


def generate_field_images(rng):
    images = 0.1 * rng.random((2, 20, 44))
    images[:, 5:15, 8:40:6] = 1
    return images


def create_window_encoder(mutate, rng):
    normalizer = _core.ImageNormalizer(30, 0.2, False, False, False)
    layer = _core.SLayer(np.ones((1, 1)), 28, 2, 28, 0.3, False)
    pooling, row_stride, max_extra_rows = np.ones((4, 4)), mutate(4), mutate(999)
    stage = _core.Stage(layer, rng.random((3, 2)), pooling, 7, 4, True, row_stride, max_extra_rows)
    network = _core.Network(normalizer, rng.normal(size=(2, 3, 3)), False, [stage])
    components = _core.PackedMatrix(mutate(rng.random((21, 5))), 1)
    projection = _core.PackedMatrix(mutate(rng.normal(size=(16, 6))), 1), mutate(rng.random(6))
    return _core.SlidingWindowEncoder(
        network, components, mutate(3), mutate(0.5), projection, mutate(2)
    )


def create_frame_classifier(mutate, rng):
    _core.quantize_directions(mutate(vectors := rng.normal(size=(20, 6))))
    prototypes = _core.quantize_directions(vectors)
    arguments = prototypes, rng.random(20) / 2, rng.normal(size=(20, 3, 10)), rng.normal(size=10)
    return _core.FrameClassifier(*map(mutate, arguments))


def create_automaton(mutate):
    arcs = np.array([0, 2, 3]), np.array([0, 2, 1]), np.array([1, 0, 1]), np.ones(2)
    return _core.Automaton(*map(mutate, arcs))


def create_language_model(mutate, rng):
    texts = np.array([0, 2, 1]), np.array([0, 1, 3]), np.ones(2)
    return _core.LanguageModel(*map(mutate, (rng.random((4, 4)), *texts, 1)))


def run_line_encoder(mutate, rng):
    images = generate_field_images(rng)
    _core.check_fields(mutate(images), 2)
    columns = np.array([[x, 10, 0.1, 0.6] for x in range(40)])
    grids = [_core.LineGrid(mutate(columns), mutate(source)) for source in (1, 2)]
    arguments = images, np.array([0, 1, 2]), grids, rng.normal(0, 0.1, (2, 3, 4)), 4
    _core.sample_lines(*map(mutate, arguments), 2)
    pixels, _, starts = _core.sample_lines(*arguments, 2)
    return create_window_encoder(mutate, rng).encode_lines(mutate(pixels), mutate(starts), 2)[0]


def run_output_trainer(mutate, rng):
    embeddings, classes = rng.integers(-60, 60, (30, 6)), np.array([1, 4, 2, 2])
    lines = embeddings, np.array([0, 12, 30]), classes, np.array([0, 1, 4])
    classifier = create_frame_classifier(mutate, rng)
    classifier.align_texts(*map(mutate, lines), 2)
    arguments = *lines, rng.random((30, 6)), np.array([0, 1, 1]), 2, 0.01, 0.01
    return classifier.fit_output_layer(*map(mutate, arguments), 2)[0]


def run_decoder(mutate, rng):
    language_model, automaton = create_language_model(mutate, rng), create_automaton(mutate)
    arguments = rng.dirichlet(np.ones(4), 9), language_model, automaton
    return [probability for _, probability in _core.decode_line(*map(mutate, arguments))]


def run_field_reader(mutate, rng):
    references = _core.NearestSearch(rng.random((9, 6)), np.arange(9) % 3, 2, 0.3, 6, np.ones(3), 1)
    parts = create_window_encoder(lambda value: value, rng), create_frame_classifier(mutate, rng)
    language = np.ones(3), np.ones(5), create_language_model(mutate, rng)
    search = np.array([0.5, 0.5, 0, 0.8]), 1, rng.random() < 0.5, rng.random() < 0.5
    reader = _core.FieldReader(
        *parts,
        references,
        *map(mutate, (*language, *search, rng.normal(size=18), 5.0, 4, 2.0, True)),
    )
    images = generate_field_images(rng)[:1]
    reader.search_lines(*map(mutate, (images, np.array([2, 0]), np.array([0, 2]))), 2)
    return reader.read_fields(mutate(images), rng.choice([None, create_automaton(mutate)]), 2)[1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy warns on casting invalid values.
@pytest.mark.parametrize(
    "scenario",
    [
        run_matrix_functions,
        run_normalizer,
        run_network,
        run_self_organizer,
        run_top_layer,
        run_reference_learner,
        run_exhaustive_search,
        run_nearest_search,
        run_gabor_layer,
        run_tam_learner,
        run_tam_predictor,
        run_line_encoder,
        run_output_trainer,
        run_decoder,
        run_field_reader,
    ],
)
def test_mutated_arguments_succeed_or_raise(scenario):
    rng = np.random.default_rng(0)
    n_attempts = 1000
    n_succeeded = 0
    assert np.isfinite(scenario(lambda value: value, rng)).all()
    for _ in range(n_attempts):
        with suppress(ValueError, TypeError, OverflowError, MemoryError):
            scenario(
                lambda value: mutate_argument(value, rng) if rng.random() < 0.15 else value, rng
            )
            n_succeeded += 1
    assert 0 < n_succeeded < n_attempts


@pytest.mark.parametrize("n_threads", [-(2**31), -1, 0, 67])
def test_any_thread_count_gives_correct_result(n_threads):
    packed = _core.PackedMatrix(np.ones((3, 200)), n_threads)
    assert (packed.multiply(np.ones((300, 3)), n_threads) == 3).all()
