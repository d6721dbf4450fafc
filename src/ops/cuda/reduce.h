// Reduces every neighbour list on a GPU, a thread for each lane (a few columns) of each list.
//
// A hub must not hold one thread for long, and the host does not know where the hubs are. So the
// positions are cut into fixed tiles; a first kernel reduces the part of a hub that begins each
// tile, and the hub's own threads then merge those parts in order. No atomics, so no run-to-run
// differences.
#pragma once

#include "base/cuda/launch.h"
#include "base/search.h"
#include "ops/view.h"

namespace khop::cuda {

inline constexpr Offset kTileEdges = 512;

// A Reducer has a type State, and these members:
//   State reduce(row, first, last, lane)
//   void merge(State& earlier, const State& later)
//   void finish(const State&, row, lane)
template <class Reducer>
struct ListReduction {
  using State = typename Reducer::State;
  AdjacencyView adjacency;
  Reducer reducer;
  Offset lanes;
  State* parts;

  KHOP_HOST_DEVICE void reduce_tile(Offset i) const {
    const RowAndLane tile(i, lanes);
    const Offset first = tile.row * kTileEdges;
    const Offset row = list_of(adjacency.indptr, adjacency.rows, first);
    if (adjacency.degree(row) <= kTileEdges) return;
    const Offset last = adjacency.indptr[row + 1];
    parts[i] = reducer.reduce(row, first, last < first + kTileEdges ? last : first + kTileEdges,
                              tile.lane);
  }

  KHOP_HOST_DEVICE void reduce_list(Offset i) const {
    const RowAndLane at(i, lanes);
    const Offset first = adjacency.indptr[at.row];
    const Offset last = adjacency.indptr[at.row + 1];
    const Offset split =
        last - first <= kTileEdges ? last : ceil_div(first, kTileEdges) * kTileEdges;
    State state = reducer.reduce(at.row, first, split, at.lane);
    for (Offset start = split; start < last; start += kTileEdges) {
      reducer.merge(state, parts[start / kTileEdges * lanes + at.lane]);
    }
    reducer.finish(state, at.row, at.lane);
  }
};

template <class Reducer>
void reduce_lists(const Context& context, const char* name, const AdjacencyView& adjacency,
                  Offset lanes, const Reducer& reducer) {
  const Offset tiles = adjacency.edges > kTileEdges ? ceil_div(adjacency.edges, kTileEdges) : 0;
  const auto parts = context.allocate<typename Reducer::State>(tiles * lanes);
  const ListReduction<Reducer> work{adjacency, reducer, lanes, parts.data()};
  launch(context, name, tiles * lanes, [=] KHOP_HOST_DEVICE(Offset i) { work.reduce_tile(i); });
  launch(context, name, adjacency.rows * lanes,
         [=] KHOP_HOST_DEVICE(Offset i) { work.reduce_list(i); });
}

// Whether rows of `width` elements of T can be read four at a time.
template <class T>
bool packs_of_four(Offset width, Offset alignment) {
  return width % 4 == 0 && alignment >= Offset{alignof(Pack<T, 4>)};
}

}  // namespace khop::cuda
