// What the emulated device offers beyond CUDA's own calls: kernels that are host functions.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace emulated {

struct Kernel {
  std::string name;
  // It runs later, inside some thread's wait, so it must take no lock: not the GIL, and not that of
  // torch's allocator. A captured one runs many times. An exception is a failed device assertion.
  std::function<void()> run;
  std::vector<std::uintptr_t> parameters = {};  // words that may be addresses
  bool abandonable = false;  // it owns nothing, so a bad access may jump out of it
};

// Queues a kernel on a stream of the current device.
cudaError_t launch(cudaStream_t stream, Kernel kernel);

// Counts the calling thread's calls within a scope as one kernel and one wait.
class CountedAsOne {
 public:
  CountedAsOne(cudaStream_t stream, const std::string& name);
  CountedAsOne(const CountedAsOne&) = delete;
  CountedAsOne& operator=(const CountedAsOne&) = delete;
  ~CountedAsOne();
};

}  // namespace emulated
