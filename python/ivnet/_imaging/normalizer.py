"""The input layer, which resamples any image to a square of fixed size."""

from functools import cached_property

from ivnet import _core
from ivnet._estimator.component import Component
from ivnet._imaging.images import Pixels
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Float32Array

# Photographs of one object often have a margin. A center crop keeps this fraction of the width.
_CENTER_CROP_FRACTION = 0.86


class Preprocessing(Component, eq=True):
    """The options for mapping an image to the input layer."""

    remove_background: bool = False
    """Remove a plain background of any intensity."""
    light_background: bool = False
    """Whether the background is usually lighter than the foreground."""
    normalize_moments: bool = False
    """Center, deskew and scale the foreground by its moments."""
    remove_clutter: bool = False
    """Remove boxes, ruling lines, page edges, small components and parts of adjacent characters."""
    stroke_width: float = 2.5
    """Hairlines are dilated to this many output pixels, to resemble the training strokes."""
    center_crop: bool = False
    """Resample only the center of the image, at a higher resolution."""
    polarity_invariant: bool = False
    """Polarity does not affect the class, so augmentation inverts some of the distorted copies."""

    @property
    def field_of_view(self) -> float:
        """The resampled extent of an unaligned image, in half widths."""
        return 2 * _CENTER_CROP_FRACTION if self.center_crop else 2


class ImageNormalizer(Component, eq=True):
    """An input layer of `size` × `size` pixels."""

    size: int
    pixel_spacing: float
    """In half widths of the image or, if aligned, in standard deviations of the foreground."""
    preprocessing: Preprocessing

    def check(self) -> None:
        _ = self.engine

    @cached_property
    def engine(self) -> _core.ImageNormalizer:
        """The native implementation of this layer."""
        return _core.ImageNormalizer(
            self.size,
            self.pixel_spacing,
            self.preprocessing.remove_background,
            self.preprocessing.light_background,
            self.preprocessing.normalize_moments,
            self.preprocessing.remove_clutter,
            self.preprocessing.stroke_width,
        )

    def normalize_images(self, pixels: Pixels, context: ExecutionContext) -> Float32Array:
        """Return the resampled images, with values from 0 to 1."""
        return self.engine.normalize_images(pixels, context.threads)

    def compute_auxiliary_features(self, pixels: Pixels, context: ExecutionContext) -> Float32Array:
        """Return what normalization discards: color and, if aligned, the foreground's size."""
        return self.engine.compute_auxiliary_features(pixels, context.threads)
