#include "khop/ops/dense.h"

#include "khop/base/simd.h"
#include "ops/cpu/panels.h"

namespace khop {

using namespace cpu;

namespace {

void multiply_by(const Context& context, const std::vector<Matrix>& a, const Panels& panels,
                 const Finish& finish, const Matrix& out) {
  const Offset depth = panels.depth();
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

class Tiles {
 public:
  Tiles(const Tiling& tiling, const Matrix& a, const Matrix& b) : heads_(tiling.heads), starts_{0} {
    for (const Offset size : tiling.sizes) {
      require(size >= 0 && size <= a.rows, "a run has ", size, " of ", a.rows, " rows");
      starts_.push_back(starts_.back() + size);
    }
    require(heads_ > 0 && a.columns % heads_ == 0 && b.columns % heads_ == 0, heads_,
            " heads cannot share the columns");
    check_floats("a tiled matrix", a, starts_.back(), a.columns);
    check_floats("a tiled matrix", b, starts_.back(), b.columns);
  }

  Offset count() const { return (std::ssize(starts_) - 1) * heads_; }

  Matrix of(Matrix matrix, Offset tile) const {
    const Offset run = tile / heads_;
    matrix.columns /= heads_;
    matrix.data += starts_[run] * matrix.stride + tile % heads_ * matrix.row_bytes();
    matrix.rows = starts_[run + 1] - starts_[run];
    return matrix;
  }

  Matrix in_stack(Matrix stack, Offset tile) const {
    stack.rows /= count();
    stack.data += tile * stack.rows * stack.stride;
    return stack;
  }

 private:
  Offset heads_;
  std::vector<Offset> starts_;
};

}  // namespace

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
  multiply_by(context, a, panels, finish, out);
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

void multiply_tiles(const Context& context, const Tiling& tiling, const Matrix& a,
                    const Matrix& stack, bool turned, const Matrix& out) {
  const Tiles tiles(tiling, a, out);
  const Offset depth = a.columns / tiling.heads;
  const Offset width = out.columns / tiling.heads;
  check_floats("multiply_tiles: stack", stack, tiles.count() * (turned ? width : depth),
               turned ? depth : width);
  run_tasks(context.threads, tiles.count(), [&](Offset tile) {
    const Matrix product = tiles.of(out, tile);
    if (product.empty()) return;
    const Matrix own = tiles.in_stack(stack, tile);
    const Panels panels(depth, width);
    for (Offset i = 0; i < own.rows; ++i) {
      turned ? panels.set_column(i, own.row<float>(i)) : panels.set_row(i, own.row<float>(i));
    }
    multiply_by(context, {tiles.of(a, tile)}, panels, {}, product);
  });
}

void multiply_tiles_transposed(const Context& context, const Tiling& tiling, const Matrix& a,
                               const Matrix& b, const Matrix& stack) {
  const Tiles tiles(tiling, a, b);
  check_floats("multiply_tiles_transposed: stack", stack,
               tiles.count() * (a.columns / tiling.heads), b.columns / tiling.heads);
  run_tasks(context.threads, tiles.count(), [&](Offset tile) {
    multiply_transposed(context, tiles.of(a, tile), tiles.of(b, tile), {},
                        tiles.in_stack(stack, tile));
  });
}

}  // namespace khop
