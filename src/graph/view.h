#pragma once

#include "khop/graph/graph.h"

namespace khop {

// A relation as a kernel reads it. An absent array is null.
struct RelationView {
  const Offset* indptr = nullptr;
  const NodeId* indices = nullptr;
  const Offset* edge_ids = nullptr;
  const Time* times = nullptr;
  const Time* source_times = nullptr;
  const Offset* cumulative_weights = nullptr;
  const Offset* zeros_before = nullptr;
  Offset num_edges = 0;
  int source_type = 0;

  KHOP_HOST_DEVICE Offset edge_id(Offset position) const {
    return edge_ids != nullptr ? edge_ids[position] : position;
  }
  KHOP_HOST_DEVICE bool timed() const { return times != nullptr || source_times != nullptr; }
  // The time that orders the neighbour lists.
  KHOP_HOST_DEVICE Time time(Offset position) const {
    return times != nullptr ? times[position] : source_times[indices[position]];
  }
};

inline RelationView view_of(const Relation& relation, const std::vector<NodeType>& types) {
  return {relation.indptr.data(),
          relation.indices.data(),
          relation.edge_ids.data(),
          relation.times.data(),
          types[relation.source_type].times.data(),
          relation.cumulative_weights.data(),
          relation.zeros_before.data(),
          relation.indices.size(),
          relation.source_type};
}

// SelfLoops as a kernel reads them. Both are null if there are none.
struct LoopsView {
  const Offset* indptr = nullptr;
  const Offset* positions = nullptr;
};

inline LoopsView view_of(const SelfLoops& loops) {
  return {loops.indptr.data(), loops.positions.data()};
}

}  // namespace khop
