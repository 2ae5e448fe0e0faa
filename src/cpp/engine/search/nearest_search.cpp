#include "engine/search/nearest_search.hpp"

namespace ivnet {
namespace {

// Each cluster is read once for all the samples of a task that probe it.
constexpr Index kSamplesPerIvfTask = 2048;
// A single sample uses several threads only if the references hold more values than this.
constexpr Index kMinValuesForThreads = 500'000;
// The shortlist has the two nearest classes, and others within a factor of the nearest's distance.
constexpr Index kMinShortlist = 2;
constexpr Index kMaxShortlist = 8;
constexpr float kShortlistFactor = 1.5f;
// A first pass over a prefix of the dimensions is less accurate, so it keeps more classes.
constexpr float kPrefixShortlistFactor = 2;
// A runner-up at this multiple of the nearest prefix distance cannot win, so it is only estimated.
constexpr float kDecisiveRatio = 3;
// Error of quantized prefix distances, as a fraction of the sample's squared norm.
constexpr float kQuantizationError = 0.002f;
// A ratio of prefix distances overestimates the gap to a very near class. The estimated gap is
// limited to this multiple of their difference.
constexpr float kMaxGapFactor = 2;
// Replaces a distance of zero, so that classes with duplicates can be ranked by their counts.
constexpr float kZeroDistance = 1e-10f;

}  // namespace

// Scores one range of samples at a time, and reuses its scratch memory.
struct NearestSearch::Block {
  const NearestSearch& search;
  const Query& query;
  HullScorer scorer{search.params_};
  std::vector<Candidate> candidates{};
  Buffer<Index> neighbors{};
  Buffer<float> weights{};

  void score_samples(Executor& executor, Index first, Index end) {
    if (search.ivf_index_) search.ivf_index_->update_class_maxima(query, first, end);
    candidates.clear();
    for (Index sample = first; sample < end; ++sample) select_candidates(sample);
    const Index count = std::ssize(candidates), order = search.order();
    ensure_capacity(neighbors, count * order);
    ensure_capacity(weights, count * order);
    std::vector<std::span<Candidate>> shortlists(end - first);
    for (Index i = 0; i < count; ++i) {
      candidates[i].neighbors = &neighbors[i * order];
      candidates[i].weights = &weights[i * order];
      // Each sample's candidates are adjacent, so this extends its shortlist by one.
      auto& shortlist = shortlists[candidates[i].sample - first];
      shortlist = {&candidates[i] - shortlist.size(), shortlist.size() + 1};
    }
    if (search.ivf_index_) {
      search.ivf_index_->find_neighbors(search.params_, query.exclusions, shortlists);
    } else {
      search.full_search_->find_neighbors(executor, search.params_, query.exclusions, candidates);
    }
    scorer.compute_distances(candidates);
    for (const auto shortlist : shortlists) {
      const auto is_measured = [](const Candidate& candidate) {
        return candidate.count > 0 && !candidate.is_estimated;
      };
      const std::span measured(shortlist.begin(),
                               std::partition(shortlist.begin(), shortlist.end(), is_measured));
      for (Candidate& candidate : measured)
        candidate.distance = scale_distance(candidate.label, candidate.distance);
      rank_by_duplicates(measured);
      if (!measured.empty()) write_distances(measured);
      if (query.neighbors.data) write_neighbors(shortlist);
    }
  }

  float scale_distance(Index label, float distance) const {
    return distance < kMaxDistance
               ? std::min(kMaxDistance, distance * search.options_.class_factors[label])
               : kMaxDistance;
  }

  // Converts the coarse scores to distances, and appends the nearest classes to the candidates.
  void select_candidates(Index sample) {
    const CoarseSearch& coarse = search.get_first_pass();
    const bool uses_prefix = search.prefix_search_.has_value();
    const float* x = query.samples[sample];
    const float norm = coarse.squared_norm(x), tolerance = coarse.get_tolerance(norm);
    const float error_bound = 2 * tolerance + uses_prefix * kQuantizationError * norm + 1e-30f;
    float* distances = query.distances[sample];
    for (Index label = 0; label < search.classes(); ++label) {
      distances[label] =
          scale_distance(label, std::max(0.f, norm - 2 * distances[label]) + error_bound);
    }
    const auto [best, second] = find_two_nearest(distances, search.classes());
    const float factor = uses_prefix ? kPrefixShortlistFactor : kShortlistFactor;
    const float cutoff = factor * (distances[best] + error_bound);
    if (uses_prefix && second >= 0 && distances[second] > kDecisiveRatio * distances[best]) {
      candidates.push_back({x, sample, best, distances[best], tolerance});
      if (query.neighbors.data)
        candidates.push_back({x, sample, second, distances[second], tolerance, true});
      return;
    }
    const Index start = std::ssize(candidates);
    for (Index label = 0; label < search.classes(); ++label) {
      if (label == best || label == second || distances[label] <= cutoff) {
        candidates.push_back({x, sample, label, distances[label], tolerance});
      }
    }
    if (std::ssize(candidates) - start > kMaxShortlist) {
      std::ranges::stable_sort(std::span(candidates).subspan(start), {},
                               &Candidate::coarse_distance);
      candidates.resize(start + kMaxShortlist);
    }
  }

