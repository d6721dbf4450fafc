// A thread for each head of each edge, so that degrees do not matter.
#include "base/floats.h"
#include "features/back_ends.h"
#include "ops/back_ends.h"
#include "ops/cuda/reduce.h"

namespace khop::cuda {
namespace {

template <class T, class Y, int Count>
struct EdgeDot {
  using A = Accumulator<T>;
  AdjacencyView adjacency;
  TableView x;
  MatrixView<const Y> y;
  Heads heads;
  MatrixView<A> out;

  KHOP_HOST_DEVICE void operator()(Offset i) const {
    const RowAndLane edge(i, heads.count);
    const Offset row = list_of(adjacency.indptr, adjacency.rows, edge.row);
    const auto* left = reinterpret_cast<const Pack<T, Count>*>(
        x.row(adjacency.sources[edge.row]) + heads.source_column(edge.lane) * sizeof(T));
    const auto* right = reinterpret_cast<const Pack<Y, Count>*>(y[row] + edge.lane * heads.width);
    A sum = 0;
    for (Offset pack = 0; pack < heads.width / Count; ++pack) {
      const Pack<T, Count> a = left[pack];
      const Pack<Y, Count> b = right[pack];
      for (int k = 0; k < Count; ++k) sum += static_cast<A>(a.at[k]) * static_cast<A>(b.at[k]);
    }
    out[adjacency.edge_id(edge.row)][edge.lane] = sum;
  }
};

template <class T, class Y, int Count = 4>
void edge_dot_as(const Context& context, const Adjacency& adjacency, const SourceRows& x,
                 const Matrix& y, const Matrix& out) {
  const Heads heads(out.columns, y.columns, x.table.rows.columns);
  if constexpr (Count > 1) {
    if (!packs_of_four<T>(heads.width, alignment_of(x.table)) ||
        !packs_of_four<Y>(heads.width, alignment_of(y))) {
      return edge_dot_as<T, Y, 1>(context, adjacency, x, y, out);
    }
  }
  launch(context, "edge_dot", out.rows * heads.count,
         EdgeDot<T, Y, Count>{AdjacencyView(adjacency), view_of(x.table, x.ids),
                              MatrixView<const Y>(y), heads, MatrixView<Accumulator<T>>(out)});
}

}  // namespace

void edge_dot(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Matrix& y, const Matrix& out) {
  visit_float(x.table.rows.dtype, [&](auto element) {
    using T = decltype(element);
    const bool same = y.dtype == x.table.rows.dtype;
    (same ? edge_dot_as<T, T, 4> : edge_dot_as<T, Accumulator<T>, 4>)(context, adjacency, x, y,
                                                                      out);
  });
}

}  // namespace khop::cuda
