#include "engine/search/exhaustive_search.hpp"

#include <mutex>

namespace ivnet {
namespace {

constexpr Index kMaxRowsPerTask = 14 * kSearchRows;
// Limits a task's similarities to 32 MiB, unless kSearchRows rows need more.
constexpr Index kFloatsPerTask = Index{1} << 23;
// Limits the subset scores of one task, because interrupts are polled only between tasks.
constexpr Index kScoresPerTask = Index{1} << 29;
// Eq. 6 divides by 1 - s_ij², so an s_ij above this is recomputed in double precision.
constexpr double kNearlyParallel = 0.99;

double compute_exact_similarity(const float* a, const float* b, const Window& window) {
  double ab = 0, aa = 0, bb = 0;
  const float* c = window.c();
#pragma omp simd reduction(+ : ab, aa, bb)
  for (Index i = 0; i < window.dim(); ++i) {
    ab += double{c[i]} * a[i] * b[i];
    aa += double{c[i]} * a[i] * a[i];
    bb += double{c[i]} * b[i] * b[i];
  }
  return ab / std::sqrt(aa * bb);
}

}  // namespace

void check_subset_count(std::span<const Index> class_sizes, int order) {
  constexpr double kMaxSubsets = 50e6;  // About a gigabyte of lines.
  require(order >= 1 && order <= 3, "`order` must be 1, 2 or 3 for the search over all subsets");
  double subsets = 0;
  for (const double n : class_sizes) {
    subsets += (order > 1) * n * (n - 1) / 2 + (order > 2) * n * (n - 1) * (n - 2) / 6;
  }
  require(subsets <= kMaxSubsets,
          "these references form more than 50,000,000 segments and triplets: lower `order` or "
          "`threshold`, or use search='nearest'");
}

// A row is one sample at one position. `best` and `best_single` are classes × rows.
struct ExhaustiveSearch::Block {
  MatmulWorkspace workspace;
  const float* similarities = nullptr;
  Index stride = 0, padded_rows = 0;
  Buffer<float> transposed, best, best_single;

