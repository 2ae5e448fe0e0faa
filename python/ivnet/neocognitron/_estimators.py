"""The scikit-learn estimators for images: a transformer and a classifier."""

from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from ivnet._estimator.base import (
    Transformer,
    create_context,
    create_model_property,
    get_model,
    prepare_fit,
)
from ivnet._estimator.component import InputSpec
from ivnet._imaging.images import Images
from ivnet._imaging.validation import validate_images
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import EncodedLabels, Float32Array, Seed, UInt8Array
from ivnet._validation.labels import encode_optional_labels
from ivnet.interpolating import PAPER_READOUT, ReadoutClassifier
from ivnet.neocognitron._architecture import Architecture
from ivnet.neocognitron._model import ImageModel, ImageParams
from ivnet.neocognitron._stages import FeatureModel, StageParams

_PAPER_STAGES = {
    "architecture": "2007",
    "max_planes": None,
    "n_patterns": None,
    "background": "keep",
    "align": False,
    "shuffle": False,
}


@dataclass(kw_only=True, eq=False, repr=False)
class NeocognitronFeatures(Transformer[FeatureModel]):
    """Transformer from images to the last C layer, flattened by row, column and plane.

    `NeocognitronFeatures.paper()` is the network of Fukushima (2007) up to U_C3.

    Parameters
    ----------
    architecture : {"compact", "fine", "auto", "2007"} or Architecture
        The layers' sizes, connections and thresholds. The input layer is 28 × 28 for "compact" and
        40 × 40 for "fine"; "auto" selects "fine" for thin strokes and dense characters.
    max_planes : int or None
        Maximum number of cell-planes per self-organizing stage; None means 1,024.
    n_patterns : int or None
        Number of images that each such stage is trained on; None means all.
    background : {"auto", "remove", "keep"}
        Whether to remove a plain background. "auto" does so if the training images have one.
    align : bool or "auto"
        Center, deskew and scale the foreground. "auto" does so unless that merges classes of `y`.
    shuffle : bool
        Present the images in random order.
    image_shape : tuple or None
        The shape of images that are passed as flat rows; None means square.
    random_state : int, RandomState or None
        Seed for shuffling and for the validation subsets.
    n_jobs : int or None
        Number of threads; None means all cores available to the process.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    n_planes_ : tuple of int
        Number of cell-planes in each S layer.
    templates_ : tuple of ndarray
        For each S layer, the X (eq. 2) of each cell-plane.
    framing_ : Preprocessing
        The selected background removal and alignment.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> NeocognitronFeatures(max_planes=16).fit_transform(load_digits().images[:100]).shape
    (100, 400)
    """

    _paper = _PAPER_STAGES
    _params_type = StageParams

    n_planes_ = create_model_property("encoder.n_planes")
    templates_ = create_model_property("encoder.templates")
    framing_ = create_model_property("encoder.normalizer.preprocessing")
    _n_features_out = create_model_property("encoder.output_size")

    architecture: str | Architecture = "compact"
    max_planes: int | None = 144
    n_patterns: int | None = 1000
    background: str = "auto"
    align: bool | str = "auto"
    shuffle: bool = True
    image_shape: tuple[int, ...] | None = None
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool = False

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Train the stages.

        Parameters
        ----------
        X : array-like or list of images
        y : array-like of shape (n_samples,) or None
            Class labels, used only to resolve parameters that are "auto".

        Returns
        -------
        self
        """
        params, context = prepare_fit(self)
        images, input_spec = validate_images(self, X, None)
        labels = encode_optional_labels(y, len(images))
        self.model_ = FeatureModel.fit(params, input_spec, images, labels, context)
        return self

    def transform(self, X: Any) -> Float32Array:
        """Compute the last C layer's response to each image.

        Parameters
        ----------
        X : array-like or list of images

        Returns
        -------
        ndarray of shape (n_samples, size * size * n_planes)
        """
        model, context = get_model(self), create_context(self)
        images, _ = validate_images(self, X, model.input_spec)
        return model.encoder.encode_images(images, context).to_array(context, "transforming")

    def layer_responses(self, X: Any) -> dict[str, Float32Array]:
        """Compute every layer's response to each image.

        Parameters
        ----------
        X : array-like or list of images

        Returns
        -------
        dict of ndarray of shape (n_samples, n_planes, size, size)
            The keys are "U0", "G", "S1", "C1", and so on.
        """
        model = get_model(self)
        images, _ = validate_images(self, X, model.input_spec)
        normalized = model.encoder.normalizer.normalize_images(images[:], create_context(self))
        return model.encoder.compute_layers(normalized)


@dataclass(kw_only=True, eq=False, repr=False)
class NeocognitronClassifier(ReadoutClassifier[ImageModel]):
    """Classifier for handwritten characters and other small images.

    `NeocognitronClassifier.paper()` is the network of Fukushima (2007).

    Color, size and position are used if validation shows that they separate the classes.

    Later `partial_fit` calls add references. A small model also refits its feature extractor on a
    batch that is several times the size of its training set.

    Parameters
    ----------
    architecture : {"auto", "compact", "fine", "2007"} or Architecture
        The layers' sizes, connections and thresholds. The input layer is 28 × 28 for "compact" and
        40 × 40 for "fine"; "auto" selects "fine" for thin strokes and dense characters.
    max_planes : int, "auto" or None
        Maximum number of cell-planes per self-organizing stage; None means 1,024. "auto" means
        144, or 96 if the validation loss is low.
    n_patterns : int or None
        Number of images that each such stage is trained on; None means all.
    background : {"auto", "remove", "keep"}
        Whether to remove a plain background. "auto" does so if the training images have one.
    align : bool or "auto"
        Center, deskew and scale the foreground. "auto" does so unless that merges classes.
    n_components : int or None
        Number of components that the last C layer is projected on. None keeps the whole layer, and
        adds no class scores, color or size features.
    augment : int
        Smaller classes are filled up to about this many samples with distorted copies.
    order : int or "auto"
        Number of references that span a subspace: 1 for the nearest reference, 2 for lines, 3 for
        planes. "auto" means 32 with `search="nearest"`.
    search : {"nearest", "all"}
        Use each class's nearest references, or every subset of `order` references, up to 3.
    metric : {"auto", "cosine"}
        Both mean the cosine similarity, which S-cells compute.
    threshold : float
        θ_L. A sample is merged only into a reference more similar than this; 1 keeps all samples.
    margin : float
        A sample creates a reference unless its class exceeds θ_L and all others by this much.
    ridge : float or "auto"
        Shrinks the interpolating vector toward the mean of the nearest references. "auto" is 0.3.
    balance : float
        How strongly rare classes are favored, from 0 to 1. The default favors them within a bound,
        because the class sizes of a training set seldom reflect the true frequencies.
    class_weight : dict, "balanced" or None
        Multiplies the odds of each class in the dict. "balanced" treats all classes as equally
        frequent, regardless of `balance`.
    extrapolate : bool
        Let lines extend beyond their references.
    adjust : bool
        Eliminate the segments that misclassify a training sample.
    max_iter : int
        Maximum number of passes over the training set when learning references.
    shuffle : bool
        Present the images in random order.
    keep_images : bool
        Store thumbnails of the training images that `explain` refers to.
    image_shape : tuple or None
        The shape of images that are passed as flat rows; None means square.
    random_state : int, RandomState or None
        Seed for shuffling, distortions and the validation subsets.
    n_jobs : int or None
        Number of threads; None means all cores available to the process.
    verbose : bool
        Show progress bars.

    Attributes
    ----------
    classes_, references_, reference_labels_, reference_samples_ : ndarray
        The classes, and each reference's X, class and best-matching training sample.
    n_planes_ : tuple of int
        Number of cell-planes in each S layer; the last is the number of references.
    n_segments_, n_iter_ : int
        Number of segments left after adjusting (0 unless `search="all"`), and of training passes.
    eliminated_ : ndarray
        Each eliminated subset's references, padded to three with -1, and its misclassified sample.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> model = NeocognitronClassifier().fit(digits.images[:300], digits.target[:300])
    >>> model.score(digits.images[300:], digits.target[300:]) > 0.9
    True
    """

    _paper = _PAPER_STAGES | PAPER_READOUT | {"n_components": None, "augment": 0}
    _params_type = ImageParams
    _takes_stacks = True

    references_ = create_model_property("readout.references.sums")
    templates_ = create_model_property("encoder.templates")
    framing_ = create_model_property("encoder.normalizer.preprocessing")

    architecture: str | Architecture = "auto"
    max_planes: int | str | None = "auto"
    n_patterns: int | None = 1000
    background: str = "auto"
    align: bool | str = "auto"
    n_components: int | None = 160
    augment: int = 1000
    order: int | str = "auto"
    search: str = "nearest"
    metric: str = "auto"
    threshold: float = 0.3
    margin: float = 0.55
    ridge: float | str = "auto"
    balance: float = 0.75
    class_weight: dict[Any, float] | str | None = None
    extrapolate: bool = True
    adjust: bool = False
    max_iter: int = 1
    shuffle: bool = True
    keep_images: bool = False
    image_shape: tuple[int, ...] | None = None
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool = False

    @property
    def n_planes_(self) -> tuple[int, ...]:
        model = get_model(self)
        return (*model.encoder.n_planes, len(model.readout.references))

    def training_images(self, samples: ArrayLike) -> UInt8Array:
        """Return normalized thumbnails of training images. Requires `keep_images=True`.

        Parameters
        ----------
        samples : array-like of int
            Sample IDs from `explain` or `eliminated_`.

        Returns
        -------
        ndarray of shape (len(samples), size, size)
        """
        return get_model(self).thumbnails.get_images(samples)

    def layer_responses(self, X: Any) -> dict[str, Float32Array]:
        """Compute every layer's response to each image.

        Parameters
        ----------
        X : array-like or list of images

        Returns
        -------
        dict of ndarray of shape (n_samples, n_planes, size, size)
            The keys are "U0", "G", "S1", "C1", and so on. The last entry is the top S layer, whose
            planes are the references.
        """
        model = get_model(self)
        return model.compute_layers(
            self._validate_samples(X, model.input_spec)[0], create_context(self)
        )

    def _validate_samples(self, X: Any, input_spec: InputSpec | None) -> tuple[Images, InputSpec]:
        return validate_images(self, X, input_spec)

    def _fit_model(
        self,
        params: ImageParams,
        input_spec: InputSpec,
        samples: Images,
        labels: EncodedLabels,
        context: ExecutionContext,
        is_batch: bool,
    ) -> ImageModel:
        return ImageModel.fit(params, input_spec, samples, labels, context)
