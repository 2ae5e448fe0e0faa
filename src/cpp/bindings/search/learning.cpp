#include "bindings/base/arrays.hpp"
#include "engine/base/sparse_rows.hpp"
#include "engine/search/reference_learner.hpp"
#include "engine/search/top_layer.hpp"

namespace ivnet::bindings {
namespace {

void bind_reference_learner(py::module_& module) {
  using Learner = Exclusive<ReferenceLearner>;
  py::class_<Learner>(module, "ReferenceLearner")
      .def(py::init([](const Window& window, bool cosine, float threshold, float margin,
                       Index budget, const Array<float>& sums, const Array<std::int32_t>& labels,
                       const Array<std::int32_t>& counts, const Array<Index>& exemplars,
                       int threads, Index small_class_size) {
             const auto rows = as_matrix(sums);
             ReferenceLearner::Records records{to_vector(labels), to_vector(counts),
                                               to_vector(exemplars)};
             return run_nogil(threads, [&](Executor& executor) {
               return Learner({executor,
                               window,
                               {cosine, threshold, margin, budget, small_class_size},
                               rows,
                               std::move(records)});
             });
           }),
           "window"_a, "cosine"_a, "threshold"_a, "margin"_a, "budget"_a, "sums"_a, "labels"_a,
           "counts"_a, "exemplars"_a, "threads"_a, "small_class_size"_a = 0)
      .def("__len__", [](Learner& self) { return self.borrow()->sums().rows; })
      .def("start_round", [](Learner& self) { self.borrow()->start_epoch(); })
      .def(
          "present_samples",
          [](Learner& self, const Array<float>& samples, const Array<std::int32_t>& labels,
             const Array<Index>& sample_ids, int threads) {
            const auto learner = self.borrow();
            return run_nogil(threads, [&](Executor& executor) {
              return learner->partial_fit(executor, as_matrix(samples), as_span(labels),
                                          as_span(sample_ids));
            });
          },
          "samples"_a, "labels"_a, "sample_ids"_a, "threads"_a)
      .def("get_state", [](Learner& self) {
        const auto learner = self.borrow();
        const auto& [labels, counts, exemplars] = learner->records();
        return py::make_tuple(to_array(learner->sums()), to_array(labels), to_array(counts),
                              to_array(exemplars));
      });
}

void bind_sparse_rows(py::module_& module) {
  using Rows = Exclusive<SparseRows>;
  py::class_<Rows>(module, "SparseRows")
      .def(py::init([](Index width) { return Rows(SparseRows(width)); }), "width"_a)
      .def(
          "append",
          [](Rows& self, const Array<float>& new_rows, int threads) {
            const auto rows = self.borrow();
            run_nogil(threads,
                      [&](Executor& executor) { rows->append(executor, as_matrix(new_rows)); });
          },
          "rows"_a, "threads"_a)
      .def(
          "expand",
          [](Rows& self, const Array<Index>& indices, int threads) {
            const auto rows = self.borrow();
            Output<float> out({indices.size(), rows->width()});
            run_nogil(threads, [&](Executor& executor) {
              rows->expand(executor, as_span(indices), out.view);
            });
            return out.array;
          },
          "indices"_a, "threads"_a);
}

}  // namespace

void bind_learning(py::module_& module) {
  py::class_<Window>(module, "ReceptiveField")
      .def(py::init([](const Array<float>& c, Index planes, int width) {
             return Window(as_matrix(c), planes, width);
           }),
           "connections"_a, "planes"_a, "size"_a)
      .def_property_readonly("depth", &Window::dim)
      .def_property_readonly("layer_size", &Window::layer_size)
      .def(
          "compute_similarities",
          [](const Window& window, const Array<float>& sums, const Array<float>& samples,
             int threads) {
            const auto references = as_matrix(sums), layers = as_matrix(samples);
            Output<float> out(
                {layers.rows, window.output_width(), window.output_width(), references.rows});
            run_nogil(threads, [&](Executor& executor) {
              compute_similarity_maps(executor, window, references, layers, out.view);
            });
            return out.array;
          },
          "sums"_a, "samples"_a, "threads"_a)
      .def(
          "extract_seed_vectors",
          [](const Window& window, const Array<float>& samples, int threads) {
            const auto layers = as_matrix(samples);
            Output<float> out({layers.rows, window.dim()});
            run_nogil(threads, [&](Executor& executor) {
              window.copy_seed_vectors(executor, layers, out.view);
            });
            return out.array;
          },
          "samples"_a, "threads"_a);
  bind_reference_learner(module);
  bind_sparse_rows(module);
}

}  // namespace ivnet::bindings
