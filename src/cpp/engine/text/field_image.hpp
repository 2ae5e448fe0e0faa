// One field's pixels, from which text lines are proposed and sampled.
//
// A line image is stored transposed, one row for each column of the line, so that any horizontal
// range is contiguous in every layer of the network.
#pragma once

#include <optional>

#include "engine/text/foreground.hpp"
#include "engine/text/line_finder.hpp"

namespace ivnet {

struct LineProposal {
  LineGrid grid;
  float weight;  // Its amount of foreground, relative to that of the image's first proposal.
};

struct LineImage {
  std::vector<float> pixels;          // columns.size() × kLineHeight; the foreground peaks at 1.
  std::vector<ColumnSample> columns;  // Those of the grid, without long gaps.

  Matrix<const float> view() const { return {pixels.data(), std::ssize(columns), kLineHeight}; }
};

class FieldImage {
 public:
  // In a line image, regions wider than twice `stroke_radius` are background.
  explicit FieldImage(int stroke_radius) : stroke_radius_(stroke_radius) {
    require(stroke_radius > 0 && stroke_radius < kLineHeight,
            "`stroke_radius` must be between 1 and 29");
  }

  // Replaces the image. Throws on NaN and infinity.
  void load(const ImageView& image);
  Index height() const { return intensity_.rows; }
  Index width() const { return intensity_.columns; }

  // The lines of connected components, by decreasing weight. Their source is the intensity.
  // Throws if the first is longer than kMaxLineLength.
  const std::vector<LineProposal>& find_lines();
  // In a large image, only the surroundings of the first line are searched in detail. This is the
  // largest relative weight of a line that lies elsewhere.
  float cropped_weight() const { return cropped_weight_; }
  // The result has no columns if the line is blank or longer than kMaxLineLength.
  LineImage sample_line(const LineGrid& grid);

 private:
  // A plane that is downsampled for one spacing of samples.
  struct Level {
    bool is_foreground;
    int factor_x, factor_y;
    Affine from_plane;
    Matrix<const float> pixels;
    Buffer<float> buffer;
  };

  const Level& get_level(bool is_foreground, float step_x, float step_y);
  void subtract_background(Matrix<float> line);
  void normalize_contrast(Matrix<float> line, float intensity);

  int stroke_radius_;
  Matrix<float> intensity_;
  ForegroundExtractor extractor_;
  ComponentLabeler labeler_;
  std::optional<ForegroundExtractor::Result> foreground_;
  std::vector<LineProposal> proposals_;
  float cropped_weight_ = 0;
  std::vector<Level> levels_;
  Buffer<float> intensity_buffer_, scratch_;
};

}  // namespace ivnet
