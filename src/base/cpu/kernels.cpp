// Written once over KHOP_VECTOR_BYTES, and exported under the name KHOP_KERNELS.
//
// The linker keeps one copy of an inline function, and might keep this file's, with instructions
// that the CPU lacks. So everything here is private to the file, and calls no shared inline code.
#include "base/cpu/kernels.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace khop {
namespace {

constexpr int kBytes = KHOP_VECTOR_BYTES;
constexpr int kMaxVectors = kBytes == 64 ? 16 : 13;  // accumulators that stay in registers
constexpr Offset kLine = 64;

template <class T, int Lanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * Lanes)));  // NOLINT(modernize-use-using)
};
template <class T, int Lanes>
using Vector = typename VectorOf<T, Lanes>::Type;
template <class T>
constexpr int kLanes = kBytes / sizeof(Accumulator<T>);

template <class V>
V load_raw(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
void store_raw(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// The 16-bit conversions are those of floats.h, a vector at a time.
template <int Lanes, class T>
Vector<Accumulator<T>, Lanes> load(const T* from) {
  using Floats = Vector<Accumulator<T>, Lanes>;
  if constexpr (sizeof(T) > 2) {
    return load_raw<Floats>(from);
  } else {
    using Bits = Vector<std::uint32_t, Lanes>;
    const Bits bits = __builtin_convertvector(load_raw<Vector<std::uint16_t, Lanes>>(from), Bits);
    if constexpr (std::is_same_v<T, BFloat16>) return __builtin_bit_cast(Floats, bits << 16);
    const Bits size = bits & 0x7fffU;
    const Bits shifted = (size << 13) + (112U << 23);
    const Bits normal = size < 0x7c00U ? shifted : shifted + (112U << 23);
    const Floats small =
        __builtin_convertvector(__builtin_bit_cast(Vector<int, Lanes>, size), Floats) * 0x1p-24F;
    const Bits unsigned_bits = size < 0x400U ? __builtin_bit_cast(Bits, small) : normal;
    return __builtin_bit_cast(Floats, unsigned_bits | ((bits & 0x8000U) << 16));
  }
}

template <int Lanes, class T>
void store(T* to, Vector<Accumulator<T>, Lanes> values) {
  if constexpr (sizeof(T) > 2) {
    store_raw(to, values);
  } else {
    using Bits = Vector<std::uint32_t, Lanes>;
    const Bits wide = __builtin_bit_cast(Bits, values);
    const Bits size = wide & 0x7fffffffU;
    Bits bits;
    if constexpr (std::is_same_v<T, BFloat16>) {
      bits = size > 0x7f800000U ? Bits{} + 0x7fc0U : (wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16;
    } else {
      const Bits normal = (size - (112U << 23) + 0xfffU + ((size >> 13) & 1U)) >> 13;
      const auto shifted = __builtin_bit_cast(Vector<float, Lanes>, size) + 0.5F;
      const Bits finite =
          size < (113U << 23) ? __builtin_bit_cast(Bits, shifted) - (126U << 23) : normal;
      const Bits special = size > 0x7f800000U ? Bits{} + 0x7e00U : Bits{} + 0x7c00U;
      bits = ((wide >> 16) & 0x8000U) | (size < (143U << 23) ? finite : special);
    }
    store_raw(to, __builtin_convertvector(bits, Vector<std::uint16_t, Lanes>));
  }
}

template <class T>
const T* slice(const RowSlices& rows, Offset i) {
  return reinterpret_cast<const T*>(rows.rows[i]) + rows.first_column;
}

// Called once for each row i, this fetches the first `bytes` of every row ahead of its use. It aims
// at L2, which can wait for far more lines at once than L1, and takes each line of a row on a later
// call than the one before, since requests queue up behind the first one's TLB miss. Together these
// halve the time that a sum of random rows takes.
template <class T>
[[gnu::always_inline]] inline void prefetch(const RowSlices& rows, Offset i, Offset bytes) {
  const auto line_of = [&](Offset line) {
    const Offset lead = line < kRowsAhead / 2 ? kRowsAhead - line : kRowsAhead / 2;
    return reinterpret_cast<const char*>(slice<T>(rows, i + lead));
  };
  const Offset lines = (bytes + kLine - 1) / kLine;
#pragma GCC unroll 16
  for (Offset line = 0; line < lines; ++line)
    __builtin_prefetch(line_of(line) + line * kLine, 0, 1);
  __builtin_prefetch(line_of(lines) + rows.width * sizeof(T) - 1, 0, 1);
}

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

template <class From, class To>
void convert(const From* from, Offset count, To* to) {
  constexpr int kStep = kLanes<From>;
  Offset i = 0;
  for (; i + kStep <= count; i += kStep) store<kStep>(to + i, load<kStep>(from + i));
  for (; i < count; ++i) store<1>(to + i, load<1>(from + i));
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

template <class T>
constexpr FloatKernels<T> kFloatKernels{sum_rows<T>, dot_rows<T>, convert<T, Accumulator<T>>,
                                        convert<Accumulator<T>, T>};

}  // namespace

extern const Kernels KHOP_KERNELS;
const Kernels KHOP_KERNELS{kPanelWidth,
                           multiply_panel<>,
                           copy_rows,
                           kFloatKernels<Float16>,
                           kFloatKernels<BFloat16>,
                           kFloatKernels<float>,
                           kFloatKernels<double>};

}  // namespace khop
