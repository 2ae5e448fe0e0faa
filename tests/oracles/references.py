"""The initial learning of sections 2.2 and 3.3, one sample at a time."""

import numpy as np


def normalize_vectors(vectors, weights=1.0):
    """Return vectors whose plain inner products are the similarities of eqs. 1 and 12."""
    scaled = np.float64(vectors) * np.sqrt(weights)
    norms = np.linalg.norm(scaled, axis=-1, keepdims=True)
    return scaled / np.where(norms > 0, norms, 1)


class Learner:
    """A sequential learner. Float32 may flip a decision if `min_decision_gap` is tiny."""

    def __init__(
        self, weights, threshold=0.0, margin=0.0, budget=np.inf, cosine=True, min_class_size=0
    ):
        self.weights = weights
        self.threshold = threshold
        self.margin = margin
        self.budget = budget
        self.cosine = cosine
        self.min_class_size = min_class_size
        self.sums = np.empty((0, len(weights)))
        self.labels = np.empty(0, int)
        self.counts = np.empty(0, int)
        self.min_decision_gap = np.inf

    def compute_similarities(self, x):
        if self.cosine:
            return normalize_vectors(x, self.weights) @ normalize_vectors(self.sums, self.weights).T
        return 1 - np.square(x[:, None] - self.sums / self.counts[:, None]).sum(axis=2) / 2

    def learn_sample(self, x, label):
        """Learn one sample. `x` has a row for each position."""
        s = self.compute_similarities(np.float64(x))
        is_small_class = np.sum(self.labels == label) < self.min_class_size
        margin = self.margin * (1 if is_small_class else max(0, 1 - len(self.sums) / self.budget))
        # A sample that equals a reference of its class never creates another, for any margin.
        is_reference = (s[:, self.labels == label] > 1 - 1e-12).any()
        scores = s - np.where(self.labels == label, 0 if is_reference else margin, 0)
        runner_up, best = np.sort(np.r_[scores.ravel(), self.threshold, -np.inf])[-2:]
        self.min_decision_gap = min(self.min_decision_gap, best - runner_up)
        if best > self.threshold:
            position, winner = np.unravel_index(scores.argmax(), scores.shape)
            if self.labels[winner] == label:
                self.sums[winner] += x[position]  # Eq. 2.
                self.counts[winner] += 1
                return
        self.sums = np.vstack([self.sums, x[len(x) // 2]])
        self.labels = np.r_[self.labels, label]
        self.counts = np.r_[self.counts, 1]

    def fit(self, samples, labels):
        """Present all samples until a round adds no reference, and return the round count."""
        n_iter, previous_size = 0, -1
        while len(self.sums) > previous_size:
            n_iter += 1
            previous_size = len(self.sums)
            for x, label in zip(samples, labels, strict=True):
                self.learn_sample(x, label)
        return n_iter
