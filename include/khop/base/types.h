#pragma once

#include <cstdint>
#include <limits>
#include <string>

// Marks the functions that every back end shares.
#ifdef __CUDACC__
#define KHOP_HOST_DEVICE __host__ __device__
#else
#define KHOP_HOST_DEVICE
#endif

namespace khop {

using NodeId = std::int32_t;  // a node within its type, as a graph stores it
using Offset = std::int64_t;  // a size, a position among edges, or an id that a user sees
using Time = std::int64_t;

inline constexpr Offset kMaxNodes = std::numeric_limits<NodeId>::max();

struct Device {
  int cuda_index = -1;  // negative for the host

  bool is_cuda() const { return cuda_index >= 0; }
  std::string name() const { return is_cuda() ? "cuda:" + std::to_string(cuda_index) : "cpu"; }
  bool operator==(const Device&) const = default;
};

enum class BinaryOp : std::uint8_t { add, subtract, multiply, divide };

KHOP_HOST_DEVICE constexpr Offset ceil_div(Offset value, Offset divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

}  // namespace khop