  const float* row(Index index) const { return similarities + index * stride; }
  // The row in [first, first + count) at which the class scores highest. The earliest wins a tie.
  Index find_best_row(const Buffer<float>& scores, Index label, Index first, Index count) const {
    const float* source = &scores[label * padded_rows];
    return std::max_element(source + first, source + first + count) - source;
  }
  float get_max_score(const Buffer<float>& scores, Index label, Index first, Index count) const {
    return scores[label * padded_rows + find_best_row(scores, label, first, count)];
  }
};

ExhaustiveSearch::ExhaustiveSearch(Executor& executor, Window window,
                                   Matrix<const float> references, Labels labels, Index classes,
                                   int order, bool extrapolate, Matrix<const Index> eliminated,
                                   std::vector<float> class_factors)
    : columns_(labels, classes, references.rows),
      order_(order),
      top_(executor, std::move(window), references, columns_.references()),
      subsets_(classes),
      class_factors_(std::move(class_factors)) {
  std::vector<Index> counts;
  for (Index label = 0; label < classes; ++label) counts.push_back(columns_.count(label));
  check_subset_count(counts, order);
  if (class_factors_.empty()) class_factors_.assign(classes, 1);
  require(std::ssize(class_factors_) == classes, "each class needs one factor");
  require(eliminated.columns == 3, "each eliminated subset must be a row of three references");
  std::vector<std::set<Members>> eliminated_by_class(classes);
  for (Index row = 0; row < eliminated.rows; ++row) {
    const Index label = columns_.get_label(columns_.get_column(eliminated[row][0]));
    Members members{-1, -1, -1};
    for (int i = 0; i < 3 && eliminated[row][i] >= 0; ++i) {
      members[i] = static_cast<std::int32_t>(columns_.get_column(eliminated[row][i]) -
                                             columns_.first(label));
    }
    eliminated_by_class[label].insert(members);
  }
  executor.for_each(classes, [&](Index label) {
    const Index count = columns_.count(label);
    const auto gram =
        order > 1 && count > 1 ? compute_gram(label, references) : std::vector<double>();
    subsets_[label] = {{gram.data(), count, count}, order, extrapolate, eliminated_by_class[label]};
  });
  for (const ClassSubsets& subsets : subsets_) {
    n_lines_ += subsets.lines();
    n_planes_ += subsets.planes();
  }
}

// The similarities s_ij between the references of one class (eq. 14).
std::vector<double> ExhaustiveSearch::compute_gram(Index label,
                                                   Matrix<const float> references) const {
  const Index first = columns_.first(label), count = columns_.count(label);
  std::vector<const float*> rows;
  for (Index reference : columns_.references().subspan(first, count)) {
    rows.push_back(references[reference]);
  }
  MatmulWorkspace workspace;
  const float* products = workspace.load(rows, top_.connections()).multiply(first, first + count);
  std::vector<double> gram(count * count);
  for (Index i = 0; i < count; ++i) {
    for (Index j = i; j < count; ++j) {
      const double s = double{products[i * workspace.stride() + j]} * top_.inverse_norm(first + i) *
                       top_.inverse_norm(first + j);
      gram[i * count + j] = std::abs(s) > kNearlyParallel
                                ? compute_exact_similarity(rows[i], rows[j], top_.window())
                                : s;
    }
  }
  return gram;
}

auto ExhaustiveSearch::get_references(Index label, Members members) const -> SubsetIndices {
  SubsetIndices references{-1, -1, -1};
  for (int i = 0; i < 3 && members[i] >= 0; ++i)
    references[i] = columns_.references()[columns_.first(label) + members[i]];
  return references;
}

// Column j's similarities are at sources[j] in each row, or at j if `sources` is empty.
void ExhaustiveSearch::search_rows(Block& block, Index rows, std::span<const Index> sources) const {
  block.padded_rows = round_up(rows, kSearchRows);
  ensure_capacity(block.best, classes() * block.padded_rows);
  ensure_capacity(block.best_single, classes() * block.padded_rows);
  for (Index top = 0; top < rows; top += kSearchRows) {
    const Index n_valid = std::min<Index>(kSearchRows, rows - top), stride = block.stride;
    for (Index label = 0; label < classes(); ++label) {
      float* const transposed =
          ensure_capacity(block.transposed, columns_.count(label) * kSearchRows);
      float* destination = transposed;
      for (Index column = columns_.first(label); column < columns_.end(label); ++column) {
        const float* source = block.row(top) + (sources.empty() ? column : sources[column]);
#pragma GCC unroll 8
        for (Index row = 0; row < n_valid; ++row) destination[row] = source[row * stride];
        destination = std::fill_n(destination + n_valid, kSearchRows - n_valid, 0.f);
      }
      const Index offset = label * block.padded_rows + top;
      subsets_[label].search(transposed, &block.best_single[offset], &block.best[offset]);
    }
  }
}

// Searches the samples in blocks, and calls visit(sample, block, the sample's first row) for each.
template <class Visit>
void ExhaustiveSearch::for_each_sample(Executor& executor, Matrix<const float> samples,
                                       const Exclusions& exclusions, Visit visit) const {
  require(samples.columns == top_.window().layer_size(), "the samples do not match the references");
  const Index positions = std::ssize(top_.window().positions()), count = columns_.size();
  const Index row_budget =
      std::min(kFloatsPerTask / count, kScoresPerTask / (count + lines() + planes()));
  const Index max_rows =
      std::clamp<Index>(row_budget / kSearchRows * kSearchRows, kSearchRows, kMaxRowsPerTask);
  executor.for_each_range(
      samples.rows, std::max<Index>(1, max_rows / positions), [] { return Block(); },
      [&](Index first, Index end, Block& block) {
        const Index rows = (end - first) * positions;
        float* products = top_.forward(samples.slice(first, end), block.workspace);
        block.similarities = products;
        block.stride = block.workspace.stride();
        for (Index row = 0; row < rows; ++row) {
          exclusions.apply_mask(first + row / positions, products + row * block.stride, 0, count,
                                NAN);
        }
        search_rows(block, rows, {});
        for (Index i = first; i < end; ++i) visit(i, block, (i - first) * positions);
      });
}

void ExhaustiveSearch::compute_distances(Executor& executor, const Query& query) const {
  const Index positions = std::ssize(top_.window().positions());
  const auto write_results = [&](Index sample, const Block& block, Index row) {
    for (Index label = 0; label < classes(); ++label) {
      const float similarity = block.get_max_score(block.best, label, row, positions);
      query.distances[sample][label] = class_factors_[label] * std::max(0.f, 2 - 2 * similarity);
    }
    if (!query.neighbors.data) return;
    const auto [best, second] = find_two_nearest(query.distances[sample], classes());
    Index* neighbors = query.neighbors[sample];
    float* weights = query.weights[sample];
    for (Index label : {best, second}) {
      ClassSubsets::Match match;
      if (label >= 0) {
        const float* s = block.row(block.find_best_row(block.best, label, row, positions));
        match = subsets_[label].find_best_subset(s + columns_.first(label));
      }
      neighbors = std::copy_n(get_references(label, match.members).begin(), order_, neighbors);
      weights = std::copy_n(match.weights.begin(), order_, weights);
    }
  };
  for_each_sample(executor, query.samples, query.exclusions, write_results);
}

void ExhaustiveSearch::search(Executor& executor, Matrix<const float> similarities,
                              Matrix<float> out) const {
  require(similarities.columns == columns_.size(), "each reference needs one similarity");
  executor.for_each(
      ceil_div(similarities.rows, kSearchRows), [] { return Block(); },
      [&](Index task, Block& block) {
        const Index first = task * kSearchRows;
        const Index rows = std::min<Index>(kSearchRows, similarities.rows - first);
        block.similarities = similarities[first];
        block.stride = similarities.columns;
        search_rows(block, rows, columns_.references());
        for (Index row = 0; row < rows; ++row) {
          for (Index label = 0; label < out.columns; ++label) {
            out[first + row][label] = block.get_max_score(block.best, label, row, 1);
          }
        }
      });
}

auto ExhaustiveSearch::find_violations(Executor& executor, Matrix<const float> samples,
                                       Labels labels) const -> ViolationReport {
  require(std::ssize(labels) == samples.rows, "each sample needs one label");
  for (Index label : labels)
    require(label >= 0 && label < classes(), "a sample's label is out of range");
  const Index positions = std::ssize(top_.window().positions());
  std::mutex mutex;
  ViolationReport report;
  std::vector<char> needs_recheck(samples.rows);
  for_each_sample(executor, samples, {}, [&](Index sample, const Block& block, Index first_row) {
    const Index own = labels[sample];
    const float own_best = block.get_max_score(block.best, own, first_row, positions);
    const float own_single = block.get_max_score(block.best_single, own, first_row, positions);
    for (Index label = 0; label < classes(); ++label) {
      if (label == own) continue;
      // This class wins above `threshold`. The lower label wins a tie, and values are clipped to 1.
      const float threshold = label < own    ? std::nextafter(std::min(own_best, 1.f), -2.f)
                              : own_best < 1 ? own_best
                                             : kInfinity;
      std::set<Members> violators;
      for (Index row = first_row; row < first_row + positions; ++row) {
        const float competitor = block.get_max_score(block.best, label, row, 1);
        needs_recheck[sample] |= competitor >= std::min(own_single, 1.f);
        if (competitor > threshold)
          subsets_[label].select_above(block.row(row) + columns_.first(label), threshold,
                                       violators);
      }
      for (const Members& members : violators) {
        const SubsetIndices references = get_references(label, members);
        const std::scoped_lock lock(mutex);
        Index& first = report.violations.try_emplace(references, sample).first->second;
        first = std::min(first, sample);
      }
    }
  });
  for (Index sample = 0; sample < samples.rows; ++sample) {
    if (needs_recheck[sample]) report.samples_to_recheck.push_back(sample);
  }
  return report;
}

}  // namespace ivnet
