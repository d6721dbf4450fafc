// Dropout on the CPU, with ReLU in the same pass. No mask is stored: it is a function of the seed.
#pragma once

#include "khop/base/context.h"

namespace khop {

struct Dropout {
  double chance = 0;  // at least 0 and below 1
  std::uint64_t random_seed = 0;
};

// out = x / (1 - chance), but zero where an element is dropped, or where `gate` is given and not
// positive. So a gate of x adds ReLU, and the same call on a gradient is the backward pass.
void dropout(const Context& context, const Matrix& x, const Matrix& gate, const Dropout& how,
             const Matrix& out);

}  // namespace khop
