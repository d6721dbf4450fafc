#include <system_error>

#include "common.h"
#include "khop/base/error.h"
#include "khop/base/gpu.h"

namespace {

// nanobind already maps the standard bases of IndexError and ValueError.
void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const khop::TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const khop::MemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nanobind::make_tuple(error.code().value(), error.what()).ptr());
  }
}

}  // namespace

NB_MODULE(_C, m) {
  using namespace khop::bindings;
  nb::set_leak_warnings(false);  // objects that a program still holds at exit are no leak
  nb::register_exception_translator(translate);
  const nb::exception<khop::CudaError> cuda_error(m, "CudaError", PyExc_RuntimeError);
  m.def("build_id", [] { return KHOP_BUILD_ID; });
  bind_base(m);
  bind_graph(m);
  bind_sample(m);
  bind_features(m);
  bind_gpu(m);
  bind_ops(m);
  bind_dense(m);
  bind_pipeline(m);
  bind_links(m);
  bind_subgraphs(m);
  bind_walks(m);
  bind_cluster(m);
  bind_queue(m);
  bind_partition(m);
}
