// The checks that stand between outside arrays and kernels that trust them.
#pragma once

#include "graph/view.h"

namespace khop {

// No neighbour list's integer weights sum to more than this.
inline constexpr Offset kMaxListWeight = Offset{1} << 62;

bool in_time_order(const RelationView& view, Offset node);
void check_types(const std::vector<NodeType>& types);
void check_endpoint_types(int source_type, int destination_type,
                          const std::vector<NodeType>& types);
void check_indptr(const Context& context, IdView indptr, Offset lists, Offset items);
// Every invariant that graph.h states.
void check_relation(const Context& context, const Relation& relation,
                    const std::vector<NodeType>& types);

}  // namespace khop
