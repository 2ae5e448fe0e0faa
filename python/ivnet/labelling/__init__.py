"""What to label, which labels are wrong, and which predictions to trust. See docs/labelling.md.

`__all__` is for users. The other names are for ivnet's other packages.
"""

from ivnet.labelling._label_errors import (
    predict_out_of_fold as predict_out_of_fold,
    rank_label_errors as rank_label_errors,
    suspects,
)
from ivnet.labelling._sample_selection import suggest
from ivnet.labelling._threshold import find_threshold as find_threshold, threshold

__all__ = ["suggest", "suspects", "threshold"]
