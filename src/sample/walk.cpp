#include "sample/walk.h"

#include <algorithm>

#include "khop/base/error.h"

namespace khop {
namespace {

constexpr double kWidestBias = 1e6;

Offset chance_of(double share, const char* name) {
  require(share >= 0 && share <= 1, name, " is ", share, ", but must be 0 to 1");
  return static_cast<Offset>(share * static_cast<double>(kCertain));
}

void check_metapath(const Graph& graph, const WalkOptions& options) {
  const auto& path = options.metapath;
  const auto& relations = graph.relations();
  require(!path.empty(), "metapath needs at least one relation");
  for (const int r : path) {
    require(r >= 0 && r < std::ssize(relations), "metapath names relation ", r, " of ",
            relations.size());
  }
  const Offset size = std::ssize(path);
  for (Offset i = 0; i + 1 < size || (i < size && options.length > size); ++i) {
    const int reached = relations[path[i]].source_type;
    const int needed = relations[path[(i + 1) % size]].destination_type;
    require(reached == needed, "metapath does not chain: a walk steps from a relation's ",
            "destination to its source, so metapath[", i, "] leads to node type '",
            graph.types()[reached].name, "', but metapath[", (i + 1) % size, "] leaves from '",
            graph.types()[needed].name, "'");
  }
  const bool is_simple =
      size == 1 && relations[path[0]].source_type == relations[path[0]].destination_type;
  require(is_simple || (options.p == 1 && options.q == 1 && options.restart == 0),
          "p, q and restart need a metapath of one relation within one node type");
}

void check_request(const Graph& graph, const WalkOptions& options, const Array<Offset>& starts) {
  require(options.length >= 0 && options.length < kMaxNodes, "length is ", options.length,
          ", but must be 0 to ", kMaxNodes - 1);
  for (const auto& [name, value] : {std::pair("p", options.p), std::pair("q", options.q)}) {
    require(value >= 1 / kWidestBias && value <= kWidestBias, name, " is ", value, ", but must be ",
            1 / kWidestBias, " to ", kWidestBias);
  }
  require(options.stops.empty() || std::ssize(options.stops) == options.length, "there are ",
          options.stops.size(), " chances of stopping for ", options.length, " steps");
  check_metapath(graph, options);
  Seeds seeds{.ids = std::vector<Array<Offset>>(graph.types().size()),
              .excluded = options.excluded};
  check_seeds(graph, {}, seeds);
  const int type = graph.relations()[options.metapath[0]].destination_type;
  check_node_ids({}, "starts", starts, graph.types()[type]);
}

}  // namespace

WalkSetup::WalkSetup(const Context& context, const ResidentGraph& graph, const WalkOptions& options,
                     const Array<Offset>& starts, const Place& place) {
  check_request(graph.host, options, starts);
  std::vector<DrawRule> steps;
  for (const int r : options.metapath) {
    placed.push_back(place(options.excluded.empty() ? Array<Offset>() : options.excluded[r]));
    steps.push_back(eligibility_rule(view_of(graph.relations[r], graph.types),
                                     {.fanouts = {}, .weighted = options.weighted}, {},
                                     placed.back()));
  }
  rules = Array<DrawRule>(std::move(steps));
  std::vector<Offset> stops;
  stops.reserve(options.stops.size());
  for (const double share : options.stops) stops.push_back(chance_of(share, "a chance to stop"));
  placed.push_back(place(Array<Offset>(std::move(stops))));

  const double least = std::min({options.p, 1.0, options.q});
  result.nodes = context.allocate<Offset>(checked_bytes(starts.size(), options.length + 1));
  result.edge_ids =
      context.allocate<Offset>(options.with_edge_ids ? starts.size() * options.length : 0);
  walker = {.rules = rules.data(),
            .period = rules.size(),
            .stops = placed.back().data(),
            .restart = chance_of(options.restart, "restart"),
            .keeps = {chance_of(least / options.p, "p"), chance_of(least, "p"),
                      chance_of(least / options.q, "q")},
            .biased = options.p != 1 || options.q != 1,
            .rng = seeded_rng(options.random_seed),
            .length = options.length,
            .nodes = result.nodes.data(),
            .edge_ids = result.edge_ids.data()};
}

}  // namespace khop
