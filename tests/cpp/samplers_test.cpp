// LABOR, walks and subgraphs. tests/python checks their odds; this checks that every back end and
// SIMD level agrees, and runs them under sanitizers.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cases.h"
#include "emulated_gpu.h"
#include "khop/base/simd.h"
#include "khop/pipeline/subgraphs.h"
#include "khop/sample/budget.h"
#include "sample/walk.h"

namespace khop::test {
namespace {

TEST(Exponential, IsTheLogarithmToEightPlaces) {
  for (std::uint64_t bits = 0; bits >> 32 == 0; bits += 1 + bits / 64) {
    const double found = static_cast<double>(exponential(bits)) * 0x1p-32;
    ASSERT_NEAR(found, -std::log1p(static_cast<double>(bits) * -0x1p-32), 1e-8) << bits;
  }
  EXPECT_NEAR(static_cast<double>(exponential(~0U)) * 0x1p-32, 32 * std::log(2.0), 1e-8);
}

TEST(Labor, EverySimdLevelTakesWhatASortWould) {
  const std::string before = simd_level();
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const Offset degree = 2 + random.below(random.among({20, 100, 3000}));
    const Offset fanout = 1 + random.below(std::min(degree - 1, random.among({5, 100})));
    const auto sources = random.array(degree + 16, random.among({3, 50, 100000}));
    const Array indptr(std::vector<Offset>{0, degree, degree + 16});
    const Graph graph =
        Graph::build({}, {{"a", 100000}, {"b", 2}},
                     {{.destination_type = 1, .sources = sources, .indptr = indptr}});
    const SampleOptions options{.fanouts = {{fanout}}, .labor = true};
    const std::uint64_t key = labor_key(hop_rule({}, options, seed, 0, 0));
    std::vector<Offset> expected(degree);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, {}, [&](Offset at) {
      return scramble(static_cast<std::uint32_t>(sources[at]), key);
    });
    expected.resize(fanout);
    std::ranges::sort(expected);
    const Seeds seeds{{{}, Array(std::vector<Offset>{0})}, static_cast<std::uint64_t>(seed)};
    for (const std::string& level : simd_levels()) {
      set_simd_level(level);
      EXPECT_EQ(values_of(sample(graph, options, seeds).edges[0].ids), expected) << level << seed;
    }
  }
  set_simd_level(before);
}

// Node 0 is a hub, which the CPU searches through an index and a GPU by a scan.
Graph graph_with_a_hub(Random& random, Offset nodes) {
  const auto destinations = random.array(Graph::kHubDegree + 4 * nodes, nodes - 5);
  std::fill_n(destinations.begin(), Graph::kHubDegree, 0);
  const auto sources = random.array(destinations.size(), nodes);
  for (Offset i = Graph::kHubDegree; i < sources.size(); i += 9) sources[i] = 0;
  const auto weights = random.array<float>(sources.size(), 3);
  return Graph::build({}, {{"", nodes}},
                      {{.sources = sources, .destinations = destinations, .weights = weights}});
}

TEST(Walks, HaveTheSameBitsOnAnyThreadCountAndOnAGpu) {
  emulated_gpu() = {};
  const Context gpu = gpu_context();
  for (int seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Graph graph = graph_with_a_hub(random, 2000);
    WalkOptions options{.length = 5, .weighted = (seed & 1) != 0, .with_edge_ids = true};
    if ((seed & 2) != 0) options.excluded = {graph.positions_of({}, 0, random.array(99, 12000))};
    options.p = (seed & 4) != 0 ? 0.02 : 1;
    options.q = (seed & 4) != 0 ? 3 : 1;
    options.restart = (seed & 8) != 0 ? 0.2 : 0;
    const auto starts = random.array(150, 2000);
    const Walks expected = random_walks({}, graph, options, starts);
    for (const Walks& found : {random_walks({3}, graph, options, starts),
                               random_walks(gpu, pin(gpu, graph), options, starts)}) {
      EXPECT_EQ(values_of(found.nodes), values_of(expected.nodes));
      EXPECT_EQ(values_of(found.edge_ids), values_of(expected.edge_ids));
    }
  }
}

TEST(Walks, VisitsAreCountedAtThePeriodAndTiesGoToTheLowerId) {
  const Array walks(std::vector<Offset>{7, 1, 5, 1, 7, 7, 1, 3, -1, -1, 7, 1, 5, 1, 2});
  const Visits found = most_visited({2}, walks, {.length = 4, .walks = 3, .period = 2, .most = 2});
  EXPECT_EQ(values_of(found.pairs), (std::vector<Offset>{5, 2, 7, 7}));
  EXPECT_EQ(values_of(found.counts), (std::vector<Offset>{2, 1}));
}

TEST(Subgraphs, AppearancesDoNotDependOnTheThreadCount) {
  Random random(0);
  const Graph graph = graph_with_a_hub(random, 500);
  const SaintOptions options{graph.relations()[0].indices, 2, 30, {random.array(500, 9)}};
  const auto epoch = saint_epoch({.batch_size = 20}, graph, options);
  const Appearances expected = count_appearances({}, graph, *epoch);
  const Appearances found = count_appearances({4}, graph, *epoch);
  EXPECT_GT(*std::ranges::max_element(expected.edges), 0);
  EXPECT_EQ(values_of(found.nodes), values_of(expected.nodes));
  EXPECT_EQ(values_of(found.edges), values_of(expected.edges));
}

TEST(Subgraphs, ABudgetAddsEachNodeOnceAndNoMoreThanAsked) {
  for (int seed = 0; seed < 100; ++seed) {
    SampleCase c = random_case(seed);
    c.seeds.times = {};
    const std::vector counts(c.graph.types().size(), std::vector<Offset>{3, 4});
    const auto nodes = nodes_by_budget(c.graph, counts, c.seeds);
    for (std::size_t t = 0; t < nodes.size(); ++t) {
      ASSERT_LE(nodes[t].size(), c.seeds.ids[t].size() + 7);
      for (Offset i = c.seeds.ids[t].size(); i < nodes[t].size(); ++i) {
        ASSERT_EQ(std::ranges::count(nodes[t], nodes[t][i]), 1);
      }
    }
  }
}

}  // namespace
}  // namespace khop::test
