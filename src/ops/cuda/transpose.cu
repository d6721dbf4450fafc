// A stable sort of the positions by source.
#include <bit>

#include "base/cuda/launch.h"
#include "base/search.h"
#include "ops/back_ends.h"

namespace khop::cuda {

Adjacency transpose(const Context& context, const Adjacency& adjacency) {
  const AdjacencyView edges(adjacency);
  auto sorted_sources = context.allocate<NodeId>(edges.edges);
  auto order = context.allocate<Offset>(edges.edges);
  NodeId* keys = sorted_sources.data();
  Offset* positions = order.data();
  launch(context, "transpose_keys", edges.edges, [=] KHOP_HOST_DEVICE(Offset at) {
    keys[at] = static_cast<NodeId>(edges.sources[at]);
    positions[at] = at;
  });
  sort_pairs(context, sorted_sources, order,
             static_cast<int>(std::bit_width(static_cast<std::uint64_t>(adjacency.num_sources))));

  const Offset sources = adjacency.num_sources;
  const auto indptr = context.allocate<Offset>(sources + 1);
  const auto indices = context.allocate<NodeId>(edges.edges);
  Offset* starts = indptr.data();
  NodeId* destinations = indices.data();
  keys = sorted_sources.data();
  positions = order.data();
  launch(context, "transpose", std::max(sources + 1, edges.edges), [=] KHOP_HOST_DEVICE(Offset i) {
    if (i <= sources) starts[i] = bisect(0, edges.edges, [&](Offset at) { return keys[at] < i; });
    if (i >= edges.edges) return;
    destinations[i] = static_cast<NodeId>(list_of(edges.indptr, edges.rows, positions[i]));
    positions[i] = edges.edge_id(positions[i]);
  });
  return {indptr, indices, order, edges.rows};
}

}  // namespace khop::cuda
