"""Trains a reader on synthetic fields, whose lines' true geometry is known."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivnet import FieldReader, _core
from ivnet._estimator.sample_index import SampleIndex, compute_hashes
from ivnet.fields._calibration import ConfidenceCalibrator
from ivnet.fields._clustering import find_prototypes
from ivnet.fields._collection import crop_thumbnails
from ivnet.fields._frame_classifier import EncodedLines, FrameClassifier, Schedule
from ivnet.fields._language_model import BigramCounts
from ivnet.fields._line_images import COLUMNS_PER_FRAME, LINE_HEIGHT, LineImages
from ivnet.fields._line_search import LineSearch
from ivnet.fields._line_store import LineKind, LineStore
from ivnet.fields._model import FieldModel, FieldParams
from ivnet.fields._sequences import LabelSequences, compute_starts, iter_slices
from ivnet.fields._window_encoder import (
    LOCAL_RADIUS,
    WINDOW_RADIUS,
    SlidingWindowEncoder,
    label_frames,
)
from ivnet.neocognitron import ThumbnailStore
from strokes import TYPICAL_ASPECT
from texts import UNKNOWN

# A class's number of cells is proportional to this power of its frequency.
QUOTA_EXPONENT = 0.8
EPOCHS = 3
SCHEDULE = Schedule(batch_size=32, learning_rate=0.012, epsilon=1e-3)
ENCODER_FIELD_COUNT = 5000
# The model keeps this many frames of fields, to explain results and to rehearse in updates.
STORED_FRAME_COUNT = 22_000
BIGRAM_TEXTS_PER_CHARACTER = 250
BATCH_SIZE = 2000
MIN_FRAME_COUNT = 7  # That of a square line image.
# The standard deviations of a line's errors in shift, log height, slant and log aspect. Some lines
# have large errors, so that the classifier learns to correct them.
SMALL_ERRORS = (0.05, 0.1, 0.1, 0.13)
LARGE_ERRORS = (0.2, 0.3, 0.2, 0.25)
LARGE_ERROR_FRACTION = 0.12
STRAIGHT_FRACTION = 0.3
# Some lines are so high that they may include another. Their characters count as unknown.
OVERSIZED_FRACTION = 0.025
# Lines of the wrong polarity have no text.
INVERTED_FRACTION = 0.025
# The grid's aspect for a character of TYPICAL_ASPECT.
GRID_ASPECT = 0.8


class SyntheticLines(NamedTuple):
    images: LineImages
    texts: LabelSequences
    fields: list


def trace_center_line(field, x):
    """Return the smoothed center and height of the text at `x`."""
    if not len(field.characters):
        return np.full(len(x), len(field.image) / 2), np.full(len(x), min(len(field.image) / 2, 40))
    centers, y, heights = field.characters.T
    distances = (x.clip(centers.min(), centers.max())[:, None] - centers) / heights.mean()
    weights = (np.exp(-0.5 * distances**2) + 0.03) * [c.isalnum() + 0.01 for c in field.text]
    weights /= weights.sum(axis=1, keepdims=True)
    return weights @ y, np.exp(weights @ np.log(heights))


def sample_lines(profile, fields, has_large_errors, context):
    """Sample each field along its true line, with random errors."""
    random, grids, knots, sampled_fields, texts = context.random, [], [], [], []
    for field in fields:
        is_inverted = has_large_errors and random.random_sample() < INVERTED_FRACTION
        x = np.linspace(-8, field.image.shape[1] + 8, 9)
        y, heights = trace_center_line(field, x)
        spacing = heights.mean() / _core.TEXT_HEIGHT
        step = spacing * GRID_ASPECT * field.aspect / TYPICAL_ASPECT
        columns = np.tile(
            [0, y.mean(), field.slant * spacing, spacing], (int(np.ptp(x) / step) + 2, 1)
        )
        columns[:, 0] = x[0] + step * np.arange(len(columns))
        grids.append(_core.LineGrid(columns, field.is_light != is_inverted))
        is_large = has_large_errors and random.random_sample() < LARGE_ERROR_FRACTION
        errors = np.tile(random.normal(0, LARGE_ERRORS if is_large else SMALL_ERRORS), (len(x), 1))
        if random.random_sample() > STRAIGHT_FRACTION:
            errors[:, 0] += (y - y.mean()) / heights.mean()
            errors[:, 1] += np.log(heights / heights.mean())
        if is_oversized := has_large_errors and random.random_sample() < OVERSIZED_FRACTION:
            errors[:, :2] = random.uniform((-0.5, 0.55), (0.5, 0.95))
        knots.append(errors)
        empty = field._replace(text="", characters=field.characters[:0])
        sampled_fields.append(empty if is_inverted else field)
        text = sampled_fields[-1].text
        texts.append(UNKNOWN * len(text) if is_oversized else text)
    pixels = [field.image for field in fields]
    images = LineImages.from_grids(
        pixels, np.arange(len(fields)), grids, np.array(knots), profile.stroke_radius, context
    )
    return SyntheticLines(images, LabelSequences.from_strings(texts), sampled_fields)


def compute_targets(lines, starts):
    """Return each character's frame, and each frame's regression targets and their weight."""
    frame_columns = lines.images.get_frame_columns(starts)
    x, y, dx, dy = lines.images.columns[frame_columns].T
    previous_x = lines.images.columns[frame_columns - 1, 0]
    centers, targets = [], np.zeros((starts[-1], 6), np.float32)
    for field, span in zip(lines.fields, iter_slices(starts), strict=True):
        if span.start == span.stop or not field.text:
            centers += [span.start] * len(field.text)
            continue
        true_x, true_y, _ = field.characters.T
        slant = dx[span] / dy[span]
        true_x = true_x - slant[0] * (true_y - np.interp(true_x, x[span], y[span]))
        frames = np.arange(span.start, span.stop)
        positions = np.sort(np.interp(true_x, x[span], frames))
        centers += positions.tolist()
        line_y, line_heights = trace_center_line(field, x[span])
        heights = _core.TEXT_HEIGHT * dy[span]
        aspect = np.median((x - previous_x)[span] / dy[span]).clip(0.3, 2)
        distances = np.abs(frames[:, None] - positions[[c.isalnum() for c in field.text]])
        targets[span, 0] = (line_y - y[span]) / heights
        targets[span, 1] = np.log(line_heights / heights)
        targets[span, 2] = field.slant - slant
        targets[span, 3] = np.log(GRID_ASPECT * field.aspect / TYPICAL_ASPECT / aspect)
        targets[span, 4] = field.is_printed
        targets[span, 5] = 0.1 * (distances < 1.5).any(axis=1)
    return np.array(centers), targets


def count_frames(column_counts):
    """Return the number of frames in lines of these lengths, before there is an encoder."""
    extra_columns = np.maximum(column_counts - LINE_HEIGHT, 0)
    return np.where(column_counts, MIN_FRAME_COUNT - (-extra_columns // COLUMNS_PER_FRAME), 0)


def fit_encoder(profile, params, fields, context):
    lines = sample_lines(profile, fields[:ENCODER_FIELD_COUNT], False, context)
    starts = compute_starts(count_frames(np.diff(lines.images.starts)))
    centers, _ = compute_targets(lines, starts)
    return SlidingWindowEncoder.fit(
        lines.images,
        lines.texts.labels,
        centers,
        profile.plane_count,
        params.n_components,
        context,
    )


def encode_fields(profile, encoder, classifier, fields, context):
    """Return a randomly sampled line of each field, its characters' frames and its targets."""
    batches = []
    for chunk in context.iter_chunks(len(fields), BATCH_SIZE):
        lines = sample_lines(profile, fields[chunk], True, context)
        embeddings, starts = encoder.encode_lines(lines.images, context)
        classes, _ = classifier.encode_texts(lines.texts)
        centers, targets = compute_targets(lines, starts)
        centers += sum(len(batch[0]) for batch in batches)
        batches.append(
            (embeddings, np.diff(starts), classes, lines.texts.lengths, centers, targets)
        )
    embeddings, frame_counts, classes, lengths, centers, targets = map(
        np.concatenate, zip(*batches, strict=True)
    )
    starts, text_starts = compute_starts(frame_counts), compute_starts(lengths)
    return EncodedLines(embeddings, starts, classes, text_starts), centers, targets


