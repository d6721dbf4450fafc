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

// Cuts a matrix into tiles: runs of rows, each in `heads` equal strips of columns. A stack of
// matrices has one for each tile, run after run. Threads share out whole tiles, which suits short
// runs.
struct Tiling {
  std::vector<Offset> sizes;
  Offset heads = 1;
};

// Each tile of `out` is that of `a` times its matrix, which the stack holds transposed if `turned`.
void multiply_tiles(const Context& context, const Tiling& tiling, const Matrix& a,
                    const Matrix& stack, bool turned, const Matrix& out);

// Each matrix of the stack becomes its tile of `a`, transposed, times its tile of `b`.
void multiply_tiles_transposed(const Context& context, const Tiling& tiling, const Matrix& a,
                               const Matrix& b, const Matrix& stack);

}  // namespace khop
