// A partition's edges, and questions about particular ones.
#include "base/parallel.h"
#include "cluster/message.h"
#include "cluster/shape.h"

namespace khop {

Partition::Partition(const Context& context, int index, Graph owned, std::vector<Array<Offset>> ids,
                     const std::vector<Offset>& num_edges)
    : site(index), graph(std::move(owned)), global_ids(std::move(ids)) {
  const auto& relations = graph.relations();
  require(global_ids.size() == relations.size() && num_edges.size() == relations.size(),
          "a partition needs edge ids for each relation");
  for (int r = 0; r < std::ssize(relations); ++r) {
    const Array<Offset>& held = global_ids[r];
    const auto misplaced = [&](Offset i) {
      return held[i] <= (i > 0 ? held[i - 1] : -1) || held[i] >= num_edges[r];
    };
    require(held.size() == relations[r].indices.size() &&
                parallel_find(context, held.size(), misplaced) < 0,
            "global_ids must hold an ascending id below ", num_edges[r], " for each edge");
    self_loops.push_back(loops_by_node(context, graph, r));
  }
}

const Graph& checked_shape(const PartitionedGraph& graph) {
  const Graph& shape = graph.local.at(0).graph;
  const auto ends = [](const Relation& r) { return std::pair(r.source_type, r.destination_type); };
  for (const Partition& part : graph.local) {
    if (std::ranges::equal(part.graph.relations(), shape.relations(), {}, ends, ends) &&
        std::ranges::equal(part.graph.types(), graph.owners, {}, &NodeType::count,
                           &Array<NodeId>::size)) {
      continue;
    }
    fail<ValueError>("partition ", part.site, " has other nodes or relations than the rest");
  }
  return shape;
}

void check_owner(const Array<NodeId>& owners, Offset node, int site) {
  if (owners[node] == site) return;
  fail<ValueError>("the ranks disagree on whether partition ", site, " or ", owners[node],
                   " owns node ", node, "; all must open the same partitions");
}

std::vector<FoundEdge> PartitionedGraph::find_edges(int relation,
                                                    std::span<const NodePair> queries) const {
  const Relation& shape = checked_shape(*this).relations().at(relation);
  const Array<NodeId>& owner_of = owners[shape.destination_type];
  const Routing routing(network, std::ssize(queries), [&](Offset i) {
    return queries[i].destination < 0 ? 0 : owner_of[queries[i].destination];
  });
  const auto sites = static_cast<int>(network.servers.size());
  std::vector<std::vector<Offset>> asked(sites);
  std::vector<Message> questions(sites);
  for (int site = 0; site < sites; ++site) {
    std::vector<NodePair> pairs;
    for (Offset query = 0; query < std::ssize(queries); ++query) {
      if (queries[query].destination >= 0 && routing.site(query) != site) continue;
      asked[site].push_back(query);
      pairs.push_back(queries[query]);
    }
    questions[site].put(std::move(pairs));
  }
  const auto answer = [&](int site, Message& question) {
    const Partition& partition = at_site(local, site);
    const Array<Offset>& edge_ids = partition.graph.relations()[relation].edge_ids;
    const auto pairs = question.take<NodePair>();
    for (const auto [source, destination] : pairs) {
      Message::expect(source >= 0 && source < owners[shape.source_type].size() &&
                      destination < owner_of.size());
      if (destination >= 0) check_owner(owner_of, destination, site);
    }
    auto found = khop::find_edges(partition.graph, relation, pairs.span());
    for (FoundEdge& edge : found) {
      edge.position =
          partition
              .global_ids[relation][edge_ids.empty() ? edge.position : edge_ids[edge.position]];
    }
    return Message().put(std::move(found));
  };
  auto answers = ask(network, std::move(questions), answer, "the edges between pairs");
  std::vector<FoundEdge> found;
  for (int site = 0; site < sites; ++site) {
    for (FoundEdge edge : answers[site].take<FoundEdge>()) {
      Message::expect(edge.destination >= 0 && edge.destination < owner_of.size() &&
                      edge.position >= 0 && edge.query >= 0 &&
                      edge.query < std::ssize(asked[site]));
      edge.query = asked[site][edge.query];
      const Offset wanted = queries[edge.query].destination;
      Message::expect(wanted < 0 || wanted == edge.destination);
      found.push_back(edge);
    }
  }
  std::stable_sort(found.begin(), found.end(),
                   [](const auto& a, const auto& b) { return a.query < b.query; });
  return found;
}

std::vector<Column> PartitionedGraph::gather_edges(int relation,
                                                   const std::vector<std::vector<Column>>& columns,
                                                   const Sample& drawn) const {
  const int type = checked_shape(*this).relations().at(relation).destination_type;
  const SampledEdges& edges = drawn.edges.at(relation);
  const Offset count = edges.ids.size();
  const Routing routing(network, count, [&](Offset i) {
    return owners[type][drawn.nodes[type].ids[edges.index[count + i]]];
  });
  return gather_routed(
      network, routing, edges.ids, columns.at(0),
      [&](int site) -> const std::vector<Column>& {
        return columns.at(&at_site(local, site) - local.data());
      },
      [&](int site, std::span<Offset> keys) {
        const Array<Offset>& held = at_site(local, site).global_ids[relation];
        for (Offset& key : keys) {
          const Offset* found = std::lower_bound(held.begin(), held.end(), key);
          key = found != held.end() && *found == key ? found - held.begin() : -1;
        }
      });
}

}  // namespace khop
