// Passes tensors to and from the engine by DLPack. The extension never links torch: the package
// hands it torch's two converters at import.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "khop/base/context.h"

namespace khop::bindings {

namespace nb = nanobind;
using namespace nb::literals;

void set_converters(nb::callable to_dlpack, nb::callable from_dlpack);
// Views a tensor of one or two dimensions. Nothing is ever converted, so writes are never lost.
bool from_tensor(nb::handle tensor, Matrix& matrix) noexcept;
nb::handle to_tensor(const Matrix& matrix, int dimensions) noexcept;

// A reference that can be copied and dropped without the GIL.
std::shared_ptr<PyObject> share(nb::handle object);

// Releases the GIL for a scope. A daemon thread that comes back while the interpreter exits is
// parked, since unwinding it through C++ frames would abort the process.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};
using ReleaseGil = nb::call_guard<WithoutGil>;

void bind_base(nb::module_& m);
void bind_gpu(nb::module_& m);
void bind_graph(nb::module_& m);
void bind_sample(nb::module_& m);
void bind_cluster(nb::module_& m);
void bind_dense(nb::module_& m);
void bind_features(nb::module_& m);
void bind_links(nb::module_& m);
void bind_ops(nb::module_& m);
void bind_partition(nb::module_& m);
void bind_pipeline(nb::module_& m);
void bind_queue(nb::module_& m);
void bind_subgraphs(nb::module_& m);
void bind_walks(nb::module_& m);

}  // namespace khop::bindings

namespace nanobind::detail {

template <>
struct type_caster<khop::Matrix> {
  NB_TYPE_CASTER(khop::Matrix, const_name("torch.Tensor"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return khop::bindings::from_tensor(source, value);
  }
  static handle from_cpp(const khop::Matrix& matrix, rv_policy, cleanup_list*) noexcept {
    return khop::bindings::to_tensor(matrix, 2);
  }
};

template <class T>
struct type_caster<khop::Array<T>> {
  NB_TYPE_CASTER(khop::Array<T>, const_name("torch.Tensor"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    khop::Matrix column;
    if (!khop::bindings::from_tensor(source, column)) return false;
    value = {column.owner, column.row<T>(0), column.rows, column.device};
    return column.dtype == khop::dtype_of<T>() && column.columns == 1 &&
           (column.rows <= 1 || column.stride == sizeof(T));
  }
  static handle from_cpp(const khop::Array<T>& array, rv_policy, cleanup_list*) noexcept {
    return khop::bindings::to_tensor(array, 1);
  }
};

}  // namespace nanobind::detail
