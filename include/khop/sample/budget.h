// The sampler of Hu et al. (2020), which keeps a typed sample balanced among its node types.
#pragma once

#include "khop/sample/sample.h"

namespace khop {

// Returns each type's seeds, and then the nodes that each hop adds: up to counts[type][hop].
// Every node so far shares one vote among up to 50 of its neighbours in each relation, and new
// nodes are drawn without replacement, in proportion to the square of their votes.
std::vector<Array<Offset>> nodes_by_budget(const Graph& graph,
                                           const std::vector<std::vector<Offset>>& counts,
                                           const Seeds& seeds);

}  // namespace khop
