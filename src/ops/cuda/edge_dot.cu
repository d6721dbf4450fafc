// The work is shared out by edge and head, so degrees do not matter. The plain form gives each
// product a thread. In the warp form each lane looks up one product's rows, and teams of lanes then
// take those products in turn.
#include "base/floats.h"
#include "features/back_ends.h"
#include "ops/back_ends.h"
#include "ops/cuda/reduce.h"

namespace khop::cuda {
namespace {

template <class T, class Y, int Count>
struct EdgeDot {
  using A = Accumulator<T>;
  struct Rows {
    const Pack<T, Count>* left;
    const Pack<Y, Count>* right;
  };

  AdjacencyView adjacency;
  TableView x;
  MatrixView<const Y> y;
  Heads heads;
  MatrixView<A> out;
  Offset products;
  int team;

  KHOP_HOST_DEVICE Rows rows_of(Offset product) const {
    const RowAndLane edge(product, heads.count);
    const Offset row = list_of(adjacency.indptr, adjacency.rows, edge.row);
    return {reinterpret_cast<const Pack<T, Count>*>(x.row(adjacency.sources[edge.row]) +
                                                    heads.source_column(edge.lane) * sizeof(T)),
            reinterpret_cast<const Pack<Y, Count>*>(y[row] + edge.lane * heads.width)};
  }

  // Over every `step`-th pack, from the `first` on.
  KHOP_HOST_DEVICE A dot(const Rows& rows, int first, int step) const {
    A sum = 0;
    for (Offset pack = first; pack < heads.width / Count; pack += step) {
      const Pack<T, Count> a = load(rows.left + pack);
      const Pack<Y, Count> b = load(rows.right + pack);
      for (int k = 0; k < Count; ++k) sum += static_cast<A>(a.at[k]) * static_cast<A>(b.at[k]);
    }
    return sum;
  }

  KHOP_HOST_DEVICE void write(Offset product, A sum) const {
    const RowAndLane edge(product, heads.count);
    out[adjacency.edge_id(edge.row)][edge.lane] = sum;
  }

  KHOP_HOST_DEVICE void operator()(Offset i) const { write(i, dot(rows_of(i), 0, 1)); }

  KHOP_DEVICE void operator()(const Warp& warp, Offset i) const {
    const Offset first = i * kWarpLanes;
    // The lanes past the end repeat the last product, and write nothing.
    const auto own = warp.map([&](int lane) { return rows_of(least(first + lane, products - 1)); });
    auto results = warp.map([](int) { return A{0}; });
    for (int turn = 0; turn < team; ++turn) {
      const auto rows = warp.shuffle(own, [&](int lane) { return (lane & -team) + turn; });
      auto sums = warp.map([&](int lane) { return dot(rows[lane], lane & (team - 1), team); });
      warp.combine(sums, 1, team, [](A& sum, A more) { sum += more; });
      warp.each([&](int lane) {
        if ((lane & (team - 1)) == turn) results[lane] = sums[lane];
      });
    }
    warp.each([&](int lane) {
      if (first + lane < products) write(first + lane, results[lane]);
    });
  }
};

template <class T, class Y, int Count = kWidePack<T>>
void edge_dot_as(const Context& context, const Adjacency& adjacency, const SourceRows& x,
                 const Matrix& y, const Matrix& out) {
  const Heads heads(out.columns, y.columns, x.table.rows.columns);
  if constexpr (Count > 1) {
    if (!has_packs<T, Count>(heads.width, alignment_of(x.table)) ||
        !has_packs<Y, Count>(heads.width, alignment_of(y))) {
      return edge_dot_as<T, Y, 1>(context, adjacency, x, y, out);
    }
  }
  // Two packs to a lane still fill whole sectors, and save a round of merging.
  const EdgeDot<T, Y, Count> body{AdjacencyView(adjacency),
                                  view_of(x.table, x.ids),
                                  MatrixView<const Y>(y),
                                  heads,
                                  MatrixView<Accumulator<T>>(out),
                                  out.rows * heads.count,
                                  lanes_for(ceil_div(heads.width / Count, 2))};
  if (!uses_warps()) return launch(context, "edge_dot", body.products, body);
  launch_warps(context, "edge_dot", ceil_div(body.products, kWarpLanes), body);
}

}  // namespace

void edge_dot(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Matrix& y, const Matrix& out) {
  visit_float(x.table.rows.dtype, [&](auto element) {
    using T = decltype(element);
    if (y.dtype == x.table.rows.dtype) return edge_dot_as<T, T>(context, adjacency, x, y, out);
    edge_dot_as<T, Accumulator<T>>(context, adjacency, x, y, out);
  });
}

}  // namespace khop::cuda
