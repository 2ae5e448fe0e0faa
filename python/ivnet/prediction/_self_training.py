"""Self-training on the start of a stream of inputs, which is read only once."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TypeVar

from ivnet.datasets import Dataset
from ivnet.fields import MAX_SELF_TRAINING_FIELDS
from ivnet.prediction._predictor import Constraint, Patterns, Predictor

Item = TypeVar("Item")

# Bounds the memory if the items, such as nearly empty tables, have few fields each.
_MAX_BUFFERED_ITEMS = 200


def self_train_on_stream(
    predictor: Predictor,
    items: Iterator[Item],
    get_fields: Callable[[Item], tuple[Dataset, Patterns]],
) -> tuple[Predictor, Iterator[Item]]:
    """Return the predictor after self-training on the first items, and then all of `items`.

    `get_fields` returns an item's images, and the patterns of `Predictor.predict` for them.
    """
    predictor.check_reads_fields("self-training needs a field reader")
    buffered, images, names, patterns = [], [], list[str](), dict[str, str | Constraint]()
    for item in islice(items, _MAX_BUFFERED_ITEMS):
        data, item_patterns = get_fields(item)
        buffered.append(item)
        images += list(data.samples)
        names += data.names
        patterns |= item_patterns
        if len(images) >= MAX_SELF_TRAINING_FIELDS:
            break
    if images:
        data = Dataset(images, None, names, "images")
        # An invalid image is reported when it is predicted.
        predictor = predictor.self_train(data, patterns=patterns, on_error=lambda _: None)
    return predictor, chain(buffered, items)
