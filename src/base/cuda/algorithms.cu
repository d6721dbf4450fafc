// runtime.h's scan and sort, which are CUB's.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "base/cuda/api.cuh"
#include "base/cuda/runtime.h"

namespace khop::cuda {
namespace {

// Runs one of CUB's algorithms, which is called once to size its scratch and once to work.
// The scratch is allocated between the scopes, because an allocator may select another GPU.
template <class Algorithm>
void run_cub(const Context& context, const char* name, const Algorithm& algorithm) {
  std::size_t bytes = 0;
  const auto run = [&](void* scratch) {
    const OnDevice on_device(context.device);
    check(algorithm(scratch, bytes), name);
  };
  run(nullptr);
  run(context.allocate<std::uint8_t>(static_cast<Offset>(bytes) + 1).data());
}

}  // namespace

void exclusive_sum(const Context& context, const Array<Offset>& values) {
  if (values.empty()) return;
  run_cub(context, "cub::DeviceScan::ExclusiveSum", [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(scratch, bytes, values.data(), values.data(),
                                         values.size(), stream_of(context));
  });
}

void sort_pairs(const Context& context, Array<NodeId>& keys, Array<Offset>& values, int bits) {
  if (keys.empty() || bits == 0) return;
  const auto sorted_keys = context.allocate<NodeId>(keys.size());
  const auto sorted_values = context.allocate<Offset>(keys.size());
  run_cub(context, "cub::DeviceRadixSort::SortPairs", [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(
        scratch, bytes, reinterpret_cast<const std::uint32_t*>(keys.data()),
        reinterpret_cast<std::uint32_t*>(sorted_keys.data()), values.data(), sorted_values.data(),
        keys.size(), 0, bits, stream_of(context));
  });
  keys = sorted_keys;
  values = sorted_values;
}

}  // namespace khop::cuda
