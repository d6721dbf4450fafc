// gpu.h and runtime.h in a build without CUDA.
#include "base/cuda/runtime.h"

namespace khop {
namespace {

[[noreturn]] void absent() { throw CudaError(gpu_status().problem); }

}  // namespace

GpuStatus gpu_status() { return {"", "khop was built without CUDA: " KHOP_NO_CUDA_REASON}; }
void check_gpu_supported(Device) { absent(); }
Array<std::uint8_t> allocate_shared(const Context&, Offset) { absent(); }
void enable_peer_access(const Context&, Device) { absent(); }
std::vector<std::uint8_t> export_shared(const Array<std::uint8_t>&) { absent(); }
Array<std::uint8_t> open_shared(const Context&, const std::vector<std::uint8_t>&, Offset) {
  absent();
}
Topology gpu_topology() { absent(); }

namespace cuda {

void copy(const Context&, void*, const void*, Offset) { absent(); }
void fill(const Context&, void*, int, Offset) { absent(); }
void exclusive_sum(const Context&, const Array<Offset>&) { absent(); }
void sort_pairs(const Context&, Array<NodeId>&, Array<Offset>&, int) { absent(); }
Event record_event(const Context&) { absent(); }
Owner allocate_pinned(const Context&, Offset) { absent(); }
Owner lock_pages(const Context&, void*, Offset) { absent(); }
void run_on_host(const Context&, const HostKernel&) { absent(); }

}  // namespace cuda
}  // namespace khop
