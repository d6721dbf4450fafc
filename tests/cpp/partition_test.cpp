#include <algorithm>
#include <numeric>
#include <set>

#include "cases.h"
#include "khop/base/error.h"
#include "khop/partition/assign.h"

namespace khop::test {
namespace {

Graph plain_graph(Offset nodes, std::vector<Offset> sources, std::vector<Offset> destinations) {
  return Graph::build(
      {}, {{"", nodes}},
      {{.sources = Array(std::move(sources)), .destinations = Array(std::move(destinations))}});
}

Owners owned_by(std::vector<std::int32_t> parts) { return {Array(std::move(parts))}; }

void expect_balanced(const PartitionSizes& sizes) {
  for (const auto& held : {sizes.nodes, sizes.edges, sizes.seeds}) {
    const Offset total = std::accumulate(held.begin(), held.end(), Offset{0});
    EXPECT_LE(std::ranges::max(held) * std::ssize(held) * 100, total * 105);
  }
}

// Node v is in community v % 16, and a tenth of its edges come from anywhere. The lower communities
// have more edges, and all the seeds.
struct Communities {
  Graph graph;
  PartitionOptions options;
};

Communities communities() {
  constexpr Offset kNodes = 1600;
  Random random(1);
  std::vector<Offset> sources, destinations, seeds;
  for (Offset node = 0; node < kNodes; ++node) {
    const Offset own = node % 16;
    if (own < 8 && random.one_in(2)) seeds.push_back(node);
    for (Offset edge = 0; edge < 20 - own / 2; ++edge) {
      sources.push_back(random.one_in(10) ? random.below(kNodes) : random.below(100) * 16 + own);
      destinations.push_back(node);
    }
  }
  return {plain_graph(kNodes, sources, destinations), {4, {Array(seeds)}}};
}

TEST(Partition, SizesAndCutAreCountedByDestination) {
  const Graph graph = plain_graph(4, {0, 1, 2, 2, 3, 3}, {1, 0, 0, 0, 3, 2});
  const PartitionSizes sizes =
      measure_parts({}, graph, {2, {Array<Offset>({3, 3, 2})}}, owned_by({0, 0, 1, 1}));
  EXPECT_EQ(sizes.nodes, (std::vector<Offset>{2, 2}));
  EXPECT_EQ(sizes.edges, (std::vector<Offset>{4, 2}));
  EXPECT_EQ(sizes.seeds, (std::vector<Offset>{0, 2}));
  EXPECT_EQ(sizes.cut, 2);
}

TEST(Partition, StreamingFindsCommunitiesAndBalancesEveryLoad) {
  const auto [graph, options] = communities();
  const PartitionSizes sizes =
      measure_parts({}, graph, options, assign_by_streaming({}, graph, options));
  expect_balanced(sizes);
  EXPECT_LT(sizes.cut * 5, graph.relations()[0].indices.size());
}

TEST(Partition, RebalancingEmptiesAnOverfullPart) {
  const auto [graph, options] = communities();
  const Owners owners = rebalance({}, graph, options, owned_by(std::vector<std::int32_t>(1600)));
  expect_balanced(measure_parts({}, graph, options, owners));
}

TEST(Partition, AnyGraphGetsTheSameValidAssignmentAtAnyThreadCount) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    const SampleCase given = random_case(seed);
    Offset nodes = 0;
    for (const NodeType& type : given.graph.types()) nodes += type.count;
    const auto parts = static_cast<int>(std::min<Offset>(nodes, 1 + seed % 5));
    const PartitionOptions options{parts, given.seeds.ids, seed};
    for (const auto assign : {assign_by_hash, assign_by_streaming}) {
      const Owners one = assign({}, given.graph, options);
      const Owners many = assign({.threads = 3}, given.graph, options);
      EXPECT_NO_THROW(measure_parts({}, given.graph, options, one));
      for (std::size_t type = 0; type < one.size(); ++type)
        EXPECT_EQ(values_of(one[type]), values_of(many[type]));
    }
  }
}

TEST(Partition, TheUndirectedGraphListsEachNeighbourOnce) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const Graph graph = random_case(seed).graph;
    std::vector<Offset> starts{0};
    for (const NodeType& type : graph.types()) starts.push_back(starts.back() + type.count);
    std::vector<std::set<Offset>> expected(starts.back());
    for (const Relation& relation : graph.relations()) {
      for (Offset id = 0; id + 1 < relation.indptr.size(); ++id) {
        for (const NodeId source :
             relation.indices.slice(relation.indptr[id], relation.indptr[id + 1])) {
          expected[starts[relation.destination_type] + id].insert(starts[relation.source_type] +
                                                                  source);
          expected[starts[relation.source_type] + source].insert(starts[relation.destination_type] +
                                                                 id);
        }
      }
    }
    const UndirectedGraph found = undirected_graph({}, graph, {});
    for (Offset node = 0; node < starts.back(); ++node) {
      expected[node].erase(node);
      EXPECT_EQ(values_of(found.indices.slice(found.indptr[node], found.indptr[node + 1])),
                std::vector<Offset>(expected[node].begin(), expected[node].end()));
    }
  }
}

TEST(Partition, BadArgumentsAreRefused) {
  const Graph graph = plain_graph(2, {0}, {1});
  EXPECT_THROW(assign_by_streaming({}, graph, {0}), ValueError);
  EXPECT_THROW(assign_by_hash({}, graph, {3}), ValueError);
  EXPECT_THROW(assign_by_hash({}, graph, {2, {Array(std::vector<Offset>{2})}}), IndexError);
  EXPECT_THROW(measure_parts({}, graph, {2}, owned_by({0, 2})), ValueError);
  EXPECT_THROW(rebalance({}, graph, {2}, owned_by({0})), ValueError);
}

}  // namespace
}  // namespace khop::test
