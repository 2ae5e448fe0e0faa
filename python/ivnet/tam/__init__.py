"""The TAM network with Gabor receptive fields (Hayashi and Williamson).

`__all__` is the public API. The other exports are for ivnet's other packages.
"""

from typing import TYPE_CHECKING

import lazy_loader

from ivnet.tam._gabor import (
    GaborModel as GaborModel,
    create_square_normalizer as create_square_normalizer,
    gabor_bank,
)
from ivnet.tam._inputs import ColumnRanges as ColumnRanges
from ivnet.tam._model import Nodes as Nodes, TamModel as TamModel

if TYPE_CHECKING:
    from ivnet.tam._classifier import TAMClassifier
    from ivnet.tam._features import GaborFeatures

__all__ = ["GaborFeatures", "TAMClassifier", "gabor_bank"]
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"_classifier": ["TAMClassifier"], "_features": ["GaborFeatures"]}
)
