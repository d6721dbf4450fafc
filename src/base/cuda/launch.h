// Launches and atomics. The pipelines use nothing else of CUDA's language, no warp and no shared
// memory, so a host compiler builds the same source and the tests run it under sanitizers.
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

#ifdef __CUDACC__

inline constexpr int kBlockThreads = 256;
inline constexpr Offset kMaxBlocks = Offset{1} << 20;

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
void launch(const Context& context, [[maybe_unused]] const char* name, Offset size,
            const Body& body) {
  if (size <= 0) return;
#ifdef __CUDACC__
  const OnDevice on_device(context.device);
  const auto blocks =
      static_cast<unsigned>(std::min(ceil_div(size, kBlockThreads), Offset{kMaxBlocks}));
  run_each<<<blocks, kBlockThreads, 0, stream_of(context)>>>(size, body);
  check(cudaGetLastError(), name);
#else
  run_on_host(context, {name, size, body, words_of(body)});
#endif
}

// i as a row and a lane within it. A GPU divides 32-bit numbers several times faster.
struct RowAndLane {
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

// The largest power of two, up to 16, that divides the address of every row.
inline Offset alignment_of(const Matrix& matrix) {
  const auto bits =
      static_cast<Offset>(reinterpret_cast<std::uintptr_t>(matrix.data)) | matrix.stride | 16;
  return bits & -bits;
}

}  // namespace khop::cuda
