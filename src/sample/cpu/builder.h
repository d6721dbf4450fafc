#pragma once

#include "sample/cpu/node_set.h"

namespace khop {

// Merges draws into a sample, hop by hop. It never reads the graph's edges, so the draws may come
// from anywhere. For each hop: append each relation's draws for its `frontier`, then `close_hop`.
class SampleBuilder {
 public:
  // The graph and the options must outlive the builder.
  SampleBuilder(const Graph& graph, const SampleOptions& options, const Seeds& seeds);

  Frontier frontier(int relation) const;
  Draws& draws(int relation) { return edges_[relation].drawn; }
  void close_hop();

  // After the last hop, for an induced sample: every node that the relation points at, and then,
  // piece by piece and in order, all eligible edges of those from `first_row` on.
  Frontier destinations(int relation) const;
  void add_induced(int relation, Offset first_row, Draws& eligible);

  Sample finish();

 private:
  struct Nodes {
    NodeSet set;
    std::vector<Offset> starts;  // the first row of each hop's nodes, and the end
  };
  struct Edges {
    Draws drawn;                 // sources become rows when their hop closes
    std::vector<Offset> starts;  // each hop's first entry in drawn.offsets, and the end
    Growing<Offset> induced_destinations;
  };

  Offset hop() const { return std::ssize(nodes_.front().starts) - 2; }
  const Nodes& destination_nodes(int relation) const;
  // The rows that `hop` expands.
  std::pair<Offset, Offset> rows_of(const Nodes& nodes, Offset hop) const;
  SampledEdges finish_edges(int relation);

  const Graph& graph_;
  const SampleOptions& options_;
  std::vector<Nodes> nodes_;
  std::vector<Edges> edges_;
};

}  // namespace khop
