// Counting and summing the counts in one launch.
//
// Each block sums its own tile of counts, and the block that finishes last sums the tiles' totals.
// No block waits for another. The two levels are left apart, and a reader adds them.
#pragma once

#include "base/cuda/warp.h"

#ifdef __CUDACC__
#include <cub/block/block_scan.cuh>
#endif

namespace khop::cuda {

struct PrefixView {
  Offset* in_tile = nullptr;
  Offset* tiles = nullptr;  // null if `in_tile` has the whole sums

  // The sum of the counts before the i-th.
  KHOP_HOST_DEVICE Offset operator[](Offset i) const {
    return in_tile[i] + (tiles != nullptr ? tiles[i / kBlockThreads] : 0);
  }
};

struct Prefix {
  Array<Offset> memory;
  PrefixView view;
};

#ifdef __CUDACC__

template <class Count>
__global__ void __launch_bounds__(kBlockThreads, 2)
    run_scan(Offset size, PrefixView out, Offset* finished, const __grid_constant__ Count count) {
  using Scan = cub::BlockScan<Offset, kBlockThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  __shared__ bool is_last;
  const Offset i = Offset{blockIdx.x} * kBlockThreads + threadIdx.x;
  const Offset tiles = gridDim.x;
  Offset before = 0;
  Offset total = 0;
  Scan(storage).ExclusiveSum(i < size ? count(i) : Offset{0}, before, total);
  if (i < size) out.in_tile[i] = before;
  if (threadIdx.x == 0) {
    out.tiles[blockIdx.x] = total;
    is_last =
        AtomicRef<Offset>(*finished).fetch_add(1, ::cuda::std::memory_order_acq_rel) == tiles - 1;
  }
  __syncthreads();  // also lets `storage` be used again
  if (!is_last) return;

  const Offset share = ceil_div(tiles, kBlockThreads);
  const Offset first = threadIdx.x * share;
  const Offset last = least(first + share, tiles);
  Offset own = 0;
  for (Offset tile = first; tile < last; ++tile) own += out.tiles[tile];
  Scan(storage).ExclusiveSum(own, before);
  for (Offset tile = first; tile < last; ++tile) {
    const Offset sum = out.tiles[tile];
    out.tiles[tile] = before;
    before += sum;
  }
  if (threadIdx.x == 0) *finished = 0;
}

#endif

// Calls count(0) to count(size - 1), and keeps their running sum. `finished` points at a zero on
// the GPU that only this stream uses, and is left zero.
template <class Count>
Prefix scan_counts(const Context& context, const char* name, Offset size, Offset* finished,
                   const Count& count) {
  const Offset tiles = uses_warps() ? ceil_div(size, kBlockThreads) : 0;
  const auto memory = context.allocate<Offset>(size + tiles);
  const PrefixView out{memory.data(), memory.slice(size, size + tiles).data()};
  if (tiles == 0) {
    launch(context, name, size, [=] KHOP_HOST_DEVICE(Offset i) { out.in_tile[i] = count(i); });
    exclusive_sum(context, memory);
    return {memory, out};
  }
#ifdef __CUDACC__
  start(context, name, run_scan<Count>, tiles, size, out, finished, count);
#else
  launch(context, name, tiles, [=](Offset tile) {
    Offset sum = 0;
    for (Offset i = tile * kBlockThreads; i < least((tile + 1) * kBlockThreads, size); ++i) {
      out.in_tile[i] = std::exchange(sum, sum + count(i));
    }
    out.tiles[tile] = sum;
    if (AtomicRef<Offset>(*finished).fetch_add(1) != tiles - 1) return;
    for (Offset i = sum = 0; i < tiles; ++i) out.tiles[i] = std::exchange(sum, sum + out.tiles[i]);
    *finished = 0;
  });
#endif
  return {memory, out};
}

}  // namespace khop::cuda
