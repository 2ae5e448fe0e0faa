"""Selects the preprocessing, such as background removal and alignment, from the training images."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Params
from ivnet._estimator.duplicates import find_distinct_samples
from ivnet._estimator.leave_one_out import LeaveOneOut, draw_subset
from ivnet._imaging.images import Images, Pixels
from ivnet._imaging.normalizer import ImageNormalizer, Preprocessing
from ivnet._utils.context import ExecutionContext
from ivnet._utils.linalg import normalize_rows
from ivnet._utils.types import Array, Float32Array, Int32Array
from ivnet._validation.checks import check_choice

# Readout parameters for leave-one-out comparisons on the output of `sample_images`.
VALIDATION_ORDER = 8
VALIDATION_RIDGE = 0.3
# The number of images sampled, and how many of them leave-one-out classifies.
_SUBSET_SIZE = 1500
_MAX_VALIDATION_SAMPLES = 1000
# The foreground area is measured at this resolution. A smaller area than this is no character.
_AREA_IMAGE_SIZE = 16
_MIN_FOREGROUND_AREA = 0.3
# Stroke widths are measured on this many images, at about the default network's size and scale.
_STROKE_IMAGE_COUNT = 64
_STROKE_IMAGE_SIZE = 28
_ALIGNED_FIELD_OF_VIEW = 4.6
# Resampling widens a stroke by about this many pixels.
_RESAMPLING_BLUR = 0.6
# Clutter removal is validated only if it changes more than this fraction of the images.
_MIN_CLUTTERED_FRACTION = 0.04
# Maximum intensity range of a blank image, as a fraction of its intensity.
_MAX_BLANK_CONTRAST = 0.3
# A plain border's maximum variation, and maximum distance from the darkest or lightest intensity,
# as fractions of the image's intensity range.
_MAX_BORDER_VARIATION = 0.12
_MAX_BORDER_OFFSET = 0.35
# Backgrounds are removed if this fraction of the images have a plain border.
_MIN_PLAIN_FRACTION = 0.75
# Polarity may separate classes if more than this fraction of the images have the rarer one.
_MIN_INVERTED_FRACTION = 0.02
# Polarity is irrelevant if inverting half of the images multiplies the loss by less than this.
_MAX_INVERSION_LOSS_RATIO = 1.15

TransformFactory = Callable[[Preprocessing], Callable[[Pixels], Float32Array]]


class PreprocessingParams(Params):
    """The parameters `background` and `align` of every image estimator."""

    background: str
    align: bool | str

    def check(self) -> None:
        check_choice("background", self.background, ("auto", "remove", "keep"))
        check_choice("align", self.align, ("auto", True, False))
        if self.align not in ("auto", False) and self.background == "keep":
            raise ValueError("align=True needs the background removed, not background='keep'.")


def select_preprocessing(
    params: PreprocessingParams,
    images: Images,
    labels: Int32Array | None,
    create_transform: TransformFactory,
    context: ExecutionContext,
) -> Preprocessing:
    """Return the strongest normalization that `params` allows and leave-one-out does not reject.

    `create_transform(preprocessing)` returns the map from images to the vectors that are validated.
    """
    if params.background == "keep":
        return Preprocessing()
    labels = np.zeros(len(images), np.int32) if labels is None else labels
    images, labels = sample_images(images, labels, context)
    alignments = [align for align in (True, False) if params.align in ("auto", align)]
    base = Preprocessing(remove_background=True, normalize_moments=alignments[0])
    # Exclude blank images, which contrast stretching would turn into textures.
    is_low_contrast = np.array([_is_low_contrast(image) for image in images])
    if is_low_contrast.any():
        areas = _measure_areas(images, context, light_background=False, remove_clutter=True)
        nonblank = np.flatnonzero(~is_low_contrast | (areas > 0))
        if not len(nonblank):
            return replace(base, light_background=True, remove_clutter=True)
        images, labels = images.select_rows(nonblank), labels[nonblank]
    selector = _PreprocessingSelector(images, labels, create_transform, context)
    border_mean, border_median, border_variation = images.map_chunks(
        lambda pixels: _core.compute_border_stats(pixels, context.threads), context
    ).T
    border_offset = np.minimum(border_median, 1 - border_median)
    is_plain = (border_variation < _MAX_BORDER_VARIATION) & (border_offset < _MAX_BORDER_OFFSET)
    can_keep_background = params.background == "auto" and params.align in ("auto", False)
    if can_keep_background and is_plain.mean() < _MIN_PLAIN_FRACTION:
        return selector.select_with_background()
    base = replace(base, light_background=bool(np.median(border_mean) > 0.5))
    base = replace(base, remove_clutter=selector.should_remove_clutter(base))
    options = [replace(base, normalize_moments=align) for align in alignments]
    inverted_fraction = np.mean((border_mean > 0.5) != base.light_background)
    if can_keep_background and inverted_fraction > _MIN_INVERTED_FRACTION:
        options.append(Preprocessing())
    selected = selector.select_option(options)
    stroke_widths = _measure_stroke_widths(base, images[:_STROKE_IMAGE_COUNT], context)
    thin_width = np.quantile(stroke_widths, 0.25) - _RESAMPLING_BLUR
    return replace(selected, stroke_width=float(np.clip(thin_width, 0, selected.stroke_width)))


def sample_images(
    images: Images, labels: Int32Array, context: ExecutionContext
) -> tuple[Images, Int32Array]:
    """Return a random subset of distinct images, and their labels, for model selection."""
    subset = draw_subset(labels, _SUBSET_SIZE, context)
    subset = subset[find_distinct_samples([images.pixels[index] for index in subset], context)]
    return images.select_rows(subset), labels[subset]


class _PreprocessingSelector:
    """Leave-one-out comparison of preprocessing options."""

    def __init__(
        self,
        images: Images,
        labels: Int32Array,
        create_transform: TransformFactory,
        context: ExecutionContext,
    ) -> None:
        self._images = images
        self._labels = labels
        self._create_transform = create_transform
        self._context = context
        self._leave_one_out = LeaveOneOut(labels, _MAX_VALIDATION_SAMPLES, context)
        self._losses: dict[Preprocessing, float] = {}

    def select_option(self, options: list[Preprocessing]) -> Preprocessing:
        return self._leave_one_out.select_option(options, self._compute_loss)

    def select_with_background(self) -> Preprocessing:
        """Select `center_crop` and `polarity_invariant`, for images that keep their background."""
        selected = self.select_option([Preprocessing(), Preprocessing(center_crop=True)])
        if not self._leave_one_out.can_validate:
            return selected
        # If both polarities already occur, inverting images changes the loss only by noise.
        loss = self._compute_loss(selected)
        max_loss = _MAX_INVERSION_LOSS_RATIO * loss + 3 * loss**0.5
        invariant = replace(selected, polarity_invariant=True)
        return invariant if self._compute_loss(invariant) < max_loss else selected

    def should_remove_clutter(self, base: Preprocessing) -> bool:
        before, after = (
            _measure_areas(self._images, self._context, base.light_background, remove_clutter)
            for remove_clutter in (False, True)
        )
        # The filter erases a class that consists of straight lines or of empty boxes.
        is_erased = (after < _MIN_FOREGROUND_AREA) & (before >= _MIN_FOREGROUND_AREA)
        is_safe = bool((np.bincount(self._labels, np.where(is_erased, 1, -1)) <= 0).all())
        if is_safe and np.mean(~np.isclose(after, before, rtol=0.1)) <= _MIN_CLUTTERED_FRACTION:
            return True
        options = [replace(base, remove_clutter=value) for value in (is_safe, not is_safe)]
        return self.select_option(options).remove_clutter

    def _compute_loss(self, preprocessing: Preprocessing) -> float:
        if preprocessing not in self._losses:
            transform = self._create_transform(preprocessing)
            invert = preprocessing.polarity_invariant
            vectors = self._images.map_chunks(
                lambda pixels: transform(_invert_half(pixels) if invert else pixels), self._context
            )
            self._losses[preprocessing] = self._leave_one_out.compute_loss(
                normalize_rows(vectors, self._context), VALIDATION_ORDER, VALIDATION_RIDGE
            )
        return self._losses[preprocessing]


def _measure_areas(
    images: Images, context: ExecutionContext, light_background: bool, remove_clutter: bool
) -> Array:
    """Return the foreground area of each image after background removal, in pixels."""
    preprocessing = Preprocessing(True, light_background, remove_clutter=remove_clutter)
    normalizer = ImageNormalizer(_AREA_IMAGE_SIZE, 2 / _AREA_IMAGE_SIZE, preprocessing)
    return images.map_chunks(
        lambda pixels: normalizer.normalize_images(pixels, context).sum(axis=(1, 2)), context
    )


def _measure_stroke_widths(
    preprocessing: Preprocessing, pixels: Pixels, context: ExecutionContext
) -> Array:
    """Return the mean stroke width of each image, in normalized pixels."""
    field_of_view = _ALIGNED_FIELD_OF_VIEW if preprocessing.normalize_moments else 2
    undilated = replace(preprocessing, stroke_width=0)
    normalizer = ImageNormalizer(_STROKE_IMAGE_SIZE, field_of_view / _STROKE_IMAGE_SIZE, undilated)
    normalized = normalizer.normalize_images(pixels, context)
    perimeters = np.hypot(*np.gradient(normalized, axis=(1, 2))).sum(axis=(1, 2))
    return np.asarray((2 * normalized.sum(axis=(1, 2)) + 1) / (perimeters + 1e-3))


def _is_low_contrast(image: Array) -> bool:
    low, high = float(image.min()), float(image.max())
    return high - low <= _MAX_BLANK_CONTRAST * max(abs(low), abs(high))


def _invert_half(pixels: Pixels) -> Pixels:
    return [
        -_core.compute_brightness(image) if index % 2 else image
        for index, image in enumerate(pixels)
    ]
