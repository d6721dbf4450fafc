// A graph is a set of relations over typed nodes. A plain graph has one of each.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "khop/base/context.h"
#include "khop/base/once.h"

namespace khop {

struct NodeType {
  std::string name;  // empty in a plain graph
  Offset count = 0;
  Array<Time> times = {};  // one per node, or none
};

// Edges in compressed sparse column form: the edges that point at node v take the positions
// [indptr[v], indptr[v + 1]), in order of (time, edge id). An edge's time is its own, or else its
// source's. Arrays that a relation does not need are empty.
struct Relation {
  int source_type = 0;
  int destination_type = 0;
  Array<Offset> indptr = {};
  Array<NodeId> indices = {};   // the sources
  Array<Offset> edge_ids = {};  // empty where each id equals its position
  Array<Time> times = {};
  // Each list's running sum of integer weights, the position's own included.
  Array<Offset> cumulative_weights = {};
  // How many zero weights lie before each position, and before the end. Empty if none is zero.
  Array<Offset> zeros_before = {};
};

// A user's edges, in the order that defines their ids. Give `destinations`, or `indptr` for edges
// that are grouped by destination already. Ids are 32- or 64-bit integers.
struct EdgeList {
  int source_type = 0;
  int destination_type = 0;
  Matrix sources = {};
  Matrix destinations = {};
  std::optional<Matrix> indptr = {};
  Array<Time> times = {};
  Matrix weights = {};  // float32 or float64
};

// The lists that appends have changed, which have moved out of a relation's first arrays. Each is
// whole: slot s has the positions [indptr[2s], indptr[2s + 1]), and slot 0 is empty. Later appends
// write only where no slot or page of this graph points. All is empty if nothing has moved.
struct MovedLists {
  Relation lists = {};
  Array<std::int32_t> pages = {};  // a tree of three levels, from node to slot
  Offset root = 0;
  Offset root_size = 0;
  Offset base_nodes = 0;  // later ones have no list in the first arrays
};

// Edges to append. `edges.weights` is not read: a list that changes is weighed anew, so the weights
// of all the relation's edges are needed, by id and in two pieces.
struct NewEdges {
  EdgeList edges = {};
  Matrix first_weights = {};
  Matrix later_weights = {};
};

// Immutable, and cheap to copy: copies share their arrays.
class Graph {
 public:
  // Checks and copies the edges.
  static Graph build(const Context& context, std::vector<NodeType> types,
                     const std::vector<EdgeList>& edges);
  // Checks arrays that `build` once made, and uses them in place.
  static Graph adopt(const Context& context, std::vector<NodeType> types,
                     std::vector<Relation> relations);

  // This graph and more, at a cost that follows the lists that change. `types` has the new counts,
  // and the new nodes' times. New edges take the next ids.
  Graph append(const Context& context, const std::vector<NodeType>& types,
               const std::vector<NewEdges>& edges) const;

  const std::vector<NodeType>& types() const { return types_; }
  const std::vector<Relation>& relations() const { return folded().relations_; }

  // The same graph without moved lists. The first call after an append builds it.
  const Graph& folded() const { return growth_ != nullptr ? fold() : *this; }
  bool is_folded() const;
  // Whether the moved lists and their old copies take more memory than a folded graph would. Going
  // on from `folded()` then keeps appends' memory bounded.
  bool wants_folding() const;

  // A graph as neighbour sampling reads it, which never folds it.
  const std::vector<Relation>& bases() const { return relations_; }
  const MovedLists& moved(int relation) const;
  // The memory that a type's times begin, which stays the same over many appends.
  Array<Time> time_buffer(int type) const;

  // Each edge's position, by id; empty where the two are equal. The first call on a relation with
  // edge ids builds this index, of 8 bytes an edge.
  Array<Offset> positions_by_id(const Context& context, int relation) const;
  // Where the edges with these ids sit, sorted and without repeats.
  Array<Offset> positions_of(const Context& context, int relation, const Array<Offset>& ids) const;

  // A node with at least this many edges is searched through `positions_by_source`.
  static constexpr Offset kHubDegree = 4096;
  // The positions of a hub's edges, in order of source and then of position. The first call on a
  // hub builds this index, of 8 bytes an edge.
  std::span<const Offset> positions_by_source(int relation, Offset hub) const;

 private:
  struct Indexes {
    Once<Array<Offset>> by_id;
    // Two hubs' lists start kHubDegree apart or more, so a start divided by that names its hub.
    std::vector<Once<std::vector<Offset>>> by_source;
  };
  struct Growth;
  Graph(std::vector<NodeType> types, std::vector<Relation> relations,
        std::shared_ptr<Growth> growth = nullptr);
  const Graph& fold() const;

  std::vector<NodeType> types_;
  std::vector<Relation> relations_;
  std::shared_ptr<std::vector<Indexes>> indexes_;  // [relation]
  std::shared_ptr<Growth> growth_;                 // null unless it was made by `append`
};

// The positions, in order, of the edges from a node to itself.
Array<Offset> self_loops(const Context& context, const Graph& graph, int relation);

// Node v's self-loops are at positions[indptr[v]] and up to indptr[v + 1]. Both arrays are empty
// for a relation that has none.
struct SelfLoops {
  Array<Offset> indptr = {};
  Array<Offset> positions = {};
};
SelfLoops loops_by_node(const Context& context, const Graph& graph, int relation);

// Throws an IndexError that begins with `argument` unless every id is a node of `type`.
void check_node_ids(const Context& context, const std::string& argument, const Matrix& ids,
                    const NodeType& type);

}  // namespace khop
