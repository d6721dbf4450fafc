#include "cases.h"

namespace khop::test {

SampleCase random_case(std::uint64_t seed) {
  Random random(seed);
  std::vector<NodeType> types(random.among({1, 1, 3}));
  for (NodeType& type : types) {
    type.count = random.among({1, 7, 60, 5000});
    if (random.one_in(3)) type.times = random.array(type.count, 10);
  }
  SampleOptions options;
  const Offset hops = random.below(4);
  std::vector<EdgeList> edges(types.size() == 1 ? 1 : 4);
  for (EdgeList& list : edges) {
    list.source_type = static_cast<int>(random.below(std::ssize(types)));
    list.destination_type = static_cast<int>(random.below(std::ssize(types)));
    const Offset size = random.among({0, 9, 100, 400});
    list.sources = random.array(size, std::min<Offset>(70, types[list.source_type].count));
    list.destinations =
        random.array(size, std::min<Offset>(70, types[list.destination_type].count));
    if (random.one_in(2)) list.times = random.array(size, 10);
    if (!random.one_in(4)) list.weights = random.array<float>(size, random.among({3, 10000}));
    options.fanouts.emplace_back();
    for (Offset hop = 0; hop < hops; ++hop) {
      options.fanouts.back().push_back(random.among({-1, 0, 1, 2, 5, hop == 0 ? 40 : 3}));
    }
  }
  for (bool* flag : {&options.replace, &options.weighted, &options.disjoint, &options.induced,
                     &options.resample, &options.timed}) {
    *flag = random.one_in(3);
  }
  if (options.timed) {
    options.inclusive = random.one_in(2);
    options.latest = !options.replace && !options.weighted && random.one_in(2);
    if (random.one_in(2)) options.window = random.below(8);
  }
  options.labor = !options.replace && !options.latest && seed % 3 == 0;

  Graph graph = Graph::build({}, types, edges);
  Seeds seeds{{}, seed};
  Offset roots = 0;
  for (const NodeType& type : types) {
    seeds.ids.push_back(random.array(random.among({0, 1, 6}), std::min<Offset>(70, type.count)));
    roots += seeds.ids.back().size();
  }
  if (options.timed) seeds.times = random.array(roots, 13);
  const bool excludes = random.one_in(3);
  for (int relation = 0; excludes && relation < std::ssize(edges); ++relation) {
    const Offset size = edges[relation].sources.rows;
    seeds.excluded.push_back(graph.positions_of({}, relation, random.array(size / 4, size)));
  }
  return {edges, graph, options, seeds};
}

void expect_equal(const Sample& found, const Sample& expected) {
  ASSERT_EQ(found.nodes.size(), expected.nodes.size());
  ASSERT_EQ(found.edges.size(), expected.edges.size());
  for (std::size_t i = 0; i < found.nodes.size(); ++i) {
    EXPECT_EQ(values_of(found.nodes[i].ids), values_of(expected.nodes[i].ids));
    EXPECT_EQ(values_of(found.nodes[i].roots), values_of(expected.nodes[i].roots));
    EXPECT_EQ(found.nodes[i].per_hop, expected.nodes[i].per_hop);
  }
  for (std::size_t i = 0; i < found.edges.size(); ++i) {
    EXPECT_EQ(values_of(found.edges[i].index), values_of(expected.edges[i].index));
    EXPECT_EQ(values_of(found.edges[i].ids), values_of(expected.edges[i].ids));
    EXPECT_EQ(values_of(found.edges[i].offsets), values_of(expected.edges[i].offsets));
    EXPECT_EQ(found.edges[i].per_hop, expected.edges[i].per_hop);
  }
}

}  // namespace khop::test
