// A sample of edges that the caller chose.
#pragma once

#include "khop/sample/sample.h"

namespace khop {

// One relation's edges in one hop, between nodes as the graph numbers them.
struct GivenEdges {
  Array<Offset> sources;
  Array<Offset> destinations;
  std::optional<Array<Offset>> ids;  // without them, the edges need not be the graph's
};

// Checks `hops`, given as [hop][relation], and numbers their nodes as `sample` would. Each edge
// must point at a node that its hop expands, and every copy of a repeated seed gets it. An edge is
// left out if it joins the same nodes as an excluded one. An id that was not given is -1.
// Of the options, only the number of hops and `resample` may differ from their defaults.
Sample sample_of_edges(const Context& context, const Graph& graph, const SampleOptions& options,
                       const Seeds& seeds, const std::vector<std::vector<GivenEdges>>& hops);

}  // namespace khop
