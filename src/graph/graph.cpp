#include "khop/graph/graph.h"

#include <algorithm>
#include <numeric>

#include "base/parallel.h"
#include "graph/check.h"
#include "khop/base/error.h"

namespace khop {

Graph::Graph(std::vector<NodeType> types, std::vector<Relation> relations,
             std::shared_ptr<Growth> growth)
    : types_(std::move(types)),
      relations_(std::move(relations)),
      indexes_(std::make_shared<std::vector<Indexes>>(relations_.size())),
      growth_(std::move(growth)) {
  for (std::size_t r = 0; growth_ == nullptr && r < relations_.size(); ++r) {
    (*indexes_)[r].by_source =
        std::vector<Once<std::vector<Offset>>>(relations_[r].indices.size() / kHubDegree);
  }
}

Graph Graph::adopt(const Context& context, std::vector<NodeType> types,
                   std::vector<Relation> relations) {
  check_types(types);
  for (const Relation& relation : relations) check_relation(context, relation, types);
  return {std::move(types), std::move(relations)};
}

Array<Offset> Graph::positions_by_id(const Context& context, int relation) const {
  const Array<Offset>& ids = relations().at(relation).edge_ids;
  if (ids.empty()) return {};
  return (*folded().indexes_)[relation].by_id.get([&] {
    auto made = zeroed_array<Offset>(ids.size());
    parallel_each(context, made.size(), [&](Offset at) { made[ids[at]] = at; });
    return made;
  });
}

Array<Offset> Graph::positions_of(const Context& context, int relation,
                                  const Array<Offset>& ids) const {
  const Relation& edges = relations().at(relation);
  std::vector<Offset> positions(ids.begin(), ids.end());
  for (Offset i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= edges.indices.size()) {
      fail<IndexError>("exclude[", i, "] is ", ids[i], ", but the relation has ",
                       edges.indices.size(), " edges");
    }
  }
  if (!ids.empty() && !edges.edge_ids.empty()) {
    const Array<Offset> inverse = positions_by_id(context, relation);
    for (Offset& position : positions) position = inverse[position];
  }
  std::sort(positions.begin(), positions.end());
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  return Array<Offset>(std::move(positions));
}

std::span<const Offset> Graph::positions_by_source(int relation, Offset hub) const {
  const Relation& edges = relations().at(relation);
  const Offset first = edges.indptr[hub];
  const Offset degree = edges.indptr[hub + 1] - first;
  require(degree >= kHubDegree, "node ", hub, " has ", degree, " edges, so it is no hub");
  return (*folded().indexes_)[relation].by_source[first / kHubDegree].get([&] {
    std::vector<Offset> positions(degree);
    std::iota(positions.begin(), positions.end(), first);
    std::ranges::stable_sort(positions, {}, [&](Offset at) { return edges.indices[at]; });
    return positions;
  });
}

Array<Offset> self_loops(const Context& context, const Graph& graph, int relation) {
  const Relation& edges = graph.relations().at(relation);
  const Offset nodes = edges.source_type == edges.destination_type ? edges.indptr.size() - 1 : 0;
  std::vector<std::vector<Offset>> pieces(ceil_div(nodes, kGrain));
  parallel_each(context, nodes, [&](Offset node) {
    for (Offset at = edges.indptr[node]; at < edges.indptr[node + 1]; ++at) {
      if (edges.indices[at] == node) pieces[node / kGrain].push_back(at);
    }
  });
  std::vector<Offset> positions;
  for (const auto& piece : pieces) positions.insert(positions.end(), piece.begin(), piece.end());
  return Array<Offset>(std::move(positions));
}

SelfLoops loops_by_node(const Context& context, const Graph& graph, int relation) {
  const Array<Offset> positions = self_loops(context, graph, relation);
  if (positions.empty()) return {};
  const Array<Offset>& starts = graph.relations()[relation].indptr;
  const auto indptr = zeroed_array<Offset>(starts.size());
  for (Offset node = 0, before = 0; node < starts.size(); ++node) {
    while (before < positions.size() && positions[before] < starts[node]) ++before;
    indptr[node] = before;
  }
  return {indptr, positions};
}

}  // namespace khop
