// The inner loop of a dense product. Only kernels.cpp includes this.
#pragma once

#include "base/cpu/vectors.h"

namespace khop {
namespace {

constexpr int kPanelVectors = kBytes == 64 ? 4 : 2;
constexpr int kPanelRows = 6;  // with the panel's vectors, as many sums as there are registers for
constexpr Offset kPanelWidth = Offset{kPanelVectors} * kLanes<float>;

// The rows from `first` on; where fewer than kPanelRows are left, the last is computed again.
template <int Count>
void multiply_tile(const PanelProduct& p, Offset first) {
  constexpr Offset kStep = kLanes<float>;
  using Floats = Vector<float, kStep>;
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  Floats sums[kPanelRows][Count] = {};
  const float* a[kPanelRows];
  // NOLINTEND(modernize-avoid-c-arrays)
  const Offset rows = p.rows - first < kPanelRows ? p.rows - first : kPanelRows;
  for (int i = 0; i < kPanelRows; ++i) {
    const Offset row = first + (i < rows ? i : rows - 1);
    a[i] = p.a + row * p.row_step;
    for (int v = 0; v < Count; ++v) __builtin_prefetch(p.out + row * p.out_step + v * kStep, 1);
  }
  for (Offset k = 0; k < p.depth; ++k) {
#pragma GCC unroll 8
    for (int i = 0; i < kPanelRows; ++i) {
#pragma GCC unroll 8
      for (int v = 0; v < Count; ++v) {
        sums[i][v] += a[i][k * p.depth_step] * load<kStep>(p.panel + k * kPanelWidth + v * kStep);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kPanelRows; ++i) {
#pragma GCC unroll 8
    for (int v = 0; v < Count; ++v) {
      if (i >= rows) continue;
      float* to = p.out + (first + i) * p.out_step + v * kStep;
      const Offset left = p.columns - v * kStep;
      const Floats sum = p.relu ? (sums[i][v] < 0 ? Floats{} : sums[i][v]) : sums[i][v];
      if (left >= kStep) {
        store_raw(to, p.add ? sum + load<kStep>(to) : sum);
        continue;
      }
      for (Offset c = 0; c < left; ++c) to[c] = p.add ? to[c] + sum[c] : sum[c];
    }
  }
}

template <int Count = kPanelVectors>
void multiply_panel(const PanelProduct& product) {
  if constexpr (Count > 1) {
    if (product.columns <= Offset{Count - 1} * kLanes<float>)
      return multiply_panel<Count - 1>(product);
  }
  for (Offset row = 0; row < product.rows; row += kPanelRows) multiply_tile<Count>(product, row);
}

}  // namespace
}  // namespace khop
