#include "engine/text/prototype_layer.hpp"

#include <cstring>
#include <numeric>

#include "engine/base/dispatch.hpp"

namespace ivnet {
namespace {

// It gives the responses of a frame a norm of about 4.
constexpr float kGain = 3;
// Added to each input, because the kernel's inputs are unsigned.
constexpr int kZeroPoint = 64;

}  // namespace

PrototypeLayer::PrototypeLayer(Embeddings prototypes, std::span<const float> thresholds)
    : embedding_size_(prototypes.columns),
      n_words_(ceil_div(embedding_size_, kWordBytes)),
      n_cells_(prototypes.rows),
      weights_(round_up(n_cells_, kCellsPerBlock) * n_words_, 0),
      offsets_(round_up(n_cells_, kCellsPerBlock), 0),
      thresholds_(offsets_.size(), 0),
      word_ranges_(ceil_div(n_cells_, kCellsPerBlock), {n_words_, 0}) {
  require(std::ssize(thresholds) == n_cells_ && embedding_size_ > 0 &&
              embedding_size_ <= kMaxQuantizedDim,
          "`thresholds` must have a value for each prototype, of 1 to 65,536 dimensions");
  const Index width = kernels().panel_width;
  for (Index cell = 0; cell < n_cells_; ++cell) {
    std::int32_t* words = &weights_[cell / width * width * n_words_ + cell % width];
    auto& [first_word, end_word] = word_ranges_[cell / kCellsPerBlock];
    for (Index word = 0, i = 0; word < n_words_; ++word, i += kWordBytes, words += width) {
      std::memcpy(words, prototypes[cell] + i, std::min<Index>(kWordBytes, embedding_size_ - i));
      if (*words) first_word = std::min(first_word, word), end_word = std::max(end_word, word + 1);
    }
    offsets_[cell] = -kZeroPoint * std::accumulate(prototypes[cell], prototypes[cell + 1], 0);
    require(std::abs(thresholds[cell]) <= 1, "a threshold must be between -1 and 1");
    thresholds_[cell] = kGain * thresholds[cell];
  }
}

void PrototypeLayer::compute_responses(Embeddings embeddings, SparseResponses& out) const {
  require(embeddings.columns == embedding_size_, "the embeddings do not match the prototypes");
  const Index n_frames = out.n_frames = embeddings.rows, padded = round_up(n_frames, kTileRows);
  out.inputs.assign(padded * n_words_, 0);
  out.input_scales.assign(padded, 0);
  for (Index frame = 0; frame < n_frames; ++frame) {
    const std::int8_t* levels = embeddings[frame];
    std::transform(levels, levels + embedding_size_,
                   reinterpret_cast<std::uint8_t*>(&out.inputs[frame * n_words_]),
                   [](int level) { return (level + kZeroPoint) & 127; });
    const int energy = std::inner_product(levels, levels + embedding_size_, levels, 0);
    out.input_scales[frame] = kGain / kDirectionNorm * safe_reciprocal(std::sqrt(1.f * energy));
  }
  float* const block = ensure_capacity(out.block, padded * kCellsPerBlock);
  out.offsets.assign(1, 0);
  for (Index first = 0; first < n_cells_; first += kCellsPerBlock) {
    const auto [first_word, end_word] = word_ranges_[first / kCellsPerBlock];
    kernels().match_prototypes({out.inputs.data(), out.input_scales.data(), n_frames, n_words_,
                                first_word, end_word, &weights_[first * n_words_], &offsets_[first],
                                &thresholds_[first], kCellsPerBlock, block});
    const Index capacity = out.offsets.back() + n_frames * kCellsPerBlock + kMaxLanes;
    if (std::ssize(out.cells) < capacity) out.cells.resize(capacity), out.values.resize(capacity);
    for (Index frame = 0; frame < n_frames; ++frame) {
      const Index start = out.offsets.back();
      out.offsets.push_back(start + kernels().select_positive(block + frame * kCellsPerBlock,
                                                              kCellsPerBlock, &out.cells[start],
                                                              &out.values[start]));
    }
  }
}

}  // namespace ivnet
