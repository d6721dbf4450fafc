// The inner loop of a dense product. Only kernels.cpp includes this.
#pragma once

#include "base/cpu/vectors.h"

namespace khop {
namespace {

constexpr int kPanelVectors = kBytes == 64 ? 4 : 2;
constexpr int kPanelRows = 6;  // with the panel's vectors, as many sums as there are registers for
constexpr Offset kPanelWidth = Offset{kPanelVectors} * kLanes<float>;

// The end of a row, from `column` on, where less than a vector is left.
[[gnu::noinline]] void finish_few(const PanelProduct& p, Vector<float, kLanes<float>> sums,
                                  Offset column, float* to) {
  for (Offset c = 0; c < p.columns - column; ++c) {
    const float sum = sums[c] + (p.bias != nullptr ? p.bias[column + c] : 0) + (p.add ? to[c] : 0);
    to[c] = p.relu && sum < 0 ? 0 : sum;
  }
}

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
      Floats sum = sums[i][v];
      if (left >= kStep) {
        if (p.bias != nullptr) sum += load<kStep>(p.bias + v * kStep);
        if (p.add) sum += load<kStep>(to);
        store_raw(to, p.relu ? (sum < 0 ? Floats{} : sum) : sum);
      } else {
        finish_few(p, sum, v * kStep, to);
      }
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
