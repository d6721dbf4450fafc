// float32 products of a tall matrix and a small one on the CPU, as a layer needs them.
#pragma once

#include "khop/base/context.h"

namespace khop {

// Whether these beat MKL on this CPU. MKL leaves AVX-512 unused on AMD's.
bool prefers_own_products();

// What happens to a product's rows while they are still in registers, in this order.
struct Finish {
  Matrix bias = {};  // [1, columns]; empty for none
  bool add = false;  // to what `out` holds
  bool relu = false;
};

// out = [a[0] | a[1] | ...] * b. Where there are several parts, they may lie in `out`'s own rows.
void multiply(const Context& context, const std::vector<Matrix>& a, const Matrix& b,
              const Finish& finish, const Matrix& out);

// out = transpose(a) * b for tall a and b, where b counts as zero wherever `gate` is given and not
// positive. The result does not depend on the thread count.
void multiply_transposed(const Context& context, const Matrix& a, const Matrix& b,
                         const Matrix& gate, const Matrix& out);

}  // namespace khop
