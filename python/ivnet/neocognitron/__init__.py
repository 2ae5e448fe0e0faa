"""The neocognitron (Fukushima 2007, section 3 and the appendix).

`__all__` is the public API. The other exports are components for ivnet's other packages.
"""

from typing import TYPE_CHECKING

import lazy_loader

from ivnet.neocognitron._architecture import (
    COMPACT,
    FINE,
    PAPER,
    Architecture,
    CCells,
    Competition,
    Contrast,
    Edges,
    SCells,
    Stage,
)
from ivnet.neocognitron._encoder import Encoder as Encoder, create_normalizer as create_normalizer
from ivnet.neocognitron._feature_extractor import FeatureExtractor as FeatureExtractor
from ivnet.neocognitron._model import ImageModel as ImageModel, ThumbnailStore as ThumbnailStore
from ivnet.neocognitron._projection import Projection as Projection
from ivnet.neocognitron._stages import FeatureModel as FeatureModel, StageParams as StageParams

if TYPE_CHECKING:
    from ivnet.neocognitron._estimators import NeocognitronClassifier, NeocognitronFeatures

__all__ = [
    "COMPACT",
    "FINE",
    "PAPER",
    "Architecture",
    "CCells",
    "Competition",
    "Contrast",
    "Edges",
    "NeocognitronClassifier",
    "NeocognitronFeatures",
    "SCells",
    "Stage",
]
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"_estimators": ["NeocognitronClassifier", "NeocognitronFeatures"]}
)
