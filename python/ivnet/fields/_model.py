"""The fitted components of the field reader, and their engine."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component, InputSpec, Params
from ivnet._estimator.duplicates import find_last_duplicates
from ivnet._estimator.sample_index import SampleIndex, validate_sample_ids
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Float64Array, Int64Array
from ivnet._validation.checks import check_choice, check_number, check_values, require
from ivnet.fields._calibration import ConfidenceCalibrator
from ivnet.fields._frame_classifier import FrameClassifier
from ivnet.fields._language_model import BigramCounts, compute_text_odds, has_spaced_letters
from ivnet.fields._line_images import DARK_TEXT, LIGHT_TEXT
from ivnet.fields._line_search import LineHypotheses, LineSearch
from ivnet.fields._line_store import LineKind, LineStore
from ivnet.fields._references import build_search
from ivnet.fields._results import NBestLists
from ivnet.fields._sequences import LabelSequences
from ivnet.fields._updates import UNKNOWN_CHARACTER, update_classifier
from ivnet.fields._window_encoder import SlidingWindowEncoder
from ivnet.interpolating import NearestSearch
from ivnet.neocognitron import ThumbnailStore

THUMBNAIL_SIZE = 16
# The labels of `sample_index`: who wrote a sample's text.
TRANSCRIBED, PREDICTED = range(2)


class FieldParams(Params):
    """The parameters of `FieldReader`."""

    max_planes: int
    n_components: int
    augment: int
    max_references: int
    keep_images: bool

    def check(self) -> None:
        check_number("max_planes", self.max_planes, 1, 512, integer=True)
        check_number("n_components", self.n_components, 1, 1024, integer=True)
        check_number("augment", self.augment, 0, 20_000, integer=True)
        check_number("max_references", self.max_references, 100, 10**6, integer=True)
        check_choice("keep_images", self.keep_images, (True, False))


class FieldModel(Component):
    """The pipeline from a field to its text, and what its training fields added to it."""

    params: FieldParams
    line_search: LineSearch
    window_encoder: SlidingWindowEncoder
    base_classifier: FrameClassifier
    """The classifier before the first update. It never changes."""
    updated_classifier: FrameClassifier | None
    update_starts: Int64Array
    """The first sample ID of each update. The base classifier has learned any earlier samples."""
    lines: LineStore
    base_bigrams: BigramCounts
    calibrator: ConfidenceCalibrator
    sample_index: SampleIndex
    unaligned: Int64Array
    """The sample IDs of the fields that could not be aligned, and were skipped."""
    thumbnails: ThumbnailStore
    """Images of characters, by their character IDs."""
    seed: int
    max_confidences: Float64Array
    """By sample ID, the confidence that a `PREDICTED` sample had before it was learned."""
    min_pitch: float = 0.0
    """In frames. Only a classifier that learned isolated windows needs this to be above 0."""
    extension: "FieldModel | None" = None
    """A separate model of fields with other characters, whose training would harm this one.

    It has the same sample IDs, but only `sample_index` and `unaligned` here cover all samples.
    """

    def check(self) -> None:
        n_samples = self.n_samples
        check_values("update_starts", self.update_starts, np.int64, (None,), 0, n_samples)
        check_values("lines.sample_ids", self.lines.sample_ids, np.int64, (None,), 0, n_samples - 1)
        check_values("unaligned", self.unaligned, np.int64, (None,), 0, n_samples - 1)
        check_values("max_confidences", self.max_confidences, np.float64, (None,), 0, 1)
        check_number("min_pitch", self.min_pitch, 0, 32)
        check_number("seed", self.seed, 0, 2**32 - 1)
        shape = self.thumbnails.images.shape[1:]
        require(shape == (THUMBNAIL_SIZE,) * 2, f"thumbnails has the wrong size {shape}.")
        arrays = self.lines.embeddings, self.base_classifier.prototypes, self.classifier.prototypes
        require(
            not self.extension
            or (self.extension.n_samples <= n_samples and not self.extension.extension),
            f"extension must have at most {n_samples:,} samples, and no extension of its own.",
        )
        size = self.window_encoder.embedding_size
        require(
            all(array.shape[1] == size for array in arrays),
            f"lines and the classifiers must match the embedding's {size} dimensions.",
        )

    @property
    def input_spec(self) -> InputSpec:
        """Images of any size."""
        return InputSpec((), is_flat=False)

    @property
    def n_samples(self) -> int:
        return len(self.sample_index.labels)

    @property
    def classifier(self) -> FrameClassifier:
        return self.updated_classifier or self.base_classifier

    @cached_property
    def current_lines(self) -> LineStore:
        return self._select_current_lines(self.n_samples)

    @cached_property
    def own_characters(self) -> Array:
        """Those of the training texts. Any other class of the classifier counts as unknown."""
        return np.intersect1d(self.current_lines.alphabet, self.classifier.alphabet)

    @property
    def characters(self) -> Array:
        if not self.extension:
            return self.own_characters
        return np.union1d(self.own_characters, self.extension.own_characters)

    @cached_property
    def search(self) -> NearestSearch:
        return build_search(self.current_lines, self.own_characters, self.params.max_references)

    @cached_property
    def engine(self) -> _core.FieldReader:
        references = self.search if len(self.own_characters) else None
        return self._build_engine(self.classifier, self.own_characters, references)

    def _build_engine(
        self, classifier: FrameClassifier, characters: Array, references: NearestSearch | None
    ) -> _core.FieldReader:
        """Return an engine that reads `characters`, and expects texts like the training texts."""
        lines, alphabet, search = self.current_lines, classifier.alphabet, self.line_search
        # The base classifier's own texts are synthetic, so they say nothing about the user's.
        is_added = lines.sample_ids >= self.update_starts.min(initial=self.n_samples)
        texts = lines.texts.select_texts(np.flatnonzero(is_added & (lines.kinds == LineKind.BEST)))
        texts = texts.keep_characters(characters)
        known_texts, text_odds = compute_text_odds(texts)
        language_model = _core.LanguageModel(
            self.base_bigrams.compute_odds(texts),
            known_texts.labels,
            known_texts.starts,
            text_odds,
            space_label=int(np.flatnonzero(characters == " ").max(initial=-1)),
        )
        is_active = np.isin(alphabet, characters)
        is_alphanumeric = np.array([character[0].isalnum() for character in alphabet], bool)
        return _core.FieldReader(
            self.window_encoder.engine,
            classifier.engine,
            references.get_engine(ExecutionContext()) if references else None,
            is_active=is_active,
            is_full_size=np.r_[False, True, is_active & is_alphanumeric],
            language_model=language_model,
            band=search.band,
            band_source=LIGHT_TEXT if search.has_light_text else DARK_TEXT,
            is_band_first=search.is_band_first,
            uses_foreground=search.uses_foreground,
            ranking_weights=search.weights.tolist(),
            exit_odds=search.exit_odds,
            stroke_radius=search.stroke_radius,
            min_pitch=self.min_pitch,
            ignores_letter_spacing=not has_spaced_letters(known_texts),
        )

    def read_images(
        self, images: list[Array], automaton: _core.Automaton | None, context: ExecutionContext
    ) -> NBestLists:
        arrays = self.engine.read_fields(images, automaton, context.threads)
        return NBestLists.from_arrays(self.own_characters, arrays)

    def find_max_confidences(self, images: list[Array], context: ExecutionContext) -> Array | None:
        """Return a bound for each image, because learning a prediction does not confirm it."""
        index = self.sample_index
        is_predicted = index.labels[: len(self.max_confidences)] == PREDICTED
        if not is_predicted.any():
            return None
        bounds = np.ones(self.n_samples + 1)  # The last is for an image that is not a sample.
        bounds[np.flatnonzero(is_predicted)] = self.max_confidences[is_predicted]
        return bounds[index.find_samples(index.hash_samples(images, context))]

    def search_lines(
        self, images: list[Array], texts: LabelSequences, context: ExecutionContext
    ) -> tuple[NBestLists, LineHypotheses]:
        """Return the results and hypotheses of labelled fields, whose characters may be new."""
        characters = np.union1d(self.own_characters, texts.alphabet)
        if len(characters) == len(self.own_characters):
            engine = self.engine
        else:
            alphabet = np.union1d(self.classifier.alphabet, characters)
            engine = self._build_engine(self.classifier.with_alphabet(alphabet), characters, None)
        _, labels, starts = texts.with_alphabet(characters)
        results, hypotheses = engine.search_lines(images, labels, starts, context.threads)
        return NBestLists.from_arrays(characters, results), LineHypotheses(*hypotheses)

    def count_unknown_characters(self, texts: LabelSequences) -> Array:
        """Return for each text the number of its characters that are not in `own_characters`."""
        is_unknown = ~np.isin(texts.alphabet, self.own_characters)[texts.labels]
        return np.bincount(texts.text_ids, is_unknown, len(texts.lengths))

    def find_added_texts(self, texts: LabelSequences) -> Array:
        """Return whether each text consists mostly of characters that only an extension reads."""
        return np.asarray(2 * self.count_unknown_characters(texts) > texts.lengths)

    def seed_context(self, context: ExecutionContext) -> ExecutionContext:
        """Return `context` with the random generator of the model's next update."""
        return replace(context, seed=np.random.RandomState([self.seed, self.n_samples % 2**32]))

    def apply_updates(self, first: int, context: ExecutionContext) -> Self:
        """Apply the updates from index `first` on. Unless that is 0, the others are applied."""
        classifier = self.classifier if first else self.base_classifier
        bounds = np.r_[self.update_starts, self.n_samples].tolist()
        # The first update is `fit`, unless the base classifier was trained before it.
        first_correction = bounds[
            int(len(bounds) > 1 and (self.lines.sample_ids >= bounds[0]).all())
        ]
        for start, end in zip(bounds[first:-1], bounds[first + 1 :], strict=True):
            lines = self._select_current_lines(end)
            is_new, labels = lines.sample_ids >= start, self.sample_index.labels[lines.sample_ids]
            is_correction = (lines.sample_ids >= first_correction) & (labels == TRANSCRIBED)
            are_predictions = (labels[is_new] == PREDICTED).all()
            seeded = replace(context, seed=np.random.RandomState([self.seed, len(lines)]))
            classifier = update_classifier(
                classifier, lines, is_new, is_correction, are_predictions, seeded
            )
        is_updated = classifier is not self.base_classifier
        return replace(self, updated_classifier=classifier if is_updated else None)

    def remove_samples(self, samples: Any, context: ExecutionContext) -> Self:
        """Remove the training fields `samples`, and all that the updates learned from them."""
        sample_ids = validate_sample_ids(samples, self.n_samples)
        lines = self.lines.select_lines(np.flatnonzero(~np.isin(self.lines.sample_ids, sample_ids)))
        require(
            (lines.alphabet != UNKNOWN_CHARACTER).any(),
            f"Removing these {len(sample_ids):,} samples would forget everything; "
            "call fit instead.",
        )
        extension = self.extension
        if extension:
            added = extension.lines
            is_left = ~np.isin(added.sample_ids[added.text_lengths > 0], sample_ids)
            own_ids = sample_ids[sample_ids < extension.n_samples]
            extension = extension.remove_samples(own_ids, context) if is_left.any() else None
        model = replace(
            self,
            extension=extension,
            lines=lines,
            calibrator=self.calibrator.remove_samples(sample_ids),
            sample_index=self.sample_index.remove_samples(sample_ids),
            unaligned=np.setdiff1d(self.unaligned, sample_ids),
            thumbnails=self.thumbnails.select_samples(lines.character_ids),
        )
        return model if len(lines) == len(self.lines) else model.apply_updates(0, context)

    def _select_current_lines(self, end: int) -> LineStore:
        """Return the lines of the samples before `end`, of each image only the latest."""
        index = self.sample_index
        hashes = np.where(index.labels >= 0, index.hashes, 0)[:end]
        is_current = np.zeros(len(index.labels), bool)
        is_current[:end] = (find_last_duplicates(hashes) == np.arange(end)) | (hashes == 0)
        is_selected = is_current[self.lines.sample_ids]
        if is_selected.all():
            return self.lines
        return self.lines.select_lines(np.flatnonzero(is_selected))
