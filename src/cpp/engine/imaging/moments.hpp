// Estimates a character's position, size and slant from its image moments.
#pragma once

#include "engine/base/memory.hpp"

namespace ivnet {

// Maps [-1, 1]² onto the whole image.
Affine compute_image_transform(Index height, Index width);

// Maps the origin to the centroid, and ±1 to one standard deviation along the longer axis, and
// removes the slant. `image` is foreground in (0, 1] on a background of zeros.
Affine compute_moment_transform(Matrix<const float> image);

}  // namespace ivnet
