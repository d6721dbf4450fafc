// What two nodes have had to do with each other, before a given time.
#pragma once

#include "khop/graph/graph.h"

namespace khop {

// An index of one relation, of 12 bytes an edge and 24 for each pair of neighbours.
class PairHistory {
 public:
  // A pair's row. An age is the time since the latest such edge, or 0 if there is none. Neighbours
  // count whichever way their edges point, and neither end is its own.
  enum Column : std::uint8_t { forward, forward_age, backward, backward_age, common, kColumns };

  PairHistory(const Context& context, const Graph& graph, int relation);

  // A row for each pair, from the edges strictly before its time. Without times every edge counts,
  // and ages are 0. Between two node types, only `forward` and its age can be other than 0.
  Array<Offset> features(const Context& context, const Array<Offset>& sources,
                         const Array<Offset>& destinations, const Array<Time>& times) const;

 private:
  // Each node's list, in order of node and then of time.
  struct Lists {
    Array<Offset> indptr = {};
    Array<NodeId> nodes = {};
    Array<Time> times = {};
  };
  struct Meetings {
    Offset count = 0;
    Time latest = 0;
  };
  static Lists sorted(const Context& context, const Array<NodeId>& owners,
                      const Array<NodeId>& nodes, const Array<Time>& times, Offset num_owners);
  static Lists first_meetings(const Lists& lists);
  Meetings meetings(NodeId source, NodeId destination, Time before) const;
  Offset common_neighbours(NodeId one, NodeId other, Time before) const;

  NodeType source_type_;
  NodeType destination_type_;
  bool timed_ = false;
  Lists incoming_;
  Lists neighbours_;  // each once, with the time of the first edge; empty between two types
};

}  // namespace khop
