// Kernels that treat each column alone. Only kernels.cpp includes this.
#pragma once

#include "base/cpu/vectors.h"

namespace khop {
namespace {

// Calls visit(lanes, column) on vectors that cover `count` columns, narrower ones at the end.
template <int Lanes, class Visit>
[[gnu::always_inline]] inline void for_vectors(Offset column, Offset count, const Visit& visit) {
  for (; column + Lanes <= count; column += Lanes) visit.template operator()<Lanes>(column);
  if constexpr (Lanes > 1) for_vectors<(Lanes >= 4 ? Lanes / 4 : 1)>(column, count, visit);
}

template <int Lanes, class T, class A = Accumulator<T>>
[[gnu::always_inline]] inline Vector<A, Lanes> combined(const RowSlices& rows,
                                                        const EdgeValues<A>& edge, Offset i,
                                                        Offset column) {
  if (column == 0) prefetch<T>(rows, i, rows.width * sizeof(T));
  const Vector<A, Lanes> row = load<Lanes>(slice<T>(rows, i) + column);
  if (edge.values == nullptr) return row;
  const A* values = edge.values + i * edge.stride;
  return apply(edge.op, row,
               edge.per_column ? load<Lanes>(values + column) : *values - Vector<A, Lanes>{});
}

template <class T, class A = Accumulator<T>>
void sum_combined(const RowSlices& rows, const EdgeValues<A>& values, A scale, A* out) {
  for_vectors<kLanes<T>>(0, rows.width, [&]<int Lanes>(Offset column) {
    Vector<A, Lanes> sum{};
    for (Offset i = 0; i < rows.count; ++i) sum += combined<Lanes, T>(rows, values, i, column);
    store<Lanes>(out + column, sum * scale);
  });
}

template <class T, class A = Accumulator<T>>
void extreme_rows(const RowSlices& rows, const EdgeValues<A>& values, bool largest, A* out,
                  Offset* which) {
  const A sign = largest ? 1 : -1;
  for_vectors<kLanes<T>>(0, rows.width, [&]<int Lanes>(Offset column) {
    Vector<A, Lanes> best = sign * combined<Lanes, T>(rows, values, 0, column);
    decltype(best < best) index{};
    auto current = index;
    for (Offset i = 1; i < rows.count; ++i) {
      const Vector<A, Lanes> value = sign * combined<Lanes, T>(rows, values, i, column);
      const auto wins = (best == best) & ~(value <= best);  // a NaN wins, and stays
      current += 1;
      best = wins ? value : best;
      index = wins ? current : index;
    }
    store<Lanes>(out + column, sign * best);
    store_raw(which + column, __builtin_convertvector(index, Vector<Offset, Lanes>));
  });
}

template <class T>
void combine(const T* left, const T* right, BinaryOp op, Offset count, T* out) {
  for_vectors<kLanes<T>>(0, count, [&]<int Lanes>(Offset i) {
    store<Lanes>(out + i, apply(op, load<Lanes>(left + i), load<Lanes>(right + i)));
  });
}

// The hash is of the column alone, so every SIMD level drops the same elements.
template <class T>
void drop(const T* x, const T* gate, const RowMask& mask, Offset count, T* out) {
  using A = Accumulator<T>;
  using Whole = std::conditional_t<sizeof(A) == 4, std::int32_t, std::int64_t>;
  const RowMask own = mask;
  for_vectors<kLanes<T>>(0, count, [&]<int Lanes>(Offset i) {
    using Floats = Vector<A, Lanes>;
    Vector<std::uint32_t, Lanes> bits = {};
    for (int lane = 0; lane < Lanes; ++lane) bits[lane] = lane;
    // MurmurHash3's finaliser, with half of the key before each multiplication.
    bits =
        (bits + static_cast<std::uint32_t>(i)) * 0x9e3779b9U + static_cast<std::uint32_t>(own.key);
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bU + static_cast<std::uint32_t>(own.key >> 32);
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    const auto kept =
        __builtin_convertvector((bits ^ (bits >> 16)) >= own.least, Vector<Whole, Lanes>);
    const Floats values = load<Lanes>(x + i) * (kept != 0 ? Floats{} + A(own.scale) : Floats{});
    store<Lanes>(out + i, gate == nullptr              ? values
                          : load<Lanes>(gate + i) <= 0 ? Floats{}
                                                       : values);
  });
}

template <class From, class To>
void convert(const From* from, Offset count, To* to) {
  for_vectors<kLanes<From>>(
      0, count, [&]<int Lanes>(Offset i) { store<Lanes>(to + i, load<Lanes>(from + i)); });
}

// exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2, where a Taylor series reaches the last bit. Results
// below the least normal number become zero.
template <class A>
void exponentiate(A* values, Offset count) {
  constexpr bool kSingle = sizeof(A) == 4;
  constexpr A kRounder =
      kSingle ? 0x1.8p23 : 0x1.8p52;  // adding it leaves an integer in the low bits
  constexpr A kLeast = kSingle ? -87 : -708;
  constexpr A kLn2High = 0x1.62e4p-1;  // short enough for n * kLn2High to be exact
  constexpr A kLn2Low = 0x1.7f7d1cf79abcap-20;
  using Whole = std::conditional_t<kSingle, std::uint32_t, std::uint64_t>;
  for_vectors<kLanes<A>>(0, count, [&]<int Lanes>(Offset i) {
    using Floats = Vector<A, Lanes>;
    const Floats x = load<Lanes>(values + i);
    const Floats rounded = x * static_cast<A>(1.4426950408889634) + kRounder;
    const Floats n = rounded - kRounder;
    const Floats r = x - n * kLn2High - n * kLn2Low;
    Floats series = Floats{} + 1;
#pragma GCC unroll 16
    for (int k = kSingle ? 7 : 13; k > 0; --k) series = series * (r * (A{1} / k)) + 1;
    const auto power = (__builtin_bit_cast(Vector<Whole, Lanes>, rounded) + (kSingle ? 127 : 1023))
                       << (kSingle ? 23 : 52);
    store<Lanes>(values + i, x < kLeast ? Floats{} : series * __builtin_bit_cast(Floats, power));
  });
}

}  // namespace
}  // namespace khop
