"""The models that come with ivnet."""

import os
from pathlib import Path

__all__ = ["DIGITS_READER_NAME", "READER_PATHS", "resolve_model_path"]

DIGITS_READER_NAME = "@digits"
READER_PATHS = {
    name: Path(__file__).with_name(f"{name}.ivnet") for name in ("digits", "alphanumeric")
}


def resolve_model_path(model: str | os.PathLike[str]) -> Path:
    """Return the file of a pretrained model's name, such as "@digits", or else `model` itself."""
    paths: dict[object, Path] = {f"@{name}": path for name, path in READER_PATHS.items()}
    return paths.get(model) or Path(model)
