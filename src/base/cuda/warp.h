// Kernels in which the 32 lanes of a warp work together.
//
// Such a kernel is written from the whole warp's point of view. Its control flow is the same in
// every lane, and what differs by lane happens inside `map` and `each`. So every lane takes part
// in every exchange, as CUDA demands, and a host compiler runs the same source as loops over lanes.
#pragma once

#include <array>

#include "base/cuda/launch.h"

#ifdef __CUDACC__
#include <cooperative_groups.h>
#define KHOP_DEVICE __device__
#define KHOP_UNROLL _Pragma("unroll")
#else
#define KHOP_DEVICE
#define KHOP_UNROLL
#endif

namespace khop::cuda {

inline constexpr int kWarpLanes = 32;

#ifdef __CUDACC__

// A value in each lane. A lane may index only its own; Warp::shuffle reads the others'.
template <class T>
struct Lanes {
  T own;
  __device__ T& operator[](int) { return own; }
  __device__ const T& operator[](int) const { return own; }
};

class WarpBase {
 public:
  // Calls visit(lane) in every lane. It must not use the warp.
  template <class Visit>
  __device__ void each(const Visit& visit) const {
    visit(static_cast<int>(tile_.thread_rank()));
  }
  // Lets each lane read what the others have written to memory.
  __device__ void sync() const { tile_.sync(); }

  // In each lane, the value of lane source_of(lane).
  template <class T, class SourceOf>
  __device__ Lanes<T> shuffle(const Lanes<T>& values, const SourceOf& source_of) const {
    static_assert(sizeof(T) % sizeof(unsigned) == 0);
    const int source = source_of(static_cast<int>(tile_.thread_rank()));
    unsigned words[sizeof(T) / sizeof(unsigned)];
    memcpy(words, &values.own, sizeof words);
    KHOP_UNROLL
    for (unsigned& word : words) word = tile_.shfl(word, source);
    Lanes<T> result;
    memcpy(&result.own, words, sizeof words);
    return result;
  }

  // A bit for each lane in which test(lane) holds.
  template <class Test>
  __device__ unsigned ballot(const Test& test) const {
    return tile_.ballot(test(static_cast<int>(tile_.thread_rank())));
  }
  __device__ static int count_bits(unsigned bits) { return __popc(bits); }

 private:
  cooperative_groups::thread_block_tile<kWarpLanes> tile_ =
      cooperative_groups::tiled_partition<kWarpLanes>(cooperative_groups::this_thread_block());
};

#else

template <class T>
using Lanes = std::array<T, kWarpLanes>;

class WarpBase {
 public:
  // Last to first, so that code which counts on the lanes' order goes wrong here too.
  template <class Visit>
  void each(const Visit& visit) const {
    for (int lane = kWarpLanes; lane-- > 0;) visit(lane);
  }
  void sync() const {}

  template <class T, class SourceOf>
  Lanes<T> shuffle(const Lanes<T>& values, const SourceOf& source_of) const {
    Lanes<T> result;
    each([&](int lane) { result[lane] = values.at(source_of(lane)); });
    return result;
  }

  template <class Test>
  unsigned ballot(const Test& test) const {
    unsigned bits = 0;
    each([&](int lane) { bits |= (test(lane) ? 1U : 0U) << lane; });
    return bits;
  }
  static int count_bits(unsigned bits) { return __builtin_popcount(bits); }
};

#endif

class Warp : public WarpBase {
 public:
  // value_of(lane) in each lane.
  template <class ValueOf>
  KHOP_DEVICE auto map(const ValueOf& value_of) const {
    Lanes<decltype(value_of(0))> values;
    each([&](int lane) { values[lane] = value_of(lane); });
    return values;
  }

  // Shares out visit(first) to visit(last - 1). All lanes then see what they wrote.
  template <class Visit>
  KHOP_DEVICE void share(Offset first, Offset last, const Visit& visit) const {
    sync();
    each([&](int lane) {
      for (Offset i = first + lane; i < last; i += kWarpLanes) visit(i);
    });
    sync();
  }
  template <class Work>
  KHOP_DEVICE void in_one_lane(const Work& work) const {
    share(0, 1, [&](Offset) { work(); });
  }

  template <class T>
  KHOP_DEVICE T broadcast(const Lanes<T>& values, int source) const {
    return shuffle(values, [=](int) { return source; })[0];
  }
  template <class Test>
  KHOP_DEVICE int count(const Test& test) const {
    return count_bits(ballot(test));
  }

  // Within each team of `team` lanes, merges the values that are a multiple of `stride` apart, by
  // merge(own, other). Both numbers are powers of two.
  template <class T, class Merge>
  KHOP_DEVICE void combine(Lanes<T>& values, int stride, int team, const Merge& merge) const {
    for (; stride < team; stride *= 2) {
      const Lanes<T> others = shuffle(values, [=](int lane) { return lane ^ stride; });
      each([&](int lane) { merge(values[lane], others[lane]); });
    }
  }
  KHOP_DEVICE Offset sum(Lanes<Offset> values) const {
    combine(values, 1, kWarpLanes, [](Offset& own, Offset other) { own += other; });
    return values[0];
  }

  // In each lane, the sum of its value and those of the lanes before it.
  KHOP_DEVICE Lanes<Offset> running_sum(Lanes<Offset> values) const {
    KHOP_UNROLL
    for (int step = 1; step < kWarpLanes; step *= 2) {
      const auto earlier = shuffle(values, [=](int lane) { return (lane - step) & 31; });
      each([&](int lane) { values[lane] += lane >= step ? earlier[lane] : 0; });
    }
    return values;
  }

  // `bisect`, with a probe in each lane: a fifth of the dependent reads.
  template <class IsBefore>
  KHOP_DEVICE Offset search(Offset first, Offset last, const IsBefore& is_before) const {
    while (first < last) {
      const Offset step = ceil_div(last - first, kWarpLanes);
      first += step * count([&](int lane) {
                 const Offset probe = first + (lane + 1) * step - 1;
                 return probe < last && is_before(probe);
               });
      last = least(last, first + step - 1);
    }
    return first;
  }
};

// Whether a kernel that has both forms runs in its warp form.
bool uses_warps();

#ifdef __CUDACC__

template <class Body>
__global__ void __launch_bounds__(kBlockThreads, 2)
    run_warps(Offset size, const __grid_constant__ Body body) {
  constexpr int kWarps = kBlockThreads / kWarpLanes;
  const Warp warp;
  const Offset first = Offset{blockIdx.x} * kWarps + threadIdx.x / kWarpLanes;
  for (Offset i = first; i < size; i += Offset{gridDim.x} * kWarps) body(warp, i);
}

#endif

// Queues body(warp, 0) to body(warp, size - 1), which run in any order and at the same time.
template <class Body>
void launch_warps(const Context& context, const char* name, Offset size, const Body& body,
                  [[maybe_unused]] Offset most_blocks = kMaxBlocks) {
#ifdef __CUDACC__
  start(context, name, run_warps<Body>,
        std::min(ceil_div(size, kBlockThreads / kWarpLanes), most_blocks), size, body);
#else
  launch(context, name, size, [=](Offset i) { body(Warp(), i); });
#endif
}

}  // namespace khop::cuda
