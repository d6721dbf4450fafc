// The 16-bit float formats, as storage only. Arithmetic happens in their Accumulator.
#pragma once

#include <cstring>

#include "khop/base/array.h"
#include "khop/base/error.h"

namespace khop {

template <class To, class From>
KHOP_HOST_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  KHOP_HOST_DEVICE explicit BFloat16(float value) {
    const auto wide = same_bits<std::uint32_t>(value);
    const std::uint32_t nearest_even = (wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16;
    bits = static_cast<std::uint16_t>((wide & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : nearest_even);
  }
  KHOP_HOST_DEVICE explicit operator float() const {
    return same_bits<float>(std::uint32_t{bits} << 16);
  }
};

struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  KHOP_HOST_DEVICE explicit Float16(float value) {
    const auto wide = same_bits<std::uint32_t>(value);
    const std::uint32_t size = wide & 0x7fffffffU;
    const std::uint32_t normal = (size - (112U << 23) + 0xfffU + ((size >> 13) & 1U)) >> 13;
    // Floats near 0.5 are spaced like the subnormal halves, so the addition does the rounding.
    const std::uint32_t subnormal =
        same_bits<std::uint32_t>(same_bits<float>(size) + 0.5F) - (126U << 23);
    const std::uint32_t special = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
    const std::uint32_t finite = size < (113U << 23) ? subnormal : normal;
    bits = static_cast<std::uint16_t>(((wide >> 16) & 0x8000U) |
                                      (size < (143U << 23) ? finite : special));
  }
  KHOP_HOST_DEVICE explicit operator float() const {
    const std::uint32_t size = bits & 0x7fffU;
    const std::uint32_t normal = (size << 13) + (size < 0x7c00U ? 112U << 23 : 224U << 23);
    const auto subnormal = same_bits<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    return same_bits<float>((size < 0x400U ? subnormal : normal) | ((bits & 0x8000U) << 16));
  }
};

template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

constexpr DType accumulator_of(DType dtype) {
  return dtype == DType::float64 ? DType::float64 : DType::float32;
}

// For numbers or vectors. It is static so that each SIMD level has its own.
template <class V>
KHOP_HOST_DEVICE static inline V apply(BinaryOp op, V left, V right) {
  if (op == BinaryOp::multiply) return left * right;
  if (op == BinaryOp::divide) return left / right;
  return op == BinaryOp::add ? left + right : left - right;
}

// Calls visit(T{}) with the element type that `dtype` names.
template <class Visit>
void visit_float(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::float16:
      return visit(Float16{});
    case DType::bfloat16:
      return visit(BFloat16{});
    case DType::float32:
      return visit(float{});
    case DType::float64:
      return visit(double{});
    default:
      fail<TypeError>("expected float16, bfloat16, float32 or float64 values");
  }
}

}  // namespace khop