def add_cells(classifier, cell_count, encoder, lines, centers, context):
    """Find prototypes in each part of the embedding, for each character and offset."""
    size = encoder.embedding_size
    is_local = np.arange(size) >= size - encoder.local_size
    for mask, radius in (~is_local, WINDOW_RADIUS), (is_local, LOCAL_RADIUS):
        is_used, classes = label_frames(
            len(lines.embeddings), lines.classes, centers, radius, context
        )
        embeddings = lines.embeddings[is_used]
        values, counts = np.unique(classes, return_counts=True)
        shares = counts**QUOTA_EXPONENT / (counts**QUOTA_EXPONENT).sum()
        prototypes = [
            find_prototypes(mask * embeddings[classes == value], int(quota), context)
            for value, quota in zip(values, np.ceil(cell_count * mask.mean() * shares), strict=True)
        ]
        classifier = classifier.add_cells(np.concatenate(prototypes), embeddings, context)
    return classifier


def fit_classifier(profile, encoder, fields, context):
    classifier = FrameClassifier.create_empty(encoder.embedding_size)
    classifier = classifier.with_alphabet(np.unique([*profile.characters]))
    lines, centers, targets = encode_fields(profile, encoder, classifier, fields * EPOCHS, context)
    classifier = add_cells(classifier, profile.cell_count, encoder, lines, centers, context)
    order = context.random.permutation(EPOCHS * len(fields))
    return classifier.fit_output_layer(lines, order, SCHEDULE, context, targets)


