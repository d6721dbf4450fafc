// Train, validation and test edges that cannot leak into one another.
#pragma once

#include "khop/graph/graph.h"

namespace khop {

struct LinkSplit {
  std::vector<int> relations;  // the one to split, and then others that hold its reverses
  double validation = 0;       // shares of its pairs, or by time of its edges
  double test = 0;
};

// [place in LinkSplit::relations][edge id]: 0 for train, 1 for validation and 2 for test.
using EdgeParts = std::vector<Array<std::uint8_t>>;

// All edges between two nodes share a part. A pair that only a reverse relation holds is no target,
// so it stays with the train edges.
EdgeParts split_by_pair(const Context& context, const Graph& graph, const LinkSplit& split,
                        std::uint64_t random_seed);

// Each part comes strictly after the one before.
EdgeParts split_by_time(const Context& context, const Graph& graph, const LinkSplit& split);

// The ids, ascending, of one relation's edges in the parts from `first` to `last`, both included.
Array<Offset> ids_in_parts(const Array<std::uint8_t>& parts, int first, int last);

}  // namespace khop
