// What one partition stores of a graph.
#pragma once

#include "khop/graph/graph.h"

namespace khop {

struct OwnedLists {
  Relation edges;            // numbered from 0, in the order of their ids in the whole graph
  Array<Offset> global_ids;  // those ids
};

// The relation with the lists of other parts' nodes emptied. `owners` has each destination's part.
// Lists keep their order and weights. The arrays with an entry for each edge are the context's.
OwnedLists owned_lists(const Context& context, const Graph& graph, int relation,
                       const Array<NodeId>& owners, int part);

struct HeldRows {
  Array<Offset> nodes;  // the part's own and those that it caches, ascending
  Array<NodeId> rows;   // each node's place among them, or -1
};

HeldRows held_rows(const Array<NodeId>& owners, int part, const Array<Offset>& cached);

}  // namespace khop
