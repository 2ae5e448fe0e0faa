"""Recognition of text lines, trained from their transcriptions alone.

`__all__` is the public API. The other names are for ivnet's other packages.
"""

from typing import TYPE_CHECKING

import lazy_loader

from ivnet.fields._constraints import compile_constraints as compile_constraints
from ivnet.fields._inputs import (
    FieldInputs as FieldInputs,
    find_invalid_fields as find_invalid_fields,
)
from ivnet.fields._migration import convert_window_model as convert_window_model
from ivnet.fields._model import FieldModel as FieldModel
from ivnet.fields._reading import (
    embed_fields as embed_fields,
    explain_fields as explain_fields,
    map_fields as map_fields,
    read_fields as read_fields,
)
from ivnet.fields._results import AlignmentWarning, Alternative, Character, Reading
from ivnet.fields._self_training import (
    MAX_SELF_TRAINING_FIELDS as MAX_SELF_TRAINING_FIELDS,
    FieldGroup as FieldGroup,
    self_train_model as self_train_model,
)
from ivnet.fields._sequences import (
    normalize_transcription as normalize_transcription,
    split_characters as split_characters,
)

if TYPE_CHECKING:
    from ivnet.fields._plot_data import (
        FieldPlotData as FieldPlotData,
        build_plot_data as build_plot_data,
    )
    from ivnet.fields._reader import FieldReader

__all__ = ["AlignmentWarning", "Alternative", "Character", "FieldReader", "Reading"]
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={"_plot_data": ["FieldPlotData", "build_plot_data"], "_reader": ["FieldReader"]},
)
