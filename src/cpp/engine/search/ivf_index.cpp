#include "engine/search/ivf_index.hpp"

namespace ivnet {
namespace {

// Smaller reference sets are searched exhaustively.
constexpr Index kMinReferences = 100'000;
// Iterations of k-means, and the size of its training subsample.
constexpr int kIterations = 5;
constexpr Index kSamplesPerCentroid = 32;
// Target recall of nearest neighbors, measured with kQueryCount references as validation queries.
constexpr float kRecall = 0.98f;
constexpr Index kQueryCount = 128;
constexpr int kQueryNeighbors = 16;
constexpr int kMinProbes = 16;
// Minimum ratio of all clusters to probed clusters.
constexpr Index kMinSpeedup = 5;
// Quantization is allowed if, for this fraction of the queries, the squared distance to the
// farthest neighbor exceeds the squared quantization error by kMinDistanceToError.
constexpr float kMinSeparableFraction = 0.9f;
constexpr float kMinDistanceToError = 12;
// Maximum number of queries whose neighbors are all duplicates. Every duplicate must be counted,
// which an index does not speed up.
constexpr Index kMaxDuplicateQueries = 2;
// The first pass only selects classes, so it probes n_probes divided by this.
constexpr int kFirstPassProbeDivisor = 4;
// If a second class is within kAmbiguityRatio of the nearest distance, the second pass probes
// kAmbiguousProbeFactor * n_probes clusters. Otherwise it probes n_probes / 2.
constexpr float kAmbiguityRatio = 1.25f;
constexpr int kAmbiguousProbeFactor = 2;
// Fraction of the centroid distance that orders the classes outside the probed clusters.
constexpr float kUnprobedPenalty = 0.1f;

// Returns `count` evenly spaced rows.
std::vector<const float*> select_spaced_rows(Matrix<const float> matrix, Index count) {
  std::vector<const float*> rows(count);
  for (Index i = 0; i < count; ++i) rows[i] = matrix[(2 * i + 1) * matrix.rows / (2 * count)];
  return rows;
}

// Returns a view of `buffer`, which receives a copy of every `step`-th row.
Matrix<float> copy_rows(std::span<const float* const> rows, Index step, Index dim,
                        Buffer<float>& buffer) {
  for (Index i = 0; i < std::ssize(rows); i += step)
    buffer.insert(buffer.end(), rows[i], rows[i] + dim);
  return {buffer.data(), std::ssize(rows) / step, dim};
}

std::vector<std::int32_t> assign_clusters(Executor& executor, Matrix<const float> centroids,
                                          std::span<const float* const> rows) {
  const CoarseSearch coarse(executor, centroids);
  const Index count = centroids.rows;
  std::vector<std::int32_t> nearest(rows.size());
  executor.for_each_range(rows.size(), 1024, [&](Index first, Index end) {
    MatmulWorkspace workspace;
    const auto assign_row = [&](Index row, float* scores) {
      const float* best = std::find(scores, scores + count, kernels().reduce_max(scores, count));
      nearest[first + row] = (best - scores) % count;  // NaN scores give cluster 0.
    };
    coarse.for_each_row(rows.subspan(first, end - first), 0, count, workspace, assign_row);
  });
  return nearest;
}

// Returns the centroids, which are stored in `buffer`.
Matrix<const float> run_kmeans(Executor& executor, Matrix<const float> references, Index count,
                               Buffer<float>& buffer) {
  const auto rows = select_spaced_rows(references, count * kSamplesPerCentroid);
  const auto centroids = copy_rows(rows, kSamplesPerCentroid, references.columns, buffer);
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const auto assignments = assign_clusters(executor, centroids, rows);
    std::vector<int> counts(centroids.rows);
    for (Index i = 0; i < std::ssize(rows); ++i) {
      float* centroid = centroids[assignments[i]];
      const float weight = 1.f / ++counts[assignments[i]];
      for (Index j = 0; j < centroids.columns; ++j)
        centroid[j] += weight * (rows[i][j] - centroid[j]);
    }
  }
  return centroids;
}

struct ProbeRequirements {
  int n_probes;       // The clusters that a sample must search.
  bool can_quantize;  // Neighbors are far enough apart to be ranked by quantized scores.
  bool has_many_duplicates;
};

ProbeRequirements estimate_requirements(Executor& executor, Matrix<const float> references,
                                        Matrix<const float> centroids, Labels assignments) {
  // Packs the queries and streams the references, so that the references need not be packed.
  const Index dim = references.columns;
  const auto queries = select_spaced_rows(references, kQueryCount);
  Buffer<float> buffer;
  const CoarseSearch coarse(executor, copy_rows(queries, 1, dim, buffer));
  using Heap = std::vector<std::pair<float, Index>>;
  std::vector<Heap> nearest(kQueryCount, Heap(kQueryNeighbors, {kInfinity, 0}));
  const auto rows = get_row_pointers(references);
  MatmulWorkspace workspace;
  coarse.for_each_row(rows, 0, kQueryCount, workspace, [&](Index row, const float* scores) {
    const float squared_norm = coarse.squared_norm(rows[row]);
    for (Index query = 0; query < kQueryCount; ++query) {
      Heap& heap = nearest[query];
      const float distance = squared_norm - 2 * scores[query];
      if (!(distance < heap[0].first) || rows[row] == queries[query]) continue;
      std::ranges::pop_heap(heap);
      heap.back() = {distance, row};
      std::ranges::push_heap(heap);
    }
  });
  std::vector<int> ranks;
  Index n_separable = 0, n_duplicated = 0;
  std::vector<float> distances(centroids.rows);
  for (Index query = 0; query < kQueryCount; ++query) {
    const float* x = queries[query];
    const auto [farthest_distance, farthest] = nearest[query][0];
    const auto [low, high] = std::ranges::minmax(std::span(x, dim));
    const float scale = std::max(-low, high) / get_input_range(Precision::kInt8Signed).max_level;
    const float quantization_error = dim * scale * scale / 12;
    n_separable += farthest_distance > kMinDistanceToError * quantization_error;
    n_duplicated += kernels().squared_distance(x, rows[farthest], dim) == 0;
    for (Index cluster = 0; cluster < centroids.rows; ++cluster)
      distances[cluster] = kernels().squared_distance(x, centroids[cluster], dim);
    for (const auto& neighbor : nearest[query]) {
      const float own = distances[assignments[neighbor.second]];
      ranks.push_back(std::ranges::count_if(distances, [&](float other) { return other <= own; }));
    }
  }
  std::ranges::sort(ranks);
  return {std::max(kMinProbes, ranks[static_cast<Index>(kRecall * ranks.size())]),
          n_separable >= kMinSeparableFraction * kQueryCount && dim <= kMaxQuantizedDim,
          n_duplicated > kMaxDuplicateQueries};
}

// The columns with the `k` highest scores so far, for one candidate.
class TopKAccumulator {
 public:
  explicit TopKAccumulator(int k) : k_(k) {
    columns_.reserve(4 * k);
    scores_.reserve(4 * k);
  }

