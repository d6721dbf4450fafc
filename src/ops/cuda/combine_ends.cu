#include "base/cuda/launch.h"
#include "base/floats.h"
#include "base/search.h"
#include "ops/back_ends.h"

namespace khop::cuda {
namespace {

template <class T>
struct CombineEnds {
  AdjacencyView adjacency;
  MatrixView<const T> sources;
  MatrixView<const T> destinations;
  BinaryOp op;
  MatrixView<T> out;
  Offset columns;

  KHOP_HOST_DEVICE void operator()(Offset i) const {
    using A = Accumulator<T>;
    const RowAndLane edge(i, columns);
    T value{};
    if (sources) value = sources[adjacency.sources[edge.row]][edge.lane];
    if (destinations) {
      const T other = destinations[list_of(adjacency.indptr, adjacency.rows, edge.row)][edge.lane];
      value = sources ? T(apply(op, static_cast<A>(value), static_cast<A>(other))) : other;
    }
    out[adjacency.edge_id(edge.row)][edge.lane] = value;
  }
};

}  // namespace

void combine_ends(const Context& context, const Adjacency& adjacency, const Matrix& sources,
                  const Matrix& destinations, BinaryOp op, const Matrix& out) {
  visit_float(out.dtype, [&](auto element) {
    using T = decltype(element);
    launch(context, "combine_ends", out.rows * out.columns,
           CombineEnds<T>{AdjacencyView(adjacency), MatrixView<const T>(sources),
                          MatrixView<const T>(destinations), op, MatrixView<T>(out), out.columns});
  });
}

}  // namespace khop::cuda
