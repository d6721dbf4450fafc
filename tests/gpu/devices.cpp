// khop's devices.cu, for a host compiler.
#include <cuda_runtime.h>

// The runtime's header declares this overload only for nvcc.
// NOLINTNEXTLINE(readability-identifier-naming)
static cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)()) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}

#include "base/cuda/devices.cu"
