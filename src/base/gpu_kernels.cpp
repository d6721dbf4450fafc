// The switch between the two forms of the GPU kernels.
#include <atomic>
#include <cstdlib>

#include "base/cuda/warp.h"
#include "khop/base/error.h"

namespace khop {
namespace {

bool names_warps(const std::string& form) {
  require(form == "warp" || form == "plain", "the form of the GPU kernels (KHOP_GPU_KERNELS) is '",
          form, "', but must be warp or plain");
  return form == "warp";
}

std::atomic<bool>& warps() {
  static std::atomic<bool> chosen = [] {
    const char* forced = std::getenv("KHOP_GPU_KERNELS");  // NOLINT(concurrency-mt-unsafe)
    return forced == nullptr || *forced == '\0' || names_warps(forced);
  }();
  return chosen;
}

}  // namespace

bool cuda::uses_warps() { return warps(); }

std::string gpu_kernels() { return warps() ? "warp" : "plain"; }

void set_gpu_kernels(const std::string& form) { warps() = names_warps(form); }

}  // namespace khop
