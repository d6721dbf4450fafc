#pragma once

#include "sample/cpu/draw.h"

namespace khop {

// The nodes of one type in a sample, in order of first appearance, with a map from node (and root,
// when disjoint) to row. A batch that covers much of the graph uses an array indexed by node;
// any other, a hash table of its own size. Neither is cleared in proportion to the graph.
class NodeSet {
 public:
  // The seeds keep their rows, repeats included. `first_root` is negative unless disjoint.
  NodeSet(Offset num_nodes, const Array<Offset>& seeds, Offset first_root);
  NodeSet(NodeSet&&) noexcept;
  ~NodeSet();

  Offset size() const { return ids_.size(); }
  Frontier all() const { return {ids_.array(), roots_.array()}; }

  // Replaces each of nodes[0, count) by its row, adding those that are new.
  // `roots` has one entry for each when disjoint.
  void add(NodeId* nodes, const NodeId* roots, Offset count);
  // The same, but a node that is absent becomes -1.
  void find(NodeId* nodes, const NodeId* roots, Offset count);

 private:
  struct DirectMap;
  struct Slot {
    NodeId node;
    NodeId row;  // negative in a free slot
  };

  void make_regions(const NodeId* roots, Offset count);
  void reserve(const NodeId* new_roots, Offset extra);
  Offset home_of(NodeId node, NodeId root) const;
  Slot& slot_of(NodeId node, NodeId root, Offset home) const;
  template <class Visit>
  void for_each_slot(const NodeId* nodes, const NodeId* roots, Offset count, const Visit& visit);

  Offset num_nodes_;
  bool disjoint_;
  Growing<Offset> ids_;
  Growing<Offset> roots_;
  std::unique_ptr<DirectMap> direct_;
  Array<Slot> slots_;
  // Where each root's slots start, or empty. A root's edges come together, and so stay in cache.
  std::vector<Offset> regions_;
};

}  // namespace khop
