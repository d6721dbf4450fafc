#include "khop/pipeline/split.h"

#include <array>
#include <cmath>

#include "base/parallel.h"
#include "graph/pair_set.h"
#include "khop/base/error.h"
#include "khop/pipeline/epoch.h"

namespace khop {
namespace {

const Relation& target_of(const Graph& graph, const LinkSplit& split) {
  require(split.validation >= 0 && split.test >= 0 && split.validation + split.test < 1,
          "validation is ", split.validation, " and test ", split.test,
          "; they must sum to under 1");
  const Relation& target = graph.relations().at(split.relations.at(0));
  for (const int r : std::span(split.relations).subspan(1)) {
    const Relation& reverse = graph.relations().at(r);
    require(reverse.source_type == target.destination_type &&
                reverse.destination_type == target.source_type,
            "relation ", r, " does not run the other way");
  }
  return target;
}

// The ranks, among `count`, at which the validation and the test part start.
std::array<Offset, 2> cuts_of(const LinkSplit& split, Offset count) {
  const auto held = [&](double share) { return std::llrint(static_cast<double>(count) * share); };
  return {std::max<Offset>(count - held(split.validation) - held(split.test), 0),
          count - held(split.test)};
}

// part_of(place of the relation, relation, position, destination) for every edge.
template <class PartOf>
EdgeParts label_edges(const Context& context, const Graph& graph, const LinkSplit& split,
                      const PartOf& part_of) {
  EdgeParts parts;
  for (std::size_t i = 0; i < split.relations.size(); ++i) {
    const Relation& edges = graph.relations()[split.relations[i]];
    const auto& out = parts.emplace_back(zeroed_array<std::uint8_t>(edges.indices.size()));
    parallel_each(context, edges.indptr.size() - 1, [&](Offset node) {
      for (Offset at = edges.indptr[node]; at < edges.indptr[node + 1]; ++at) {
        out[edges.edge_ids.empty() ? at : edges.edge_ids[at]] =
            static_cast<std::uint8_t>(part_of(i, edges, at, static_cast<NodeId>(node)));
      }
    });
  }
  return parts;
}

}  // namespace

EdgeParts split_by_pair(const Context& context, const Graph& graph, const LinkSplit& split,
                        std::uint64_t random_seed) {
  const Relation& target = target_of(graph, split);
  const auto pair_of = [&](bool reverse, NodeId source, NodeId node) {
    const bool swap = target.source_type == target.destination_type ? node < source : reverse;
    return swap ? std::pair(node, source) : std::pair(source, node);
  };
  const auto firsts = zeroed_array<NodeId>(target.indices.size());
  const auto seconds = zeroed_array<NodeId>(target.indices.size());
  parallel_each(context, target.indptr.size() - 1, [&](Offset node) {
    for (Offset at = target.indptr[node]; at < target.indptr[node + 1]; ++at) {
      std::tie(firsts[at], seconds[at]) =
          pair_of(false, target.indices[at], static_cast<NodeId>(node));
    }
  });
  const PairSet pairs({.threads = context.threads, .allocator = allocate_pages}, firsts, seconds,
                      graph.types()[target.source_type].count);
  const auto ranks = permutation(pairs.size(), random_seed);
  const auto cuts = cuts_of(split, pairs.size());
  return label_edges(context, graph, split,
                     [&](std::size_t place, const Relation& edges, Offset at, NodeId node) {
                       const auto [first, second] = pair_of(place > 0, edges.indices[at], node);
                       const Offset found = pairs.find(first, second);
                       if (found < 0) return 0;
                       return ranks[found] >= cuts[1] ? 2 : ranks[found] >= cuts[0] ? 1 : 0;
                     });
}

EdgeParts split_by_time(const Context& context, const Graph& graph, const LinkSplit& split) {
  const Relation& target = target_of(graph, split);
  for (const int r : split.relations) {
    require(graph.relations()[r].times.size() == graph.relations()[r].indices.size(),
            "a split by time needs times on the relation and on its reverses");
  }
  std::vector<Time> times(target.times.begin(), target.times.end());
  std::vector<Time> starts;
  for (const Offset cut : cuts_of(split, std::ssize(times))) {
    if (cut >= std::ssize(times)) continue;
    std::nth_element(times.begin(), times.begin() + cut, times.end());
    starts.push_back(times[cut]);
  }
  return label_edges(context, graph, split,
                     [&](std::size_t, const Relation& edges, Offset at, NodeId) {
                       return std::ranges::upper_bound(starts, edges.times[at]) - starts.begin();
                     });
}

Array<Offset> ids_in_parts(const Array<std::uint8_t>& parts, int first, int last) {
  const auto is_chosen = [&](int part) { return first <= part && part <= last; };
  auto ids = zeroed_array<Offset>(std::count_if(parts.begin(), parts.end(), is_chosen));
  for (Offset id = 0, count = 0; id < parts.size(); ++id) {
    if (is_chosen(parts[id])) ids[count++] = id;
  }
  return ids;
}

}  // namespace khop
