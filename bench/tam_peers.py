"""Baselines of the TAM benchmarks: OpenCV's filters, TAM in NumPy, and artlib."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from artlib import FuzzyARTMAP
from sklearn.preprocessing import MinMaxScaler


def compute_opencv_contours(images, filters, pool: ThreadPoolExecutor):
    """Return rectified contours by filter2D, as (orientations, n, h, w).

    OpenCV is given what ivnet's engine has: half the bank, whose other half is its negative, and
    all cores. Small images are stacked into tall ones, so that few calls are needed.
    """
    n, height, width = images.shape
    half, gap = len(filters) // 2, filters.shape[1] // 2
    kernels = np.ascontiguousarray(filters[:half, ::-1, ::-1])
    out = np.empty((len(filters), n, height + gap, width), np.float32)
    batch = max(1, 2**15 // (height * width))

    def filter_batch(first):
        chunk = images[first : first + batch]
        stacked = np.zeros((len(chunk), height + gap, width), np.float32)
        stacked[:, :height] = chunk
        stacked = stacked.reshape(-1, width)
        planes = [plane[first : first + batch].reshape(-1, width) for plane in out]
        for kernel, plane, opposite in zip(kernels, planes[:half], planes[half:], strict=True):
            signed = cv2.filter2D(stacked, -1, kernel, borderType=cv2.BORDER_CONSTANT)
            cv2.threshold(signed, 0, 0, cv2.THRESH_TOZERO, dst=plane)
            cv2.subtract(plane, signed, dst=opposite)

    list(pool.map(filter_batch, range(0, n, batch)))
    return out[:, :, :height]


class NumpyTAM:
    """A TAMClassifier's algorithm in float32 NumPy, for labels 0, 1, … and maps that sum to 1.

    Learning is vectorised over nodes, maps and bins, and prediction over samples too.
    """

    def __init__(self, params):
        self.params = params

    def _to_maps(self, samples):
        if samples.ndim == 3:
            return samples
        bins = self.params.n_bins
        values = self.scaler.transform(samples).astype(np.float32)[..., None]
        distances = bins * values - np.arange(0.5, bins, dtype=np.float32)
        gaussians = np.exp(np.maximum(-0.5 * distances**2, -21))  # Denormal numbers would be slow.
        return gaussians / gaussians.sum(axis=2, keepdims=True)

    def fit(self, samples, labels):
        self.scaler = MinMaxScaler(clip=True).fit(samples) if samples.ndim == 2 else None
        maps = self._to_maps(samples)
        params, classes = self.params, labels.max() + 1
        capacity, (n_maps, n_bins) = classes * params.max_nodes_per_class, maps.shape[1:]
        self.w = np.full((n_maps, capacity, n_bins), 1 / n_bins, np.float32)
        self.p = np.full((capacity, classes), 1 / classes, np.float32)
        self.b = np.zeros((n_maps, capacity), np.float32)
        self.n = np.zeros(capacity)
        self.size, self.node_counts = 0, np.zeros(classes, int)
        self.vigilances = np.linspace(0, params.max_vigilance, params.vigilance_steps + 1).tolist()
        rng = np.random.RandomState(params.random_state)
        for _ in range(params.epochs):
            for sample in rng.permutation(len(maps)):
                self._learn_sample(maps[sample], labels[sample])
        return self

    def _compute_match(self, f):
        return (self.w[:, : self.size] @ f[:, :, None])[:, :, 0]

    def _forward(self, match, rho):
        x = match / (1 + rho**2 * self.b[:, : self.size]) if rho else match
        log_y = np.log(x).sum(axis=0)
        y = np.exp(np.maximum(log_y - log_y.max(), -60))
        return x, y, y @ self.p[: self.size]

    def _learn_sample(self, f, label):
        if self.node_counts[label]:
            is_full = self.node_counts[label] >= self.params.max_nodes_per_class
            match = self._compute_match(f)
            for rho in self.vigilances:
                x, y, z = self._forward(match, rho)
                if is_full or z[label] >= self.params.match_ratio * z.max():
                    return self._update_weights(f, label, x, y, z)
        self.size += 1
        self.node_counts[label] += 1
        return self._update_weights(
            f, label, *self._forward(self._compute_match(f), self.vigilances[-1])
        )

    def _update_weights(self, f, label, x, y, z):
        alpha, smoothing = self.params.alpha, self.params.smoothing
        feedback = y * self.p[: self.size, label] / z[label]
        j = np.flatnonzero(feedback > self.params.min_feedback)
        feedback = feedback[j]
        n = self.n[j] = self.n[j] + alpha * feedback * (1 - self.n[j])
        rate = alpha * feedback * (1 - smoothing) / ((alpha - n) * smoothing + n)
        w, p, b = self.w[:, j], self.p[j], self.b[:, j]
        self.w[:, j] = w + rate.astype(np.float32)[:, None] * (f[:, None] - w)
        target = np.arange(p.shape[1]) == label
        self.p[j] = p + (alpha * feedback / (alpha + n))[:, None] * (target - p)
        self.b[:, j] = b + self.params.inhibition_rate * feedback * (x[:, j] - b)

    def predict(self, samples, batch=64):
        maps = self._to_maps(samples)
        w = np.ascontiguousarray(self.w[:, : self.size].transpose(0, 2, 1))
        labels = np.empty(len(maps), int)
        for first in range(0, len(maps), batch):
            x = maps[first : first + batch].transpose(1, 0, 2) @ w
            log_y = np.log(x, out=x).sum(axis=0)
            y = np.exp(np.maximum(log_y - log_y.max(axis=1, keepdims=True), -60))
            labels[first : first + batch] = (y @ self.p[: self.size]).argmax(axis=1)
        return labels


class ArtlibPeer:
    """artlib's C++ fuzzy ARTMAP, with the scaling and complement coding that it needs."""

    def __init__(self, rho, alpha):
        self.model = FuzzyARTMAP(rho=rho, alpha=alpha, beta=1.0)

    def _encode_samples(self, samples):
        rows = self.scaler.transform(samples) if self.scaler else samples.reshape(len(samples), -1)
        rows = np.clip(rows, 0, 1, dtype=np.float64)
        return np.hstack([rows, 1 - rows])

    def fit(self, samples, labels):
        self.scaler = MinMaxScaler().fit(samples) if samples.ndim == 2 else None
        self.model.fit(self._encode_samples(samples), labels)
        return self

    def predict(self, samples):
        return self.model.predict(self._encode_samples(samples))
