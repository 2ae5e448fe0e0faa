"""The characters of the training fields, as the references of interpolating vectors."""

from dataclasses import replace

import numpy as np

from ivnet._estimator.leave_one_out import rank_within_groups
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Float32Array, Int64Array
from ivnet.fields._line_store import CHARACTERS_PER_FIELD, LineKind, LineStore
from ivnet.interpolating import NearestSearch, ReceptiveField, References

# These were tuned on held-out training fields.
_SEARCH_ORDER = 16
_WINDOW_SEARCH_ORDER = 32
_SEARCH_RIDGE = 0.15
# A class with fewer references is farther from any query. This power of its count compensates.
_BALANCE = 0.1


def build_search(lines: LineStore, characters: Array, max_references: int) -> NearestSearch:
    """Return a search whose classes are `characters`, and whose sample IDs are character IDs.

    A model of isolated windows has one more class, the blank.
    """
    is_known = np.isin(lines.alphabet, characters)[lines.labels]
    blanks, blank_lines = _find_blank_frames(lines)
    labels = lines.texts.with_alphabet(characters).labels[is_known]
    labels = np.r_[labels, np.full(len(blanks), len(characters), np.int32)]
    frames = np.r_[lines.character_frames[is_known], blanks]
    ids = np.r_[lines.character_ids[is_known], CHARACTERS_PER_FIELD * lines.sample_ids[blank_lines]]
    kinds = np.r_[lines.kinds.repeat(lines.text_lengths)[is_known], lines.kinds[blank_lines]]
    # Each class first gets its undistorted characters, the latest first.
    order = np.lexsort((-ids, kinds, labels))
    rows = order[np.argsort(rank_within_groups(labels[order]), kind="stable")]
    rows = np.sort(rows[: max_references + len(blanks)])
    references = References(
        ReceptiveField.from_vector_size(lines.embeddings.shape[1]),
        "cosine",
        lines.embeddings[frames[rows]].astype(np.float32),
        labels[rows],
        np.ones(len(rows), np.int32),
        ids[rows],
    )
    n_classes = len(characters) + (len(blanks) > 0)
    counts = np.bincount(references.labels, minlength=n_classes).clip(1)
    factors = np.ones(n_classes) if len(blanks) else (counts / counts.max(initial=1)) ** _BALANCE
    return NearestSearch(
        references,
        n_classes,
        _WINDOW_SEARCH_ORDER if len(blanks) else _SEARCH_ORDER,
        _SEARCH_RIDGE,
        components_sorted=True,
        class_factors=factors,
        inverse_temperature=1,
    )


def _find_blank_frames(lines: LineStore) -> tuple[Int64Array, Int64Array]:
    """Return the frames that are not beside a character, and their lines, if any are isolated."""
    is_window = lines.frame_counts == 1
    if not is_window.any():
        return np.empty(0, np.int64), np.empty(0, np.int64)
    line_ids = np.arange(len(lines)).repeat(lines.frame_counts)
    is_blank = (is_window | (lines.kinds != LineKind.DISTORTED))[line_ids]
    for offset in -1, 0, 1:
        frames = (lines.character_frames + offset).clip(0, len(line_ids) - 1)
        is_blank[frames[line_ids[frames] == line_ids[lines.character_frames]]] = False
    return np.flatnonzero(is_blank), line_ids[is_blank]


def find_neighbors(
    search: NearestSearch, embeddings: Float32Array, labels: Array, context: ExecutionContext
) -> tuple[Int64Array, Float32Array]:
    """Return the references of `labels[i]` that span `embeddings[i]`, by decreasing weight."""
    members = np.full((len(embeddings), search.order), -1)
    weights = np.zeros(members.shape, np.float32)
    for label in np.intersect1d(labels, search.references.labels):
        rows = np.flatnonzero(search.references.labels == label)
        references = search.references.select_rows(rows)
        references = replace(references, labels=np.zeros(len(rows), np.int32))
        engine = search.with_references(references, 1, search.order).get_engine(context)
        is_query = labels == label
        _, neighbors, neighbor_weights = engine.explain(embeddings[is_query], context.threads)
        members[is_query] = np.where(neighbors[:, 0] < 0, -1, rows[neighbors[:, 0]])
        weights[is_query] = neighbor_weights[:, 0]
    order = np.argsort(np.where(members < 0, np.inf, -weights), axis=1, kind="stable")
    return np.take_along_axis(members, order, 1), np.take_along_axis(weights, order, 1)
