#include "common.h"

#include <nanobind/ndarray.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace khop::bindings {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr const char* kFresh = "dltensor";
constexpr std::int32_t kCpu = nb::device::cpu::value;
constexpr std::int32_t kCuda = nb::device::cuda::value;
// In the order of DType.
constexpr std::array kCodes{Code::UInt,   Code::Int,   Code::Int,  Code::Float,
                            Code::Bfloat, Code::Float, Code::Float};

// Kept for the life of the process.
nb::handle to_dlpack;
nb::handle from_dlpack;

// DLPack's DLManagedTensor.
struct Managed {
  nb::dlpack::dltensor tensor;
  void* context;
  void (*deleter)(Managed*);
};

// Holds no Python object, so any thread may drop it.
struct Exported {
  Managed managed;
  std::array<std::int64_t, 2> shape;
  std::array<std::int64_t, 2> strides;
  Owner owner;
};

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  return {static_cast<std::uint8_t>(kCodes[static_cast<int>(dtype)]),
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

bool describe(const nb::dlpack::dltensor& tensor, Matrix& matrix) {
  int index = 0;
  while (index < std::ssize(kCodes) && dlpack_dtype(static_cast<DType>(index)) != tensor.dtype)
    ++index;
  if (index == std::ssize(kCodes) || tensor.ndim < 1 || tensor.ndim > 2) return false;
  matrix.dtype = static_cast<DType>(index);
  matrix.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  matrix.rows = tensor.shape[0];
  matrix.columns = tensor.ndim == 2 ? tensor.shape[1] : 1;
  const bool strided = tensor.strides != nullptr && !matrix.empty();
  matrix.stride =
      strided && matrix.rows > 1 ? tensor.strides[0] * size_of(matrix.dtype) : matrix.row_bytes();
  matrix.device = {tensor.device.device_type == kCuda ? tensor.device.device_id : -1};
  return !strided || matrix.columns == 1 || tensor.strides[1] == 1;
}

}  // namespace

void set_converters(nb::callable to, nb::callable from) {
  to_dlpack = to.release();
  from_dlpack = from.release();
}

bool from_tensor(nb::handle tensor, Matrix& matrix) noexcept {
  try {
    const nb::object capsule = to_dlpack(tensor);
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kFresh));
    if (managed == nullptr) throw nb::python_error();
    PyCapsule_SetName(capsule.ptr(), "used_dltensor");
    matrix.owner = Owner(managed, [](Managed* held) { held->deleter(held); });
    return describe(managed->tensor, matrix);
  } catch (const std::exception&) {
    return false;
  }
}

nb::handle to_tensor(const Matrix& matrix, int dimensions) noexcept {
  auto* exported = new Exported{// NOLINT(bugprone-unhandled-exception-at-new)
                                {},
                                {matrix.rows, matrix.columns},
                                {matrix.stride / size_of(matrix.dtype), 1},
                                matrix.owner};
  exported->managed = {
      {matrix.data,
       {matrix.device.is_cuda() ? kCuda : kCpu, std::max(0, matrix.device.cuda_index)},
       dimensions,
       dlpack_dtype(matrix.dtype),
       exported->shape.data(),
       exported->strides.data(),
       0},
      exported,
      [](Managed* managed) { delete static_cast<Exported*>(managed->context); }};
  const auto capsule = nb::steal(PyCapsule_New(&exported->managed, kFresh, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kFresh) == 0) return;  // a tensor took it over
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(self, kFresh));
    managed->deleter(managed);
  }));
  if (!capsule) return nullptr;
  return PyObject_CallFunctionObjArgs(from_dlpack.ptr(), capsule.ptr(), nullptr);
}

std::shared_ptr<PyObject> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (Py_IsInitialized() == 0) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(held);
          }};
}

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {  // the unwinding of pthread_exit
    while (true) pause();
  }
}

}  // namespace khop::bindings
