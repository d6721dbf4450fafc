#include "emulated_gpu.h"

#include <cstring>
#include <numeric>

#include "base/cuda/runtime.h"
#include "base/parallel.h"
#include "khop/base/error.h"
#include "khop/pipeline/epoch.h"

namespace khop {
namespace {

Owner allocate_garbage(Offset bytes) {
  Owner memory = allocate_pooled(bytes);
  std::memset(memory.get(), 0x5b, bytes);
  return memory;
}

}  // namespace

test::EmulatedGpu& test::emulated_gpu() {
  static EmulatedGpu gpu;
  return gpu;
}

Context test::gpu_context() { return {.threads = 2, .device = {0}, .allocator = allocate_garbage}; }

namespace cuda {

void run_on_host(const Context&, const HostKernel& kernel) {
  static std::uint64_t launches = 0;
  const Offset size = kernel.size;
  const auto order = permutation(size, ++launches);
  parallel_for({4}, size, ceil_div(size, 8), [&](Offset first, Offset last) {
    for (Offset i = first; i < last; ++i) kernel.body(order[i]);
  });
}

void copy(const Context&, void* to, const void* from, Offset bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void fill(const Context&, void* to, int byte, Offset bytes) {
  if (bytes > 0) std::memset(to, byte, bytes);
}

void exclusive_sum(const Context&, const Array<Offset>& values) {
  std::exclusive_scan(values.begin(), values.end(), values.begin(), Offset{0});
}

void sort_pairs(const Context& context, Array<NodeId>& keys, Array<Offset>& values, int bits) {
  std::vector<std::pair<NodeId, Offset>> pairs;
  for (Offset i = 0; i < keys.size(); ++i) pairs.emplace_back(keys[i], values[i]);
  const Offset mask = (Offset{1} << bits) - 1;
  std::stable_sort(pairs.begin(), pairs.end(),
                   [&](auto a, auto b) { return (a.first & mask) < (b.first & mask); });
  keys = context.allocate<NodeId>(keys.size());
  values = context.allocate<Offset>(keys.size());
  for (Offset i = 0; i < keys.size(); ++i) std::tie(keys[i], values[i]) = pairs[i];
}

Event record_event(const Context&) {
  return {[] { ++test::emulated_gpu().waits; }, [] { return true; }};
}

Owner allocate_pinned(const Context&, Offset bytes) { return allocate_garbage(bytes); }

Owner lock_pages(const Context&, void* start, Offset bytes) {
  test::EmulatedGpu& gpu = test::emulated_gpu();
  if (bytes == 0 || gpu.locked_bytes + bytes > gpu.lock_limit)
    fail<CudaError>("cudaHostRegister failed");
  gpu.locked_bytes += bytes;
  return {start, [&gpu, bytes](void*) { gpu.locked_bytes -= bytes; }};
}

}  // namespace cuda
}  // namespace khop
