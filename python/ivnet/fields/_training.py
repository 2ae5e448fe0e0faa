"""Training of a field reader: `fit`, which starts from a pretrained model, and `partial_fit`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ivnet._estimator.sample_index import SampleIndex
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Int64Array
from ivnet._validation.checks import require
from ivnet.fields._calibration import ConfidenceCalibrator
from ivnet.fields._collection import crop_thumbnails
from ivnet.fields._examination import Examination, LabelledFields, TextOrigin, examine_fields
from ivnet.fields._frame_classifier import FrameClassifier
from ivnet.fields._language_model import BigramCounts
from ivnet.fields._line_images import LineImages
from ivnet.fields._line_search import LineHypotheses, LineSearch
from ivnet.fields._line_store import LineKind, LineStore
from ivnet.fields._model import PREDICTED, TRANSCRIBED, FieldModel, FieldParams
from ivnet.fields._sequences import LabelSequences
from ivnet.fields._window_encoder import SlidingWindowEncoder
from ivnet.neocognitron import ThumbnailStore

# `fit` trains a model on each of two folds, to find the lines of the other fields and check them.
_MIN_FOLD_SIZE = 5
_MAX_FOLD_SIZE = 400
_FOLD_COPY_FRACTION = 0.3
# A larger alphabet shares the augmentation budget of this many classes.
_MAX_AUGMENTED_CLASSES = 15
_MAX_COPIES = 30
_CORRECTION_COPIES = 6
# Above this fraction of new characters, a pretrained encoder is of little use.
_MAX_NOVELTY = 0.5
# A model of at least this many fields gets an extension for as many fields of other characters.
_MIN_SEPARATE_FIELDS = 30
# How far the weights of line hypotheses may move from the pretrained ones.
_RANKING_PRIOR_STD = 1.0
# The band is read first if the first proposal reads a lower fraction of the fields that any
# hypothesis reads. Otherwise proposals are safer, because they follow another writer's text too.
_MIN_PROPOSAL_SUCCESS = 0.6

PretrainedLoader = Callable[[Array], FieldModel]
"""Returns the pretrained model from which to learn an alphabet."""


def fit_model(
    params: FieldParams,
    load_pretrained: PretrainedLoader,
    images: list[Any],
    texts: LabelSequences,
    context: ExecutionContext,
) -> FieldModel:
    """Train a new model, whose first update is these fields."""
    fields = LabelledFields(images, texts, 0, np.arange(len(images)), TextOrigin.INITIAL)
    return _fit_fields(params, load_pretrained(texts.alphabet), fields, context)


def update_model(
    model: FieldModel,
    load_pretrained: PretrainedLoader,
    images: list[Any],
    texts: LabelSequences,
    context: ExecutionContext,
) -> FieldModel:
    """Add the fields as one more update. Those of other characters may start an extension."""
    context = model.seed_context(context)
    indices = np.arange(len(images))
    fields = LabelledFields(images, texts, model.n_samples, indices, TextOrigin.CORRECTION)
    is_added = model.find_added_texts(texts)
    own_count = len(np.unique(model.lines.sample_ids))
    if model.extension or min(is_added.sum(), own_count) < _MIN_SEPARATE_FIELDS:
        return learn_fields(model, fields, context)
    added = fields._replace(indices=indices[is_added], origin=TextOrigin.INITIAL)
    extension = _fit_fields(model.params, load_pretrained(texts.alphabet), added, context)
    model = _update_fields(model, fields._replace(indices=indices[~is_added]), context)
    return _attach_extension(model, extension, added)


def learn_fields(
    model: FieldModel, fields: LabelledFields, context: ExecutionContext
) -> FieldModel:
    """Update the model, and any extension with the fields of its characters."""
    is_added = model.find_added_texts(fields.texts)[fields.indices]
    if not (model.extension and is_added.any()):
        return _update_fields(model, fields, context)
    added = fields._replace(indices=fields.indices[is_added])
    extension = _update_fields(model.extension, added, context)
    model = _update_fields(model, fields._replace(indices=fields.indices[~is_added]), context)
    return _attach_extension(model, extension, added)


def _attach_extension(
    model: FieldModel, extension: FieldModel, added: LabelledFields
) -> FieldModel:
    is_own = ~np.isin(np.arange(model.n_samples), added.first_id + added.indices)
    sample_index = replace(
        model.sample_index,
        hashes=np.where(is_own, model.sample_index.hashes, extension.sample_index.hashes),
        labels=np.where(is_own, model.sample_index.labels, extension.sample_index.labels),
    )
    unaligned = np.union1d(model.unaligned, extension.unaligned)
    return replace(model, sample_index=sample_index, unaligned=unaligned, extension=extension)


def _fit_fields(
    params: FieldParams, pretrained: FieldModel, fields: LabelledFields, context: ExecutionContext
) -> FieldModel:
    texts = fields.texts
    base = _reserve_samples(_create_base(params, pretrained, texts, context), fields)
    copy_counts = _count_copies(params.augment, texts, np.zeros(len(texts.alphabet)), context)
    first_fold, second_fold = _draw_folds(fields, context)

    few_copies = np.ceil(_FOLD_COPY_FRACTION * copy_counts).astype(np.int64)
    results = examine_fields(base, base, fields, first_fold, few_copies, context)
    has_characters = any(len(result.lines.labels) for result in results)
    require(has_characters, "No field has both a text line and a text.")
    if len(second_fold):
        base = replace(base, line_search=_fit_band(base.line_search, results))
    examiner = _add_fields(base, results, fields, context)
    if _needs_own_encoder(params, pretrained, texts):
        base = _fit_own_encoder(base, results, examiner.lines, context)

    if results := examine_fields(examiner, base, fields, second_fold, copy_counts, context):
        base = replace(base, line_search=_fit_line_search(base.line_search, results))
        examiner = _add_fields(
            base, results, fields, context, _FOLD_COPY_FRACTION, keeps_images=False
        )
    others = np.setdiff1d(fields.indices, second_fold)
    results += examine_fields(examiner, base, fields, others, copy_counts, context)
    return _add_outcomes(_add_fields(base, results, fields, context), results)


def _update_fields(
    model: FieldModel, fields: LabelledFields, context: ExecutionContext
) -> FieldModel:
    known_counts = model.current_lines.count_characters(fields.texts.alphabet)
    augment = round(fields.augment_fraction * model.params.augment)
    copy_counts = _count_copies(augment, fields.texts, known_counts, context)
    results = examine_fields(model, model, fields, fields.indices, copy_counts, context)
    model = _reserve_samples(model, fields)
    if not results:
        return model
    model = _add_fields(model, results, fields, context)
    # A batch of mostly errors was chosen for them, and would bias the calibration.
    is_correct = np.concatenate([result.is_correct for result in results])
    is_representative = fields.origin is TextOrigin.CORRECTION and is_correct.mean() > 0.5
    return _add_outcomes(model, results) if is_representative else model


def _reserve_samples(model: FieldModel, fields: LabelledFields) -> FieldModel:
    """Extend the sample index over `fields`. They count as removed until they are added."""
    index, padding = model.sample_index, (0, fields.first_id + len(fields.images) - model.n_samples)
    hashes, labels = (
        np.pad(index.hashes, padding),
        np.pad(index.labels, padding, constant_values=-1),
    )
    return replace(model, sample_index=replace(index, hashes=hashes, labels=labels))


def _draw_folds(fields: LabelledFields, context: ExecutionContext) -> tuple[Int64Array, Int64Array]:
    """Return two random sets of fields, preferably with text. If few, all are in the first."""
    order = context.random.permutation(fields.indices)
    if len(order) < 2 * _MIN_FOLD_SIZE:
        return order, order[:0]
    order = order[np.argsort(fields.texts.lengths[order] == 0, kind="stable")][: 2 * _MAX_FOLD_SIZE]
    return order[::2], order[1::2]


def _create_base(
    params: FieldParams, pretrained: FieldModel, texts: LabelSequences, context: ExecutionContext
) -> FieldModel:
    """Return the pretrained model without its samples, and without letters that `texts` lack."""
    # Other digits and symbols stay as classes, so that they are noticed and lower the confidence.
    alphabet = pretrained.classifier.alphabet
    is_kept = np.isin(alphabet, texts.alphabet) | ~np.char.isalpha(alphabet)
    return replace(
        pretrained,
        params=params,
        base_classifier=pretrained.classifier.with_alphabet(alphabet[is_kept]),
        lines=LineStore.create_empty(pretrained.window_encoder.embedding_size),
        base_bigrams=BigramCounts.create_empty(),
        calibrator=ConfidenceCalibrator.from_prior(pretrained.calibrator.weights),
        sample_index=SampleIndex.create_empty(),
        thumbnails=pretrained.thumbnails.select_samples(np.empty(0, np.int64)),
        seed=context.draw_seed(),
    )


def _needs_own_encoder(params: FieldParams, pretrained: FieldModel, texts: LabelSequences) -> bool:
    encoder = pretrained.window_encoder
    return (
        pretrained.classifier.compute_novelty(texts) > _MAX_NOVELTY
        or params.max_planes < encoder.encoder.n_planes[-1]
        or params.n_components < encoder.embedding_size - encoder.local_size
    )


def _fit_own_encoder(
    base: FieldModel, results: list[Examination], aligned: LineStore, context: ExecutionContext
) -> FieldModel:
    """Return `base` with an encoder that is trained on these lines, and an empty classifier."""
    encoder = SlidingWindowEncoder.fit(
        LineImages.concatenate_batches([result.line_images for result in results]),
        aligned.labels,
        aligned.character_frames,
        base.params.max_planes,
        base.params.n_components,
        context,
    )
    return replace(
        base,
        window_encoder=encoder,
        base_classifier=FrameClassifier.create_empty(encoder.embedding_size),
        lines=LineStore.create_empty(encoder.embedding_size),
    )


def _count_copies(
    augment: int, texts: LabelSequences, known_counts: Array, context: ExecutionContext
) -> Int64Array:
    """Return how many distorted copies of each field give its characters about `augment` each."""
    target = augment * min(1, _MAX_AUGMENTED_CLASSES / max(len(texts.alphabet), 1))
    counts, lengths = np.maximum(texts.count_labels(), 1), texts.lengths
    limits = np.where(known_counts > counts, _CORRECTION_COPIES, _MAX_COPIES)
    ratios = np.minimum(target / counts, limits)[texts.labels]
    means = np.bincount(texts.text_ids, ratios, len(lengths)) / np.maximum(lengths, 1)
    means[lengths == 0] = 1
    return np.asarray(means + context.random.random_sample(len(means)), np.int64)


def _fit_band(search: LineSearch, results: list[Examination]) -> LineSearch:
    """Move the band to the best lines of `results`, and have it read first."""
    grids, heights = [], []
    for result in results:
        best = search.select_best(result.hypotheses)[result.is_aligned]
        grids += [result.hypotheses.grids[index] for index in best]
        heights += result.image_heights[result.is_aligned].tolist()
    return replace(search.fit_band(grids, heights), is_band_first=True) if grids else search


def _fit_line_search(search: LineSearch, results: list[Examination]) -> LineSearch:
    """Fit `search` to `results`, in which the band was read first."""
    hypotheses = LineHypotheses.concatenate_batches([result.hypotheses for result in results])
    starts, is_read = hypotheses.starts[:-1], hypotheses.log_likelihoods > np.log(0.5)
    is_read_by_proposal = is_read & (hypotheses.get_feature("is_band") == 0)
    proposal_count = is_read_by_proposal[np.minimum(starts + 1, hypotheses.starts[1:] - 1)].sum()
    band_count, read_count = is_read[starts].sum(), np.logical_or.reduceat(is_read, starts).sum()
    is_band_first = proposal_count < min(_MIN_PROPOSAL_SUCCESS * read_count, 2 * band_count)
    search = _fit_band(search, results).fit_weights(hypotheses, _RANKING_PRIOR_STD)
    return replace(search, is_band_first=bool(is_band_first))


def _add_fields(
    model: FieldModel,
    results: list[Examination],
    fields: LabelledFields,
    context: ExecutionContext,
    copy_fraction: float = 1,
    keeps_images: bool = True,
) -> FieldModel:
    """Learn the lines of `results` as one update, with a fraction of their distorted copies."""
    hashes, labels = model.sample_index.hashes.copy(), model.sample_index.labels.copy()
    unaligned, is_predicted = [model.unaligned], fields.origin is TextOrigin.PREDICTION
    for result in results:
        hashes[result.sample_ids] = result.hashes
        labels[result.sample_ids[result.is_aligned]] = PREDICTED if is_predicted else TRANSCRIBED
        if not is_predicted:
            unaligned.append(result.sample_ids[~result.is_aligned])
    store = LineStore.concatenate_stores([result.lines for result in results])
    if copy_fraction < 1:
        is_drawn = context.random.random_sample(len(store)) < copy_fraction
        store = store.select_lines(np.flatnonzero(is_drawn | (store.kinds != LineKind.DISTORTED)))
    updated = replace(
        model,
        update_starts=np.append(model.update_starts, fields.first_id),
        lines=LineStore.concatenate_stores([model.lines, store]),
        sample_index=replace(model.sample_index, hashes=hashes, labels=labels),
        unaligned=np.sort(np.concatenate(unaligned)),
    ).apply_updates(len(model.update_starts), context)

    _, centers = updated.classifier.align_texts(store.encode_for(updated.classifier), context)
    store = store.replace_unchecked(frames=np.rint(centers).astype(np.int32))
    thumbnails = model.thumbnails
    if model.params.keep_images and keeps_images:
        lines = LineImages.concatenate_batches([result.line_images for result in results])
        character_ids, images = crop_thumbnails(lines, store)
        thumbnails = ThumbnailStore(
            np.r_[thumbnails.sample_ids, character_ids], np.r_[thumbnails.images, images]
        )
    all_lines = updated.lines.replace_unchecked(frames=np.r_[model.lines.frames, store.frames])
    return replace(updated, lines=all_lines, thumbnails=thumbnails)


def _add_outcomes(model: FieldModel, results: list[Examination]) -> FieldModel:
    calibrator = model.calibrator
    for result in results:
        rows = result.is_held_out & result.is_aligned
        calibrator = calibrator.add_fields(
            result.confidence_features[rows], result.is_correct[rows], result.sample_ids[rows]
        )
    return replace(model, calibrator=calibrator)
