// Reduces every neighbour list on a GPU. A row of the result is cut into slices of a few columns.
//
// The plain form has a thread for each slice of each list. In the warp form a team of lanes takes a
// list: each lane looks up one edge, and the team then reads those edges' rows side by side. Narrow
// rows leave lanes to spare, which take turns at the edges or form further teams.
//
// A hub must not hold one thread or warp for long, and the host does not know where the hubs are.
// So the positions are cut into fixed tiles; a first launch reduces the part of a hub that begins
// each tile, and the hub's own lanes then merge those parts in order. No atomics, so no run-to-run
// differences.
#pragma once

#include <bit>

#include "base/cuda/warp.h"
#include "base/search.h"
#include "ops/view.h"

namespace khop::cuda {

inline constexpr Offset kTileEdges = 256;
inline constexpr int kEdgesInFlight = 4;  // a lane reads these many before it adds the first

// A Reducer has the types State, whose {} stands for no edges, Edge, Slice and Term, and:
//   Edge edge_at(position)         what all slices need to know of an edge
//   Slice slice_of(row, index)     what all edges need to know of a slice
//   int terms()                    how many terms an edge gives a slice
//   Term read(const Edge&, const Slice&, int term)
//   void add(State&, const Term&)
//   void merge(State&, const State&), in which the edges may come in any order
//   void finish(const State&, row, index)
template <class Reducer>
struct ListReduction {
  using State = typename Reducer::State;
  using Edge = typename Reducer::Edge;

  AdjacencyView adjacency;
  Reducer reducer;
  Offset slices;
  State* parts;
  bool of_tiles = false;  // whether the items are tiles, or lists
  Offset items = 0;
  int width = 1;  // the lanes that read one edge
  int team = 1;   // the lanes that share an item

  // The positions that an item reduces itself. A tile that begins in no hub has the row -1.
  struct Run {
    Offset row = -1;
    Offset first = 0;
    int length = 0;
  };

  KHOP_HOST_DEVICE Run run_of(Offset item) const {
    if (item >= items) return {};
    const Offset tile = item * kTileEdges;
    const Offset row = of_tiles ? list_of(adjacency.indptr, adjacency.rows, tile) : item;
    const Offset first = adjacency.indptr[row];
    const Offset last = adjacency.indptr[row + 1];
    if (last - first <= kTileEdges) {
      return of_tiles ? Run{} : Run{row, first, static_cast<int>(last - first)};
    }
    if (of_tiles) return {row, tile, static_cast<int>(least(last - tile, kTileEdges))};
    return {row, first, static_cast<int>(ceil_div(first, kTileEdges) * kTileEdges - first)};
  }

  KHOP_HOST_DEVICE void conclude(State& state, Offset item, const Run& run, Offset slice) const {
    if (of_tiles) {
      parts[item * slices + slice] = state;
      return;
    }
    const Offset last = adjacency.indptr[run.row + 1];
    for (Offset start = run.first + run.length; start < last; start += kTileEdges) {
      reducer.merge(state, parts[start / kTileEdges * slices + slice]);
    }
    reducer.finish(state, run.row, slice);
  }

  KHOP_HOST_DEVICE void operator()(Offset i) const {
    const RowAndLane at(i, slices);
    const Run run = run_of(at.row);
    if (run.row < 0) return;
    const auto slice = reducer.slice_of(run.row, at.lane);
    State state{};
    for (int k = 0; k < run.length; ++k) {
      const Edge edge = reducer.edge_at(run.first + k);
      for (int term = 0; term < reducer.terms(); ++term) {
        reducer.add(state, reducer.read(edge, slice, term));
      }
    }
    conclude(state, at.row, run, at.lane);
  }

  // A row of more slices than a warp has lanes takes several teams.
  KHOP_HOST_DEVICE Offset teams_per_item() const { return ceil_div(slices, kWarpLanes); }