def create_model(profile, params, encoder, classifier, fields, context):
    """Return the model, with a few of `fields` as its samples. They have every character."""
    text_count = BIGRAM_TEXTS_PER_CHARACTER * len(profile.characters)
    texts = LabelSequences.from_strings([field.text for field in fields[:text_count]])
    texts = texts.keep_characters(classifier.alphabet)
    bigrams = BigramCounts(texts.alphabet, BigramCounts.create_empty().count_bigrams(texts))
    first_fields = {c: field for field in reversed(fields) for c in field.text}
    fields = [*first_fields.values(), *(field for field in fields[:BATCH_SIZE] if field.text)]
    fields = list({id(field): field for field in fields}.values())
    lines = sample_lines(profile, fields, False, context)
    embeddings, starts = encoder.encode_lines(lines.images, context)
    kinds = np.full(len(fields), LineKind.BEST)
    store = LineStore.from_lines(embeddings, starts, lines.texts, np.arange(len(fields)), kinds)
    losses, centers = classifier.align_texts(store.encode_for(classifier), context)
    count = np.searchsorted(starts, STORED_FRAME_COUNT)
    indices = np.flatnonzero(np.isfinite(losses[:count]))
    store = store.replace_unchecked(frames=np.rint(centers).astype(np.int32)).select_lines(indices)
    hashes = compute_hashes([field.image for field in fields[:count]], context, include_color=False)
    no_ids = np.empty(0, np.int64)
    return FieldModel(
        params,
        replace(LineSearch.create_initial(), stroke_radius=profile.reading_stroke_radius),
        encoder,
        classifier,
        None,
        no_ids,
        store,
        bigrams,
        ConfidenceCalibrator.from_prior(),
        SampleIndex(hashes, np.zeros(count, np.int32)),
        no_ids,
        ThumbnailStore(*crop_thumbnails(lines.images.select_lines(indices), store)),
        0,
        np.empty(0),
    )


def fit_line_search(model, fields, context):
    """Fit the weights of line hypotheses. They decide which are read, so it takes two rounds."""
    fields = [field for field in fields if not field.has_second_line]
    for half in fields[::2], fields[1::2]:
        texts = LabelSequences.from_strings([field.text for field in half])
        texts = texts.keep_characters(model.characters)
        _, hypotheses = model.search_lines([field.image for field in half], texts, context)
        # Real fields have text of any height, whatever is common in the synthetic ones.
        hypotheses.get_feature("height_deviation")[:] = 0
        model = replace(model, line_search=model.line_search.fit_weights(hypotheses, 1))
    return model


def fit_calibrator(model, fields, context):
    n_best = model.read_images([field.image for field in fields], None, context)
    is_correct = np.array(n_best.get_best_texts()) == [field.text for field in fields]
    is_correct &= [not field.has_second_line for field in fields]
    print(f"Accuracy on held-out synthetic fields: {is_correct.mean():.1%}")
    calibrator = model.calibrator.add_fields(n_best.features, is_correct, np.arange(len(fields)))
    return replace(model, calibrator=ConfidenceCalibrator.from_prior(calibrator.weights))


def train_reader(profile, fields, held_out, context):
    reader = FieldReader(keep_images=True)
    params = FieldParams.from_parameters(vars(reader))
    encoder = fit_encoder(profile, params, fields, context)
    classifier = fit_classifier(profile, encoder, fields, context)
    model = create_model(profile, params, encoder, classifier, fields, context)
    model = fit_line_search(model, held_out[:4000], context)
    reader.model_ = fit_calibrator(model, held_out[4000:8000], context)
    return reader
