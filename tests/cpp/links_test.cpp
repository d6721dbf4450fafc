#include "khop/pipeline/links.h"

#include <numeric>
#include <set>

#include "cases.h"

namespace khop::test {
namespace {

TEST(Links, TargetsAreHiddenAndNegativesAreNoEdgesOnDenseGraphs) {
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const auto sources = random.array(random.among({10, 300}), 10);
    const auto destinations = random.array(sources.size(), 10);
    const Graph graph =
        Graph::build({}, {{"", 10}}, {{.sources = sources, .destinations = destinations}});
    std::set<std::pair<Offset, Offset>> edges;
    for (Offset i = 0; i < sources.size(); ++i) edges.emplace(sources[i], destinations[i]);
    const LinkTargets targets{0, 0, sources, destinations, {}, 0, {0}, {0}};
    const LinkOptions options{
        .negatives = 1.5, .draw_sources = random.one_in(2), .disjoint = random.one_in(2)};
    const BatchPlan plan =
        LinkTask(graph, {targets}, options, {}).epoch({.batch_size = 7, .shuffle = true})->plan(0);

    const Array<Offset>& rows = plan.links[0].pairs;
    const Offset count = rows.size() / 2;
    for (Offset i = 0; i < count; ++i) {
      EXPECT_EQ(edges.contains({plan.seeds.ids[0][rows[i]], plan.seeds.ids[0][rows[count + i]]}),
                i < 7);
    }
    const Sample drawn = sample(graph, {{{-1, -1}}}, plan.seeds);
    for (const Offset id : drawn.edges[0].ids) {
      for (const Offset item : plan.input_ids[0]) {
        EXPECT_NE(std::minmax(sources[id], destinations[id]),
                  std::minmax(sources[item], destinations[item]));
      }
    }
  }
}

TEST(Links, AHubsEdgesAreFoundAsByAScan) {
  Random random(0);
  const auto sources = random.array(5 * Graph::kHubDegree, 3000);
  const auto destinations = random.array(sources.size(), 3);
  const Graph graph =
      Graph::build({}, {{"", 3000}}, {{.sources = sources, .destinations = destinations}});
  const Relation& edges = graph.relations()[0];
  for (Offset source = 0; source < 3000; source += 7) {
    const NodePair pair{source, source % 4};
    std::vector<Offset> scanned;
    std::vector<Offset> found;
    for (Offset at = edges.indptr[pair.destination]; at < edges.indptr[pair.destination + 1];
         ++at) {
      if (edges.indices[at] == source) scanned.push_back(at);
    }
    for (const FoundEdge& edge : find_edges(graph, 0, {&pair, 1})) found.push_back(edge.position);
    EXPECT_EQ(found, scanned);
  }
}

TEST(Links, ASourceThatIsLinkedToNearlyAllIsLookedUpOnceAndGetsTheRest) {
  const Array<Offset> sources(std::vector<Offset>(998, 0));
  std::vector<Offset> others(998);
  std::iota(others.begin(), others.end(), 1);  // all but 0 and 999
  const Array<Offset> destinations(others);
  const Graph graph =
      Graph::build({}, {{"", 1000}}, {{.sources = sources, .destinations = destinations}});
  Offset passes = 0;
  const auto finder = [&](int relation, std::span<const NodePair> queries) {
    for (const NodePair& pair : queries) passes += pair.destination < 0 ? 1 : 0;
    return find_edges(graph, relation, queries);
  };
  const auto epoch = LinkTask(graph, {{0, 0, sources, destinations, {}, 0}}, {}, {})
                         .epoch({.batch_size = 10}, finder);
  for (Offset step = 0; step < 5; ++step) {
    const BatchPlan plan = epoch->plan(step);
    ASSERT_EQ(plan.links[0].pairs.size(), 40);
    for (Offset i = 30; i < 40; ++i) EXPECT_EQ(plan.seeds.ids[0][plan.links[0].pairs[i]], 999);
  }
  EXPECT_EQ(passes, 1);
}

}  // namespace
}  // namespace khop::test
