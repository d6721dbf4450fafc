#include "khop/sample/given.h"

#include <numeric>

#include "khop/base/error.h"
#include "sample/cpu/builder.h"

namespace khop {
namespace {

using Ends = std::pair<Offset, Offset>;  // source and destination

// The ends of the edges at `positions`, sorted.
std::vector<Ends> ends_at(const Relation& relation, const Array<Offset>& positions) {
  std::vector<Ends> ends;
  for (const Offset at : positions) {
    require(at >= 0 && at < relation.indices.size(), "an excluded edge is not in the graph");
    const Offset* list_end = std::upper_bound(relation.indptr.begin(), relation.indptr.end(), at);
    ends.emplace_back(relation.indices[at], list_end - relation.indptr.begin() - 1);
  }
  std::sort(ends.begin(), ends.end());
  return ends;
}

void check_edges(const Context& context, const Graph& graph, int relation, const GivenEdges& edges,
                 Offset hop) {
  const Relation& lists = graph.relations()[relation];
  const Offset count = edges.sources.size();
  require(edges.destinations.size() == count && edges.ids.value_or(edges.sources).size() == count,
          "hops[", hop, "] needs a source, a destination and perhaps an id for each edge");
  check_node_ids(context, join("hops[", hop, "][0]"), edges.sources,
                 graph.types()[lists.source_type]);
  check_node_ids(context, join("hops[", hop, "][1]"), edges.destinations,
                 graph.types()[lists.destination_type]);
  if (!edges.ids || count == 0) return;
  const Array<Offset> positions = graph.positions_by_id(context, relation);
  for (Offset i = 0; i < count; ++i) {
    const Offset id = (*edges.ids)[i];
    if (id < 0 || id >= lists.indices.size()) {
      fail<IndexError>("e_id[", hop, "][", i, "] is ", id, ", but the relation has ",
                       lists.indices.size(), " edges");
    }
    const Offset at = positions.empty() ? id : positions[id];
    const Offset destination = edges.destinations[i];
    require(lists.indices[at] == edges.sources[i] && at >= lists.indptr[destination] &&
                at < lists.indptr[destination + 1],
            "e_id[", hop, "][", i, "] is ", id, ", but that edge does not run from ",
            edges.sources[i], " to ", destination);
  }
}

// Where each of `nodes` first stands in the frontier that `set` was made from, or -1.
std::vector<NodeId> rows_in(NodeSet& set, const Array<Offset>& nodes) {
  std::vector<NodeId> rows(nodes.begin(), nodes.end());
  set.find(rows.data(), nullptr, nodes.size());
  return rows;
}

// Appends one list to `draws` for each node of the frontier, by a counting sort.
void append_lists(const GivenEdges& edges, const std::vector<Ends>& excluded, Offset num_nodes,
                  const Frontier& frontier, Offset hop, Draws& draws) {
  NodeSet set(num_nodes, frontier.ids, -1);
  const std::vector<NodeId> rows = rows_in(set, edges.destinations);
  std::vector<Offset> starts(frontier.size() + 2);
  for (Offset i = 0; i < std::ssize(rows); ++i) {
    require(rows[i] >= 0, "hops[", hop, "] has an edge into node ", edges.destinations[i],
            ", which that hop does not expand: the first expands the seeds, and a later one the "
            "nodes that the hop before it added, or all earlier nodes with resample=True");
    ++starts[rows[i] + 2];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Offset> order(rows.size());
  for (Offset i = 0; i < std::ssize(rows); ++i) order[starts[rows[i] + 1]++] = i;

  for (const NodeId row : rows_in(set, frontier.ids)) {
    for (Offset at = starts[row]; at < starts[row + 1]; ++at) {
      const Offset i = order[at];
      const Ends ends{edges.sources[i], edges.destinations[i]};
      if (std::binary_search(excluded.begin(), excluded.end(), ends)) continue;
      *draws.sources.extend(1) = static_cast<NodeId>(ends.first);
      *draws.edge_ids.extend(1) = edges.ids ? (*edges.ids)[i] : -1;
    }
    *draws.offsets.extend(1) = draws.sources.size();
  }
}

}  // namespace

Sample sample_of_edges(const Context& context, const Graph& graph, const SampleOptions& options,
                       const Seeds& seeds, const std::vector<std::vector<GivenEdges>>& hops) {
  check_options(graph, options);
  check_seeds(graph, options, seeds);
  require(options == SampleOptions{.fanouts = options.fanouts, .resample = options.resample} &&
              options.hops() == std::ssize(hops),
          "given edges take no options but their number of hops and resample");
  const auto& relations = graph.relations();
  SampleBuilder builder(graph, options, seeds);
  for (Offset hop = 0; hop < options.hops(); ++hop) {
    require(hops[hop].size() == relations.size(), "each hop needs edges for every relation");
    for (int r = 0; r < std::ssize(relations); ++r) {
      check_edges(context, graph, r, hops[hop][r], hop);
      append_lists(hops[hop][r], ends_at(relations[r], excluded_of(seeds, r)),
                   graph.types()[relations[r].destination_type].count, builder.frontier(r), hop,
                   builder.draws(r));
    }
    builder.close_hop();
  }
  return builder.finish();
}

}  // namespace khop
