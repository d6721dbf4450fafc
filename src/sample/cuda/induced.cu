// The eligible edges among sampled nodes that were not drawn. Each list is walked twice: once to
// count, before the sizes are read back, and once to write.
#include "sample/cuda/steps.h"

namespace khop::cuda {
namespace {

// A destination row, and a place within its list.
KHOP_HOST_DEVICE KeyTableView::Key edge_key(Offset row, Offset place) {
  return (static_cast<KeyTableView::Key>(row) << 33) | static_cast<KeyTableView::Key>(place);
}

struct Walk {
  Walk(const InducedEdges& induced, const NodeList& destinations, const NodeList& sources)
      : rule(induced.rule),
        drawn(induced.drawn.view),
        source_rows(sources.rows.view),
        ids(destinations.ids.data()),
        roots(destinations.roots.data()),
        size(destinations.size) {}

  // Calls visit(position, source row) for each edge that `row` gains.
  template <class Visit>
  KHOP_HOST_DEVICE void operator()(Offset row, const Visit& visit) const {
    if (row >= *size) return;
    const Offset root = roots != nullptr ? roots[row] : 0;
    const Candidates list = rule.candidates(ids[row], root);
    rule.scan(list, [&](Offset at) {
      const Offset slot = source_rows.find(node_key(rule.relation.indices[at], root));
      if (slot >= 0 && drawn.find(edge_key(row, at - list.list_start)) < 0) {
        visit(at, Offset{source_rows.values[slot]});
      }
      return true;
    });
  }

  DrawRule rule;
  KeyTableView drawn;
  KeyTableView source_rows;
  const Offset* ids;
  const Offset* roots;
  const Offset* size;
};

}  // namespace

InducedEdges count_induced(const Context& context, const DrawRule& rule,
                           const NodeList& destinations, const NodeList& sources,
                           const std::vector<HopDraws>& hops, Offset* total) {
  Offset most_drawn = 0;
  for (const HopDraws& hop : hops) most_drawn += hop.edge_bound;
  InducedEdges induced{rule, KeyTable(context, most_drawn),
                       context.allocate<Offset>(destinations.bound + 1)};
  const Walk walk(induced, destinations, sources);
  for (const HopDraws& hop : hops) {
    const Offset* count = hop.num_edges;
    const Offset* positions = hop.positions.data();
    const NodeId* rows = hop.destinations.data();
    launch(context, "mark_drawn", hop.edge_bound, [=] KHOP_HOST_DEVICE(Offset edge) {
      if (edge >= *count) return;
      const Offset start = walk.rule.relation.indptr[walk.ids[rows[edge]]];
      walk.drawn.offer(edge_key(rows[edge], positions[edge] - start), 0);
    });
  }
  Offset* counts = induced.offsets.data();
  launch(context, "count_induced", destinations.bound + 1, [=] KHOP_HOST_DEVICE(Offset row) {
    Offset count = 0;
    walk(row, [&](Offset, Offset) { ++count; });
    counts[row] = count;
  });
  exclusive_sum(context, induced.offsets);
  copy(context, total, counts + destinations.bound, sizeof(Offset));
  return induced;
}

void write_induced(const Context& context, const InducedEdges& induced,
                   const NodeList& destinations, const NodeList& sources, EdgeOutput out) {
  const Walk walk(induced, destinations, sources);
  const Offset* offsets = induced.offsets.data();
  launch(context, "write_induced", destinations.bound, [=] KHOP_HOST_DEVICE(Offset row) {
    Offset next = offsets[row];
    if (next == offsets[row + 1]) return;
    walk(row, [&](Offset position, Offset source) {
      out.sources[next] = source;
      out.destinations[next] = row;
      out.ids[next++] = walk.rule.relation.edge_id(position);
    });
  });
}

}  // namespace khop::cuda
