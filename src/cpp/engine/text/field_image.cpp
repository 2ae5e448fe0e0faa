#include "engine/text/field_image.hpp"

#include <array>
#include <cmath>

#include "engine/base/dispatch.hpp"
#include "engine/imaging/morphology.hpp"
#include "engine/imaging/resampling.hpp"

namespace ivnet {
namespace {

// Binarization threshold for connected components.
constexpr float kForegroundThreshold = 0.25f;
// A line of lower height in the downsampled image is extracted again at a higher resolution.
constexpr int kMinDetailHeight = 28;
// Fractions of the intensity: the background noise, and the lowest contrast that is scaled to 1.
constexpr float kNoiseFloor = 0.004f;
constexpr float kMinContrast = 0.04f;
// Contrast is equalized among the strokes within this many columns, down to a fraction of the peak.
constexpr int kContrastRadius = 20;
constexpr float kMinRelativeContrast = 0.4f;
// A column whose maximum is at most this is blank.
constexpr float kBlankThreshold = 0.2f;
// Blank columns farther than this from any foreground are removed.
constexpr int kMaxBlankColumns = 14;

constexpr auto kRowOffsets = [] {
  std::array<float, kLineHeight> offsets;
  for (int row = 0; row < kLineHeight; ++row) offsets[row] = row - (kLineHeight - 1) / 2.f;
  return offsets;
}();

float get_column_peak(const float* column, int margin) {
  return kernels().reduce_max(column + margin, kLineHeight - 2 * margin);
}

// Shortens long gaps and margins, which saves time and makes all wide spaces look alike.
void shorten_gaps(LineImage& line) {
  const Index length = std::ssize(line.columns);
  std::vector<char> is_kept(length);
  Index first = length, last = -1;
  for (Index i = 0; i < length; ++i) {
    if (get_column_peak(&line.pixels[i * kLineHeight], 2) <= kBlankThreshold) continue;
    std::fill(&is_kept[std::max<Index>(0, i - kMaxBlankColumns)],
              is_kept.data() + std::min(length, i + kMaxBlankColumns + 1), 1);
    first = std::min(first, i);
    last = i;
  }
  Index count = 0;
  const Index end = std::min(length, last + kLineMargin + 1);
  for (Index i = std::max<Index>(0, first - kLineMargin); i < end; ++i) {
    if (!is_kept[i]) continue;
    std::copy_n(&line.pixels[i * kLineHeight], kLineHeight, &line.pixels[count * kLineHeight]);
    line.columns[count++] = line.columns[i];
  }
  line.columns.resize(count);
  line.pixels.resize(count * kLineHeight);
}

// Sampling repeats the image's edge, which would make a stroke along it look like background.
void fill_outside(Matrix<float> line, std::span<const ColumnSample> columns, float height,
                  float width, float value) {
  for (Index i = 0; i < line.rows; ++i) {
    const ColumnSample column = columns[i];
    float* pixels = line[i];
#pragma omp simd
    for (int row = 0; row < kLineHeight; ++row) {
      const float x = column.x + kRowOffsets[row] * column.dx + 0.5f,
                  y = column.y + kRowOffsets[row] * column.dy + 0.5f;
      pixels[row] = (x >= 0) & (x <= width) & (y >= 0) & (y <= height) ? pixels[row] : value;
    }
  }
}

}  // namespace

void FieldImage::load(const ImageView& image) {
  intensity_ = {ensure_capacity(intensity_buffer_, Index{image.height} * image.width), image.height,
                image.width};
  read_intensity(image, intensity_.data);
  if (image.type != PixelType::kByte) check_finite(intensity_.values());
  foreground_.reset();
  cropped_weight_ = 0;
  levels_.clear();
}

const std::vector<LineProposal>& FieldImage::find_lines() {
  if (foreground_) return proposals_;
  foreground_ = extractor_.extract_foreground(intensity_);
  const auto group_components = [&](int min_height) {
    if (foreground_->foreground.rows == 0) return std::vector<TextLine>();
    return group_lines(labeler_.find_components(foreground_->foreground, kForegroundThreshold),
                       foreground_->contrast, min_height);
  };
  const bool is_downsampled = foreground_->to_image.yv > 1;
  std::vector<TextLine> lines = group_components(is_downsampled ? 1 : kMinLineHeight);
  if (is_downsampled && !lines.empty() && lines[0].box.height() < kMinDetailHeight) {
    for (const TextLine& line : lines) {
      if (line.box.gap(lines[0].box) > lines[0].box.height())
        cropped_weight_ = std::max(cropped_weight_, line.weight / lines[0].weight);
    }
    foreground_ = extractor_.refine_region(lines[0].box);
    lines = group_components(kMinLineHeight);
  }
  const Affine map = foreground_->to_image;
  proposals_.clear();
  for (const TextLine& line : lines) {
    LineGrid grid{foreground_->is_dark ? LineSource::kDarkText : LineSource::kLightText,
                  compute_dewarp_grid(foreground_->foreground, line)};
    for (auto& [x, y, dx, dy] : grid.columns)
      x = map.xu * x + map.x, y = map.yv * y + map.y, dx *= map.xu, dy *= map.yv;
    proposals_.push_back({std::move(grid), line.weight / lines[0].weight});
  }
  // Only a long grid can still be too long once its gaps are shortened.
  if (!lines.empty() && std::ssize(proposals_[0].grid.columns) > kMaxLineLength) {
    require(!sample_line({LineSource::kForeground, proposals_[0].grid.columns}).columns.empty(),
            "a field's line is longer than about 450 characters");
  }
  return proposals_;
}

const FieldImage::Level& FieldImage::get_level(bool is_foreground, float step_x, float step_y) {
  const Matrix<const float> plane = is_foreground ? foreground_->foreground : intensity_;
  const int factor_x = compute_box_size(step_x, plane.columns),
            factor_y = compute_box_size(step_y, plane.rows);
  for (const Level& level : levels_) {
    if (level.is_foreground == is_foreground && level.factor_x == factor_x &&
        level.factor_y == factor_y)
      return level;
  }
  Level& level = levels_.emplace_back(is_foreground, factor_x, factor_y, Affine{1, 0, 0, 0, 1, 0},
                                      plane, Buffer<float>());
  if (!is_foreground && factor_x * factor_y == 1) return level;
  Affine map{step_x, 0, 0, 0, step_y, 0};
  level.pixels = downsample(plane, is_foreground, map, level.buffer);
  level.from_plane = {1.f / factor_x, 0, map.x, 0, 1.f / factor_y, map.y};
  return level;
}

// The top-hat transform, less the typical response of the background's texture.
void FieldImage::subtract_background(Matrix<float> line) {
  const std::span values = line.values();
  const Matrix<float> background = copy_matrix(line, scratch_);
  dilate(background, stroke_radius_);
  erode(background, stroke_radius_);
  std::ranges::transform(background.values(), values, values.begin(), std::minus());
  constexpr Index kStride = 7;
  const Index count = std::ssize(values) / kStride;
  for (Index i = 0; i < count; ++i) scratch_[i] = values[i * kStride];
  std::nth_element(&scratch_[0], &scratch_[count / 2], &scratch_[count]);
  const float median = scratch_[count / 2];
  for (float& value : values) value -= median;
}

void FieldImage::normalize_contrast(Matrix<float> line, float intensity) {
  const Matrix<float> peaks{ensure_capacity(scratch_, line.rows), 1, line.rows};
  const float noise = kNoiseFloor * intensity;
  for (Index i = 0; i < line.rows; ++i) peaks[0][i] = get_column_peak(line[i], 4) - noise;
  const float min_divisor = std::max(
      kMinContrast * intensity, kMinRelativeContrast * kernels().reduce_max(peaks.data, line.rows));
  dilate(peaks, kContrastRadius);
  // Smoothing keeps a step in the gain from looking like an edge.
  constexpr float kSmoothing = 0.2f;
  float* const peak = peaks.data;
  for (Index i = 1; i < line.rows; ++i) peak[i] = std::lerp(peak[i - 1], peak[i], kSmoothing);
  for (Index i = line.rows - 1; i > 0; --i)
    peak[i - 1] = std::lerp(peak[i], peak[i - 1], kSmoothing);
  for (Index i = 0; i < line.rows; ++i) {
    const float gain = safe_reciprocal(std::max(peak[i], min_divisor));
    for (float& value : line.slice(i, i + 1).values())
      value = std::min(1.f, std::max(0.f, gain * (value - noise)));
  }
}

LineImage FieldImage::sample_line(const LineGrid& grid) {
  const bool is_foreground = grid.source == LineSource::kForeground;
  if (is_foreground && find_lines().empty()) return {};
  const Affine to_image = is_foreground ? foreground_->to_image : Affine{1, 0, 0, 0, 1, 0};
  const Level& level = get_level(is_foreground, grid.get_mean_step() / to_image.xu,
                                 grid.get_middle().dy / to_image.yv);
  const Affine map = level.from_plane;
  const float scale_x = map.xu / to_image.xu, scale_y = map.yv / to_image.yv;

  LineImage line{std::vector<float>(grid.columns.size() * kLineHeight), grid.columns};
  const Matrix<float> pixels{line.pixels.data(), std::ssize(grid.columns), kLineHeight};
  for (Index i = 0; i < pixels.rows; ++i) {
    const auto [x, y, dx, dy] = grid.columns[i];
    const Affine column{scale_x * dx, 0, map.x + scale_x * (x - to_image.x),
                        scale_y * dy, 0, map.y + scale_y * (y - to_image.y)};
    kernels().warp_image({level.pixels.data, static_cast<int>(level.pixels.rows),
                          static_cast<int>(level.pixels.columns), column, kRowOffsets.data(),
                          kRowOffsets.data(), 1, kLineHeight, pixels[i]});
  }
  if (!is_foreground) {
    const float intensity = std::abs(kernels().reduce_max(pixels.data, line.pixels.size()));
    if (grid.source == LineSource::kLightText)
      std::ranges::transform(line.pixels, line.pixels.begin(), std::negate());
    const float background = kernels().reduce_max(pixels.data, line.pixels.size());
    fill_outside(pixels, grid.columns, height(), width(), background);
    subtract_background(pixels);
    normalize_contrast(pixels, intensity);
  }
  shorten_gaps(line);
  return std::ssize(line.columns) > kMaxLineLength ? LineImage{} : line;
}

}  // namespace ivnet
