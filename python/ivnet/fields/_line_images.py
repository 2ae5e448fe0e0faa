"""Dewarped text lines of a fixed height, and their random distortions."""

from typing import NamedTuple, Self

import numpy as np

from ivnet import _core
from ivnet._estimator.leave_one_out import rank_within_groups
from ivnet._utils.context import ExecutionContext
from ivnet._utils.types import Array, Float32Array, Int64Array, UInt8Array
from ivnet.fields._sequences import compute_starts, get_segment_ids, select_segments

LINE_HEIGHT = _core.LINE_HEIGHT
# The values of `_core.LineGrid.source`.
DARK_TEXT, LIGHT_TEXT, FOREGROUND = range(3)
# Frame i of a line is centered on its column FIRST_FRAME_COLUMN + COLUMNS_PER_FRAME * i.
FIRST_FRAME_COLUMN = 2
COLUMNS_PER_FRAME = 4

# The standard deviations of a distortion's shift, log height, slant and log aspect: for a whole
# line, and additionally for each of its knots.
_LINE_STDS = (0.04, 0.08, 0.09, 0.11)
_KNOT_STDS = (0.035, 0.06, 0.08, 0.1)
KNOT_COUNT = 7


def draw_distortions(count: int, random: "np.random.RandomState") -> Float32Array:
    """Return the knots of `count` random adjustments of a line's grid."""
    knots = random.normal(0, _KNOT_STDS, (count, KNOT_COUNT, 4))
    return np.asarray(knots + random.normal(0, _LINE_STDS, (count, 1, 4)), np.float32)


class LineImages(NamedTuple):
    """Transposed lines, with a row for each column. Line i is `starts[i]:starts[i + 1]`."""

    pixels: Float32Array
    columns: Float32Array
    """For each column: x and y of its center in the image, and of the step between its pixels."""
    starts: Int64Array

    @classmethod
    def from_grids(
        cls,
        images: list[Array],
        image_ids: Int64Array,
        grids: list[_core.LineGrid],
        knots: Float32Array,
        stroke_radius: int,
        context: ExecutionContext,
    ) -> Self:
        """Sample each grid, adjusted by its `knots`, from its image. `image_ids` are sorted."""
        starts = compute_starts(np.bincount(image_ids, minlength=len(images)))
        return cls(
            *_core.sample_lines(images, starts, grids, knots, stroke_radius, context.threads)
        )

    @classmethod
    def concatenate_batches(cls, batches: list[Self]) -> Self:
        pixels, columns, starts = zip(*batches, strict=True)
        lengths = np.concatenate([*map(np.diff, starts)])
        return cls(np.concatenate(pixels), np.concatenate(columns), compute_starts(lengths))

    def select_lines(self, indices: Int64Array) -> Self:
        rows, starts = select_segments(self.starts, indices)
        return type(self)(self.pixels[rows], self.columns[rows], starts)

    def get_frame_columns(self, frame_starts: Int64Array) -> Int64Array:
        """Return the index of the column on which each frame is centered."""
        line_ids = get_segment_ids(frame_starts)
        offsets = FIRST_FRAME_COLUMN + COLUMNS_PER_FRAME * rank_within_groups(line_ids)
        return np.asarray(
            np.minimum(self.starts[line_ids] + offsets, self.starts[line_ids + 1] - 1)
        )

    def crop_patches(self, centers: Int64Array) -> UInt8Array:
        """Return a square, untransposed, light-on-black image around each of these columns."""
        line_ids = np.searchsorted(self.starts, centers, "right")[:, None] - 1
        rows = centers[:, None] + np.arange(LINE_HEIGHT) - LINE_HEIGHT // 2
        rows = rows.clip(self.starts[line_ids], self.starts[line_ids + 1] - 1)
        return np.asarray(np.rint(255 * self.pixels[rows].swapaxes(1, 2)), np.uint8)
