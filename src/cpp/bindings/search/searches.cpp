#include "bindings/search/owning_search.hpp"
#include "engine/search/exhaustive_search.hpp"

namespace ivnet::bindings {
namespace {

template <class Search>
py::class_<Search> bind_search(py::module_& module, const char* name) {
  return py::class_<Search>(module, name)
      .def(
          "compute_distances",
          [](const Search& search, const Array<float>& samples, int threads,
             const std::optional<Array<Index>>& excluded) {
            const auto rows = as_matrix(samples);
            Output<float> out({rows.rows, search.classes()});
            Query query{rows, {}, out.view};
            if (excluded) query.exclusions = {as_matrix(*excluded), rows.rows, search.columns()};
            run_nogil(threads,
                      [&](Executor& executor) { search.compute_distances(executor, query); });
            return out.array;
          },
          "samples"_a, "threads"_a, "excluded"_a = py::none())
      .def(
          "explain",
          [](const Search& search, const Array<float>& samples, int threads) {
            const auto rows = as_matrix(samples);
            Output<float> out({rows.rows, search.classes()});
            Output<Index> references({rows.rows, 2, search.order()});
            Output<float> weights({rows.rows, 2, search.order()});
            const Query query{rows, {}, out.view, references.view, weights.view};
            run_nogil(threads,
                      [&](Executor& executor) { search.compute_distances(executor, query); });
            return py::make_tuple(out.array, references.array, weights.array);
          },
          "samples"_a, "threads"_a);
}

py::tuple find_violations(const ExhaustiveSearch& search, const Array<float>& samples,
                          const Array<std::int32_t>& labels, int threads) {
  const auto report = run_nogil(threads, [&](Executor& executor) {
    return search.find_violations(executor, as_matrix(samples), as_span(labels));
  });
  Output<Index> violations({std::ssize(report.violations), 4});
  Index* out = violations.view.data;
  for (const auto& [references, sample] : report.violations) {
    out = std::ranges::copy(references, out).out;
    *out++ = sample;
  }
  return py::make_tuple(violations.array, to_array(report.samples_to_recheck));
}

}  // namespace

void bind_searches(py::module_& module) {
  module.def(
      "check_subset_count",
      [](const Array<Index>& sizes, int order) { check_subset_count(as_span(sizes), order); },
      "class_sizes"_a, "order"_a);

  bind_search<ExhaustiveSearch>(module, "ExhaustiveSearch")
      .def(py::init([](const Window& window, const Array<float>& references,
                       const Array<std::int32_t>& labels, Index classes, int order,
                       bool extrapolate, const Array<Index>& eliminated, int threads,
                       const Array<float>& class_factors) {
             return run_nogil(threads, [&](Executor& executor) {
               return ExhaustiveSearch(executor, window, as_matrix(references), as_span(labels),
                                       classes, order, extrapolate, as_matrix(eliminated),
                                       to_vector(class_factors));
             });
           }),
           "window"_a, "references"_a, "labels"_a, "classes"_a, "order"_a, "extrapolate"_a,
           "eliminated"_a, "threads"_a, "class_factors"_a = py::tuple())
      .def_property_readonly("lines", &ExhaustiveSearch::lines)
      .def_property_readonly("planes", &ExhaustiveSearch::planes)
      .def("audit", find_violations, "samples"_a, "labels"_a, "threads"_a)
      .def(
          "search",
          [](const ExhaustiveSearch& search, const Array<float>& similarities, int threads) {
            const auto rows = as_matrix(similarities);
            Output<float> out({rows.rows, search.classes()});
            run_nogil(threads,
                      [&](Executor& executor) { search.search(executor, rows, out.view); });
            return out.array;
          },
          "similarities"_a, "threads"_a);

  bind_search<OwningNearestSearch>(module, "NearestSearch")
      .def(py::init([](const Array<float>& references, const Array<std::int32_t>& labels, int order,
                       float ridge, Index prefix_dim, const Array<float>& class_factors,
                       int threads, bool cosine, float inverse_temperature) {
             auto search = run_nogil(threads, [&](Executor& executor) {
               return NearestSearch(executor, {as_matrix(references), order, ridge, cosine},
                                    as_span(labels),
                                    {inverse_temperature, prefix_dim, to_vector(class_factors)});
             });
             return OwningNearestSearch{std::move(search), references};
           }),
           "references"_a, "labels"_a, "order"_a, "ridge"_a, "prefix_dim"_a, "class_factors"_a,
           "threads"_a, "cosine"_a = false, "inverse_temperature"_a = 1);
}

}  // namespace ivnet::bindings