  void add(const float* scores, Index first, Index count, float tolerance,
           Buffer<std::int32_t>& buffer) {
    std::int32_t* selected = ensure_capacity(buffer, count + std::ssize(columns_) + kMaxLanes);
    Index n_added = kernels().select_above(scores, count, threshold_, selected);
    if (n_added > 3 * k_) n_added = kernels().select_top_k(scores, count, k_, tolerance, selected);
    for (Index i : std::span(selected, n_added)) {
      columns_.push_back(first + i);
      scores_.push_back(scores[i]);
    }
    // Pruning raises the threshold. Its cost is amortized by waiting until there are 3 * k entries.
    const Index size = std::ssize(columns_);
    if (size < (threshold_ > -kInfinity ? 3 : 1) * k_) return;
    const Index n_kept = kernels().select_top_k(scores_.data(), size, k_, tolerance, selected);
    for (Index i = 0; i < n_kept; ++i) {
      columns_[i] = columns_[selected[i]];
      scores_[i] = scores_[selected[i]];
    }
    columns_.resize(n_kept);
    scores_.resize(n_kept);
    if (n_kept >= k_) threshold_ = std::ranges::min(scores_) - tolerance - 1e-37f;
  }

  std::span<Index> columns() { return columns_; }
  float* scores() { return scores_.data(); }

