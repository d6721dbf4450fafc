// The GPU runtime on the host. Kernels run on several threads in shuffled order, and fresh memory
// holds garbage, so a pipeline that relies on order or on zeros fails here as it would there.
#pragma once

#include "khop/base/context.h"

namespace khop::test {

struct EmulatedGpu {
  Offset waits = 0;  // host synchronisations
  Offset locked_bytes = 0;
  Offset lock_limit = std::numeric_limits<Offset>::max();
};
EmulatedGpu& emulated_gpu();

Context gpu_context();

// The same memory, labelled as the GPU's.
template <class T>
Array<T> on_gpu(const Array<T>& array) {
  return {array.owner(), array.begin(), array.size(), Device{0}};
}
inline Matrix on_gpu(Matrix matrix) {
  matrix.device = {0};
  return matrix;
}

}  // namespace khop::test
