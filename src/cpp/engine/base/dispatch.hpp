// Chooses the kernels' instruction set, once for the process.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/api.hpp"

namespace ivnet {

// The kernels of each instruction set that this processor supports, slowest first.
std::vector<const Kernels*> get_supported_tables();

// The kernels of the fastest supported instruction set, or of the one that IVNET_ISA names.
const Kernels& kernels();

inline float compute_l2_norm(const float* values, Index count) {
  return std::sqrt(kernels().dot(values, values, count));
}

}  // namespace ivnet
