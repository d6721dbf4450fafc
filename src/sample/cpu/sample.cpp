#include "khop/sample/sample.h"

#include "base/parallel.h"
#include "khop/base/error.h"
#include "sample/cpu/builder.h"
#include "sample/cpu/sides.h"

namespace khop {
namespace {

constexpr Offset kInducedRows = 512;  // nodes whose whole lists are held at once

// Positions, such as those of excluded edges, belong to the folded graph.
const Graph& graph_to_read(const Graph& graph, const Seeds& seeds, bool has_loops = false) {
  return graph.is_folded() || has_loops || has_exclusions(seeds) ? graph.folded() : graph;
}

SidedRule rule_of(const Graph& graph, int relation, const SampleOptions& options,
                  const Seeds& seeds) {
  const MovedLists& moved = graph.moved(relation);
  return {eligibility_rule(view_of(graph.bases().at(relation), graph.types()), options, seeds.times,
                           excluded_of(seeds, relation)),
          eligibility_rule(view_of(moved, graph.types()), options, seeds.times, {}), map_of(moved)};
}

}  // namespace

Sample sample(const Graph& given, const SampleOptions& options, const Seeds& seeds) {
  const Graph& graph = graph_to_read(given, seeds);
  check_options(graph, options);
  check_seeds(graph, options, seeds);
  const auto relations = static_cast<int>(graph.bases().size());
  SampleBuilder builder(graph, options, seeds);
  for (Offset hop = 0; hop < options.hops(); ++hop) {
    for (int relation = 0; relation < relations; ++relation) {
      SidedRule rule = rule_of(graph, relation, options, seeds);
      for (DrawRule* side : {&rule.base, &rule.moved}) {
        *side = hop_rule(*side, options, seeds.random_seed, relation, hop);
      }
      draw(rule, builder.frontier(relation), builder.draws(relation));
    }
    builder.close_hop();
  }
  for (int relation = 0; options.induced && relation < relations; ++relation) {
    const Frontier all = builder.destinations(relation);
    for (Offset first = 0; first < all.size(); first += kInducedRows) {
      Draws eligible;
      draw(rule_of(graph, relation, options, seeds),
           all.slice(first, std::min(all.size(), first + kInducedRows)), eligible);
      builder.add_induced(relation, first, eligible);
    }
  }
  return builder.finish();
}

Array<Offset> eligible_degrees(const Context& context, const Graph& graph, int relation,
                               const SampleOptions& options, const Seeds& seeds,
                               const Array<Offset>& ids, const Array<Offset>& roots,
                               const SelfLoops& loops) {
  const SidedRule rule =
      rule_of(graph_to_read(graph, seeds, !loops.positions.empty()), relation, options, seeds);
  check_node_ids(context, "ids", ids, graph.types()[graph.bases()[relation].destination_type]);
  if (options.timed) {
    require(roots.size() == ids.size(), "there are ", roots.size(), " roots for ", ids.size(),
            " ids");
    check_node_ids(context, "roots", roots, {"root", seeds.times.size()});
  }
  const Frontier nodes{ids, options.timed ? roots : Array<Offset>()};
  auto degrees = context.allocate<Offset>(ids.size());
  parallel_for(context, ids.size(), kGrain, [&](Offset first, Offset last) {
    count_eligible(rule, nodes.slice(first, last), loops, &degrees[first]);
  });
  return degrees;
}

}  // namespace khop
