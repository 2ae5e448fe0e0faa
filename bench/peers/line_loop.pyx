# cython: boundscheck=False, wraparound=False, cdivision=True
"""Eq. 6 for every segment, as a plain parallel loop."""

import numpy as np

from cython.parallel import prange
from libc.math cimport sqrtf


def search(const float[:, ::1] s, const int[::1] first, const int[::1] second,
           const float[::1] s_ij, const int[::1] starts):
    """Each row's s_max for each class, whose segments are those from starts[c] to starts[c + 1]."""
    result = np.empty((s.shape[0], starts.shape[0] - 1), np.float32)
    cdef float[:, ::1] out = result
    cdef Py_ssize_t row, label, k
    cdef float a, b, c, value, best
    for row in prange(s.shape[0], nogil=True, schedule="static"):
        for label in range(out.shape[1]):
            best = 0
            for k in range(starts[label], starts[label + 1]):
                a, b, c = s[row, first[k]], s[row, second[k]], s_ij[k]
                value = sqrtf((a * a - 2 * a * b * c + b * b) / (1 - c * c))
                if value > best:
                    best = value
            out[row, label] = best
    return result
