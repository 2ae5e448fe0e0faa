#pragma once

#include "bindings/base/arrays.hpp"
#include "engine/search/nearest_search.hpp"

namespace ivnet::bindings {

// NearestSearch only borrows its references, so this keeps their array alive.
struct OwningNearestSearch : NearestSearch {
  Array<float> references;
};

}  // namespace ivnet::bindings
