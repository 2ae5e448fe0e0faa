"""Scalar random draws. NumPy's are several times slower, and a field needs hundreds."""

import math
import random

import cv2
import numpy as np


class Sampler(random.Random):
    """Python's generator with short methods, and a NumPy generator for arrays."""

    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def draw_flag(self, probability):
        return self.random() < probability

    def draw_normal(self, std):
        return self.gauss(0, std)

    def draw_factor(self, log_std):
        return self.lognormvariate(0, log_std)

    def draw_log_uniform(self, low, high):
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def draw_key(self, weights):
        return self.choices([*weights], weights.values())[0]

    def draw_string(self, characters, min_length, max_length):
        return "".join(self.choices(characters, k=self.randint(min_length, max_length)))

    def draw_noise(self, shape, scale):
        """Return unit Gaussian noise that is correlated over `scale` pixels."""
        coarse = self.arrays.standard_normal([int(size / scale) + 2 for size in shape], np.float32)
        return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
