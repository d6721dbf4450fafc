#include "khop/ops/dense.h"

#include "khop/base/simd.h"
#include "ops/cpu/panels.h"

namespace khop {

using namespace cpu;

bool prefers_own_products() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && simd_level() == "avx512";
#else
  return false;
#endif
}

void multiply(const Context& context, const std::vector<Matrix>& a, const Matrix& b,
              const Finish& finish, const Matrix& out) {
  require(!a.empty(), "multiply: a has no parts");
  Offset depth = 0;
  for (const Matrix& part : a) {
    check_floats("multiply: a", part, out.rows, part.columns);
    depth += part.columns;
  }
  check_floats("multiply: b", b, depth, out.columns);
  check_floats("multiply: out", out, out.rows, out.columns);
  check_if_given("multiply: bias", finish.bias, 1, out.columns);
  const Panels panels(depth, out.columns);
  for (Offset k = 0; k < depth; ++k) panels.set_row(k, b.row<float>(k));

  const bool joins = a.size() > 1;
  const Offset joined_step = depth + 16;  // rows a power of two apart would share cache sets
  parallel_for(context, out.rows, 8 * kBlockRows, [&](Offset start, Offset last) {
    const auto joined = pooled_array<float>(joins ? kBlockRows * joined_step : 0);
    for (Offset first = start; first < last; first += kBlockRows) {
      const Offset rows = std::min(kBlockRows, last - first);
      for (Offset i = 0; joins && i < rows; ++i) {
        float* to = &joined[i * joined_step];
        for (const Matrix& part : a) to = std::copy_n(part.row<float>(first + i), part.columns, to);
      }
      panels.multiply({.a = joins ? joined.begin() : a[0].row<float>(first),
                       .row_step = joins ? joined_step : step_of(a[0]),
                       .out = out.row<float>(first),
                       .out_step = step_of(out),
                       .rows = rows,
                       .depth = depth,
                       .bias = row_if_given(finish.bias, 0),
                       .add = finish.add,
                       .relu = finish.relu});
    }
  });
}

void multiply_transposed(const Context& context, const Matrix& a, const Matrix& b,
                         const Matrix& gate, const Matrix& out) {
  check_floats("multiply_transposed: out", out, out.rows, out.columns);
  check_floats("multiply_transposed: a", a, a.rows, out.rows);
  check_floats("multiply_transposed: b", b, a.rows, out.columns);
  check_if_given("multiply_transposed: gate", gate, a.rows, out.columns);
  if (out.empty()) return;
  const PartialSums partials(a.rows, out.rows * out.columns);
  parallel_for(context, a.rows, partials.grain(), [&](Offset start, Offset last) {
    const Panels panels(kBlockRows, b.columns);
    float* sums = partials.begin_at(start);
    for (Offset first = start; first < last; first += kBlockRows) {
      const Offset depth = std::min(kBlockRows, last - first);
      for (Offset k = 0; k < depth; ++k) {
        panels.set_row(k, b.row<float>(first + k), row_if_given(gate, first + k));
      }
      panels.multiply({.a = a.row<float>(first),
                       .row_step = 1,
                       .depth_step = step_of(a),
                       .out = sums,
                       .out_step = out.columns,
                       .rows = out.rows,
                       .depth = depth,
                       .add = true});
    }
  });
  partials.total_into(context, 0, out);
}

}  // namespace khop
