#include <numeric>
#include <set>

#include "cases.h"
#include "khop/base/error.h"
#include "khop/pipeline/pipeline.h"

namespace khop::test {
namespace {

TEST(Graph, ListsHoldTheirEdgesInOrderOfTimeAndId) {
  Random random(0);
  const Offset size = 150000;
  const auto sources = random.array(size, 9000);
  const auto destinations = random.array<NodeId>(size, 9000);
  const auto times = random.array(size, 5);
  const Graph graph = Graph::build(
      {4}, {{"", 9001}}, {{.sources = sources, .destinations = destinations, .times = times}});
  std::vector<Offset> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Offset a, Offset b) {
    return std::tie(destinations[a], times[a], a) < std::tie(destinations[b], times[b], b);
  });
  const Relation& relation = graph.relations()[0];
  ASSERT_EQ(values_of(relation.edge_ids), order);
  for (Offset at = 0; at < size; ++at) {
    ASSERT_EQ(relation.indices[at], sources[order[at]]);
    ASSERT_GE(at, relation.indptr[destinations[order[at]]]);
    ASSERT_LT(at, relation.indptr[destinations[order[at]] + 1]);
  }
  EXPECT_NO_THROW(Graph::adopt({4}, graph.types(), graph.relations()));
}

// tests/python/reference.py checks the meaning of every option. This runs them under sanitizers.
TEST(Sample, EveryEdgeJoinsItsTrueEndsAndNoNodeRepeats) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    const SampleCase c = random_case(seed);
    const Sample drawn = sample(c.graph, c.options, c.seeds);
    for (std::size_t r = 0; r < c.edges.size(); ++r) {
      const EdgeList& list = c.edges[r];
      const SampledEdges& edges = drawn.edges[r];
      for (Offset i = 0; i < edges.ids.size(); ++i) {
        ASSERT_EQ(drawn.nodes[list.source_type].ids[edges.index[i]],
                  IdView(list.sources)[edges.ids[i]]);
        ASSERT_EQ(drawn.nodes[list.destination_type].ids[edges.index[edges.ids.size() + i]],
                  IdView(list.destinations)[edges.ids[i]]);
      }
    }
    for (const SampledNodes& nodes : drawn.nodes) {
      std::set<std::pair<Offset, Offset>> seen;
      for (Offset i = 0; i < nodes.ids.size(); ++i) {
        const bool fresh =
            seen.emplace(nodes.ids[i], nodes.roots.empty() ? 0 : nodes.roots[i]).second;
        ASSERT_TRUE(fresh || i < nodes.per_hop[0]);
      }
    }
  }
}

BatchRecipe recipe_for(const Array<Offset>& seeds, const Array<float>& column) {
  Random random(1);
  const Graph graph =
      Graph::build({}, {{"", 500}},
                   {{.sources = random.array(5000, 500), .destinations = random.array(5000, 500)}});
  return {graph,
          {{{4, 4}}},
          node_epoch({.batch_size = 8, .shuffle = true}, {{seeds}}),
          {{false, 0, {{column}}}}};
}

Batch wait_for(Pipeline& pipeline) {
  while (true) {
    if (auto batch = pipeline.next(std::chrono::milliseconds(1))) return *std::move(batch);
  }
}

TEST(Pipeline, GivesTheSameBatchesInOrderAtAnyThreadCount) {
  Random random(2);
  const auto column = random.array<float>(500, 1000);
  const BatchRecipe recipe = recipe_for(random.array(400, 500), column);
  for (const int threads : {1, 2, 7}) {
    Pipeline pipeline(recipe, 3, threads);
    for (Offset step = 3; step < 50; ++step) {
      const Batch batch = wait_for(pipeline);
      expect_equal(batch.sample, recipe.make({}, step).sample);
      const auto& ids = batch.sample.nodes[0].ids;
      for (Offset i = 0; i < ids.size(); ++i) {
        ASSERT_EQ(*batch.columns[0].values.rows.row<float>(i), column[ids[i]]);
      }
    }
    EXPECT_THROW(wait_for(pipeline), IndexError);
  }
}

TEST(Pipeline, AnErrorTakesItsBatchsPlaceAndAbandoningIsSafe) {
  Random random(3);
  const auto seeds = random.array(400, 500);
  BatchRecipe recipe = recipe_for(seeds, random.array<float>(500, 9));
  recipe.epoch = node_epoch({.batch_size = 8}, {{seeds}});
  seeds[17] = 500;
  for (int round = 0; round < 20; ++round) {
    Pipeline pipeline(recipe, 1, 4);
    EXPECT_EQ(wait_for(pipeline).plan.input_ids[0][0], 8);
    EXPECT_THROW(wait_for(pipeline), IndexError);
  }
}

}  // namespace
}  // namespace khop::test
