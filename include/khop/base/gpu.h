// GPUs and the memory that they read. A build without CUDA has these functions too: gpu_status
// says why, and the rest throw a CudaError with that reason.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "khop/base/context.h"

namespace khop {

struct CudaError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct GpuStatus {
  std::string build;         // the CUDA version and architectures; empty without CUDA
  std::string problem = {};  // why no GPU can be used; empty if one can
  int devices = 0;
};
GpuStatus gpu_status();

// Most kernels have two forms: "warp", the default, in which a warp's lanes work together, and
// "plain", in which no thread knows of another. KHOP_GPU_KERNELS or set_gpu_kernels forces either.
std::string gpu_kernels();
void set_gpu_kernels(const std::string& form);

// Throws if this build has no code for the GPU.
void check_gpu_supported(Device device);

// The same rows, page-locked where they are so that GPUs read them in place for as long as the
// result lives; it names the context's device. Requests within one locked range share it. A failure
// leaves nothing locked.
Matrix register_host(const Context& context, const Matrix& rows);

// Memory outside the context's allocator, which other GPUs and processes can read.
Array<std::uint8_t> allocate_shared(const Context& context, Offset bytes);
void enable_peer_access(const Context& context, Device peer);
// A handle by which another process opens such memory. It then stays until this process ends,
// since freeing it under a reader is undefined.
std::vector<std::uint8_t> export_shared(const Array<std::uint8_t>& memory);
Array<std::uint8_t> open_shared(const Context& context, const std::vector<std::uint8_t>& handle,
                                Offset bytes);

struct GpuLink {
  bool peer_access = false;
  bool nvlink = false;
};
using Topology = std::vector<std::vector<GpuLink>>;  // [from][to]
Topology gpu_topology();

}  // namespace khop
