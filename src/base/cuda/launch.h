// Launches and atomics. The pipelines use nothing of CUDA's language but this, warp.h and scan.h,
// so a host compiler builds the same source and the tests run it under sanitizers.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/cuda/runtime.h"

#ifdef __CUDACC__
#include <cuda/atomic>

#include "base/cuda/api.cuh"
#endif

namespace khop::cuda {

inline constexpr int kBlockThreads = 256;
inline constexpr Offset kMaxBlocks = Offset{1} << 20;

#ifdef __CUDACC__

template <class... Parameters>
void start(const Context& context, const char* name, void (*kernel)(Parameters...), Offset blocks,
           const Parameters&... parameters) {
  if (blocks <= 0) return;
  const OnDevice on_device(context.device);
  kernel<<<static_cast<unsigned>(blocks), kBlockThreads, 0, stream_of(context)>>>(parameters...);
  check(cudaGetLastError(), name);
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads, 2)
    run_each(Offset size, const __grid_constant__ Body body) {
  const Offset threads = Offset{gridDim.x} * kBlockThreads;
  for (Offset i = Offset{blockIdx.x} * kBlockThreads + threadIdx.x; i < size; i += threads) body(i);
}

template <class T>
using AtomicRef = ::cuda::atomic_ref<T, ::cuda::thread_scope_device>;
inline constexpr auto kRelaxed = ::cuda::std::memory_order_relaxed;

#else

template <class T>
using AtomicRef = std::atomic_ref<T>;
inline constexpr auto kRelaxed = std::memory_order_relaxed;

// Padding could hold a stale address, so a compiler that cannot clear it gives no words.
template <class Body>
std::vector<std::uintptr_t> words_of([[maybe_unused]] Body body) {
  static_assert(std::is_trivially_copyable_v<Body>, "a kernel gets its parameters as bytes");
  std::vector<std::uintptr_t> words;
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&body);
  words.resize(sizeof body / sizeof(std::uintptr_t));
  std::memcpy(words.data(), &body, words.size() * sizeof(std::uintptr_t));
#endif
  return words;
}

#endif

// Queues body(0) to body(size - 1), which run in any order and at the same time.
template <class Body>
void launch(const Context& context, const char* name, Offset size, const Body& body,
            [[maybe_unused]] Offset most_blocks = kMaxBlocks) {
#ifdef __CUDACC__
  start(context, name, run_each<Body>, std::min(ceil_div(size, kBlockThreads), most_blocks), size,
        body);
#else
  if (size > 0) run_on_host(context, {name, size, body, words_of(body)});
#endif
}

// Small launches as one. A Job has a `size`, and is called with 0 to size - 1.
template <class Job>
struct JobGroup {
  static constexpr int kMost = 16;
  Job jobs[kMost];  // NOLINT(modernize-avoid-c-arrays)

  KHOP_HOST_DEVICE void operator()(Offset i) const {
    int job = 0;
    while (i >= jobs[job].size) i -= jobs[job++].size;
    jobs[job](i);
  }
};

template <class Job>
void launch_jobs(const Context& context, const char* name, const std::vector<Job>& jobs) {
  static_assert(sizeof(JobGroup<Job>) < 4000, "a kernel's parameters may take 4 KiB");
  for (auto next = jobs.begin(); next != jobs.end();) {
    JobGroup<Job> group{};
    Offset size = 0;
    for (int held = 0; held < group.kMost && next != jobs.end(); ++next) {
      if (next->size > 0) size += (group.jobs[held++] = *next).size;
    }
    launch(context, name, size, group);
  }
}

KHOP_HOST_DEVICE inline Offset least(Offset a, Offset b) { return a < b ? a : b; }

// i as a row and a lane within it. A GPU divides 32-bit numbers several times faster.
struct RowAndLane {
  RowAndLane() = default;
  KHOP_HOST_DEVICE RowAndLane(Offset i, Offset lanes)
      : row(((i | lanes) >> 32) == 0
                ? Offset{static_cast<std::uint32_t>(i) / static_cast<std::uint32_t>(lanes)}
                : i / lanes),
        lane(i - row * lanes) {}
  Offset row;
  Offset lane;
};

// Elements that one instruction loads or stores.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  T at[Count];  // NOLINT(modernize-avoid-c-arrays)
};

// Reads a pack as whole words. The compiler would read narrow elements one by one.
template <class T, int Count>
KHOP_HOST_DEVICE Pack<T, Count> load(const Pack<T, Count>* from) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) < 4 && sizeof(T) * Count >= 4) {
    const auto words = *reinterpret_cast<const Pack<unsigned, sizeof(T) * Count / 4>*>(from);
    Pack<T, Count> pack;
    memcpy(&pack, &words, sizeof pack);
    return pack;
  } else {
    return *from;
  }
#else
  return *from;
#endif
}

// The largest power of two, up to 16, that divides the address of every row.
inline Offset alignment_of(const Matrix& matrix) {
  const auto bits =
      static_cast<Offset>(reinterpret_cast<std::uintptr_t>(matrix.data)) | matrix.stride | 16;
  return bits & -bits;
}

}  // namespace khop::cuda
