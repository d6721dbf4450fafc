#include "khop/partition/check.h"

#include "base/parallel.h"
#include "khop/base/error.h"

namespace khop {

Array<std::int32_t> checked_owners(const Context& context, const std::string& argument,
                                   const Array<Offset>& given, int parts) {
  const Offset bad = parallel_find(context, given.size(),
                                   [&](Offset i) { return given[i] < 0 || given[i] >= parts; });
  if (bad >= 0) {
    fail<ValueError>(argument, "[", bad, "] is ", given[bad], ", but parts are 0 to ", parts - 1);
  }
  auto owners = zeroed_array<std::int32_t>(given.size());
  parallel_each(context, given.size(),
                [&](Offset i) { owners[i] = static_cast<std::int32_t>(given[i]); });
  return owners;
}

std::vector<Offset> check_holdings(const Context& context, const Graph& graph, const Holdings& held,
                                   int parts, const Owners& agreed) {
  const auto& types = graph.types();
  const auto covers = [&](const Owners& arrays) {
    return std::ranges::equal(types, arrays, {}, &NodeType::count, &Array<NodeId>::size);
  };
  require(covers(held.owners) && covers(held.rows),
          "it does not give each node an owner and a row");
  require(covers(agreed), "it has other nodes than the other parts");
  std::vector<Offset> counts(types.size());
  for (std::size_t type = 0; type < types.size(); ++type) {
    for (Offset node = 0; node < types[type].count; ++node) {
      const int owner = held.owners[type][node];
      const NodeId row = held.rows[type][node];
      require(owner >= 0 && owner < parts, "it gives node ", node, " to part ", owner,
              ", but parts are 0 to ", parts - 1);
      require(owner == agreed[type][node], "it and another part disagree on the owners of nodes");
      require(row >= 0 || owner != held.part, "it does not give each of its own nodes a row");
      require(row < 0 || row == counts[type],
              "its rows are not numbered in the order of their nodes");
      if (row >= 0) ++counts[type];
    }
  }
  for (const Relation& edges : graph.relations()) {
    const Array<NodeId>& owners = held.owners[edges.destination_type];
    const auto is_foreign = [&](Offset node) {
      return owners[node] != held.part && edges.indptr[node] != edges.indptr[node + 1];
    };
    require(parallel_find(context, owners.size(), is_foreign) < 0,
            "it has edges that point at a node of another part");
  }
  return counts;
}

}  // namespace khop
