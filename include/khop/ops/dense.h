// float32 products of a tall matrix and a small one on the CPU, as a layer needs them.
#pragma once

#include "khop/base/context.h"

namespace khop {

// Whether these beat MKL on this CPU. MKL leaves AVX-512 unused on AMD's.
bool prefers_own_products();

// out = a * b for a tall a, and then ReLU if asked.
void multiply(const Context& context, const Matrix& a, const Matrix& b, bool relu,
              const Matrix& out);

// out = transpose(a) * b for tall a and b. The result does not depend on the thread count.
void multiply_transposed(const Context& context, const Matrix& a, const Matrix& b,
                         const Matrix& out);

}  // namespace khop