 private:
  int k_;
  float threshold_ = -kInfinity;
  std::vector<Index> columns_;
  std::vector<float> scores_;
};

}  // namespace

std::optional<IvfIndex> IvfIndex::try_build(Executor& executor, Matrix<const float> references,
                                            Labels labels, Index classes) {
  if (references.rows < kMinReferences) return {};
  const Index count = std::lround(std::sqrt(2 * references.rows));
  Buffer<float> buffer;
  const auto centroids = run_kmeans(executor, references, count, buffer);
  const auto assignments = assign_clusters(executor, centroids, get_row_pointers(references));
  const auto [n_probes, can_quantize, has_many_duplicates] =
      estimate_requirements(executor, references, centroids, assignments);
  if (has_many_duplicates || n_probes * kMinSpeedup > count || n_probes > kMaxOrder) return {};

  const auto get_key = [&](Index i) { return assignments[i] * classes + labels[i]; };
  std::vector<Index> keys(references.rows);
  for (Index i = 0; i < references.rows; ++i) keys[i] = get_key(i);
  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  const auto find_segment = [&](Index key) {
    return std::ranges::lower_bound(keys, key) - keys.begin();
  };
  std::vector<std::int32_t> segments(references.rows);
  for (Index i = 0; i < references.rows; ++i) segments[i] = find_segment(get_key(i));
  ClassColumns columns(segments, std::ssize(keys), references.rows);
  CoarseSearch coarse(executor, references, std::move(columns), references.columns, can_quantize);
  IvfIndex index({executor, centroids}, std::move(coarse), n_probes);
  for (Index cluster = 0; cluster <= count; ++cluster)
    index.segment_offsets_.push_back(find_segment(cluster * classes));
  for (Index key : keys) index.labels_.push_back(key % classes);
  return index;
}

// Returns the clusters with the highest `scores` and, if those hold one class, the best of another.
std::span<std::int32_t> IvfIndex::select_clusters(const float* scores, int n_probes,
                                                  Buffer<std::int32_t>& buffer) const {
  const Index count = centroids_.columns().size();
  std::int32_t* selected = ensure_capacity(buffer, count + kMaxLanes);
  std::size_t n_selected = kernels().select_top_k(scores, count, n_probes, 0, selected);
  int only_label = -1;
  const auto has_other_class = [&](Index cluster) {
    const Index begin = segment_offsets_[cluster], stop = segment_offsets_[cluster + 1];
    if (only_label < 0 && stop > begin) only_label = labels_[begin];
    return stop > begin && (stop > begin + 1 || labels_[begin] != only_label);
  };
  if (std::any_of(selected, selected + n_selected, has_other_class)) return {selected, n_selected};
  int other = -1;
  for (int cluster = 0; cluster < count; ++cluster) {
    if ((other < 0 || scores[cluster] > scores[other]) && has_other_class(cluster)) other = cluster;
  }
  if (other >= 0) selected[n_selected++] = other;
  return {selected, n_selected};
}

