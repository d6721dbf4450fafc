// Written once over KHOP_VECTOR_BYTES, and exported under the name KHOP_KERNELS.
//
// The linker keeps one copy of an inline function, and might keep this file's, with instructions
// that the CPU lacks. So everything here is private to the file, and calls no shared inline code.
#include "base/cpu/column_kernels.h"
#include "base/cpu/head_kernels.h"
#include "base/cpu/panel_kernels.h"
#include "base/cpu/rank_kernels.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace khop {
namespace {

// Sums a width of more than Count - 1 vectors, and at least one, in registers. The last vector
// ends where the slice ends; lanes that it shares with the one before get the same sum twice.
template <class T, int Lanes, int Count>
void sum_tile(const RowSlices& rows, const Accumulator<T>* weights, Offset weight_stride,
              Accumulator<T> scale, Accumulator<T>* out) {
  if constexpr (Count > 1) {
    if (rows.width <= Offset{Count - 1} * Lanes) {
      return sum_tile<T, Lanes, Count - 1>(rows, weights, weight_stride, scale, out);
    }
  }
  const Offset tail = rows.width - Lanes;
  Vector<Accumulator<T>, Lanes> sums[Count] = {};  // NOLINT(modernize-avoid-c-arrays)
  for (Offset i = 0; i < rows.count; ++i) {
    prefetch<T>(rows, i, Offset{Count} * Lanes * sizeof(T));
    const T* row = slice<T>(rows, i);
    const Accumulator<T> weight = weights != nullptr ? weights[i * weight_stride] : 1;
#pragma GCC unroll 16
    for (int v = 0; v < Count; ++v) {
      sums[v] += weight * load<Lanes>(row + (v + 1 < Count ? Offset{v} * Lanes : tail));
    }
  }
#pragma GCC unroll 16
  for (int v = 0; v < Count; ++v) {
    store_raw(out + (v + 1 < Count ? Offset{v} * Lanes : tail), sums[v] * scale);
  }
}

template <class T, int Lanes = kLanes<T>>
void sum_rows(const RowSlices& rows, const Accumulator<T>* weights, Offset weight_stride,
              Accumulator<T> scale, Accumulator<T>* out) {
  if constexpr (Lanes > 1) {
    if (rows.width < Lanes) {
      return sum_rows<T, Lanes / 2>(rows, weights, weight_stride, scale, out);
    }
  }
  // The 16-bit formats need the other registers for their conversion.
  constexpr int kCount = Lanes < kLanes<T> ? 2 : sizeof(T) == 2 ? 4 : kMaxVectors;
  constexpr Offset kTile = Offset{kCount} * Lanes;
  for (Offset done = 0; done < rows.width; done += kTile) {
    const Offset start = rows.width - done < Lanes ? rows.width - Lanes : done;
    const Offset width = rows.width - start < kTile ? rows.width - start : kTile;
    sum_tile<T, Lanes, kCount>({rows.rows, rows.count, rows.first_column + start, width}, weights,
                               weight_stride, scale, out + start);
  }
}

void sum_codes(const RowSlices& rows, const float* scales, float scale, float* out) {
  sum_rows<std::int8_t>(rows, nullptr, 0, scale, out);
  const float total = scale * static_cast<float>(rows.count);
  for_vectors<kLanes<float>>(0, rows.width, [&]<int Lanes>(Offset i) {
    const auto offsets = load<Lanes>(scales + rows.width + i) * total;
    store<Lanes>(out + i, load<Lanes>(out + i) * load<Lanes>(scales + i) + offsets);
  });
}

// The dot product of `count` elements, folded to one vector of `Lanes` and then to half as many.
template <class T, int Lanes>
Accumulator<T> dot(const T* row, const Accumulator<T>* other, Offset count,
                   Vector<Accumulator<T>, Lanes> sum) {
  for (; count >= Lanes; count -= Lanes, row += Lanes, other += Lanes) {
    sum += load<Lanes>(row) * load<Lanes>(other);
  }
  if constexpr (Lanes == 1) {
    return sum[0];
  } else {
    using Half = Vector<Accumulator<T>, Lanes / 2>;
    const auto* halves = reinterpret_cast<const char*>(&sum);
    return dot<T, Lanes / 2>(row, other, count,
                             load_raw<Half>(halves) + load_raw<Half>(halves + sizeof(Half)));
  }
}

template <class T>
void dot_rows(const RowSlices& rows, const Accumulator<T>* other, Accumulator<T>* out,
              Offset out_stride) {
  for (Offset i = 0; i < rows.count; ++i) {
    prefetch<T>(rows, i, rows.width * sizeof(T));
    out[i * out_stride] = dot<T, kLanes<T>>(slice<T>(rows, i), other, rows.width,
                                            Vector<Accumulator<T>, kLanes<T>>{});
  }
}

template <int Bytes>
void copy_row(const std::byte* from, Offset count, std::byte* to) {
  using Chunk = Vector<char, Bytes>;
  if constexpr (Bytes > 1) {
    if (count < Bytes) return copy_row<Bytes / 2>(from, count, to);
  }
  for (Offset at = 0; at + Bytes < count; at += Bytes)
    store_raw(to + at, load_raw<Chunk>(from + at));
  store_raw(to + count - Bytes, load_raw<Chunk>(from + count - Bytes));
}

void copy_rows(const RowSlices& rows, std::byte* out, Offset stride,
               [[maybe_unused]] bool bypass_cache) {
#ifdef __SSE2__
  if (bypass_cache && stride == rows.width && stride % 16 == 0 &&
      reinterpret_cast<std::uintptr_t>(out) % 16 == 0) {
    for (Offset i = 0; i < rows.count; ++i, out += stride) {
      prefetch<std::byte>(rows, i, rows.width);
      for (Offset at = 0; at < stride; at += 16) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(out + at),
                         load_raw<__m128i>(rows.rows[i] + at));
      }
    }
    _mm_sfence();
    return;
  }
#endif
  for (Offset i = 0; i < rows.count; ++i, out += stride) {
    prefetch<std::byte>(rows, i, rows.width);
    copy_row<kBytes>(rows.rows[i], rows.width, out);
  }
}

template <class T>
constexpr FloatKernels<T> kFloatKernels{sum_rows<T>,
                                        dot_rows<T>,
                                        sum_combined<T>,
                                        extreme_rows<T>,
                                        combine<T>,
                                        drop<T>,
                                        exponentiate<Accumulator<T>>,
                                        convert<T, Accumulator<T>>,
                                        convert<Accumulator<T>, T>};

}  // namespace

extern const Kernels KHOP_KERNELS;
const Kernels KHOP_KERNELS{kPanelWidth,
                           multiply_panel<>,
                           dot_heads<>,
                           mix_rows,
                           copy_rows,
                           lowest_ranks,
                           sum_codes,
                           kFloatKernels<Float16>,
                           kFloatKernels<BFloat16>,
                           kFloatKernels<float>,
                           kFloatKernels<double>};

}  // namespace khop
