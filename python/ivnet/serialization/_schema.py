"""The serialized names of format 3. Renaming a Python class or field does not change them."""

from collections.abc import Iterator
from dataclasses import fields
from typing import NamedTuple

from ivnet._estimator.component import Component
from ivnet.fields import FieldModel
from ivnet.interpolating import VectorModel
from ivnet.neocognitron import FeatureModel, ImageModel
from ivnet.tam import GaborModel, TamModel

FORMAT = 3

# Each estimator's name, and the component that holds its fitted state.
MODEL_TYPES: dict[str, type[Component]] = {
    "InterpolatingVectorClassifier": VectorModel,
    "NeocognitronClassifier": ImageModel,
    "NeocognitronFeatures": FeatureModel,
    "FieldReader": FieldModel,
    "GaborFeatures": GaborModel,
    "TAMClassifier": TamModel,
}

# For each Python class: its serialized name, and those of its fields in the order of declaration.
_SERIALIZED_NAMES = {
    "PreprocessingParams": ("preprocessing_params", "background align"),
    "LearningParams": ("learning_params", "threshold margin max_iter"),
    "SearchParams": ("search_params", "order metric ridge balance extrapolate adjust"),
    "ReadoutParams": ("readout_params", "search search_params learning_params class_weight"),
    "VectorParams": ("vector_params", "scaling readout"),
    "StageParams": ("stage_params", "architecture max_planes n_patterns shuffle preprocessing"),
    "ExtractorParams": ("extractor_params", "stages n_components augment"),
    "ImageParams": ("image_params", "readout feature_extractor keep_images"),
    "FieldParams": ("field_params", "max_planes n_components augment max_references keep_images"),
    "GaborParams": ("gabor_params", "maps grid size flatten preprocessing"),
    "TamParams": (
        "tam_params",
        "epochs smoothing smoothing_per_map match_ratio max_vigilance vigilance_steps alpha "
        "inhibition_rate min_feedback max_nodes_per_class n_bins shuffle calibrate",
    ),
    "InputSpec": ("input_spec", "shape columns is_flat"),
    "HeldOutDistances": ("held_out_distances", "distances classes sample_ids"),
    "Calibration": (
        "calibration",
        "class_offsets held_out inverse_temperature label_noise_rate prior_exponent "
        "log_novelty_distance novelty_slope log_outlier_distance outlier_width",
    ),
    "SampleIndex": ("sample_index", "hashes labels hashes_include_color encoded_names"),
    "Preprocessing": (
        "preprocessing",
        "remove_background light_background normalize_moments remove_clutter stroke_width "
        "center_crop polarity_invariant",
    ),
    "ImageNormalizer": ("image_normalizer", "size pixel_spacing preprocessing"),
    "Contrast": ("contrast", "side radius centre falloff"),
    "SCells": ("s_cells", "side radius threshold falloff divisive"),
    "CCells": ("c_cells", "side stride radius sigma gain centre surround ring_peak root"),
    "Edges": ("edges", "orientations blur"),
    "Competition": ("competition", "threshold hypercolumn faint decorrelation"),
    "Stage": ("stage", "s_cells learning c_cells"),
    "Architecture": ("architecture", "input_side contrast stages top span aligned_span rounded"),
    "ClassCounts": ("class_counts", "names counts next_sample_id"),
    "ReceptiveField": ("receptive_field", "connections planes size"),
    "References": ("references", "receptive_field metric sums labels counts sample_ids"),
    "ExhaustiveSearch": (
        "exhaustive_search",
        "references n_classes order extrapolate eliminated_subsets class_factors",
    ),
    "NearestSearch": (
        "nearest_search",
        "references n_classes order ridge components_sorted class_factors inverse_temperature",
    ),
    "Readout": ("readout", "classes search calibration n_iter use_class_priors weight_factors"),
    "FeatureScaler": ("feature_scaler", "center scale components gains ignored"),
    "VectorModel": ("vector_model", "params input_spec scaler readout sample_index seed"),
    "Projection": ("projection", "components offset mean_norm n_scores"),
    "Encoder": ("encoder", "normalizer architecture templates projection"),
    "AuxiliaryFeatures": ("auxiliary_features", "low center high components within_class_std"),
    "FeatureModel": ("feature_model", "input_spec encoder"),
    "FeatureExtractor": ("feature_extractor", "encoder auxiliary_features"),
    "ThumbnailStore": ("thumbnail_store", "sample_ids images"),
    "ImageModel": (
        "image_model",
        "params input_spec feature_extractor readout thumbnails sample_index seed",
    ),
    "SlidingWindowEncoder": (
        "sliding_window_encoder",
        "encoder components window_rows bias projection local_size",
    ),
    "FrameClassifier": ("frame_classifier", "alphabet prototypes thresholds weights biases"),
    "LineSearch": (
        "line_search",
        "band has_light_text is_band_first uses_foreground weights stroke_radius exit_odds",
    ),
    "LineStore": (
        "line_store",
        "alphabet embeddings frame_counts text_lengths sample_ids kinds labels frames "
        "character_ids",
    ),
    "BigramCounts": ("bigram_counts", "alphabet counts"),
    "ConfidenceCalibrator": (
        "confidence_calibrator",
        "prior_weights features is_correct sample_ids",
    ),
    "FieldModel": (
        "field_model",
        "params line_search window_encoder base_classifier updated_classifier update_starts lines "
        "base_bigrams calibrator sample_index unaligned thumbnails seed max_confidences "
        "min_pitch extension",
    ),
    "ColumnRanges": ("column_ranges", "low high fixed"),
    "GaborModel": ("gabor_model", "params input_spec normalizer filters"),
    "Nodes": ("nodes", "weights class_weights inhibition experience initial_labels"),
    "TamModel": ("tam_model", "params input_spec classes ranges nodes sample_index calibration"),
}


class RecordType(NamedTuple):
    """How one class of components is serialized."""

    name: str
    component_type: type[Component]
    attributes: dict[str, str]
    """The Python attribute for each serialized field."""


def _iter_record_types(base: type[Component]) -> Iterator[RecordType]:
    for subclass in base.__subclasses__():
        if subclass.__module__.startswith("ivnet.") and subclass.__name__ in _SERIALIZED_NAMES:
            name, field_names = _SERIALIZED_NAMES[subclass.__name__]
            attributes = [field.name for field in fields(subclass)]
            yield RecordType(
                name, subclass, dict(zip(field_names.split(), attributes, strict=True))
            )
        yield from _iter_record_types(subclass)


RECORDS_BY_NAME = {record.name: record for record in _iter_record_types(Component)}
RECORDS_BY_TYPE = {record.component_type: record for record in RECORDS_BY_NAME.values()}