void IvfIndex::update_class_maxima(const Query& query, Index first, Index end) const {
  const ClassColumns& segments = coarse_.columns();
  const Matrix<float> out = query.distances.slice(first, end);
  const auto samples = get_row_pointers(query.samples.slice(first, end));
  const Index count = centroids_.columns().size();
  std::vector<std::vector<Index>> samples_by_cluster(count);
  Buffer<float> centroid_scores(out.rows * out.columns, -kInfinity);
  Buffer<std::int32_t> buffer;
  MatmulWorkspace workspace;
  centroids_.for_each_row(samples, 0, count, workspace, [&](Index sample, const float* scores) {
    float* best = &centroid_scores[sample * out.columns];
    for (Index cluster = 0, segment = 0; segment < std::ssize(labels_); ++segment) {
      while (segment == segment_offsets_[cluster + 1]) ++cluster;
      best[labels_[segment]] = std::max(best[labels_[segment]], scores[cluster]);
    }
    for (Index cluster : select_clusters(scores, n_probes_ / kFirstPassProbeDivisor, buffer))
      samples_by_cluster[cluster].push_back(sample);
  });
  for (Index cluster = 0; cluster < count; ++cluster) {
    const Index begin = segment_offsets_[cluster], stop = segment_offsets_[cluster + 1];
    if (begin == stop) continue;
    std::vector<const float*> rows;
    for (Index sample : samples_by_cluster[cluster]) rows.push_back(samples[sample]);
    const Index left = segments.first(begin), right = segments.first(stop);
    coarse_.for_each_row(rows, left, right, workspace, [&](Index row, float* scores) {
      const Index sample = samples_by_cluster[cluster][row];
      query.exclusions.apply_mask(first + sample, scores, left, right, -kInfinity);
      for (Index segment = begin; segment < stop; ++segment) {
        const float* segment_scores = scores + segments.first(segment) - left;
        float& best = out[sample][labels_[segment]];
        best = std::max(best, kernels().reduce_max(segment_scores, segments.count(segment)));
      }
    });
  }
  for (Index sample = 0; sample < out.rows; ++sample) {
    const std::span scores(out[sample], out.columns);
    float min_score = kInfinity;
    for (float score : scores)
      min_score = score > -kInfinity ? std::min(min_score, score) : min_score;
    const float half_norm = coarse_.squared_norm(samples[sample]) / 2;
    for (Index label = 0; label < out.columns; ++label) {
      if (scores[label] != -kInfinity) continue;
      const float score = centroid_scores[sample * out.columns + label];
      scores[label] = std::min(score, min_score) - kUnprobedPenalty * (half_norm - score);
    }
  }
}

void IvfIndex::find_neighbors(const HullParams& params, const Exclusions& exclusions,
                              std::span<const std::span<Candidate>> shortlists) const {
  const ClassColumns& segments = coarse_.columns();
  std::vector<const float*> samples;
  for (const auto shortlist : shortlists) samples.push_back(shortlist[0].x);
  std::vector<std::vector<Candidate*>> candidates_by_segment(segments.classes());
  Buffer<std::int32_t> buffer;
  MatmulWorkspace workspace;
  const Index count = centroids_.columns().size();
  centroids_.for_each_row(samples, 0, count, workspace, [&](Index sample, const float* scores) {
    const auto shortlist = shortlists[sample];
    const auto& nearest = *std::ranges::min_element(shortlist, {}, &Candidate::coarse_distance);
    const Index n_close = std::ranges::count_if(shortlist, [&](const Candidate& candidate) {
      return candidate.coarse_distance <= kAmbiguityRatio * nearest.coarse_distance;
    });
    const int n_probes = n_close > 1 ? kAmbiguousProbeFactor * n_probes_ : n_probes_ / 2;
    for (Index cluster : select_clusters(scores, n_probes, buffer)) {
      const auto begin = labels_.begin() + segment_offsets_[cluster];
      const auto stop = labels_.begin() + segment_offsets_[cluster + 1];
      for (Candidate& candidate : shortlist) {
        const auto match = std::lower_bound(begin, stop, candidate.label);
        if (match != stop && *match == candidate.label)
          candidates_by_segment[match - labels_.begin()].push_back(&candidate);
      }
    }
  });
  const std::span candidates(&shortlists.front().front(), &shortlists.back().back() + 1);
  std::vector<TopKAccumulator> accumulators;
  while (accumulators.size() < candidates.size())
    accumulators.emplace_back(coarse_.get_candidate_count(params.order));
  for (Index segment = 0; segment < segments.classes(); ++segment) {
    const Index first = segments.first(segment), size = segments.count(segment);
    const auto accumulate = [&](const Candidate& candidate, const float* scores) {
      TopKAccumulator& accumulator = accumulators[&candidate - candidates.data()];
      accumulator.add(scores, first, size, candidate.tolerance, buffer);
    };
    coarse_.for_each_candidate(candidates_by_segment[segment], first, first + size, exclusions,
                               workspace, accumulate);
  }
  HullScorer scorer(params);
  for (Index i = 0; i < std::ssize(candidates); ++i)
    coarse_.select_neighbors(scorer, candidates[i], accumulators[i].columns(),
                             accumulators[i].scores());
}

}  // namespace ivnet
