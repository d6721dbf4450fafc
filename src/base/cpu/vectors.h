// Vectors of KHOP_VECTOR_BYTES: loading, storing and prefetching. Only kernels.cpp includes this.
#pragma once

#include "base/cpu/kernels.h"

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
  } else if constexpr (sizeof(T) == 1) {
    const auto codes = load_raw<Vector<std::int8_t, Lanes>>(from);
    return __builtin_convertvector(__builtin_convertvector(codes, Vector<int, Lanes>), Floats);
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

}  // namespace
}  // namespace khop
