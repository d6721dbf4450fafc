#include "base/floats.h"
#include "ops/back_ends.h"
#include "ops/cuda/reduce.h"

namespace khop::cuda {
namespace {

template <class T>
struct Best {
  using A = Accumulator<T>;
  struct State {
    A value;
    Offset position;
  };

  AdjacencyView adjacency;
  TableView x;
  MatrixView<const A> edge_values;
  Heads heads;
  BinaryOp op;
  bool largest;
  MatrixView<A> out;
  MatrixView<Offset> positions;

  KHOP_HOST_DEVICE State reduce(Offset, Offset first, Offset last, Offset lane) const {
    const RowAndLane head(lane, heads.width);
    const Offset column = heads.source_column(head.row) + head.lane;
    State best{0, -1};
    for (Offset at = first; at < last; ++at) {
      const A value =
          static_cast<A>(reinterpret_cast<const T*>(x.row(adjacency.sources[at]))[column]);
      merge(best,
            {edge_values ? apply(op, value, edge_values[adjacency.edge_id(at)][head.row]) : value,
             at});
    }
    return best;
  }

  KHOP_HOST_DEVICE void merge(State& best, const State& later) const {
    if (best.position < 0 || beats(later.value, best.value, largest)) best = later;
  }

  KHOP_HOST_DEVICE void finish(const State& best, Offset row, Offset lane) const {
    out[row][lane] = best.value;
    positions[row][lane] = best.position;
  }
};

}  // namespace

void extremum(const Context& context, const Adjacency& adjacency, const SourceRows& x,
              const Extremum& how, const Matrix& out, const Matrix& positions) {
  const AdjacencyView edges(adjacency);
  visit_float(x.table.rows.dtype, [&](auto element) {
    using T = decltype(element);
    using A = Accumulator<T>;
    reduce_lists(context, "extremum", edges, out.columns,
                 Best<T>{edges, view_of(x.table, x.ids), MatrixView<const A>(how.edge_values),
                         heads_of(how.edge_values, x, out), how.op, how.largest, MatrixView<A>(out),
                         MatrixView<Offset>(positions)});
  });
}

}  // namespace khop::cuda
