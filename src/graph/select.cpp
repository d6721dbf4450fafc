// A subset of a list is still in order of (time, edge id), because the new ids rise with the old.
// So selecting is a filter of each list, and never a sort.
#include "khop/graph/select.h"

#include <cstring>
#include <numeric>

#include "base/parallel.h"
#include "graph/view.h"
#include "graph/weigh.h"
#include "khop/base/error.h"

namespace khop {
namespace {

void check_ids(const Context& context, const Array<Offset>& ids, Offset edges) {
  const Offset bad = parallel_find(context, ids.size(), [&](Offset i) {
    return ids[i] <= (i > 0 ? ids[i - 1] : -1) || ids[i] >= edges;
  });
  if (bad < 0) return;
  fail<IndexError>("ids[", bad, "] is ", ids[bad], ", but ids must ascend from 0 and stay below ",
                   edges);
}

// Visits the chosen edges of a relation, list by list.
class Chosen {
 public:
  Chosen(const Context& context, const Graph& graph, int relation,
         const std::optional<Array<Offset>>& ids)
      : view_(view_of(graph.relations().at(relation), graph.types())),
        nodes_(graph.relations()[relation].indptr.size() - 1),
        size_(ids ? ids->size() : view_.indptr[nodes_]) {
    if (!ids) return;
    check_ids(context, *ids, view_.indptr[nodes_]);
    places_ = zeroed_array<Offset>(view_.indptr[nodes_]);
    parallel_each(context, size_, [&](Offset i) { places_[(*ids)[i]] = i + 1; });
  }

  const RelationView& view() const { return view_; }
  Offset nodes() const { return nodes_; }
  Offset size() const { return size_; }

  // Calls visit(position, new id) on the chosen edges that point at `node`, in list order.
  template <class Visit>
  void for_each(Offset node, const Visit& visit) const {
    for (Offset at = view_.indptr[node]; at < view_.indptr[node + 1]; ++at) {
      const Offset id = places_.empty() ? view_.edge_id(at) : places_[view_.edge_id(at)] - 1;
      if (id >= 0) visit(at, id);
    }
  }

 private:
  RelationView view_;
  Offset nodes_;
  Offset size_;
  Array<Offset> places_;  // [old id]: one more than the new id, or 0; empty if all are chosen
};

// Leaves room for `spare` more edges at the end of the sources and of the destinations.
Array<Offset> pairs_of(const Context& context, const Chosen& chosen, Offset spare) {
  const Offset size = chosen.size() + spare;
  auto pairs = context.allocate<Offset>(2 * size);
  parallel_each(context, chosen.nodes(), [&](Offset node) {
    chosen.for_each(node, [&](Offset at, Offset id) {
      pairs[id] = chosen.view().indices[at];
      pairs[size + id] = node;
    });
  });
  return pairs;
}

}  // namespace

ListedEdges list_edges(const Context& context, const Graph& graph, int relation,
                       const std::optional<Array<Offset>>& ids) {
  const Chosen chosen(context, graph, relation, ids);
  const Time* times = chosen.view().times;
  ListedEdges listed{pairs_of(context, chosen, 0),
                     context.allocate<Time>(times != nullptr ? chosen.size() : 0)};
  parallel_each(context, times != nullptr ? chosen.nodes() : 0, [&](Offset node) {
    chosen.for_each(node, [&](Offset at, Offset id) { listed.times[id] = times[at]; });
  });
  return listed;
}

Array<Offset> pairs_with_loops(const Context& context, const Graph& graph, int relation) {
  const Relation& edges = graph.relations().at(relation);
  require(edges.source_type == edges.destination_type, "self-loops need one node type");
  const Chosen all(context, graph, relation, {});
  auto pairs = pairs_of(context, all, all.nodes());
  std::iota(pairs.begin() + all.size(), pairs.begin() + pairs.size() / 2, Offset{0});
  std::iota(pairs.end() - all.nodes(), pairs.end(), Offset{0});
  return pairs;
}

Array<Offset> ids_without_loops(const Context& context, const Graph& graph, int relation) {
  const Relation& edges = graph.relations().at(relation);
  const RelationView view = view_of(edges, graph.types());
  const Array<Offset> loops = self_loops(context, graph, relation);
  std::vector<bool> is_loop(edges.indices.size());
  for (const Offset at : loops) is_loop[view.edge_id(at)] = true;
  auto ids = context.allocate<Offset>(edges.indices.size() - loops.size());
  for (Offset id = 0, count = 0; id < edges.indices.size(); ++id) {
    if (!is_loop[id]) ids[count++] = id;
  }
  return ids;
}

Matrix select_weights(const Context& context, const Matrix& weights, const Array<Offset>& ids) {
  check_ids(context, ids, weights.rows);
  const Context lasting{.threads = context.threads, .allocator = allocate_pages};
  Matrix chosen = lasting.allocate(weights.dtype, ids.size(), weights.columns);
  parallel_each(context, ids.size(), [&](Offset i) {
    std::memcpy(chosen.row<std::byte>(i), weights.row<std::byte>(ids[i]), chosen.row_bytes());
  });
  return chosen;
}

Relation select_edges(const Context& context, const Graph& graph, int relation,
                      const Array<Offset>& ids, const Matrix& weights) {
  const Chosen chosen(context, graph, relation, ids);
  const Relation& all = graph.relations()[relation];
  require(weights.rows == (all.cumulative_weights.empty() ? 0 : ids.size()), "there are ",
          weights.rows, " weights for ", ids.size(),
          all.cumulative_weights.empty() ? " unweighted edges" : " weighted edges");
  Relation kept{all.source_type,
                all.destination_type,
                zeroed_array<Offset>(chosen.nodes() + 1),
                zeroed_array<NodeId>(ids.size()),
                zeroed_array<Offset>(all.edge_ids.empty() ? 0 : ids.size()),
                zeroed_array<Time>(all.times.empty() ? 0 : ids.size())};
  parallel_each(context, chosen.nodes(), [&](Offset node) {
    chosen.for_each(node, [&](Offset, Offset) { ++kept.indptr[node + 1]; });
  });
  std::partial_sum(kept.indptr.begin(), kept.indptr.end(), kept.indptr.begin());
  parallel_each(context, chosen.nodes(), [&](Offset node) {
    Offset next = kept.indptr[node];
    chosen.for_each(node, [&](Offset at, Offset id) {
      if (!kept.edge_ids.empty()) kept.edge_ids[next] = id;
      if (!kept.times.empty()) kept.times[next] = all.times[at];
      kept.indices[next++] = all.indices[at];
    });
  });
  const auto moved = [&](Offset at) { return kept.edge_ids[at] != at; };
  if (parallel_find(context, kept.edge_ids.size(), moved) < 0) kept.edge_ids = {};
  weigh({.threads = context.threads, .allocator = allocate_pages}, kept, graph.types(), weights);
  return kept;
}

}  // namespace khop
