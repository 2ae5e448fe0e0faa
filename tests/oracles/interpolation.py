"""Lines, planes and hulls. Samples are (n, positions, n_features). All vectors are unit length."""

from itertools import combinations, compress

import numpy as np


def compute_line_similarity(s_i, s_j, s_ij):
    """Return s_max of eq. 6, and the p and q of eq. 7."""
    s_max = np.sqrt((s_i**2 - 2 * s_i * s_j * s_ij + s_j**2) / (1 - s_ij**2))
    return s_max, np.stack([s_i - s_j * s_ij, s_j - s_i * s_ij], axis=-1)


def compute_span_similarity(members, samples, extrapolate):
    """Return each sample's similarity to the best valid combination of `members`, or -1."""
    s = samples @ members.T
    if len(members) == 1:
        return s[..., 0].max(axis=1)
    if len(members) == 2:
        s_max, weights = compute_line_similarity(s[..., 0], s[..., 1], members[0] @ members[1])
    else:
        weights = samples @ np.linalg.pinv(members)
        s_max = np.linalg.norm(weights @ members, axis=-1)
    is_valid = weights.sum(axis=-1) > 0 if extrapolate else (weights > 0).all(axis=-1)
    return np.where(is_valid, s_max, -1).max(axis=1)


def compute_subset_scores(references, labels, samples, order, extrapolate=True):
    """Return the span similarities of every subset up to size `order`, by reference indices."""
    return {
        subset: compute_span_similarity(references[list(subset)], samples, extrapolate)
        for label in np.unique(labels)
        for size in range(1, order + 1)
        for subset in combinations(np.flatnonzero(labels == label).tolist(), size)
    }


def compute_class_scores(scores, labels, eliminated=()):
    """Return the largest similarity of each sample to each class."""
    best = np.full((len(scores[0,]), labels.max() + 1), -1.0)
    for subset, score in scores.items():
        if subset not in eliminated:
            best[:, labels[subset[0]]] = np.maximum(best[:, labels[subset[0]]], score)
    return best


def find_eliminated_subsets(scores, labels, sample_labels):
    """Run the adjusting phase (section 2.4), one sample at a time, until convergence."""
    subset_labels, sizes = np.transpose([(labels[subset[0]], len(subset)) for subset in scores])
    is_eliminated = np.zeros(len(scores), bool)
    previous_count = -1
    while is_eliminated.sum() > previous_count:
        previous_count = is_eliminated.sum()
        for s, label in zip(np.transpose([*scores.values()]), sample_labels, strict=True):
            true_score = s[~is_eliminated & (subset_labels == label)].max()
            is_eliminated |= (s > true_score) & (sizes > 1)
    return set(compress(scores, is_eliminated))


def compute_hull_distance(x, references, order, ridge):
    """Return the regularized squared distance to the hull of the `order` nearest references.

    Also return their indices and weights. The vectors need not be unit length.
    """
    differences = np.float64(references) - x
    nearest = np.argsort(np.square(differences).sum(axis=1), kind="stable")[:order]
    gram = differences[nearest] @ differences[nearest].T
    regularized = gram + ridge * gram.diagonal().mean() * np.eye(len(gram))
    weights = np.linalg.solve(regularized, np.ones(len(gram)))
    return 1 / weights.sum(), nearest, weights / weights.sum()


def compute_hull_distances(samples, references, labels, order, ridge):
    """Return the hull distance of each of `samples` (n, n_features) to each class."""
    classes = [references[labels == label] for label in np.unique(labels)]
    return np.array(
        [
            [compute_hull_distance(x, members, order, ridge)[0] for members in classes]
            for x in samples
        ]
    )
