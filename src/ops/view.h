#pragma once

#include "features/view.h"
#include "khop/ops/ops.h"

namespace khop {

// An adjacency as a kernel reads it.
struct AdjacencyView {
  explicit AdjacencyView(const Adjacency& adjacency)
      : indptr(adjacency.indptr.data()),
        sources(adjacency.indices),
        edge_ids(adjacency.edge_ids.data()),
        rows(adjacency.num_destinations()),
        edges(adjacency.num_edges()) {}

  KHOP_HOST_DEVICE Offset degree(Offset row) const { return indptr[row + 1] - indptr[row]; }
  KHOP_HOST_DEVICE Offset edge_id(Offset position) const {
    return edge_ids != nullptr ? edge_ids[position] : position;
  }

  const Offset* indptr;
  IdView sources;
  const Offset* edge_ids;
  Offset rows;
  Offset edges;
};

// A matrix of known type as a kernel reads it. An empty one is false.
template <class T>
struct MatrixView {
  explicit MatrixView(const Matrix& matrix)
      : data(matrix.empty() ? nullptr : matrix.data), stride(matrix.stride) {}

  KHOP_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  KHOP_HOST_DEVICE T* operator[](Offset row) const {
    return reinterpret_cast<T*>(data + row * stride);
  }

  std::byte* data;
  Offset stride;
};

// How a row of `heads` times `width` columns lines up with a source row.
struct Heads {
  Offset count;
  Offset width;
  bool shared;  // the source row is one head wide

  Heads(Offset heads, Offset columns, Offset source_columns)
      : count(heads), width(columns / heads), shared(source_columns != columns) {}
  KHOP_HOST_DEVICE Offset source_column(Offset head) const { return shared ? 0 : head * width; }
};

inline Heads heads_of(const Aggregation& how, const SourceRows& x, const Matrix& out) {
  return {std::max<Offset>(1, how.edge_weights.columns), out.columns, x.table.rows.columns};
}

}  // namespace khop
