#include <algorithm>

#include "khop/base/error.h"
#include "khop/sample/sample.h"

namespace khop {

void check_options(const Graph& graph, const SampleOptions& options) {
  const auto& relations = graph.bases();
  require(options.fanouts.size() == relations.size(), "there are fan-outs for ",
          options.fanouts.size(), " relations, but the graph has ", relations.size());
  for (const auto& fanouts : options.fanouts) {
    require(std::ssize(fanouts) == options.hops(), "fanouts has ", options.hops(),
            " hops for one relation and ", fanouts.size(), " for another");
    for (const Offset fanout : fanouts) {
      require(fanout >= kAllNeighbours && fanout <= kMaxNodes, "a fan-out is ", fanout,
              ", but must be -1 (all neighbours) or 0 to ", kMaxNodes);
    }
  }
  require(options.timed || !(options.latest || options.window || options.inclusive),
          "window, inclusive and temporal=\"last\" need seed_time");
  require(!options.latest || !(options.weighted || options.replace),
          "temporal=\"last\" draws nothing, so it cannot be weighted or replace");
  require(!options.labor || !(options.replace || options.latest),
          "labor takes each node's lowest ranks, so it cannot replace or be temporal=\"last\"");
  require(!options.subgraph || (options.induced && !options.replace && !options.resample),
          "a subgraph holds every edge among its nodes once, so it cannot replace or resample");
  require(options.window.value_or(0) >= 0, "window is ", options.window.value_or(0),
          ", but must not be negative");
}

void check_seeds(const Graph& graph, const SampleOptions& options, const Seeds& seeds) {
  require(seeds.ids.size() == graph.types().size(), "there are seeds for ", seeds.ids.size(),
          " node types, but the graph has ", graph.types().size());
  Offset roots = 0;
  for (std::size_t type = 0; type < seeds.ids.size(); ++type) {
    check_node_ids({}, "seeds", seeds.ids[type], graph.types()[type]);
    roots += seeds.ids[type].size();
  }
  require(roots <= kMaxNodes, "there are ", roots, " seeds, but a sample holds ", kMaxNodes);
  require(seeds.times.size() == (options.timed ? roots : 0), "seed_time has ", seeds.times.size(),
          " entries for ", roots, " seeds");
  require(seeds.excluded.empty() || seeds.excluded.size() == graph.bases().size(),
          "excluded edges must be given for every relation or for none");
  for (const auto& positions : seeds.excluded) {
    require(std::adjacent_find(positions.begin(), positions.end(), std::greater_equal<>()) ==
                positions.end(),
            "excluded positions must be sorted and distinct");
  }
}

}  // namespace khop
