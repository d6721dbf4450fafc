// Some or all of a relation's edges, read straight from its lists. Wherever a function takes `ids`,
// they must ascend, and the edge with the id ids[i] becomes edge i of the result.
#pragma once

#include "khop/graph/graph.h"

namespace khop {

// Edges as a user would give them, in order of id.
struct ListedEdges {
  Array<Offset> pairs;  // every source, and then every destination
  Array<Time> times;    // empty if the edges have none of their own
};

// Without `ids`, all edges.
ListedEdges list_edges(const Context& context, const Graph& graph, int relation,
                       const std::optional<Array<Offset>>& ids = {});

// The pairs of a relation within one node type, followed by a new loop for every node.
Array<Offset> pairs_with_loops(const Context& context, const Graph& graph, int relation);

// The ids of the edges whose two ends are different nodes.
Array<Offset> ids_without_loops(const Context& context, const Graph& graph, int relation);

// The entries `ids` of a relation's weights, which are in order of edge id, as in an EdgeList.
Matrix select_weights(const Context& context, const Matrix& weights, const Array<Offset>& ids);

// What Graph::build would make of these edges alone, without sorting them again. A weighted
// relation needs their `weights`, from select_weights, since its lists keep only scaled sums.
Relation select_edges(const Context& context, const Graph& graph, int relation,
                      const Array<Offset>& ids, const Matrix& weights = {});

}  // namespace khop
