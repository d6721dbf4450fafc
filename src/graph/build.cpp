// From a user's edge list to a relation: check, group by destination, order by time, sum weights.
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "graph/check.h"
#include "graph/group.h"
#include "graph/view.h"
#include "graph/weigh.h"
#include "khop/base/error.h"

namespace khop {
namespace {

constexpr Offset kListGrain = 1024;

template <class T, class Read>
Array<T> filled(const Context& context, Offset size, const Read& read) {
  auto values = context.allocate<T>(size);
  parallel_each(context, size, [&](Offset i) { values[i] = static_cast<T>(read(i)); });
  return values;
}

Groups group_edges(const Context& context, const EdgeList& edges, const NodeType& sources,
                   const NodeType& destinations) {
  const IdView from(edges.sources);
  if (edges.indptr) {
    const IdView indptr(*edges.indptr);
    check_indptr(context, indptr, destinations.count, from.size());
    check_node_ids(context, "indices", edges.sources, sources);
    return {filled<Offset>(context, indptr.size(), [&](Offset i) { return indptr[i]; }),
            filled<NodeId>(context, from.size(), [&](Offset i) { return from[i]; }),
            {}};
  }
  require(edges.destinations.rows == from.size(), "there are ", from.size(), " sources but ",
          edges.destinations.rows, " destinations");
  check_node_ids(context, "edge_index[0]", edges.sources, sources);
  check_node_ids(context, "edge_index[1]", edges.destinations, destinations);
  return group_by_key(context, IdView(edges.destinations), from, destinations.count);
}

void order_by_time(const Context& context, Relation& relation, const std::vector<NodeType>& types) {
  const RelationView view = view_of(relation, types);
  const Offset nodes = relation.indptr.size() - 1;
  const auto unordered = [&](Offset node) { return !in_time_order(view, node); };
  if (!view.timed() || parallel_find(context, nodes, unordered) < 0) return;
  if (relation.edge_ids.empty()) {
    relation.edge_ids =
        filled<Offset>(context, relation.indices.size(), [](Offset i) { return i; });
  }
  parallel_for(context, nodes, kListGrain, [&](Offset first, Offset last) {
    std::vector<std::tuple<Time, Offset, NodeId>> list;
    for (Offset node = first; node < last; ++node) {
      list.clear();
      Offset at = view.indptr[node];
      for (Offset i = at; i < view.indptr[node + 1]; ++i) {
        list.emplace_back(view.time(i), relation.edge_ids[i], relation.indices[i]);
      }
      std::sort(list.begin(), list.end());
      for (const auto& [time, id, source] : list) {
        if (!relation.times.empty()) relation.times[at] = time;
        relation.edge_ids[at] = id;
        relation.indices[at++] = source;
      }
    }
  });
}

template <class Weight>
void sum_weights(const Context& context, Relation& relation, const RelationView& view,
                 const Matrix& weights) {
  const auto weight_of = [&](Offset id) { return static_cast<double>(*weights.row<Weight>(id)); };
  const Offset edges = weights.rows;
  const Offset bad = parallel_find(context, edges, [&](Offset id) {
    return !std::isfinite(weight_of(id)) || weight_of(id) < 0;
  });
  if (bad >= 0) {
    fail<ValueError>("weight[", bad, "] is ", weight_of(bad),
                     ", but weights must be finite and not negative");
  }
  relation.cumulative_weights = context.allocate<Offset>(edges);
  parallel_for(context, relation.indptr.size() - 1, kListGrain, [&](Offset first, Offset last) {
    std::vector<double> list;
    for (Offset node = first; node < last; ++node) {
      list.clear();
      const Offset at = view.indptr[node];
      for (Offset i = at; i < view.indptr[node + 1]; ++i)
        list.push_back(weight_of(view.edge_id(i)));
      sum_list(list, relation.cumulative_weights.begin() + at);
    }
  });
  if (parallel_find(context, edges, [&](Offset id) { return weight_of(id) == 0; }) < 0) return;
  relation.zeros_before = filled<Offset>(
      context, edges + 1, [&](Offset i) { return i > 0 && weight_of(view.edge_id(i - 1)) == 0; });
  std::partial_sum(relation.zeros_before.begin(), relation.zeros_before.end(),
                   relation.zeros_before.begin());
}

Relation build_relation(const Context& context, const EdgeList& edges,
                        const std::vector<NodeType>& types) {
  check_endpoint_types(edges.source_type, edges.destination_type, types);
  const Offset size = edges.sources.rows;
  require(edges.times.empty() || edges.times.size() == size, "time has ", edges.times.size(),
          " entries for ", size, " edges");
  require(edges.weights.empty() || edges.weights.rows == size, "weight has ", edges.weights.rows,
          " entries for ", size, " edges");
  const Groups groups =
      group_edges(context, edges, types[edges.source_type], types[edges.destination_type]);
  Relation relation{edges.source_type, edges.destination_type, groups.indptr, groups.values,
                    groups.order};
  if (!edges.times.empty()) {
    const RelationView view = view_of(relation, types);
    relation.times =
        filled<Time>(context, size, [&](Offset i) { return edges.times[view.edge_id(i)]; });
  }
  order_by_time(context, relation, types);
  weigh(context, relation, types, edges.weights);
  return relation;
}

}  // namespace

// Scales the list to a total near 2^61. Rounding up keeps every positive weight drawable.
void sum_list(std::span<const double> weights, Offset* sums) {
  double largest = 0;  // dividing by it first keeps the total from overflowing
  double total = 0;
  for (const double weight : weights) largest = std::max(largest, weight);
  for (const double weight : weights) total += weight > 0 ? weight / largest : 0;
  Offset sum = 0;
  for (const double weight : weights) {
    if (weight > 0) sum += static_cast<Offset>(weight / largest / total * 0x1p61) + 1;
    *sums++ = sum;
  }
}

void weigh(const Context& context, Relation& relation, const std::vector<NodeType>& types,
           const Matrix& weights) {
  if (weights.empty()) return;
  if (weights.dtype == DType::float32) {
    sum_weights<float>(context, relation, view_of(relation, types), weights);
  } else if (weights.dtype == DType::float64) {
    sum_weights<double>(context, relation, view_of(relation, types), weights);
  } else {
    fail<TypeError>("weights must be float32 or float64");
  }
}

Graph Graph::build(const Context& context, std::vector<NodeType> types,
                   const std::vector<EdgeList>& edges) {
  check_types(types);
  const Context lasting{.threads = context.threads, .allocator = allocate_pages};
  for (NodeType& type : types) {
    type.times = filled<Time>(lasting, type.times.size(), [&](Offset i) { return type.times[i]; });
  }
  std::vector<Relation> relations;
  relations.reserve(edges.size());
  for (const EdgeList& list : edges) relations.push_back(build_relation(lasting, list, types));
  return {std::move(types), std::move(relations)};
}

}  // namespace khop
