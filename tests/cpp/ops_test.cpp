#include <set>

#include "base/cpu/kernels.h"
#include "khop/base/simd.h"
#include "khop/ops/attend.h"
#include "op_cases.h"

namespace khop::test {
namespace {

class AtEachSimdLevel : public testing::TestWithParam<std::string> {
  void SetUp() override { set_simd_level(GetParam()); }
  void TearDown() override { set_simd_level(simd_levels().back()); }
};
INSTANTIATE_TEST_SUITE_P(Ops, AtEachSimdLevel, testing::ValuesIn(simd_levels()));

TEST_P(AtEachSimdLevel, SumsAndDotsMatchPlainLoops) {
  Random random(0);
  for (const DType dtype : kFloatTypes) {
    for (const Offset width : {1, 2, 3, 7, 8, 15, 16, 17, 47, 65, 100, 105, 257}) {
      SCOPED_TRACE(width);
      const Adjacency adjacency = random_adjacency(random, width < 20);
      const Offset heads = random.among({1, 2});
      const bool shared = random.one_in(2);
      const DType wide = accumulator_of(dtype);
      const SourceRows x{{random_matrix(random, dtype, 50, shared ? width : heads * width)},
                         random.array(30, 50)};
      const Matrix y = random_matrix(random, dtype, 24, heads * width);
      const Aggregation how{random_matrix(random, wide, adjacency.num_edges(), heads),
                            random_matrix(random, wide, 30, 1)};
      std::vector<double> sums(24 * y.columns);
      std::vector<double> dots(adjacency.num_edges() * heads);
      for_each_edge(adjacency, [&](Offset edge, Offset source, Offset row) {
        for (Offset c = 0; c < y.columns; ++c) {
          const double value = element(x.table.rows, x.ids[source], c % x.table.rows.columns);
          sums[row * y.columns + c] += value * element(how.edge_weights, edge, c / width) *
                                       element(how.source_scale, source, 0);
          dots[edge * heads + c / width] += value * element(y, row, c);
        }
      });
      const Matrix out = Context{}.allocate(dtype, 24, y.columns);
      aggregate({3}, adjacency, x, how, out);
      const auto sum_at = [&](Offset row, Offset c) { return sums[row * y.columns + c]; };
      EXPECT_EQ(values_of(out), values_of(matrix_of(dtype, 24, y.columns, sum_at)));
      if (!shared) {
        const Matrix narrow = Context{}.allocate(dtype, 24, width);
        aggregate({3}, adjacency, x, how, narrow);
        const auto heads_at = [&](Offset row, Offset c) {
          return sum_at(row, c) + (heads > 1 ? sum_at(row, width + c) : 0);
        };
        EXPECT_EQ(values_of(narrow), values_of(matrix_of(dtype, 24, width, heads_at)));
      }
      const Matrix per_edge = Context{}.allocate(wide, adjacency.num_edges(), heads);
      edge_dot({3}, adjacency, x, y, per_edge);
      EXPECT_EQ(values_of(per_edge), dots);
    }
  }
}

TEST_P(AtEachSimdLevel, GatherCopiesRowsOfEverySize) {
  Random random(1);
  for (Offset bytes = 1; bytes < 200; ++bytes) {
    Matrix table = random.array<std::uint8_t>(9 * bytes, 256);
    table.rows = 9;
    table.columns = table.stride = bytes;
    const auto ids = random.array(20, 9);
    const Matrix out = gather({2}, Column{{table}}, ids).values.rows;
    for (Offset i = 0; i < ids.size(); ++i) {
      ASSERT_EQ(std::memcmp(out.row<void>(i), table.row<void>(ids[i]), bytes), 0);
    }
  }
}

// The kernel itself, because `gather` bypasses the cache only on some CPUs.
TEST_P(AtEachSimdLevel, RowsCopiedPastTheCacheArriveWhole) {
  Random random(1);
  for (const Offset bytes : {16, 24, 400}) {
    const auto table = random.array<std::uint8_t>(9 * bytes, 256);
    std::vector<const std::byte*> rows;
    for (const Offset id : random.array(20 + kRowsAhead, 9)) {
      rows.push_back(reinterpret_cast<const std::byte*>(&table[id * bytes]));
    }
    std::vector<std::byte> out(20 * bytes);
    kernels().copy_rows({rows.data(), 20, 0, bytes}, out.data(), bytes, true);
    for (Offset i = 0; i < 20; ++i) ASSERT_EQ(std::memcmp(&out[i * bytes], rows[i], bytes), 0);
  }
}

TEST_P(AtEachSimdLevel, DenseProductsMatchPlainLoops) {
  Random random(2);
  for (const Offset rows : {0, 5, 2003}) {
    for (const Offset columns : {1, 16, 47, 70}) {
      const Matrix a = random_matrix(random, DType::float32, rows, 13);
      const Matrix b = random_matrix(random, DType::float32, 13, columns);
      const Matrix ab = Context{}.allocate(DType::float32, rows, columns);
      const Matrix bias = random_matrix(random, DType::float32, 1, columns);
      multiply({3}, {a}, b, {.bias = bias, .relu = true}, ab);
      EXPECT_EQ(values_of(ab),
                values_of(matrix_of(DType::float32, rows, columns, [&](Offset i, Offset j) {
                  double sum = element(bias, 0, j);
                  for (Offset k = 0; k < 13; ++k) sum += element(a, i, k) * element(b, k, j);
                  return std::max(sum, 0.0);
                })));
      const Matrix gate = random_matrix(random, DType::float32, rows, columns);
      multiply_transposed({3}, a, ab, gate, b);
      EXPECT_EQ(values_of(b),
                values_of(matrix_of(DType::float32, 13, columns, [&](Offset i, Offset j) {
                  double sum = 0;
                  for (Offset k = 0; k < rows; ++k) {
                    if (element(gate, k, j) > 0) sum += element(a, k, i) * element(ab, k, j);
                  }
                  return sum;
                })));
    }
  }
}

// With equal scores, attention is a mean. Python's tests compare the rest with autograd.
TEST_P(AtEachSimdLevel, AttentionWithEqualScoresIsAMeanAndItsTranspose) {
  Random random(4);
  const auto floats = [](Offset rows, Offset columns, double value = 0) {
    return matrix_of(DType::float32, rows, columns, [&](Offset, Offset) { return value; });
  };
  for (const Offset width : {1, 3, 16, 21, 100}) {
    const Adjacency edges = random_adjacency(random, width < 20);
    const Offset heads = random.among({1, 5});
    const Matrix x = random_matrix(random, DType::float32, 30, width);
    const Matrix identities = matrix_of(DType::float32, heads * width, width,
                                        [&](Offset i, Offset j) { return i % width == j; });
    const Attention layer{{{x}}, floats(heads, width), floats(24, heads, 1),   0.2,
                          {},    identities,           {.add = width % 2 == 0}};
    const Matrix out = floats(24, heads * width);
    const Matrix shares = floats(edges.num_edges(), heads);
    attend({3}, edges, layer, out, shares);
    const AttentionGradients gradients{floats(30, width, 7), floats(heads, width),
                                       floats(24, heads), floats(heads * width, width),
                                       floats(1, heads * width)};
    attend_backward({3}, edges, layer, out, shares, floats(24, heads * width, 1), gradients);

    std::vector<double> means(24);
    std::vector<double> sent(30);
    for_each_edge(edges, [&](Offset, Offset s, Offset d) {
      const double share = 1.0 / static_cast<double>(edges.indptr[d + 1] - edges.indptr[d]);
      means[d] += share * element(x, s, width - 1);
      sent[s] += share * static_cast<double>(heads);
    });
    for (Offset d = 0; d < 24; ++d) EXPECT_NEAR(element(out, d, out.columns - 1), means[d], 1e-4);
    for (Offset s = 0; s < 30; ++s) EXPECT_NEAR(element(gradients.x, s, width - 1), sent[s], 1e-3);
  }
}

TEST(Ops, TransposingKeepsEveryEdgeWithItsId) {
  Random random(3);
  for (int round = 0; round < 6; ++round) {
    const Adjacency adjacency = random_adjacency(random, round % 2 == 0);
    std::set<std::array<Offset, 3>> before;
    std::set<std::array<Offset, 3>> after;
    for_each_edge(adjacency, [&](Offset e, Offset s, Offset d) { before.insert({e, s, d}); });
    for_each_edge(transpose({3}, adjacency), [&](Offset e, Offset d, Offset s) {
      after.insert({e, s, d});
    });
    EXPECT_EQ(before, after);
  }
}

}  // namespace
}  // namespace khop::test
