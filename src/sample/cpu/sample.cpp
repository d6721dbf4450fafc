#include "khop/sample/sample.h"

#include "base/parallel.h"
#include "khop/base/error.h"
#include "sample/cpu/builder.h"

namespace khop {
namespace {

constexpr Offset kInducedRows = 512;  // nodes whose whole lists are held at once

DrawRule rule_of(const Graph& graph, int relation, const SampleOptions& options,
                 const Seeds& seeds) {
  return eligibility_rule(view_of(graph.relations().at(relation), graph.types()), options,
                          seeds.times, excluded_of(seeds, relation));
}

}  // namespace

Sample sample(const Graph& graph, const SampleOptions& options, const Seeds& seeds) {
  check_options(graph, options);
  check_seeds(graph, options, seeds);
  const auto relations = static_cast<int>(graph.relations().size());
  SampleBuilder builder(graph, options, seeds);
  for (Offset hop = 0; hop < options.hops(); ++hop) {
    for (int relation = 0; relation < relations; ++relation) {
      draw(hop_rule(rule_of(graph, relation, options, seeds), options, seeds.random_seed, relation,
                    hop),
           builder.frontier(relation), builder.draws(relation));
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
  const DrawRule rule = rule_of(graph, relation, options, seeds);
  check_node_ids(context, "ids", ids, graph.types()[graph.relations()[relation].destination_type]);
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
