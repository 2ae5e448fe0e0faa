"""The forward pass of every fitted model, without scikit-learn.

This is the one module that distinguishes the kinds of model in order to run them.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ivnet._imaging import MAX_IMAGE_SIZE
from ivnet._imaging.decode import decode_image, downscale_images
from ivnet._imaging.images import Images
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Int64Array
from ivnet.fields import FieldModel
from ivnet.interpolating import Readout, VectorModel, map_distances
from ivnet.neocognitron import FeatureModel, ImageModel
from ivnet.tam import GaborModel, TamModel

TransformerModel: TypeAlias = FeatureModel | GaborModel
ReadoutModel: TypeAlias = ImageModel | VectorModel
ClassifierModel: TypeAlias = ReadoutModel | TamModel
LabelModel: TypeAlias = ClassifierModel | FieldModel
FittedModel: TypeAlias = TransformerModel | LabelModel
Samples: TypeAlias = Array | list[Any]
"""Rows, feature maps, a stack of images or a list of images."""


def get_max_image_size(model: FittedModel) -> int | None:
    """Return the size to which `model` downscales images, or None if it takes them whole."""
    if isinstance(model, GaborModel):
        return model.params.max_image_size
    return None if isinstance(model, FieldModel) else MAX_IMAGE_SIZE


def transform_samples(
    models: Sequence[TransformerModel], samples: Samples, context: ExecutionContext
) -> Samples:
    """Pass `samples` through each transformer in turn."""
    for model in models:
        images = _prepare_images(model, samples)
        if isinstance(model, GaborModel):
            samples = model.compute_maps(images, context)
        else:
            samples = model.encoder.encode_images(images, context).to_array(context)
    return samples


def compute_probabilities(
    model: ClassifierModel, samples: Samples, context: ExecutionContext
) -> Array:
    """Return the probability of each class for each sample."""
    if isinstance(model, TamModel):
        return model.compute_probabilities(_prepare_rows(model, samples), context)
    prepare = _prepare_images if isinstance(model, ImageModel) else _prepare_rows
    return map_distances(model, prepare(model, samples), Readout.compute_probabilities, context)


def hash_samples(model: LabelModel, samples: Samples, context: ExecutionContext) -> Int64Array:
    """Return the hash that `model` would record for each sample."""
    index = model.sample_index
    if isinstance(model, FieldModel):  # One at a time, because fields are decoded at full size.
        return np.concatenate([index.hash_samples([decode_image(x)], context) for x in samples])
    prepare = _prepare_images if isinstance(model, ImageModel) else _prepare_rows
    return index.hash_samples(prepare(model, samples), context)


def _prepare_images(model: FittedModel, samples: Samples) -> Images:
    if isinstance(samples, list):
        max_side = get_max_image_size(model)
        return Images([decode_image(image, max_side) for image in samples])
    if samples.ndim == 2:
        samples = samples.reshape(len(samples), *model.input_spec.shape)
    return downscale_images(Images(samples), get_max_image_size(model))


def _prepare_rows(model: FittedModel, samples: Samples) -> Array:
    rows = np.asarray(samples)
    model.input_spec.check_shape(rows.shape[1:], "the model")
    return rows
