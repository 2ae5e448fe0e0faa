#include "bindings/base/arrays.hpp"
#include "engine/base/dispatch.hpp"

namespace ivnet::bindings {

void bind_decoder(py::module_&);
void bind_field_reader(py::module_&);
void bind_frame_classifier(py::module_&);
void bind_imaging(py::module_&);
void bind_learning(py::module_&);
void bind_line_images(py::module_&);
void bind_matmul(py::module_&);
void bind_network(py::module_&);
void bind_searches(py::module_&);
void bind_tam(py::module_&);

PYBIND11_MODULE(_core, module) {
  module.doc() = "ivnet's engine. Private: use the estimators.";
  register_fork_handler();
  module.attr("isa") = kernels().name;
  py::list isas;
  for (const Kernels* table : get_supported_tables()) isas.append(table->name);
  module.attr("supported_isas") = isas;
  module.def("get_openmp_threads", omp_get_max_threads);

  bind_imaging(module);
  bind_learning(module);
  bind_network(module);
  bind_matmul(module);
  bind_searches(module);
  bind_tam(module);
  bind_line_images(module);
  bind_frame_classifier(module);
  bind_decoder(module);
  bind_field_reader(module);
}

}  // namespace ivnet::bindings
