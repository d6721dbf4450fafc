#include "khop/ops/dropout.h"

#include "base/cpu/kernels.h"
#include "base/parallel.h"
#include "base/random.h"

namespace khop {

void dropout(const Context& context, const Matrix& x, const Matrix& gate, const Dropout& how,
             const Matrix& out) {
  require(how.chance >= 0 && how.chance < 1, "dropout: the chance is ", how.chance,
          ", but must be at least 0 and below 1");
  for (const Matrix* given : {&x, gate.empty() ? &x : &gate, &out}) {
    require(given->rows == x.rows && given->columns == x.columns && given->dtype == x.dtype &&
                !given->device.is_cuda(),
            "dropout takes matrices of one shape and dtype on the CPU");
  }
  if (x.empty()) return;
  const Rng rng = seeded_rng(how.random_seed);
  const auto least = static_cast<std::uint32_t>(how.chance * 0x1p32);
  const double scale = 1 / (1 - how.chance);
  visit_float(x.dtype, [&]<class T>(T) {
    const auto drop = float_kernels<T>().drop;
    parallel_for(context, x.rows, ceil_div(4 * kGrain, x.columns), [&](Offset first, Offset last) {
      for (Offset row = first; row < last; ++row) {
        drop(x.row<T>(row), gate.empty() ? nullptr : gate.row<T>(row),
             {rng.bits(row), least, scale}, x.columns, out.row<T>(row));
      }
    });
  });
}

}  // namespace khop
