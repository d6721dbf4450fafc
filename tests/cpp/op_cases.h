// Inputs for the operators: small whole numbers, so that every order of summing gives one result.
#pragma once

#include <numeric>

#include "base/floats.h"
#include "cases.h"
#include "emulated_gpu.h"
#include "khop/ops/ops.h"

namespace khop::test {

inline constexpr std::array kFloatTypes{DType::float16, DType::bfloat16, DType::float32,
                                        DType::float64};

inline double element(const Matrix& matrix, Offset row, Offset column) {
  double value = 0;
  visit_float(matrix.dtype,
              [&]<class T>(T) { value = static_cast<Accumulator<T>>(matrix.row<T>(row)[column]); });
  return value;
}

template <class ValueOf>
Matrix matrix_of(DType dtype, Offset rows, Offset columns, const ValueOf& value_of) {
  Matrix matrix = Context{}.allocate(dtype, rows, columns);
  visit_float(dtype, [&]<class T>(T) {
    for (Offset i = 0; i < rows * columns; ++i) {
      matrix.row<T>(0)[i] = T(static_cast<Accumulator<T>>(value_of(i / columns, i % columns)));
    }
  });
  return matrix;
}

inline Matrix random_matrix(Random& random, DType dtype, Offset rows, Offset columns) {
  return matrix_of(dtype, rows, columns, [&](Offset, Offset) { return random.below(7) - 3; });
}

inline std::vector<double> values_of(const Matrix& matrix) {
  std::vector<double> values;
  for (Offset i = 0; i < matrix.rows * matrix.columns; ++i) {
    values.push_back(element(matrix, i / matrix.columns, i % matrix.columns));
  }
  return values;
}

// Empty lists, short ones and, if asked, hubs; sometimes with edge ids that are not positions.
inline Adjacency random_adjacency(Random& random, bool hubs) {
  std::vector<Offset> indptr{0};
  for (int row = 0; row < 24; ++row) {
    indptr.push_back(indptr.back() +
                     (hubs && row % 12 == 5 ? 2100 + row : random.among({0, 0, 1, 3, 40})));
  }
  const Offset edges = indptr.back();
  std::vector<Offset> ids(random.one_in(2) ? edges : 0);
  std::iota(ids.rbegin(), ids.rend(), 0);
  const Matrix indices =
      random.one_in(2) ? Matrix(random.array(edges, 30)) : random.array<NodeId>(edges, 30);
  return {Array<Offset>(indptr), indices, Array<Offset>(ids), 30};
}

inline Adjacency on_gpu(const Adjacency& edges) {
  return {on_gpu(edges.indptr), on_gpu(edges.indices), on_gpu(edges.edge_ids), edges.num_sources};
}

// Expects two functions to write the same values, the first on the CPU and the second on the GPU.
template <class OnCpu, class OnGpu>
void expect_same(DType dtype, Offset rows, Offset columns, const OnCpu& on_cpu,
                 const OnGpu& on_gpu) {
  const Matrix expected = Context{}.allocate(dtype, rows, columns);
  const Matrix found = gpu_context().allocate(dtype, rows, columns);
  on_cpu(expected);
  on_gpu(found);
  EXPECT_EQ(values_of(found), values_of(expected));
}

// Calls visit(edge id, source, destination) for each edge.
template <class Visit>
void for_each_edge(const Adjacency& adjacency, const Visit& visit) {
  for (Offset row = 0; row < adjacency.num_destinations(); ++row) {
    for (Offset at = adjacency.indptr[row]; at < adjacency.indptr[row + 1]; ++at) {
      visit(adjacency.edge_ids.empty() ? at : adjacency.edge_ids[at], IdView(adjacency.indices)[at],
            row);
    }
  }
}

}  // namespace khop::test
