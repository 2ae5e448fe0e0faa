"""The migration from format 2, which has other names, and an offset in its sample index."""

from dataclasses import replace
from typing import Any

import numpy as np

from ivnet._estimator.sample_index import SampleIndex
from ivnet._validation.checks import check_number
from ivnet.fields import convert_window_model
from ivnet.interpolating import References
from ivnet.serialization._codec import Deserializer

# For each record of format 2: its name in format 3, and its renamed fields as old:new.
_RENAMED = {
    "FramingSettings": ("preprocessing_params", ""),
    "LearningRule": ("learning_params", ""),
    "SearchSettings": ("search_params", ""),
    "ReadoutSettings": ("readout_params", "searching:search_params learning:learning_params"),
    "VectorSettings": ("vector_params", ""),
    "StageSettings": ("stage_params", "framing:preprocessing"),
    "CoderSettings": ("extractor_params", ""),
    "ImageSettings": ("image_params", "coder:feature_extractor"),
    "FieldSettings": ("field_params", ""),
    "GaborSettings": ("gabor_params", "framing:preprocessing"),
    "TamSettings": ("tam_params", ""),
    "Inputs": ("input_spec", ""),
    "HeldOut": ("held_out_distances", "samples:sample_ids"),
    "Calibration": (
        "calibration",
        "sharpness:inverse_temperature noise:label_noise_rate frequency_power:prior_exponent "
        "log_novelty:log_novelty_distance log_unusual:log_outlier_distance "
        "unusual_width:outlier_width",
    ),
    "Ledger": (
        "sample_index",
        "fingerprints:hashes in_colour:hashes_include_color sources:encoded_names",
    ),
    "Framing": (
        "preprocessing",
        "plain:remove_background light:light_background aligned:normalize_moments "
        "cleaned:remove_clutter pen:stroke_width zoomed:center_crop "
        "either_polarity:polarity_invariant",
    ),
    "Retina": ("image_normalizer", "side:size pitch:pixel_spacing framing:preprocessing"),
    "Contrast": ("contrast", ""),
    "SCells": ("s_cells", ""),
    "CCells": ("c_cells", ""),
    "Edges": ("edges", ""),
    "Competition": ("competition", ""),
    "Stage": ("stage", ""),
    "Architecture": ("architecture", ""),
    "Classes": ("class_counts", "next_sample:next_sample_id"),
    "Window": ("receptive_field", "side:size"),
    "References": ("references", "window:receptive_field samples:sample_ids"),
    "ExhaustiveSearch": ("exhaustive_search", "removed:eliminated_subsets"),
    "NearestSearch": ("nearest_search", "ranked:components_sorted sharpness:inverse_temperature"),
    "Readout": ("readout", "rounds:n_iter follows_frequencies:use_class_priors"),
    "Space": ("feature_scaler", "origin:center axes:components"),
    "VectorModel": (
        "vector_model",
        "settings:params inputs:input_spec space:scaler ledger:sample_index",
    ),
    "Projection": ("projection", "axes:components typical_length:mean_norm"),
    "Encoder": ("encoder", "retina:normalizer"),
    "Cues": ("auxiliary_features", "centre:center axes:components spreads:within_class_std"),
    "FeatureModel": ("feature_model", "inputs:input_spec"),
    "Coder": ("feature_extractor", "cues:auxiliary_features"),
    "KeptImages": ("thumbnail_store", "samples:sample_ids views:images"),
    "ImageModel": (
        "image_model",
        "settings:params inputs:input_spec coder:feature_extractor kept:thumbnails "
        "ledger:sample_index",
    ),
    "ColumnRanges": ("column_ranges", ""),
    "GaborModel": ("gabor_model", "settings:params inputs:input_spec retina:normalizer"),
    "Nodes": ("nodes", "votes:class_weights founders:initial_labels"),
    "TamModel": ("tam_model", "settings:params inputs:input_spec ledger:sample_index"),
}
# These are parts of a field reader, which is converted as a whole.
_READER_PARTS = ("Slider", "Confidence", "Record", "Gate", "Scorer", "Succession")
# The maximum number of samples in a data file. The limit bounds the memory of a migration.
_MAX_UNRECORDED_SAMPLES = 20_000_000


class Format2Deserializer(Deserializer):
    """Reads the records of format 2 as those of format 3."""

    def decode_value(self, node: Any) -> Any:
        match node:
            case {"128ths": str(name)}:  # A float32 array of multiples of 1/128.
                return self._take_array(name).astype(np.int8, casting="no") / np.float32(128)
        return super().decode_value(node)

    def decode_model(self, name: str, parameters: dict[str, Any], node: dict[str, Any]) -> Any:
        return self.decode_value(node["parts"])

    def build_component(self, name: str, values: dict[str, Any]) -> Any:
        if name in _READER_PARTS:
            return values
        if name == "FieldModel":
            return convert_window_model(values)
        return super().build_component(*migrate_record(name, values))


def migrate_record(name: str, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the name and the fields that a record of format 2 has in format 3."""
    if name not in _RENAMED:
        raise ValueError(f"{name[:40]!r} is not one of ivnet's classes")
    new_name, renamed_fields = _RENAMED[name]
    mapping = dict(pair.split(":") for pair in renamed_fields.split())
    values = {mapping.get(field, field): value for field, value in values.items()}
    if name == "Ledger":
        del values["first"]  # The model derives it from its number of samples.
    if name in ("VectorModel", "ImageModel"):
        readout = values["readout"]
        values["sample_index"] = extend_sample_index(
            values["sample_index"], readout.classes.next_sample_id, readout.references
        )
    return new_name, values


def extend_sample_index(index: SampleIndex, n_samples: int, references: References) -> SampleIndex:
    """Prepend entries for the samples that were learned in format 1, which recorded none.

    Their hashes and names are unknown, and only a sample that names a reference has a known label.
    """
    if not (missing_count := n_samples - len(index.labels)):
        return index
    check_number("The number of unrecorded samples", missing_count, 0, _MAX_UNRECORDED_SAMPLES)
    labels = np.full(missing_count, -1, np.int32)
    is_unrecorded = references.sample_ids < missing_count
    labels[references.sample_ids[is_unrecorded]] = references.labels[is_unrecorded]
    completed = replace(
        index,
        hashes=np.concatenate([np.zeros(missing_count, np.int64), index.hashes]),
        labels=np.concatenate([labels, index.labels]),
        encoded_names=None,
    )
    return completed if index.encoded_names is None else completed.with_names(index.get_names())
