"""Recognize handwriting, small images and vectors on a CPU, without backpropagation."""

import lazy_loader

from ivnet._utils.affinity import restore_affinity

# The engine is loaded at once, so that it notices every fork.
with restore_affinity():
    from ivnet import _core  # noqa: F401

# __init__.pyi lists the names. Each is imported on first use, as scikit-learn takes a second.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "pages"]  # `pages` needs an extra.
__dir__ = __all__.copy
