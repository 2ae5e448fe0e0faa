"""Creates and updates model files from users' data. See docs/workflows.md."""

from typing import TYPE_CHECKING

import lazy_loader

from ivnet.training._edit import EditReport, edit_model

if TYPE_CHECKING:
    from ivnet.training._train import TrainingReport, train_model

__all__ = ["EditReport", "TrainingReport", "edit_model", "train_model"]
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"_train": ["TrainingReport", "train_model"]}
)
