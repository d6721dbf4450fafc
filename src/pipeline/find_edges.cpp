#include <algorithm>
#include <map>

#include "base/parallel.h"
#include "base/random.h"
#include "graph/view.h"
#include "khop/base/error.h"
#include "khop/pipeline/links.h"

namespace khop {
namespace {

// Calls visit(position) on each edge between the pair, in order.
template <class Visit>
void for_each_between(const Graph& graph, int relation, NodePair pair, const Visit& visit) {
  const Relation& edges = graph.relations()[relation];
  const Offset first = edges.indptr[pair.destination];
  const Offset last = edges.indptr[pair.destination + 1];
  if (last - first < Graph::kHubDegree) {
    for (Offset at = first; at < last; ++at) {
      if (edges.indices[at] == pair.source) visit(at);
    }
    return;
  }
  const auto positions = graph.positions_by_source(relation, pair.destination);
  const auto source_at = [&](Offset at) { return Offset{edges.indices[at]}; };
  auto at = std::ranges::lower_bound(positions, pair.source, {}, source_at);
  for (; at != positions.end() && source_at(*at) == pair.source; ++at) visit(*at);
}

}  // namespace

std::vector<FoundEdge> find_edges(const Graph& graph, int relation,
                                  std::span<const NodePair> queries) {
  const Relation& edges = graph.relations().at(relation);
  const RelationView view = view_of(edges, graph.types());
  const Offset nodes = edges.indptr.size() - 1;
  std::vector<FoundEdge> found;
  const auto add = [&](Offset query, Offset destination, Offset at) {
    found.push_back({query, destination,
                     view.times != nullptr ? view.times[at] : std::numeric_limits<Time>::min(),
                     at});
  };
  std::multimap<Offset, Offset> open;  // the queries for any destination, by source
  for (Offset query = 0; query < std::ssize(queries); ++query) {
    const auto [source, destination] = queries[query];
    if (destination >= nodes) fail<IndexError>("node ", destination, " is not one of ", nodes);
    if (destination < 0) {
      open.emplace(source, query);
      continue;
    }
    for_each_between(graph, relation, queries[query],
                     [&](Offset at) { add(query, queries[query].destination, at); });
  }
  if (open.empty()) return found;

  // Nothing indexes edges by source, so these take one pass over the relation.
  std::vector<bool> wanted(graph.types()[edges.source_type].count);
  for (const auto& entry : open) wanted.at(entry.first) = true;
  for (Offset node = 0; node < nodes; ++node) {
    for (Offset at = view.indptr[node]; at < view.indptr[node + 1]; ++at) {
      if (!wanted[view.indices[at]]) continue;
      for (auto [it, end] = open.equal_range(view.indices[at]); it != end; ++it)
        add(it->second, node, at);
    }
  }
  std::stable_sort(found.begin(), found.end(),
                   [](const auto& a, const auto& b) { return a.query < b.query; });
  return found;
}

std::uint64_t pair_fingerprint(const Context& context, const Graph& graph, int relation,
                               bool reversed) {
  const Relation& edges = graph.relations().at(relation);
  std::atomic<std::uint64_t> total = 0;
  parallel_for(context, edges.indptr.size() - 1, 1024, [&](Offset first, Offset last) {
    std::uint64_t sum = 0;
    for (Offset node = first; node < last; ++node) {
      for (Offset at = edges.indptr[node]; at < edges.indptr[node + 1]; ++at) {
        const Offset source = edges.indices[at];
        sum += Rng().bits(reversed ? node << 32 | source : source << 32 | node);
      }
    }
    total += sum;
  });
  return total;
}

}  // namespace khop