  KHOP_DEVICE void operator()(const Warp& warp, Offset i) const {
    const int turns = team / width;
    const auto at = warp.map([&](int lane) {
      RowAndLane place(i * (kWarpLanes / team) + lane / team, teams_per_item());
      place.lane = place.lane * kWarpLanes + (lane & (width - 1));
      return place;  // an item and a slice
    });
    const auto turn = warp.map([&](int lane) { return (lane & (team - 1)) / width; });
    const auto run = warp.map([&](int lane) { return run_of(at[lane].row); });
    const auto slice =
        warp.map([&](int lane) { return reducer.slice_of(run[lane].row, at[lane].lane); });
    auto state = warp.map([](int) { return State{}; });
    auto lengths = warp.map([&](int lane) { return run[lane].length; });
    warp.combine(lengths, team, kWarpLanes,
                 [](int& own, int other) { own = own > other ? own : other; });
    const int longest = lengths[0];

    for (int done = 0; done < longest; done += team) {
      const auto found = warp.map([&](int lane) {
        const int k = done + (lane & (team - 1));
        return k < run[lane].length ? reducer.edge_at(run[lane].first + k) : Edge{};
      });
      for (int k = 0; k < team && done + k < longest; k += kEdgesInFlight * turns) {
        Lanes<Edge> edges[kEdgesInFlight];  // NOLINT(modernize-avoid-c-arrays)
        KHOP_UNROLL
        for (int e = 0; e < kEdgesInFlight; ++e) {
          edges[e] = warp.shuffle(found, [&](int lane) {
            return (lane & -team) + ((k + e * turns + turn[lane]) & (team - 1));
          });
        }
        warp.each([&](int lane) {
          if (at[lane].lane >= slices) return;
          const int left = static_cast<int>(least(team, run[lane].length - done)) - k - turn[lane];
          for (int term = 0; term < reducer.terms(); ++term) {
            typename Reducer::Term read[kEdgesInFlight] = {};  // NOLINT(modernize-avoid-c-arrays)
            KHOP_UNROLL
            for (int e = 0; e < kEdgesInFlight; ++e) {
              // NOLINTNEXTLINE(modernize-avoid-c-arrays)
              if (e * turns < left) read[e] = reducer.read(edges[e][lane], slice[lane], term);
            }
            KHOP_UNROLL
            for (int e = 0; e < kEdgesInFlight; ++e) {
              if (e * turns < left) reducer.add(state[lane], read[e]);
            }
          }
        });
      }
    }
    warp.combine(state, width, team,
                 [&](State& own, const State& other) { reducer.merge(own, other); });
    warp.each([&](int lane) {
      if (turn[lane] == 0 && run[lane].row >= 0 && at[lane].lane < slices) {
        conclude(state[lane], at[lane].row, run[lane], at[lane].lane);
      }
    });
  }
};

// The least power of two that holds `count` lanes, or a whole warp.
inline int lanes_for(Offset count) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(least(count, kWarpLanes)));
}

template <class Reducer>
void reduce_lists(const Context& context, const char* name, const AdjacencyView& adjacency,
                  Offset slices, const Reducer& reducer) {
  const Offset tiles = adjacency.edges > kTileEdges ? ceil_div(adjacency.edges, kTileEdges) : 0;
  const auto parts = context.allocate<typename Reducer::State>(tiles * slices);
  for (const bool of_tiles : {true, false}) {
    const Offset items = of_tiles ? tiles : adjacency.rows;
    if (items == 0) continue;
    // A lane is worth its share of the merging if it gets two or more of an average item's edges.
    const int width = lanes_for(slices);
    const int team = lanes_for(width * Offset{lanes_for(adjacency.edges / items / 4)});
    const ListReduction<Reducer> work{adjacency, reducer, slices, parts.data(),
                                      of_tiles,  items,   width,  team};
    if (uses_warps()) {
      launch_warps(context, name, ceil_div(items * work.teams_per_item(), kWarpLanes / team), work);
    } else {
      launch(context, name, items * slices, work);
    }
  }
}

// How many elements of T make 16 bytes.
template <class T>
inline constexpr int kWidePack = 16 / sizeof(T);

// Whether rows of `width` elements of T can be read `Count` at a time.
template <class T, int Count>
bool has_packs(Offset width, Offset alignment) {
  return width % Count == 0 && alignment >= Offset{alignof(Pack<T, Count>)};
}

}  // namespace khop::cuda
