"""The estimator for fields."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ivnet._estimator.base import (
    Estimator,
    create_context,
    create_model_property,
    get_lock,
    get_model,
    prepare_fit,
)
from ivnet._estimator.predictions import TopKPredictions, predict_top_k
from ivnet._imaging.decode import decode_image
from ivnet._utils.context import ExecutionContext
from ivnet._utils.errors import ErrorHandler
from ivnet._utils.text import truncate_text
from ivnet._utils.types import Array, Int64Array, Seed
from ivnet._validation.checks import check_choice, require
from ivnet.fields._constraints import Choices, Pattern, list_choices
from ivnet.fields._inputs import FieldInputs, list_images
from ivnet.fields._model import FieldModel, FieldParams
from ivnet.fields._reading import Result, ResultFunction, explain_fields, map_fields, read_fields
from ivnet.fields._results import AlignmentWarning, Reading
from ivnet.fields._self_training import FieldGroup, self_train_model
from ivnet.fields._sequences import LabelSequences, validate_texts
from ivnet.fields._training import fit_model, update_model
from ivnet.interpolating import Explanation
from ivnet.pretrained import READER_PATHS

# A lower held-out accuracy suggests that `images` and `texts` do not correspond.
_MIN_PLAUSIBLE_ACCURACY = 0.04


@dataclass(kw_only=True, eq=False, repr=False)
class FieldReader(Estimator[FieldModel]):
    """Recognizer of one line of separate characters, such as an amount, an ID, a date or a name.

    It is trained on images and their transcriptions, without character boxes.
    `FieldReader.digits()` is pretrained. An image is a path, bytes, a binary file object,
    a Pillow image or an array.

    Parameters
    ----------
    max_planes : int
        The maximum number of cell-planes in the second S layer. `fit` trains its own encoder if
        this or `n_components` is below the pretrained one's, or for another script.
    n_components : int
        The number of components on which each window is projected.
    augment : int
        Characters that occur less often are augmented to about this count with distorted copies.
    max_references : int
        The maximum number of references for interpolating vectors.
    keep_images : bool
        Store thumbnails of the characters that `explain` refers to.
    random_state : int, RandomState or None
        The seed of the distortions.
    n_jobs : int, optional
        The number of threads; by default, one for each core that the process may use.
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    characters_ : ndarray
        The characters that it can recognize.
    n_samples_seen_ : int
        The index that the next training field will get.
    unaligned_ : ndarray
        The indices, counted across calls, of the fields that were skipped as unaligned.

    Examples
    --------
    >>> from PIL import Image, ImageDraw
    >>> image = Image.new("L", (200, 50), "white")
    >>> ImageDraw.Draw(image).text((10, 5), "1,250.75", font_size=32)
    >>> FieldReader.digits().read(image)[0].text
    '1,250.75'
    """

    _params_type = FieldParams
    _takes_stacks = True

    characters_ = create_model_property("characters")
    n_samples_seen_ = create_model_property("n_samples")
    unaligned_ = create_model_property("unaligned")

    max_planes: int = 96
    n_components: int = 96
    augment: int = 1600
    max_references: int = 12_000
    keep_images: bool = False
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool = False

    @classmethod
    def digits(cls) -> Self:
        """Load the pretrained reader for handwritten, printed and seven-segment numbers."""
        return cls.from_pretrained("digits")

    @classmethod
    def from_pretrained(cls, name: str) -> Self:
        """Load a reader that comes with ivnet.

        Parameters
        ----------
        name : {"digits", "alphanumeric"}

        Returns
        -------
        FieldReader
        """
        from ivnet import load

        check_choice("name", name, [*READER_PATHS])
        reader: Self = load(READER_PATHS[name])
        return reader

    def fit(self, images: Any, texts: Iterable[str]) -> Self:
        """Train a new model. Fields that cannot be aligned are skipped, with `AlignmentWarning`.

        Parameters
        ----------
        images : image or list of images
        texts : list of str
            The transcription of each image; "" for an empty field.

        Returns
        -------
        self
        """
        with get_lock(self):
            self._train_model(*prepare_fit(self), images, texts)
        return self

    def partial_fit(self, images: Any, texts: Iterable[str]) -> Self:
        """Add fields, and any new characters, to the model.

        Parameters
        ----------
        images : image or list of images
        texts : list of str
            The transcription of each image. It replaces any earlier one of the same image.

        Returns
        -------
        self
        """
        with get_lock(self):
            if hasattr(self, "model_"):
                self._train_model(self.model_, create_context(self), images, texts)
            else:
                self._train_model(*prepare_fit(self), images, texts)
        return self

    def self_train(self, images: Any, pattern: Pattern = None, choices: Choices = None) -> Self:
        """Adapt to the handwriting of unlabelled fields, by learning its most confident results.

        Each image gets a sample index, so `forget` undoes the call.

        Parameters
        ----------
        images : image or list of images
            At most 3,000 random ones are learned. Earlier transcriptions are kept.
        pattern, choices
            As for `read`. Reading these fields should use them too.

        Returns
        -------
        self
        """
        with get_lock(self):
            model, inputs = get_model(self), FieldInputs(list_images(images))
            group = FieldGroup(np.arange(len(inputs.sources)), pattern, list_choices(choices))
            self.model_ = self_train_model(model, inputs, [group], create_context(self))
        return self

    def forget(self, samples: ArrayLike) -> Self:
        """Remove training fields, and train the output layer again without them.

        Parameters
        ----------
        samples : array-like of int
            The indices of the fields, counted across calls of `fit` and `partial_fit`.

        Returns
        -------
        self
        """
        with get_lock(self):
            self.model_ = get_model(self).remove_samples(samples, create_context(self))
        return self

    def read(
        self,
        images: Any,
        pattern: Pattern = None,
        choices: Choices = None,
        *,
        on_error: ErrorHandler | None = None,
    ) -> list[Reading]:
        """Recognize each field, with its confidence, its characters and its alternatives.

        Parameters
        ----------
        images : image or list of images
        pattern : str or re.Pattern, optional
            A regular expression for the whole text.
        choices : list of str, optional
            The allowed texts. A field that violates either constraint gets a low confidence.
        on_error : callable, optional
            Called with the error of each invalid image, whose result then has an empty text and a
            confidence of 0. By default the error is raised.

        Returns
        -------
        list of Reading
        """
        handler = None if on_error is None else lambda _, error: on_error(error)
        inputs = FieldInputs(list_images(images), handler)
        return read_fields(get_model(self), inputs, pattern, choices, create_context(self))

    def predict(self, images: Any, pattern: Pattern = None, choices: Choices = None) -> Array:
        """Recognize the text of each field.

        Parameters
        ----------
        images, pattern, choices
            As for `read`.

        Returns
        -------
        ndarray of str
            The text of an empty field is "".
        """
        texts = self._map_fields(
            images, pattern, choices, lambda _model, n_best, _context: n_best.get_best_texts()
        )
        return np.array(texts, object)

    def score(
        self, images: Any, texts: Iterable[str], pattern: Pattern = None, choices: Choices = None
    ) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        images, pattern, choices
            As for `read`.
        texts : list of str
            The transcription of each image.

        Returns
        -------
        float
            The fraction of fields whose whole text is correct.
        """
        images, texts = _validate_fields(images, texts)
        return float(np.mean(self.predict(images, pattern, choices) == np.array(texts, object)))

    def explain(
        self, images: Any, pattern: Pattern = None, choices: Choices = None
    ) -> list[Explanation]:
        """Find the training fields that determine each recognized character.

        Parameters
        ----------
        images, pattern, choices
            As for `read`.

        Returns
        -------
        list of Explanation
            One per field, with a row per character. The samples are indices of training fields.
            A runner-up of "" is the blank class, and has no samples.
        """
        results = self._map_fields(images, pattern, choices, explain_fields)
        return [explanation for _, explanation in results]

    def _hash_samples(self, images: Any, model: FieldModel) -> Int64Array:
        # One at a time, because fields are decoded at full size.
        decoded = (decode_image(source, index=i) for i, source in enumerate(list_images(images)))
        return np.concatenate(
            [model.sample_index.hash_samples([image], ExecutionContext()) for image in decoded]
        )

    def _train_model(
        self,
        initial: FieldModel | FieldParams,
        context: ExecutionContext,
        images: Any,
        texts: Iterable[str],
    ) -> None:
        images, texts = _validate_fields(images, texts)
        sequences = LabelSequences.from_strings(texts)
        if isinstance(initial, FieldModel):
            model = update_model(initial, _load_pretrained, images, sequences, context)
        else:
            model = fit_model(initial, _load_pretrained, images, sequences, context)
        if len(unaligned := np.flatnonzero(model.sample_index.labels[-len(texts) :] < 0)):
            warnings.warn(
                f"{len(unaligned):,} of the fields could not be aligned with their texts, and were "
                f"skipped. Their indices are {truncate_text(unaligned[:30].tolist(), 80)}.",
                AlignmentWarning,
                stacklevel=3,
            )
        is_correct = model.calibrator.is_correct
        # Counting one extra correct field suppresses the warning if there are few fields.
        is_implausible = is_correct.sum() + 1 < _MIN_PLAUSIBLE_ACCURACY * len(is_correct)
        if is_implausible and isinstance(initial, FieldParams):
            warnings.warn(
                f"The accuracy on held-out fields is only {is_correct.mean():.0%}. Check that "
                "each text belongs to its image, and that the characters are separate.",
                stacklevel=3,
            )
        self.model_ = model

    def _map_fields(
        self, images: Any, pattern: Pattern, choices: Choices, function: ResultFunction[Result]
    ) -> list[Result]:
        inputs = FieldInputs(list_images(images))
        return map_fields(get_model(self), inputs, pattern, choices, function, create_context(self))


@predict_top_k.register(FieldReader)
def _read_top_k(
    reader: FieldReader, images: Any, top: int = 1, pattern: Pattern = None, choices: Choices = None
) -> TopKPredictions:
    return TopKPredictions.from_readings(reader.read(images, pattern, choices), top)


def _load_pretrained(alphabet: Array) -> FieldModel:
    model = FieldReader.digits().model_
    if np.isin(alphabet, model.characters).all():
        return model
    return FieldReader.from_pretrained("alphanumeric").model_


def _validate_fields(images: Any, texts: Iterable[str]) -> tuple[list[Any], list[str]]:
    images = list_images(images)
    texts = validate_texts(texts, "texts")
    require(len(images) == len(texts), f"Got {len(images):,} images but {len(texts):,} texts.")
    return images, texts
