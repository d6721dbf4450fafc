// A partition's edges, and questions about particular ones.
#include "base/parallel.h"
#include "cluster/message.h"
#include "khop/cluster/partitioned.h"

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
    self_loops.push_back(khop::self_loops(context, graph, r));
  }
}

std::vector<FoundEdge> PartitionedGraph::find_edges(int relation,
                                                    std::span<const NodePair> queries) const {
  const Array<NodeId>& owner_of =
      owners.at(local.at(0).graph.relations().at(relation).destination_type);
  const auto sites = static_cast<int>(network.servers.size());
  std::vector<std::vector<Offset>> asked(sites);
  std::vector<Message> questions(sites);
  for (int site = 0; site < sites; ++site) {
    std::vector<NodePair> pairs;
    for (Offset query = 0; query < std::ssize(queries); ++query) {
      if (queries[query].destination >= 0 && owner_of[queries[query].destination] != site) continue;
      asked[site].push_back(query);
      pairs.push_back(queries[query]);
    }
    questions[site].put(std::move(pairs));
  }
  const auto answer = [&](int site, Message& question) {
    const Partition& partition = at_site(local, site);
    const Array<Offset>& edge_ids = partition.graph.relations()[relation].edge_ids;
    auto found = khop::find_edges(partition.graph, relation, question.take<NodePair>().span());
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
      Message::expect(edge.destination >= 0 && edge.destination < owner_of.size());
      edge.query = asked[site].at(edge.query);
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
  const int type = local.at(0).graph.relations().at(relation).destination_type;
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
