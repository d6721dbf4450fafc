// The inner loops of the CPU back end. kernels.cpp is compiled once for each SIMD level; callers
// resolve ids to row pointers and schedule threads, which needs no vector instruction.
#pragma once

#include <cstddef>

#include "base/floats.h"

namespace khop {

// How many rows ahead a kernel prefetches. A list of rows is followed by this many more pointers.
inline constexpr Offset kRowsAhead = 32;

// The columns [first_column, first_column + width) of `count` rows.
struct RowSlices {
  const std::byte* const* rows;
  Offset count;
  Offset first_column;
  Offset width;
};

// Element (i, c) of some rows, combined with values[i * stride + c], or values[i * stride] for
// every c.
template <class A>
struct EdgeValues {
  const A* values;  // null to leave the rows as they are
  Offset stride;
  bool per_column;
  BinaryOp op;
};

// Which elements of one row survive dropout: those whose hash of `key` is at least `least`.
struct RowMask {
  std::uint64_t key;
  std::uint32_t least;
  double scale;
};

template <class T>
struct FloatKernels {
  using A = Accumulator<T>;
  // out = scale * (sum over i of weights[i * weight_stride] * row i); null weights are all one.
  void (*sum_rows)(const RowSlices& rows, const A* weights, Offset weight_stride, A scale, A* out);
  // out[i * out_stride] = row i . other
  void (*dot_rows)(const RowSlices& rows, const A* other, A* out, Offset out_stride);
  // out = scale * (sum over i of row i, combined with its values)
  void (*sum_combined)(const RowSlices& rows, const EdgeValues<A>& values, A scale, A* out);
  // The first largest or least of each column, and which of one or more rows has it.
  void (*extreme_rows)(const RowSlices& rows, const EdgeValues<A>& values, bool largest, A* out,
                       Offset* which);
  void (*combine)(const T* left, const T* right, BinaryOp op, Offset count, T* out);
  // out = x times its mask's scale or zero; and zero where `gate` is given and not positive.
  void (*drop)(const T* x, const T* gate, const RowMask& mask, Offset count, T* out);
  // In place, for values that are not positive.
  void (*exponentiate)(A* values, Offset count);
  void (*widen)(const T* from, Offset count, A* to);
  void (*narrow)(const A* from, Offset count, T* to);
};

// out = a * b, for a panel b that is zero-padded to Kernels::panel_width columns. Then come the
// bias, what `out` held, and ReLU, each if asked.
struct PanelProduct {
  const float* a = nullptr;  // element (i, k) is a[i * row_step + k * depth_step]
  Offset row_step = 0;
  Offset depth_step = 1;
  const float* panel = nullptr;
  float* out = nullptr;
  Offset out_step = 0;
  Offset rows = 0;
  Offset depth = 0;
  Offset columns = 0;
  const float* bias = nullptr;
  bool add = false;
  bool relu = false;
};

// Several weighted sums of the same rows: outs[o] = the sum over i of weight (i, o) times row i.
struct Mixture {
  const float* weights;  // element (i, o) is weights[i * row_step + o * out_step]
  Offset row_step;
  Offset out_step;
  float* const* outs;
  Offset count;
  bool add;
};

inline constexpr Offset kIdsPerLine = 16;

// The positions [first, first + size) of `ids`, which a line of more ids must follow.
struct IdList {
  const NodeId* ids;
  Offset first;
  Offset size;
  const Offset* upcoming;  // positions to prefetch: one for each line of the list, and one more
};

struct Kernels {
  Offset panel_width;
  void (*multiply_panel)(const PanelProduct& product);
  // out[i * heads + h] = row i . vector h, for vectors that lie end to end.
  void (*dot_heads)(const RowSlices& rows, const float* vectors, Offset heads, float* out);
  // For rows that are in cache: it reads no pointer past the last.
  void (*mix_rows)(const RowSlices& rows, const Mixture& mixture);
  // Copies whole rows of bytes to out, out + stride, ... With `bypass_cache` they go straight to
  // memory, which saves reading the lines that they overwrite.
  void (*copy_rows)(const RowSlices& rows, std::byte* out, Offset stride, bool bypass_cache);
  // Writes, in order, the `count` positions whose ids scramble lowest, with ties to the earlier. It
  // returns false, and writes nothing, if they are too many for it.
  bool (*lowest_ranks)(const IdList& list, std::uint64_t key, Offset count, Offset* picks);
  // As sum_rows without weights, for whole rows of codes. `scales` is as in a Table.
  void (*sum_codes)(const RowSlices& rows, const float* scales, float scale, float* out);
  FloatKernels<Float16> float16;
  FloatKernels<BFloat16> bfloat16;
  FloatKernels<float> float32;
  FloatKernels<double> float64;
};

// The build that khop/base/simd.h selects.
const Kernels& kernels();

// Whether this CPU copies scattered rows faster with `bypass_cache`.
bool streaming_stores_pay();

template <class T>
const FloatKernels<T>& float_kernels() {
  if constexpr (std::is_same_v<T, Float16>) return kernels().float16;
  if constexpr (std::is_same_v<T, BFloat16>) return kernels().bfloat16;
  if constexpr (std::is_same_v<T, float>) return kernels().float32;
  if constexpr (std::is_same_v<T, double>) return kernels().float64;
}

}  // namespace khop
