#include "ops/back_ends.h"
#include "ops/cpu/schedule.h"

namespace khop::cpu {
namespace {

// With `scales`, the rows are codes, and T is what they stand for.
template <class T>
void aggregate_as(const Context& context, const AdjacencyView& adjacency,
                  std::span<const NodeId> order, const TableView& x, const Aggregation& how,
                  const float* scales, Heads heads, const Matrix& out) {
  using A = Accumulator<T>;
  const FloatKernels<T>& kernel = float_kernels<T>();
  const MatrixView<const A> edge_weights(how.edge_weights);
  const MatrixView<const A> source_scale(how.source_scale);
  const bool narrows = out.dtype != dtype_of<A>();
  const auto narrow = [&](const A* sums, Offset row) {
    if constexpr (std::is_same_v<T, float>) {
      kernels().bfloat16.narrow(sums, out.columns, out.row<BFloat16>(row));
    } else {
      kernel.narrow(sums, out.columns, out.row<T>(row));
    }
  };
  const auto scale_of = [&](Offset row) {
    return how.mean && adjacency.degree(row) > 0 ? 1 / static_cast<A>(adjacency.degree(row)) : 1;
  };

  std::vector<A> partials;
  const auto make_worker = [&](Task task) {
    return [&, window = RowWindow(adjacency, x, task), weights = std::vector<A>(),
            addend = std::vector<A>(heads.summed ? heads.width : 0),
            buffer = std::vector<A>(narrows ? out.columns : 0)](const Piece& piece) mutable {
      const Offset count = piece.last - piece.first;
      const bool weighted = (edge_weights || source_scale) && count > 0;
      if (weighted) weights.resize(std::max<Offset>(std::ssize(weights), count * heads.count));
      for (Offset i = 0; weighted && i < count; ++i) {
        const A scale = source_scale ? *source_scale[adjacency.sources[piece.first + i]] : 1;
        const A* given = edge_weights ? edge_weights[adjacency.edge_id(piece.first + i)] : nullptr;
        for (Offset head = 0; head < heads.count; ++head) {
          weights[i * heads.count + head] = given != nullptr ? scale * given[head] : scale;
        }
      }
      const bool whole = piece.partial < 0;
      A* sums = !whole    ? &partials[piece.partial * out.columns]
                : narrows ? buffer.data()
                          : out.row<A>(piece.row);
      const std::byte* const* rows = window.rows_of(piece);
      const bool per_column = weighted && heads.per_column();
      if (per_column) {
        kernel.sum_combined({rows, count, 0, out.columns},
                            {weights.data(), heads.count, true, BinaryOp::multiply},
                            scale_of(piece.row), sums);
      }
      if constexpr (std::is_same_v<T, float>) {
        if (scales != nullptr)
          kernels().sum_codes({rows, count, 0, out.columns}, scales, scale_of(piece.row), sums);
      }
      for (Offset head = 0; !per_column && scales == nullptr && head < heads.count; ++head) {
        const bool adds = heads.summed && head > 0;
        kernel.sum_rows({rows, count, heads.source_column(head), heads.width},
                        weighted ? &weights[head] : nullptr, heads.count, scale_of(piece.row),
                        adds ? addend.data() : sums + head * heads.width);
        for (Offset c = 0; adds && c < std::ssize(addend); ++c) sums[c] += addend[c];
      }
      if (whole && narrows) narrow(sums, piece.row);
    };
  };

  const Schedule schedule(context, adjacency, out.columns, order);
  const std::vector<Piece> pieces = schedule.run_lists(make_worker);
  partials.resize(pieces.size() * out.columns);
  schedule.run_pieces(pieces, make_worker);
  schedule.combine_hubs(pieces, [&](Offset row, Offset first, Offset last) {
    A* sums = &partials[first * out.columns];
    for (Offset i = first + 1; i < last; ++i) {
      for (Offset c = 0; c < out.columns; ++c) sums[c] += partials[i * out.columns + c];
    }
    if (narrows) return narrow(sums, row);
    std::copy_n(sums, out.columns, out.row<A>(row));
  });
}

}  // namespace

void aggregate(const Context& context, const Adjacency& adjacency, const SourceRows& x,
               const Aggregation& how, const Matrix& out) {
  visit_float(x.table.scales.empty() ? x.table.rows.dtype : DType::float32, [&]<class T>(T) {
    aggregate_as<T>(context, AdjacencyView(adjacency), order_for(context, adjacency, x),
                    view_of(x.table, x.ids), how, x.table.scales.data(),
                    heads_of(how.edge_weights, x, out), out);
  });
}

}  // namespace khop::cpu
