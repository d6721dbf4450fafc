#include "graph/check.h"

#include "base/parallel.h"
#include "base/random.h"
#include "graph/view.h"
#include "khop/base/error.h"

namespace khop {
namespace {

void check_length(const char* name, Offset length, Offset expected) {
  require(length == 0 || length == expected, name, " has ", length, " entries instead of ",
          expected);
}

// Equal sums of hashes stand in for marking each id, which would miss the cache on every edge.
void check_permutation(const Context& context, const Array<Offset>& ids) {
  std::atomic<std::uint64_t> difference = 0;
  std::atomic<bool> in_range = true;
  parallel_for(context, ids.size(), kGrain, [&](Offset first, Offset last) {
    std::uint64_t sum = 0;
    for (Offset i = first; i < last; ++i) {
      if (ids[i] < 0 || ids[i] >= ids.size()) in_range = false;
      sum += mix(ids[i]) - mix(i);
    }
    difference += sum;
  });
  require(in_range && difference == 0, "edge_ids must hold each id below ", ids.size(), " once");
}

bool weights_agree(const RelationView& view, Offset node) {
  Offset before = 0;
  for (Offset at = view.indptr[node]; at < view.indptr[node + 1]; ++at) {
    const Offset sum = view.cumulative_weights[at];
    if (sum < before || sum > kMaxListWeight) return false;
    if (view.zeros_before == nullptr) {
      if (sum == before) return false;
    } else if (view.zeros_before[at] < 0 || view.zeros_before[at] > at ||
               view.zeros_before[at + 1] != view.zeros_before[at] + (sum == before ? 1 : 0)) {
      return false;
    }
    before = sum;
  }
  return true;
}

}  // namespace

void check_node_ids(const Context& context, const std::string& argument, const Matrix& ids,
                    const NodeType& type) {
  const IdView view(ids);
  const Offset bad = parallel_find(context, view.size(),
                                   [&](Offset i) { return view[i] < 0 || view[i] >= type.count; });
  if (bad < 0) return;
  fail<IndexError>(argument, "[", bad, "] is ", view[bad], ", but ",
                   type.name.empty() ? "the graph" : "node type '" + type.name + "'", " has ",
                   type.count, " nodes",
                   type.count > 0 ? join(" (ids 0 to ", type.count - 1, ")") : "");
}

bool in_time_order(const RelationView& view, Offset node) {
  for (Offset at = view.indptr[node] + 1; at < view.indptr[node + 1]; ++at) {
    if (view.time(at) < view.time(at - 1)) return false;
  }
  return true;
}

void check_types(const std::vector<NodeType>& types) {
  for (const NodeType& type : types) {
    require(type.count >= 0 && type.count <= kMaxNodes, "num_nodes is ", type.count,
            ", but a node type holds 0 to ", kMaxNodes, " nodes");
    check_length("node_time", type.times.size(), type.count);
  }
}

void check_endpoint_types(int source_type, int destination_type,
                          const std::vector<NodeType>& types) {
  for (const int type : {source_type, destination_type}) {
    require(type >= 0 && type < std::ssize(types), "a relation names node type ", type, " of ",
            types.size());
  }
}

void check_indptr(const Context& context, IdView indptr, Offset lists, Offset items) {
  require(indptr.size() == lists + 1, "indptr has ", indptr.size(), " entries, but ", lists,
          " lists need ", lists + 1);
  require(indptr[0] == 0, "indptr[0] is ", indptr[0], " instead of 0");
  const Offset bad =
      parallel_find(context, lists, [&](Offset i) { return indptr[i + 1] < indptr[i]; });
  if (bad >= 0) {
    fail<ValueError>("indptr falls from ", indptr[bad], " to ", indptr[bad + 1], " at entry ",
                     bad + 1);
  }
  require(indptr[lists] == items, "indptr ends at ", indptr[lists], ", but indices has ", items,
          " entries");
}

void check_relation(const Context& context, const Relation& relation,
                    const std::vector<NodeType>& types) {
  check_endpoint_types(relation.source_type, relation.destination_type, types);
  const Offset nodes = types[relation.destination_type].count;
  const Offset edges = relation.indices.size();
  check_indptr(context, IdView(relation.indptr), nodes, edges);
  check_node_ids(context, "indices", relation.indices, types[relation.source_type]);
  check_length("edge_ids", relation.edge_ids.size(), edges);
  check_length("times", relation.times.size(), edges);
  check_length("cumulative_weights", relation.cumulative_weights.size(), edges);
  check_length("zeros_before", relation.zeros_before.size(), edges + 1);
  check_permutation(context, relation.edge_ids);

  const RelationView view = view_of(relation, types);
  if (view.timed()) {
    const Offset bad =
        parallel_find(context, nodes, [&](Offset v) { return !in_time_order(view, v); });
    require(bad < 0, "the edges of node ", bad, " are not in order of time");
  }
  if (view.cumulative_weights != nullptr) {
    const Offset bad =
        parallel_find(context, nodes, [&](Offset v) { return !weights_agree(view, v); });
    require(bad < 0, "the cumulative weights of node ", bad, " are inconsistent");
  }
}

}  // namespace khop
