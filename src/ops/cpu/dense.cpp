#include "khop/ops/dense.h"

#include "base/cpu/kernels.h"
#include "base/parallel.h"
#include "khop/base/simd.h"

namespace khop {
namespace {

constexpr Offset kBlockRows = 96;  // rows of the tall matrices that stay in cache together
constexpr Offset kMaxPartialBytes = Offset{32} << 20;

void check_floats(std::initializer_list<const Matrix*> matrices, bool shapes_agree) {
  require(shapes_agree, "multiply: the shapes do not agree");
  for (const Matrix* matrix : matrices) {
    require(matrix->dtype == DType::float32 && !matrix->device.is_cuda(),
            "multiply takes float32 on the CPU");
  }
}

Offset step_of(const Matrix& matrix) { return matrix.stride / size_of(DType::float32); }

// Copies rows [first, first + depth) of `b` into panels of `width` columns, one after another.
void pack(const Matrix& b, Offset first, Offset depth, Offset width, float* panels) {
  for (Offset k = 0; k < depth; ++k) {
    for (Offset column = 0; column < b.columns; column += width) {
      const Offset count = std::min(width, b.columns - column);
      float* to = panels + column * depth + k * width;
      std::fill_n(std::copy_n(b.row<float>(first + k) + column, count, to), width - count, 0.0F);
    }
  }
}

}  // namespace

bool prefers_own_products() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && simd_level() == "avx512";
#else
  return false;
#endif
}

void multiply(const Context& context, const Matrix& a, const Matrix& b, bool relu,
              const Matrix& out) {
  check_floats({&a, &b, &out},
               a.columns == b.rows && out.rows == a.rows && out.columns == b.columns);
  const Kernels& kernel = kernels();
  const Offset width = kernel.panel_width;
  const auto panels = pooled_array<float>(ceil_div(b.columns, width) * width * b.rows);
  pack(b, 0, b.rows, width, panels.begin());
  parallel_for(context, a.rows, 4 * kBlockRows, [&](Offset start, Offset last) {
    for (Offset first = start; first < last; first += kBlockRows) {
      for (Offset column = 0; column < b.columns; column += width) {
        kernel.multiply_panel({a.row<float>(first), step_of(a), 1, panels.begin() + column * b.rows,
                               out.row<float>(first) + column, step_of(out),
                               std::min(kBlockRows, last - first), b.rows,
                               std::min(width, b.columns - column), false, relu});
      }
    }
  });
}

void multiply_transposed(const Context& context, const Matrix& a, const Matrix& b,
                         const Matrix& out) {
  check_floats({&a, &b, &out},
               a.rows == b.rows && out.rows == a.columns && out.columns == b.columns);
  if (out.empty()) return;
  const Kernels& kernel = kernels();
  const Offset width = kernel.panel_width;
  const Offset size = out.rows * out.columns;
  const Offset most_parts = std::max<Offset>(1, kMaxPartialBytes / (out.rows * out.row_bytes()));
  const Offset grain =
      std::max(10 * kBlockRows, ceil_div(a.rows, std::min<Offset>(64, most_parts)));
  const Offset parts = ceil_div(a.rows, grain);
  const auto partials = pooled_array<float>(parts * size);
  parallel_for(context, a.rows, grain, [&](Offset start, Offset last) {
    const auto panels = pooled_array<float>(ceil_div(b.columns, width) * width * kBlockRows);
    for (Offset first = start; first < last; first += kBlockRows) {
      const Offset depth = std::min(kBlockRows, last - first);
      pack(b, first, depth, width, panels.begin());
      for (Offset column = 0; column < b.columns; column += width) {
        kernel.multiply_panel({a.row<float>(first), 1, step_of(a), &panels[column * depth],
                               &partials[start / grain * size + column], out.columns, out.rows,
                               depth, std::min(width, b.columns - column), first > start, false});
      }
    }
  });
  parallel_for(context, out.rows, 16, [&](Offset first, Offset last) {
    for (Offset row = first; row < last; ++row) {
      float* sums = out.row<float>(row);
      std::fill_n(sums, out.columns, 0.0F);
      for (Offset part = 0; part < parts; ++part) {
        const float* partial = &partials[part * size + row * out.columns];
        for (Offset c = 0; c < out.columns; ++c) sums[c] += partial[c];
      }
    }
  });
}

}  // namespace khop
