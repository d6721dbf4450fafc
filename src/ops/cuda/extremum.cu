#include "base/floats.h"
#include "features/back_ends.h"
#include "ops/back_ends.h"
#include "ops/cuda/reduce.h"

namespace khop::cuda {
namespace {

template <class T, int Count>
struct Best {
  using A = Accumulator<T>;
  struct State {
    Pack<A, Count> values;
    Pack<Offset, Count> ends;  // one past each value's position, so 0 before the first edge
  };
  struct Edge {
    const T* row;
    Offset position;
  };
  using Slice = RowAndLane;  // a head, and a column within it
  struct Term {
    Pack<T, Count> values;
    A other;
    Offset end;
  };

  AdjacencyView adjacency;
  TableView x;
  MatrixView<const A> edge_values;
  Heads heads;
  BinaryOp op;
  bool largest;
  MatrixView<A> out;
  MatrixView<Offset> positions;

  KHOP_HOST_DEVICE Edge edge_at(Offset at) const {
    return {reinterpret_cast<const T*>(x.row(adjacency.sources[at])), at};
  }
  KHOP_HOST_DEVICE Slice slice_of(Offset, Offset index) const {
    return {index * Count, heads.width};
  }

  KHOP_HOST_DEVICE void offer(State& best, int k, A value, Offset end) const {
    const A held = best.values.at[k];
    const bool wins = end > best.ends.at[k] ? best.ends.at[k] == 0 || beats(value, held, largest)
                                            : end > 0 && !beats(held, value, largest);
    if (!wins) return;
    best.values.at[k] = value;
    best.ends.at[k] = end;
  }

  KHOP_HOST_DEVICE int terms() const { return 1; }

  KHOP_HOST_DEVICE Term read(const Edge& edge, const Slice& slice, int) const {
    const T* values = edge.row + heads.source_column(slice.row) + slice.lane;
    return {load(reinterpret_cast<const Pack<T, Count>*>(values)),
            edge_values ? edge_values[adjacency.edge_id(edge.position)][slice.row] : 0,
            edge.position + 1};
  }

  KHOP_HOST_DEVICE void add(State& best, const Term& term) const {
    KHOP_UNROLL
    for (int k = 0; k < Count; ++k) {
      const A value = static_cast<A>(term.values.at[k]);
      offer(best, k, edge_values ? apply(op, value, term.other) : value, term.end);
    }
  }

  KHOP_HOST_DEVICE void merge(State& best, const State& other) const {
    KHOP_UNROLL
    for (int k = 0; k < Count; ++k) offer(best, k, other.values.at[k], other.ends.at[k]);
  }

  KHOP_HOST_DEVICE void finish(const State& best, Offset row, Offset index) const {
    for (int k = 0; k < Count; ++k) {
      out[row][index * Count + k] = best.values.at[k];
      positions[row][index * Count + k] = best.ends.at[k] - 1;
    }
  }
};

template <class T, int Count>
void extremum_as(const Context& context, const Adjacency& adjacency, const SourceRows& x,
                 const Extremum& how, const Matrix& out, const Matrix& positions) {
  using A = Accumulator<T>;
  const Heads heads = heads_of(how.edge_values, x, out);
  if (!has_packs<T, Count>(heads.width, alignment_of(x.table)) && Count > 1) {
    return extremum_as<T, 1>(context, adjacency, x, how, out, positions);
  }
  const AdjacencyView edges(adjacency);
  reduce_lists(
      context, "extremum", edges, out.columns / Count,
      Best<T, Count>{edges, view_of(x.table, x.ids), MatrixView<const A>(how.edge_values), heads,
                     how.op, how.largest, MatrixView<A>(out), MatrixView<Offset>(positions)});
}

}  // namespace

void extremum(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Extremum& how, const Matrix& out, const Matrix& positions) {
  visit_float(x.table.rows.dtype, [&](auto element) {
    using T = decltype(element);
    extremum_as<T, kWidePack<T>>(context, adjacency, x, how, out, positions);
  });
}

}  // namespace khop::cuda
