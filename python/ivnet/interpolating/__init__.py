"""Interpolating vectors (Fukushima 2007, section 2): reference learning and classification.

`__all__` is the public API. The other names are components for ivnet's other packages.
"""

from typing import TYPE_CHECKING

import lazy_loader

from ivnet.interpolating._edit import (
    get_edited_parameters as get_edited_parameters,
    remove_relabeled_samples as remove_relabeled_samples,
    remove_samples as remove_samples,
    rename_classes as rename_classes,
)
from ivnet.interpolating._model import VectorModel as VectorModel, VectorParams as VectorParams
from ivnet.interpolating._readout import (
    PAPER_READOUT as PAPER_READOUT,
    ClassCounts as ClassCounts,
    DistanceFunction as DistanceFunction,
    Evidence,
    Explanation,
    LabelBatch as LabelBatch,
    Readout as Readout,
    ReadoutParams as ReadoutParams,
    SearchResult as SearchResult,
    map_distances as map_distances,
)
from ivnet.interpolating._references import (
    ReceptiveField as ReceptiveField,
    References as References,
)
from ivnet.interpolating._scaler import FeatureScaler as FeatureScaler
from ivnet.interpolating._search import (
    ExhaustiveSearch as ExhaustiveSearch,
    NearestSearch as NearestSearch,
    ValidationSamples as ValidationSamples,
)

if TYPE_CHECKING:
    from ivnet.interpolating._classifier import (
        InterpolatingVectorClassifier,
        ReadoutClassifier as ReadoutClassifier,
    )

__all__ = ["Evidence", "Explanation", "InterpolatingVectorClassifier"]
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"_classifier": ["InterpolatingVectorClassifier", "ReadoutClassifier"]}
)
