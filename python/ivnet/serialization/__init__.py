"""Model files: one versioned ``.npz`` archive, without pickle. See docs/model-files.md."""

from typing import TYPE_CHECKING

import lazy_loader

from ivnet.serialization._files import (
    read_model_file as read_model_file,
    write_model_file as write_model_file,
)
from ivnet.serialization._schema import FORMAT
from ivnet.serialization._stored import (
    StoredEstimator as StoredEstimator,
    StoredModel as StoredModel,
    iter_steps as iter_steps,
    replace_last_step as replace_last_step,
)

if TYPE_CHECKING:
    from ivnet.serialization._estimators import (
        build_estimator as build_estimator,
        describe_estimator as describe_estimator,
        load,
        save,
    )

__all__ = ["FORMAT", "load", "save"]
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={"_estimators": ["build_estimator", "describe_estimator", "load", "save"]},
)
