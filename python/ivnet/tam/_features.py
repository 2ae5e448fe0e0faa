"""The TAM network's feature layer as a scikit-learn transformer."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ivnet._estimator.base import (
    Transformer,
    create_context,
    create_model_property,
    get_model,
    prepare_fit,
)
from ivnet._imaging.normalizer import Preprocessing
from ivnet._imaging.validation import validate_images
from ivnet._utils.types import Float32Array, Seed
from ivnet._validation.labels import encode_optional_labels
from ivnet.tam._gabor import GaborModel, GaborParams, PerAxis, gabor_bank


@dataclass(kw_only=True, eq=False, repr=False)
class GaborFeatures(Transformer[GaborModel]):
    """Gabor filter bank that transforms images into feature maps for `TAMClassifier`.

    Parameters
    ----------
    n_orientations : int
        Number of filters, in equal steps around the full circle.
    sigma, frequency, center : float or (x, y)
        Eq. 6's standard deviations in pixels, frequencies in cycles per pixel, and center μ.
    phase, amplitude : float
        Eq. 6's φ in radians, and K. `amplitude` scales the contours and cancels in the maps.
    maps : {"cells", "levels"}
        "cells" gives one map per grid cell, with one bin per orientation. "levels" is eq. 8: one
        map per orientation, with one bin for each of 256 levels of the contour image.
    grid : int
        Number of cells along each axis, for ``maps="cells"``.
    size : int or None
        Images are resampled to `size` × `size` pixels. None disables resampling.
    background : {"auto", "remove", "keep"}
        Whether to remove a plain background of any intensity. "auto" detects one in `fit`.
    align : "auto" or bool
        Whether to center, deskew and scale the foreground. "auto" does so unless it makes the
        training classes less separable.
    flatten : bool
        Whether to return ``(n, maps * bins)``, for other estimators, not ``(n, maps, bins)``.
    image_shape : tuple, optional
        Shape of flattened input images, if they are not square.
    random_state : int, RandomState or None
        Seed for sampling the training images that resolve "auto".
    n_jobs : int, optional
        Number of threads. The default is every core available to the process.
    verbose : bool
        Whether to print progress to standard error.

    Attributes
    ----------
    filters_ : ndarray of shape (n_orientations, filter_size, filter_size)
        The Gabor filters (eq. 6).
    framing_ : tuple of three bools
        Whether the background is removed, whether it is usually light, and whether the foreground
        is aligned.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from ivnet import GaborFeatures
    >>> images = load_digits().images[:5]
    >>> GaborFeatures().fit_transform(images).shape
    (5, 64, 16)
    >>> GaborFeatures.paper().fit(images).contours(images).shape
    (5, 16, 8, 8)
    """

    _paper: ClassVar[Mapping[str, Any]] = {
        "maps": "levels",
        "size": None,
        "background": "keep",
        "align": False,
    }
    _params_type = GaborParams

    filters_ = create_model_property("filters")
    _n_features_out = create_model_property("output_size")

    n_orientations: int = 16
    sigma: PerAxis = 1.2
    frequency: PerAxis = 0.2
    phase: float = 0.0
    center: PerAxis = 0.0
    amplitude: float = 1.0
    maps: str = "cells"
    grid: int = 8
    size: int | None = 28
    background: str = "auto"
    align: bool | str = "auto"
    flatten: bool = False
    image_shape: tuple[int, ...] | None = None
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool = False

    @property
    def framing_(self) -> tuple[bool, ...]:
        normalizer = get_model(self).normalizer
        return astuple(normalizer.preprocessing if normalizer else Preprocessing())[:3]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the filters, and resolve `background` and `align` if they are "auto".

        Parameters
        ----------
        X : array-like or sequence of images
        y : array-like of shape (n,), optional
            Class labels, used only to resolve "auto".

        Returns
        -------
        self
        """
        params, context = prepare_fit(self)
        filters = gabor_bank(
            self.n_orientations, self.sigma, self.frequency, self.phase, self.center, self.amplitude
        ).astype(np.float32)
        images, input_spec = validate_images(self, X, None, params.max_image_size)
        labels = encode_optional_labels(y, len(images))
        self.model_ = GaborModel.fit(params, input_spec, filters, images, labels, context)
        return self

    def transform(self, X: Any) -> Float32Array:
        """Compute feature maps.

        Parameters
        ----------
        X : array-like or sequence of images

        Returns
        -------
        ndarray of shape (n, maps, bins), or (n, maps * bins) with `flatten`
            Each map sums to 1.
        """
        model = get_model(self)
        images, _ = validate_images(self, X, model.input_spec, model.params.max_image_size)
        return model.compute_maps(images, create_context(self))

    def contours(self, X: Any) -> Float32Array:
        """Compute the rectified contour images of eq. 7.

        Parameters
        ----------
        X : array-like or sequence of images

        Returns
        -------
        ndarray of shape (n, n_orientations, height, width)
            The height and width equal `size`, or those of the images if `size` is None.
        """
        model = get_model(self)
        images, _ = validate_images(self, X, model.input_spec, model.params.max_image_size)
        return model.compute_contours(images, create_context(self))
