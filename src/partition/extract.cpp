#include "khop/partition/extract.h"

#include <bit>
#include <numeric>

#include "base/parallel.h"
#include "khop/base/error.h"

namespace khop {
namespace {

// Replaces distinct ids below `limit` by their ranks, and returns them sorted. It needs two bits
// for each possible id, where a sort would need 16 bytes for each given one.
Array<Offset> rank_in_place(const Context& context, const Array<Offset>& ids, Offset limit) {
  const auto present = zeroed_array<std::uint64_t>(ceil_div(limit, Offset{64}));
  for (const Offset id : ids) present[id / 64] |= std::uint64_t{1} << id % 64;
  const auto before = zeroed_array<Offset>(present.size());
  for (Offset i = 1; i < before.size(); ++i) {
    before[i] = before[i - 1] + std::popcount(present[i - 1]);
  }
  auto sorted = context.allocate<Offset>(ids.size());
  parallel_each(context, ids.size(), [&](Offset i) {
    const Offset id = ids[i];
    ids[i] =
        before[id / 64] + std::popcount(present[id / 64] & ((std::uint64_t{1} << id % 64) - 1));
    sorted[ids[i]] = id;
  });
  return sorted;
}

}  // namespace

OwnedLists owned_lists(const Context& context, const Graph& graph, int relation,
                       const Array<NodeId>& owners, int part) {
  const Relation& all = graph.relations().at(relation);
  const Offset nodes = all.indptr.size() - 1;
  require(owners.size() == nodes, "there are ", owners.size(), " owners for ", nodes, " nodes");
  Relation own{all.source_type, all.destination_type, zeroed_array<Offset>(nodes + 1)};
  for (Offset node = 0; node < nodes; ++node) {
    const Offset degree = all.indptr[node + 1] - all.indptr[node];
    own.indptr[node + 1] = own.indptr[node] + (owners[node] == part ? degree : 0);
  }
  const auto positions = context.allocate<Offset>(own.indptr[nodes]);
  parallel_each(context, nodes, [&](Offset node) {
    std::iota(positions.begin() + own.indptr[node], positions.begin() + own.indptr[node + 1],
              all.indptr[node]);
  });
  const auto taken = [&]<class T>(const Array<T>& values) {
    auto out = context.allocate<T>(values.empty() ? 0 : positions.size());
    parallel_each(context, out.size(), [&](Offset i) { out[i] = values[positions[i]]; });
    return out;
  };
  own.indices = taken(all.indices);
  own.times = taken(all.times);
  own.cumulative_weights = taken(all.cumulative_weights);
  own.edge_ids = taken(all.edge_ids);
  if (!all.zeros_before.empty()) {
    own.zeros_before = context.allocate<Offset>(positions.size() + 1);
    own.zeros_before[0] = 0;
    for (Offset i = 0; i < positions.size(); ++i) {
      const Offset* zeros = &all.zeros_before[positions[i]];
      own.zeros_before[i + 1] = own.zeros_before[i] + zeros[1] - zeros[0];
    }
  }
  if (all.edge_ids.empty()) return {own, positions};
  return {own, rank_in_place(context, own.edge_ids, all.indices.size())};
}

HeldRows held_rows(const Array<NodeId>& owners, int part, const Array<Offset>& cached) {
  check_node_ids({}, "cached", cached, {"", owners.size()});
  const auto rows = zeroed_array<NodeId>(owners.size());
  for (const Offset node : cached) rows[node] = 1;
  std::vector<Offset> nodes;
  for (Offset node = 0; node < owners.size(); ++node) {
    const bool held = rows[node] != 0 || owners[node] == part;
    rows[node] = held ? static_cast<NodeId>(nodes.size()) : -1;
    if (held) nodes.push_back(node);
  }
  return {Array<Offset>(std::move(nodes)), rows};
}

}  // namespace khop
