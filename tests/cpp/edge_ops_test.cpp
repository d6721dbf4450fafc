// Extrema, combined ends, softmax and self-loops against plain loops: at each SIMD level and in
// both forms of the GPU's kernels.
#include <cmath>

#include "khop/base/gpu.h"
#include "khop/base/simd.h"
#include "op_cases.h"

namespace khop::test {
namespace {

std::vector<std::string> back_ends() {
  auto names = simd_levels();
  names.insert(names.end(), {"warp", "plain"});
  return names;
}

class EdgeOps : public testing::TestWithParam<std::string> {
  void SetUp() override { (is_gpu ? set_gpu_kernels : set_simd_level)(GetParam()); }
  void TearDown() override {
    set_simd_level(simd_levels().back());
    set_gpu_kernels("warp");
  }

 protected:
  template <class T>
  T placed(const T& value) const {
    return is_gpu ? on_gpu(value) : value;
  }

  const bool is_gpu = GetParam() == "warp" || GetParam() == "plain";
  const Context context = is_gpu ? gpu_context() : Context{3};
  Random random{0};
};
INSTANTIATE_TEST_SUITE_P(Ops, EdgeOps, testing::ValuesIn(back_ends()));

TEST_P(EdgeOps, TheFirstExtremeOrNanWins) {
  for (int round = 0; round < 32; ++round) {
    const DType dtype = kFloatTypes[round % 4];
    const Adjacency edges = random_adjacency(random, round % 5 == 0);
    const Offset width = random.among({1, 1, 5, 8, 19});
    const Offset heads = width == 1 ? 21 : random.among({1, 2});
    const Matrix x = random_matrix(random, dtype, 30, random.one_in(3) ? width : heads * width);
    const Extremum how{
        random.one_in(2),
        placed(random_matrix(random, accumulator_of(dtype), edges.num_edges(), heads)),
        static_cast<BinaryOp>(round / 4 % 4)};
    const Matrix out = context.allocate(accumulator_of(dtype), 24, heads * width);
    const Matrix positions = context.allocate(DType::int64, 24, out.columns);
    extremum(context, placed(edges), {{placed(x)}}, how, out, positions);

    std::vector<double> best(24 * out.columns);
    std::vector<Offset> where(best.size(), -1);
    Offset at = 0;
    for_each_edge(edges, [&](Offset edge, Offset source, Offset row) {
      for (Offset c = 0, i = row * out.columns; c < out.columns; ++c, ++i) {
        const double value = apply(how.op, element(x, source, c % x.columns),
                                   element(how.edge_values, edge, c / width));
        const bool better = std::isnan(value) || (how.largest ? value > best[i] : value < best[i]);
        if (where[i] < 0 || (better && !std::isnan(best[i])))
          std::tie(best[i], where[i]) = std::pair(value, at);
      }
      ++at;
    });
    ASSERT_EQ(std::vector(positions.row<Offset>(0), positions.row<Offset>(24)), where);
    const auto found = values_of(out);
    for (std::size_t i = 0; i < best.size(); ++i) {
      ASSERT_TRUE(std::isnan(best[i])
                      ? std::isnan(found[i])
                      : static_cast<float>(found[i]) == static_cast<float>(best[i]));
    }
  }
}

TEST_P(EdgeOps, EndsAreCombinedOrCopied) {
  for (int round = 0; round < 36; ++round) {
    const DType dtype = kFloatTypes[round % 4];
    const Adjacency edges = random_adjacency(random, round % 7 == 0);
    const Offset width = random.among({1, 6, 21});
    const Matrix left = round % 3 == 0 ? Matrix() : random_matrix(random, dtype, 30, width);
    const Matrix right = round % 3 == 1 ? Matrix() : random_matrix(random, dtype, 24, width);
    const auto op = static_cast<BinaryOp>(round / 12);
    const Matrix out = context.allocate(dtype, edges.num_edges(), width);
    combine_ends(context, placed(edges), placed(left), placed(right), op, out);
    for_each_edge(edges, [&](Offset edge, Offset source, Offset row) {
      for (Offset c = 0; c < width; ++c) {
        ASSERT_EQ(element(out, edge, c),
                  left.empty()    ? element(right, row, c)
                  : right.empty() ? element(left, source, c)
                                  : apply(op, element(left, source, c), element(right, row, c)));
      }
    });
  }
}

TEST_P(EdgeOps, SoftmaxAndItsGradientMatchTheirFormulas) {
  for (int round = 0; round < 8; ++round) {
    const DType dtype = round % 2 == 0 ? DType::float32 : DType::float64;
    const Adjacency edges = random_adjacency(random, true);
    const Offset count = edges.num_edges();
    const Offset heads = random.among({1, 3});
    const Scores scores{placed(random_matrix(random, dtype, count, heads)),
                        placed(random_matrix(random, dtype, 30, heads)),
                        placed(random_matrix(random, dtype, 24, heads)), 0.25};
    const Matrix gradient = placed(random_matrix(random, dtype, count, heads));
    const Matrix softmax = context.allocate(dtype, count, heads);
    const Matrix back = context.allocate(dtype, count, heads);
    edge_softmax(context, placed(edges), scores, softmax);
    edge_softmax_backward(context, placed(edges), scores, softmax, gradient, back);

    const double tolerance = dtype == DType::float32 ? 2e-5 : 1e-13;
    for (Offset h = 0; h < heads; ++h) {
      const auto sum = [&](Offset e, Offset s, Offset d) {
        return element(scores.edges, e, h) + element(scores.sources, s, h) +
               element(scores.destinations, d, h);
      };
      const auto weight = [&](Offset e, Offset s, Offset d) {
        return std::exp(std::max(sum(e, s, d), sum(e, s, d) / 4));
      };
      std::vector<double> totals(24);
      std::vector<double> dots(24);
      for_each_edge(edges, [&](Offset e, Offset s, Offset d) {
        totals[d] += weight(e, s, d);
        dots[d] += weight(e, s, d) * element(gradient, e, h);
      });
      for_each_edge(edges, [&](Offset e, Offset s, Offset d) {
        const double share = weight(e, s, d) / totals[d];
        const double slope = sum(e, s, d) > 0 ? 1 : 0.25;
        ASSERT_NEAR(element(softmax, e, h), share, tolerance * share);
        ASSERT_NEAR(element(back, e, h),
                    share * (element(gradient, e, h) - dots[d] / totals[d]) * slope,
                    6 * tolerance * share);
      });
    }
  }
}

TEST_P(EdgeOps, EndsAreListedByEdgeId) {
  for (int round = 0; round < 8; ++round) {
    const Adjacency edges = random_adjacency(random, round % 3 == 0);
    std::vector<Offset> expected(2 * edges.num_edges());
    for_each_edge(edges, [&](Offset e, Offset s, Offset d) {
      expected[e] = s;
      expected[edges.num_edges() + e] = d;
    });
    const auto found = edge_ends(context, placed(edges));
    EXPECT_EQ(std::vector(found.begin(), found.end()), expected);
  }
}

TEST_P(EdgeOps, EachListEndsWithItsOnlySelfLoop) {
  for (int round = 0; round < 12; ++round) {
    const Adjacency edges = random_adjacency(random, round % 5 == 0);
    const auto nodes = round % 3 == 0 ? random.array(30, 10) : Array<Offset>();
    const bool has_loops = round % 3 != 1;
    std::vector<std::vector<Offset>> expected(24);
    for_each_edge(edges, [&](Offset, Offset s, Offset d) {
      if (!has_loops || (nodes.empty() ? s != d : nodes[s] != nodes[d])) expected[d].push_back(s);
    });
    for (Offset row = 0; row < 24; ++row) expected[row].push_back(row);
    std::vector<std::vector<Offset>> found(24);
    for_each_edge(with_self_loops(context, placed(edges), placed(nodes), has_loops),
                  [&](Offset, Offset s, Offset d) { found[d].push_back(s); });
    EXPECT_EQ(found, expected);
  }
}

}  // namespace
}  // namespace khop::test
