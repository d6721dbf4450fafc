#include "khop/pipeline/links.h"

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

}  // namespace
}  // namespace khop::test
