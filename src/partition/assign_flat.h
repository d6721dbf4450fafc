// A graph seen as one set of nodes, numbered type after type, with the loads that parts balance.
#pragma once

#include <array>

#include "khop/partition/assign.h"

namespace khop::partition {

using Labels = std::vector<Offset>;  // [node]: its cluster or its part

// What a node, a cluster or a part holds.
struct Load {
  Offset nodes = 0;
  Offset edges = 0;
  Offset seeds = 0;

  Load operator+(const Load& other) const {
    return {nodes + other.nodes, edges + other.edges, seeds + other.seeds};
  }
  Load operator-(const Load& other) const {
    return {nodes - other.nodes, edges - other.edges, seeds - other.seeds};
  }
  std::array<double, 3> shares_of(const Load& whole) const {
    const auto share = [](Offset some, Offset all) {
      return all > 0 ? static_cast<double>(some) / static_cast<double>(all) : 0;
    };
    return {share(nodes, whole.nodes), share(edges, whole.edges), share(seeds, whole.seeds)};
  }
};

class FlatGraph {
 public:
  // Checks the options. The graph must outlive the view.
  FlatGraph(const Context& context, const Graph& graph, const PartitionOptions& options);

  Offset size() const { return total_.nodes; }
  const Load& total() const { return total_; }
  Load load(Offset node) const { return {1, degrees_[node], is_seed_[node] ? 1 : 0}; }

  // Calls visit(source) for each edge that points at the node, self-loops aside.
  template <class Visit>
  void each_source(Offset node, const Visit& visit) const {
    for (const Relation& relation : graph_.relations()) {
      const Offset id = node - starts_[relation.destination_type];
      if (id < 0 || node >= starts_[relation.destination_type + 1]) continue;
      const Offset start = starts_[relation.source_type];
      for (Offset at = relation.indptr[id], end = relation.indptr[id + 1]; at < end; ++at) {
        const Offset source = start + relation.indices[at];
        if (source != node) visit(source);
      }
    }
  }

  // Calls visit(source, destination) for each edge, self-loops aside.
  template <class Visit>
  void each_edge(const Visit& visit) const {
    for (Offset node = 0; node < size(); ++node)
      each_source(node, [&](Offset source) { visit(source, node); });
  }

  Labels labels_of(const Owners& owners) const;  // checks them
  Owners owners_of(const Labels& labels) const;

 private:
  const Graph& graph_;
  int parts_;
  std::vector<Offset> starts_;  // [node type], and the end
  std::vector<Offset> degrees_;
  std::vector<bool> is_seed_;
  Load total_;
};

}  // namespace khop::partition
