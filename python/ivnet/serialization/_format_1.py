"""The migration from format 1, which stored each estimator's fitted attributes by name."""

from dataclasses import replace
from typing import Any

import numpy as np

from ivnet._estimator.calibration import MAX_DISTANCE, Calibration, HeldOutDistances
from ivnet._estimator.component import Component, InputSpec
from ivnet._estimator.sample_index import SampleIndex
from ivnet._imaging.normalizer import Preprocessing
from ivnet._utils.context import ExecutionContext
from ivnet._validation.checks import check_choice, require
from ivnet.interpolating import (
    ClassCounts,
    ExhaustiveSearch,
    NearestSearch,
    Readout,
    ReceptiveField,
    References,
    VectorModel,
)
from ivnet.neocognitron import (
    Encoder,
    FeatureExtractor,
    FeatureModel,
    ImageModel,
    Projection,
    ThumbnailStore,
    create_normalizer,
)
from ivnet.serialization._format_2 import Format2Deserializer, extend_sample_index, migrate_record
from ivnet.serialization._schema import MODEL_TYPES
from ivnet.tam import ColumnRanges, GaborModel, Nodes, TamModel, create_square_normalizer


class Format1Deserializer(Format2Deserializer):
    """Builds components from those attributes."""

    def build_component(self, name: str, values: dict[str, Any]) -> Any:
        # A calibration lacks its held-out distances, so `_build_readout` completes it.
        return values if name == "Calibration" else super().build_component(name, values)

    def decode_model(self, name: str, parameters: dict[str, Any], node: dict[str, Any]) -> Any:
        # Format 1 stored no snapshot of the parameters, so it is derived from the estimator.
        from ivnet._estimator.base import prepare_fit
        from ivnet.serialization._estimators import ESTIMATOR_TYPES

        if name == "TAMClassifier":
            parameters["calibrate"] = False
        estimator, state = ESTIMATOR_TYPES[name](**parameters), self.decode_fields(node["state"])
        model = _build_model(state, estimator, *prepare_fit(estimator))
        for derived in "n_features_in_", "n_nodes_", "n_segments_":
            state.pop(derived, None)
        require(not state, f"{min(state, default='')!r} is not a known fitted attribute.")
        return model


def _build_model(
    state: dict[str, Any], estimator: Any, params: Any, context: ExecutionContext
) -> Component:
    """Return the fitted model, and remove the attributes that it uses from `state`."""
    model_type, take = MODEL_TYPES[type(estimator).__name__], state.pop
    names = take("feature_names_in_", None)
    columns = None if names is None else tuple(names)
    if model_type is TamModel:
        nodes = Nodes(*map(take, ["weights_", "votes_", "inhibition_", "experience_", "founders_"]))
        low, high = take("column_ranges_")
        ranges = ColumnRanges(low, high, estimator.value_range is not None) if len(low) else None
        input_spec = InputSpec(nodes.weights.shape[1 : 2 if ranges else 3], columns)
        return TamModel(
            params, input_spec, take("classes_"), ranges, nodes, SampleIndex.create_empty(), None
        )
    if model_type is VectorModel:
        input_spec = InputSpec((take("n_features_in_"),), columns)
        readout = _build_readout(
            state, ReceptiveField.from_vector_size(*input_spec.shape), ranked=False
        )
        return VectorModel(
            params,
            input_spec,
            take("space_"),
            readout,
            extend_sample_index(
                SampleIndex.create_empty(), readout.classes.next_sample_id, readout.references
            ),
            context.draw_seed(),
        )
    input_spec = InputSpec(take("image_shape_"), columns)
    if model_type is GaborModel:
        preprocessing = _migrate_preprocessing(Preprocessing(*take("framing_")))
        normalizer = params.size and create_square_normalizer(params.size, preprocessing)
        return GaborModel(params, input_spec, normalizer, take("filters_"))
    architecture = take("architecture_")
    encoder = Encoder(
        create_normalizer(architecture, _migrate_preprocessing(take("framing_"))),
        architecture,
        take("templates_"),
    )
    if model_type is FeatureModel:
        return FeatureModel(input_spec, encoder)
    if (projection := take("projection_")) is not None:
        encoder = replace(encoder, projection=Projection(*projection))
    feature_extractor = FeatureExtractor(encoder)
    readout = _build_readout(
        state, feature_extractor.get_receptive_field(), ranked=projection is not None
    )
    thumbnails = ThumbnailStore(take("kept_samples_"), take("kept_images_"))
    return ImageModel(
        params,
        input_spec,
        feature_extractor,
        readout,
        thumbnails,
        extend_sample_index(
            SampleIndex.create_empty(), readout.classes.next_sample_id, readout.references
        ),
        context.draw_seed(),
    )


def _migrate_preprocessing(preprocessing: Preprocessing) -> Preprocessing:
    """Format 1 cropped ruled lines off wherever it aligned characters. Cleaning does that now."""
    return replace(preprocessing, remove_clutter=preprocessing.normalize_moments)


def _build_readout(state: dict[str, Any], window: ReceptiveField, *, ranked: bool) -> Readout:
    take, counts = state.pop, state.pop("class_counts_")
    classes = ClassCounts(take("classes_"), counts, int(counts.sum()))
    arrays = (take(f"reference_{name}_") for name in ("sums", "classes", "counts", "samples"))
    references, order = References(window, take("metric_"), *arrays), take("order_")
    # Format 1 did not record the distance to the median class.
    distances = np.pad(take("trials_"), ((0, 0), (0, 1)), constant_values=MAX_DISTANCE)
    fitted = migrate_record("Calibration", take("calibration_"))[1]
    held_out = HeldOutDistances(
        distances, np.full(distances.shape, -1, np.int32), np.full(len(distances), -1)
    )
    calibration = Calibration(
        np.zeros(len(classes)), held_out, **fitted, novelty_slope=fitted["inverse_temperature"]
    )
    # Each kind of search ignores two of these.
    ridge, factors, extrapolate, eliminated = map(
        take, ["ridge_", "class_factors_", "extrapolate_", "eliminated_"]
    )
    check_choice("search_", kind := take("search_"), ("nearest", "all"))
    search = (
        ExhaustiveSearch(references, len(classes), order, extrapolate, eliminated)
        if kind == "all"
        else NearestSearch(
            references, len(classes), order, ridge, ranked, factors, calibration.inverse_temperature
        )
    )
    return Readout(classes, search, calibration, take("n_iter_"))
