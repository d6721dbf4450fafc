// Kernels that read a row once for several attention heads. Only kernels.cpp includes this.
#pragma once

#include "base/cpu/column_kernels.h"

namespace khop {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays)

template <int Lanes>
[[gnu::always_inline]] inline float sum_lanes(Vector<float, Lanes> values) {
  if constexpr (Lanes == 1) {
    return values[0];
  } else {
    using Half = Vector<float, Lanes / 2>;
    const auto* halves = reinterpret_cast<const char*>(&values);
    return sum_lanes<Lanes / 2>(load_raw<Half>(halves) + load_raw<Half>(halves + sizeof(Half)));
  }
}

// The last vector ends where the row ends, and counts only the lanes that are new.
template <int Heads, int Lanes>
void dot_group(const RowSlices& rows, const float* vectors, Offset heads, float* out) {
  using Floats = Vector<float, Lanes>;
  const Offset width = rows.width;
  const Offset tail = width - Lanes;
  Vector<int, Lanes> lane = {};
  for (int i = 0; i < Lanes; ++i) lane[i] = i;
  const auto is_new = lane >= static_cast<int>((Lanes - width % Lanes) % Lanes);
  for (Offset i = 0; i < rows.count; ++i) {
    prefetch<float>(rows, i, width * sizeof(float));
    const float* row = slice<float>(rows, i);
    Floats sums[Heads];
#pragma GCC unroll 4
    for (int h = 0; h < Heads; ++h) {
      sums[h] =
          is_new ? load<Lanes>(row + tail) * load<Lanes>(vectors + h * width + tail) : Floats{};
    }
    for (Offset c = 0; c < tail; c += Lanes) {
#pragma GCC unroll 4
      for (int h = 0; h < Heads; ++h) {
        sums[h] += load<Lanes>(row + c) * load<Lanes>(vectors + h * width + c);
      }
    }
#pragma GCC unroll 4
    for (int h = 0; h < Heads; ++h) out[i * heads + h] = sum_lanes<Lanes>(sums[h]);
  }
}

template <int Lanes = kLanes<float>>
void dot_heads(const RowSlices& rows, const float* vectors, Offset heads, float* out) {
  if constexpr (Lanes > 1) {
    if (rows.width < Lanes) return dot_heads<Lanes / 4 + (Lanes < 4)>(rows, vectors, heads, out);
  }
  Offset h = 0;
  for (; h + 4 <= heads; h += 4)
    dot_group<4, Lanes>(rows, vectors + h * rows.width, heads, out + h);
  for (; h < heads; ++h) dot_group<1, Lanes>(rows, vectors + h * rows.width, heads, out + h);
}

// `Count` vectors from `column` on, of `Outs` sums from `first` on.
template <int Outs, int Lanes, int Count>
[[gnu::always_inline]] inline void mix_tile(const RowSlices& rows, const Mixture& m, Offset first,
                                            Offset column) {
  Vector<float, Lanes> sums[Outs][Count] = {};
  for (Offset i = 0; i < rows.count; ++i) {
    const float* row = slice<float>(rows, i) + column;
#pragma GCC unroll 4
    for (int o = 0; o < Outs; ++o) {
      const float weight = m.weights[i * m.row_step + (first + o) * m.out_step];
#pragma GCC unroll 4
      for (int v = 0; v < Count; ++v) sums[o][v] += weight * load<Lanes>(row + Offset{v} * Lanes);
    }
  }
#pragma GCC unroll 4
  for (int o = 0; o < Outs; ++o) {
#pragma GCC unroll 4
    for (int v = 0; v < Count; ++v) {
      float* to = m.outs[first + o] + column + Offset{v} * Lanes;
      store_raw(to, m.add ? sums[o][v] + load<Lanes>(to) : sums[o][v]);
    }
  }
}

template <int Outs>
void mix_group(const RowSlices& rows, const Mixture& mixture, Offset first) {
  constexpr int kCount = kBytes == 64 ? 4 : 2;
  constexpr Offset kTile = Offset{kCount} * kLanes<float>;
  const RowSlices own = rows;  // copies, which no store can be taken to change
  const Mixture m = mixture;
  Offset column = 0;
  for (; column + kTile <= own.width; column += kTile) {
    mix_tile<Outs, kLanes<float>, kCount>(own, m, first, column);
  }
  for_vectors<kLanes<float>>(column, own.width, [&]<int Lanes>(Offset at) {
    mix_tile<Outs, Lanes, 1>(own, m, first, at);
  });
}

void mix_rows(const RowSlices& rows, const Mixture& mixture) {
  Offset first = 0;
  for (; first + 4 <= mixture.count; first += 4) mix_group<4>(rows, mixture, first);
  for (; first < mixture.count; ++first) mix_group<1>(rows, mixture, first);
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace
}  // namespace khop
