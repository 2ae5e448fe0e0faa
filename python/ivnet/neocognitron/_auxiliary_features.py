"""Color, size and position features, added to the embedding only if they separate the classes."""

from typing import Self

import numpy as np

from ivnet import _core
from ivnet._estimator.component import Component
from ivnet._imaging.normalizer import ImageNormalizer
from ivnet._utils.context import ExecutionContext
from ivnet._utils.linalg import (
    compute_eigenpairs,
    compute_scatter,
    multiply_matrices,
    normalize_rows,
    subtract_class_means,
)
from ivnet._utils.types import Float32Array, Int32Array
from ivnet._validation.checks import check_values
from ivnet.neocognitron._stages import FirstStageValidator

_N_FEATURES = _core.COLOR_FEATURE_COUNT + _core.SIZE_FEATURE_COUNT
_COLOR_COLUMNS = list(range(_core.COLOR_FEATURE_COUNT))
_SIZE_COLUMNS = list(range(_core.COLOR_FEATURE_COUNT, _N_FEATURES))
# These features make a model depend on the pen or scanner, so each group of them must reduce the
# loss by this many nats plus this fraction.
_MIN_LOSS_REDUCTION = 4
_MIN_RELATIVE_LOSS_REDUCTION = 0.01
# A color that merely correlates with the class must not replace shape. So a group must also fix
# this many, and this fraction, of the errors in the classes with at least this error rate.
_MIN_ERRORS_FIXED = 3
_MIN_FRACTION_FIXED = 0.05
_MIN_CONFUSED_ERROR_RATE = 0.3
# Standard deviations of a transformed feature, relative to an embedding of length 1.
_WITHIN_CLASS_STD = 0.3
_MAX_TOTAL_STD = 0.6
# First-stage vectors lie closer together than embeddings, so validation scales the features down.
_VALIDATION_WEIGHT = 0.55
# Smaller differences in a raw feature are rounding or noise.
_NOISE_LEVEL = 0.02
# A size indicates another crop or scanner if it exceeds the training range by this fraction of the
# range, plus a minimum margin for features that hardly varied.
_OUT_OF_RANGE_MARGIN = 0.5
_MIN_MARGIN = 5 * _NOISE_LEVEL
# The noise that is added to distorted copies, relative to the within-class standard deviation.
_AUGMENTATION_NOISE_RATIO = 0.5


class AuxiliaryFeatures(Component):
    """The map from raw features f to (clip(f, low, high) - center) · components."""

    low: Float32Array
    center: Float32Array
    high: Float32Array
    components: Float32Array
    within_class_std: Float32Array
    """The within-class standard deviation of each output."""

    def check(self) -> None:
        for name in "low", "center", "high":
            check_values(name, getattr(self, name), np.float32, (_N_FEATURES,), -1e3, 1e3)
        check_values("within_class_std", self.within_class_std, np.float32, (None,), 0, 1e3)
        check_values("components", self.components, np.float32, (_N_FEATURES, len(self)), -1e6, 1e6)

    def __len__(self) -> int:
        return len(self.within_class_std)

    @property
    def has_color(self) -> bool:
        """Whether color features are used."""
        return bool(self.components[_COLOR_COLUMNS].any())

    @property
    def has_size(self) -> bool:
        """Whether size and position features are used."""
        return bool(self.components[_SIZE_COLUMNS].any())

    @classmethod
    def fit(
        cls, validator: FirstStageValidator, normalizer: ImageNormalizer, context: ExecutionContext
    ) -> Self | None:
        """Greedily select the feature groups that reduce the validation loss. None if none does."""
        raw_features = validator.images.map_chunks(
            lambda pixels: normalizer.compute_auxiliary_features(pixels, context), context
        )
        # The last column, the height in pixels, is the only one that depends on the resolution.
        # It is redundant if all images have the same shape.
        groups = [_COLOR_COLUMNS, _SIZE_COLUMNS[:-1]]
        if not validator.images.shape:
            groups.append(_SIZE_COLUMNS)
        best, best_columns, baseline = None, list[int](), validator.result
        for group in groups:
            is_confused = baseline.error_counts >= _MIN_CONFUSED_ERROR_RATE * baseline.sample_counts
            n_errors = baseline.error_counts[is_confused].sum()
            has_variance = raw_features[:, group].std(axis=0).max() >= _NOISE_LEVEL
            if n_errors < _MIN_ERRORS_FIXED or not has_variance:
                continue
            columns = sorted({*best_columns, *group})
            candidate = cls._fit_columns(raw_features, columns, validator.labels, context)
            features = _VALIDATION_WEIGHT * candidate.transform(raw_features, context)
            result = validator.validate_vectors(join_features(features, validator.vectors, context))
            n_fixed = n_errors - result.error_counts[is_confused].sum()
            min_fixed = max(_MIN_ERRORS_FIXED, _MIN_FRACTION_FIXED * n_errors)
            max_loss = (1 - _MIN_RELATIVE_LOSS_REDUCTION) * baseline.loss - _MIN_LOSS_REDUCTION
            if n_fixed >= min_fixed and result.loss < max_loss:
                best, best_columns, baseline = candidate, columns, result
        return best

    def transform(self, raw_features: Float32Array, context: ExecutionContext) -> Float32Array:
        """Transform `raw_features`. Sizes far outside the training range are set to the mean."""
        clipped = np.clip(raw_features, self.low, self.high)
        margin = _OUT_OF_RANGE_MARGIN * (self.high - self.low) + _MIN_MARGIN
        is_out_of_range = (np.abs(raw_features - clipped) > margin) & self.components.any(axis=1)
        clipped -= self.center
        clipped[np.ix_(is_out_of_range[:, _SIZE_COLUMNS].any(axis=1), _SIZE_COLUMNS)] = 0
        return multiply_matrices(clipped, self.components, context)

    def sample_noise(self, n_rows: int, context: ExecutionContext) -> Float32Array:
        """Return Gaussian noise to add to the transformed features of distorted copies."""
        noise = context.random.standard_normal((n_rows, len(self))) * self.within_class_std
        return (_AUGMENTATION_NOISE_RATIO * noise).astype(np.float32)

    @classmethod
    def _fit_columns(
        cls,
        raw_features: Float32Array,
        columns: list[int],
        labels: Int32Array,
        context: ExecutionContext,
    ) -> Self:
        """Fit Fisher components, each weighted by its fraction of between-class variance."""
        center = raw_features.mean(axis=0)
        rows = (raw_features - center)[:, columns]
        noise = _NOISE_LEVEL**2 * np.eye(len(columns))
        within = compute_scatter(subtract_class_means(rows, labels, context), context) + noise
        ratios, directions = compute_eigenpairs(compute_scatter(rows, context) + noise, within)
        # Along each direction, the variance is 1 within classes and `ratios - 1` between them.
        ratios = np.maximum(ratios, 1)
        stds = np.minimum(_WITHIN_CLASS_STD * np.sqrt(ratios - 1), _MAX_TOTAL_STD) / np.sqrt(ratios)
        components = np.zeros((_N_FEATURES, len(columns)), np.float32)
        components[columns] = directions * stds
        low, high = raw_features.min(axis=0), raw_features.max(axis=0)
        return cls(low, center, high, components, stds.astype(np.float32))


def join_features(
    features: Float32Array, embeddings: Float32Array, context: ExecutionContext
) -> Float32Array:
    """Prepend `features` to unit-length `embeddings` and renormalize. Zero embeddings stay zero."""
    is_nonzero = embeddings.any(axis=1, keepdims=True)
    return normalize_rows(np.hstack([features * is_nonzero, embeddings]), context)
