// Detects and erases straight, possibly skewed lines: boxes, ruling lines, grids and page edges.
#pragma once

#include "engine/imaging/image.hpp"

namespace ivnet {

struct LineRemovalResult {
  bool erased = false;         // At least one line was erased.
  bool has_underline = false;  // A horizontal line in the lower part was kept.
};

// Erases the lines that almost no character contains: page edges, box edges and lines that span the
// image. With `all_lines`, erases every long, thin line. Crossing strokes are preserved.
// Pixels above `threshold` are foreground.
LineRemovalResult erase_ruling_lines(Matrix<float> image, float threshold, bool all_lines);

// The same for a text line, whose own strokes may span the image: erases ruling lines, page edges
// and the separators of comb boxes.
void erase_field_ruling_lines(Matrix<float> image, float threshold);

}  // namespace ivnet