  // Several classes may hold duplicates of the sample, and all are then at distance zero. This sets
  // their distances so that their probabilities follow their numbers of duplicates.
  void rank_by_duplicates(std::span<Candidate> shortlist) const {
    Index total = 0;
    for (const Candidate& candidate : shortlist) total += candidate.duplicates;
    if (total < 2) return;
    for (Candidate& candidate : shortlist) {
      const float inverse_frequency = (total + 0.1f) / (candidate.duplicates + 0.1f);
      candidate.distance =
          kZeroDistance * std::pow(inverse_frequency, 1 / search.options_.inverse_temperature);
    }
  }

  // Classes outside the shortlist rank after every candidate, ordered by coarse distance.
  void write_distances(std::span<const Candidate> shortlist) const {
    float* distances = query.distances[shortlist[0].sample];
    const float farthest = std::ranges::max(shortlist, {}, &Candidate::distance).distance;
    const float cutoff =
        std::ranges::max(shortlist, {}, &Candidate::coarse_distance).coarse_distance;
    for (Index label = 0; label < search.classes(); ++label) {
      float estimate = (farthest + 1e-30f) * (distances[label] / cutoff);
      if (search.prefix_search_)
        estimate = std::min(estimate, farthest + kMaxGapFactor * (distances[label] - cutoff));
      if (distances[label] < kMaxDistance)
        distances[label] = std::clamp(
            estimate, std::min(kMaxDistance, 1.0001f * (farthest + 1e-30f)), kMaxDistance);
    }
    for (const Candidate& candidate : shortlist) distances[candidate.label] = candidate.distance;
  }

  void write_neighbors(std::span<const Candidate> shortlist) const {
    const Index sample = shortlist[0].sample;
    std::fill(query.neighbors[sample], query.neighbors[sample + 1], -1);
    std::fill(query.weights[sample], query.weights[sample + 1], 0.f);
    const auto [best, second] = find_two_nearest(query.distances[sample], search.classes());
    for (const Candidate& candidate : shortlist) {
      if (candidate.label != best && candidate.label != second) continue;
      const Index offset = candidate.label == best ? 0 : search.order();
      std::copy_n(candidate.neighbors, candidate.count, query.neighbors[sample] + offset);
      std::copy_n(candidate.weights, candidate.count, query.weights[sample] + offset);
    }
  }
};

NearestSearch::NearestSearch(Executor& executor, HullParams params, Labels labels, Options options)
    : params_(params), options_(std::move(options)) {
  require(params.order >= 1 && params.order <= kMaxOrder, "`order` must be between 1 and 256");
  require(params.ridge > 0 && options_.inverse_temperature >= 0.5f,
          "`ridge` must be positive, and `inverse_temperature` at least 0.5");
  const Matrix<const float> references = params.references;
  ClassColumns columns(labels, classes(), references.rows);
  const bool uses_prefix = options_.prefix_dim != references.columns;
  if (uses_prefix) {
    prefix_search_.emplace(executor, references, columns, options_.prefix_dim, true);
  } else {
    ivf_index_ = IvfIndex::try_build(executor, references, labels, classes());
  }
  if (!ivf_index_)
    full_search_.emplace(executor, references, std::move(columns), references.columns, uses_prefix);
}

void NearestSearch::compute_distances(Executor& executor, const Query& query) const {
  const Matrix<const float> samples = query.samples, references = params_.references;
  require(samples.columns == references.columns, "the samples do not match the references");
  std::ranges::fill(query.distances.values(), -kInfinity);
  if (classes() > kMinShortlist && !ivf_index_)
    get_first_pass().update_class_maxima(executor, query);
  // A single sample leaves the other threads idle, so they can share its candidates.
  const bool is_parallel =
      samples.rows == 1 && references.rows * references.columns > kMinValuesForThreads;
  executor.for_each_range(
      samples.rows, ivf_index_ ? kSamplesPerIvfTask : kSamplesPerSearchTask,
      [&] { return Block{*this, query}; },
      [&](Index first, Index end, Block& block) {
        Executor serial(1);
        block.score_samples(is_parallel ? executor : serial, first, end);
      });
}

}  // namespace ivnet
