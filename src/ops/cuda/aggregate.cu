#include "base/floats.h"
#include "features/back_ends.h"
#include "ops/back_ends.h"
#include "ops/cuda/reduce.h"

namespace khop::cuda {
namespace {

template <class T, int Count>
struct WeightedSum {
  using A = Accumulator<T>;
  using State = Pack<A, Count>;
  struct Edge {
    const T* row;
    const A* weights;  // null if `factor` has the only head's
    A factor;
  };
  using Slice = RowAndLane;  // a head, and a column within it
  struct Term {
    Pack<T, Count> values;
    A factor;
    A weight;
  };

  AdjacencyView adjacency;
  TableView x;
  MatrixView<const A> edge_weights;
  MatrixView<const A> source_scale;
  Heads heads;
  bool mean;
  bool narrows;
  bool packs_out;  // the output may be a slice of any alignment
  MatrixView<std::byte> out;
  const float* scales;  // of codes

  KHOP_HOST_DEVICE Edge edge_at(Offset at) const {
    const Offset source = adjacency.sources[at];
    Edge edge{reinterpret_cast<const T*>(x.row(source)), nullptr,
              source_scale ? *source_scale[source] : 1};
    if (edge_weights && heads.count == 1) edge.factor *= *edge_weights[adjacency.edge_id(at)];
    if (edge_weights && heads.count > 1) edge.weights = edge_weights[adjacency.edge_id(at)];
    return edge;
  }

  KHOP_HOST_DEVICE Slice slice_of(Offset, Offset index) const {
    return {index * Count, heads.width};
  }

  KHOP_HOST_DEVICE int terms() const { return heads.summed ? static_cast<int>(heads.count) : 1; }

  KHOP_HOST_DEVICE Term read(const Edge& edge, const Slice& slice, int term) const {
    const Offset head = slice.row + term;
    const T* values = edge.row + heads.source_column(head) + slice.lane;
    return {load(reinterpret_cast<const Pack<T, Count>*>(values)), edge.factor,
            edge.weights != nullptr ? edge.weights[head] : 1};
  }

  KHOP_HOST_DEVICE void add(State& sums, const Term& term) const {
    const A weight = term.factor * term.weight;
    for (int k = 0; k < Count; ++k) sums.at[k] += weight * static_cast<A>(term.values.at[k]);
  }

  KHOP_HOST_DEVICE void merge(State& sums, const State& more) const {
    for (int k = 0; k < Count; ++k) sums.at[k] += more.at[k];
  }

  template <class Out>
  KHOP_HOST_DEVICE void write(const State& sums, A scale, Offset row, Offset index) const {
    Pack<Out, Count> values;
    for (int k = 0; k < Count; ++k) values.at[k] = Out(sums.at[k] * scale);
    if (packs_out) {
      reinterpret_cast<Pack<Out, Count>*>(out[row])[index] = values;
      return;
    }
    for (int k = 0; k < Count; ++k)
      reinterpret_cast<Out*>(out[row])[index * Count + k] = values.at[k];
  }

  KHOP_HOST_DEVICE void finish(const State& sums, Offset row, Offset index) const {
    const A scale =
        mean && adjacency.degree(row) > 0 ? 1 / static_cast<A>(adjacency.degree(row)) : 1;
    if constexpr (sizeof(T) == 1) {
      const auto degree = static_cast<A>(adjacency.degree(row));
      State values;
      for (int k = 0; k < Count; ++k) {
        const float* own = scales + index * Count + k;
        values.at[k] = sums.at[k] * own[0] + degree * own[heads.width];
      }
      write<A>(values, scale, row, index);
    } else {
      narrows ? write<T>(sums, scale, row, index) : write<A>(sums, scale, row, index);
    }
  }
};

template <class T, int Count>
void aggregate_as(const Context& context, const Adjacency& adjacency, const SourceRows& x,
                  const Aggregation& how, const Matrix& out) {
  using A = Accumulator<T>;
  const Heads heads = heads_of(how.edge_weights, x, out);
  if constexpr (Count > 1) {
    if (!has_packs<T, Count>(heads.width, alignment_of(x.table))) {
      return aggregate_as<T, (Count > 4 ? 4 : 1)>(context, adjacency, x, how, out);
    }
  }
  const AdjacencyView edges(adjacency);
  const bool packs_out = alignment_of(out) >= least(16, Count * size_of(out.dtype));
  reduce_lists(
      context, "aggregate", edges, out.columns / Count,
      WeightedSum<T, Count>{edges, view_of(x.table, x.ids), MatrixView<const A>(how.edge_weights),
                            MatrixView<const A>(how.source_scale), heads, how.mean,
                            out.dtype != dtype_of<A>(), packs_out, MatrixView<std::byte>(out),
                            x.table.scales.data()});
}

}  // namespace

void aggregate(const Context& context, const Adjacency& adjacency, const SourceRows& x,
               const Aggregation& how, const Matrix& out) {
  if (!x.table.scales.empty()) return aggregate_as<std::int8_t, 4>(context, adjacency, x, how, out);
  visit_float(x.table.rows.dtype, [&](auto element) {
    using T = decltype(element);
    aggregate_as<T, kWidePack<T>>(context, adjacency, x, how, out);
  });
}

}  // namespace khop::cuda
