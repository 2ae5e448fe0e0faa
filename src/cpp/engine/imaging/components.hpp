// Connected-component labeling by run-length encoding and union-find.
#pragma once

#include "engine/imaging/image.hpp"

namespace ivnet {

struct Component {
  Box box;
  Index area = 0;
  Index perimeter = 0;  // Pixel edges between the component and the background.
  float peak = 0;
  bool kept = true;
};

class ComponentLabeler {
 public:
  // Finds the 8-connected components of pixels above `threshold`.
  std::span<Component> find_components(Matrix<const float> image, float threshold);
  // Clears the components that are not `kept`, and `margin` pixels around them.
  void erase_rejected(Matrix<float> image, int margin) const;

 private:
  // Consecutive foreground pixels [first, end) of row y.
  struct PixelRun {
    int y, first, end;
    int parent;       // Union-find parent; after the second pass, the component index.
    int overlap = 0;  // Pixels with foreground directly above them.
  };

  int find_root(int run);

  std::vector<PixelRun> runs_;
  std::vector<Component> components_;
  Buffer<char> mask_;
};

}  // namespace ivnet
