// One hop on a GPU: count, scan, pick, relabel. A thread takes one node while it draws, and one
// edge everywhere else.
#include "khop/base/error.h"
#include "sample/cuda/steps.h"
#include "sample/pick.h"

namespace khop::cuda {
namespace {

// A new node's table value is this plus the index of an edge that reached it. Rows are smaller, so
// the least value is the node's row if it has one, and otherwise the first such edge.
constexpr std::uint32_t kReachedBy = 1U << 31;

void pick_positions(const Context& context, const NodeList& destinations, HopDraws& draws) {
  draws.positions = context.allocate<Offset>(draws.edge_bound);
  if (draws.edge_bound == 0) return;
  const DrawRule rule = draws.rule;
  const auto scratch_memory = context.allocate<Offset>(draws.edge_bound * scratch_per_pick(rule));
  Offset* scratch = scratch_memory.data();
  Offset* positions = draws.positions.data();
  const Offset* offsets = draws.offsets.data();
  const Offset* eligible = draws.eligible.data();
  const Candidates* lists = draws.lists.data();
  const Offset* first_row = draws.first_row;
  const Offset* ids = destinations.ids.data();
  const Offset* roots = destinations.roots.data();
  launch(context, "pick", draws.row_bound, [=] KHOP_HOST_DEVICE(Offset i) {
    if (offsets[i] == offsets[i + 1]) return;
    const Candidates list = lists[i];
    if (takes_tail(rule, list, eligible[i])) return;
    const Offset row = *first_row + i;
    pick(rule, list, eligible[i], node_rng(rule, ids[row], roots != nullptr ? roots[row] : 0),
         positions + offsets[i], scratch + offsets[i] * scratch_per_pick(rule));
  });
}

// Reads each edge's source and offers it to the table. Returns the slots.
Array<Offset> offer_sources(const Context& context, const NodeList& destinations,
                            KeyTableView table, HopDraws& draws) {
  auto slot_memory = context.allocate<Offset>(draws.edge_bound);
  draws.destinations = context.allocate<NodeId>(draws.edge_bound);
  const DrawRule rule = draws.rule;
  const Offset rows = draws.row_bound;
  Offset* slots = slot_memory.data();
  Offset* positions = draws.positions.data();
  NodeId* destination_rows = draws.destinations.data();
  const Offset* offsets = draws.offsets.data();
  const Offset* eligible = draws.eligible.data();
  const Candidates* lists = draws.lists.data();
  const Offset* first_row = draws.first_row;
  const Offset* roots = destinations.roots.data();
  launch(context, "offer_sources", draws.edge_bound, [=] KHOP_HOST_DEVICE(Offset edge) {
    if (edge >= offsets[rows]) return;
    const Offset i = list_of(offsets, rows, edge);
    if (takes_tail(rule, lists[i], eligible[i])) {
      positions[edge] = lists[i].last - (offsets[i + 1] - edge);
    }
    const Offset row = *first_row + i;
    destination_rows[edge] = static_cast<NodeId>(row);
    slots[edge] = table.offer(
        node_key(rule.relation.indices[positions[edge]], roots != nullptr ? roots[row] : 0),
        kReachedBy + static_cast<std::uint32_t>(edge));
  });
  return slot_memory;
}

void relabel(const Context& context, const Array<Offset>& slot_memory, NodeList& sources,
             HopDraws& draws, Offset* new_size) {
  const Offset bound = draws.edge_bound;
  const auto rank_memory = context.allocate<Offset>(bound + 1);
  draws.sources = context.allocate<NodeId>(bound);
  const KeyTableView table = sources.rows.view;
  const Offset* slots = slot_memory.data();
  const Offset* total = draws.offsets.data() + draws.row_bound;
  Offset* ranks = rank_memory.data();
  launch(context, "mark_new_nodes", bound + 1, [=] KHOP_HOST_DEVICE(Offset edge) {
    ranks[edge] = edge < *total && table.values[slots[edge]] == kReachedBy + edge ? 1 : 0;
  });
  exclusive_sum(context, rank_memory);

  const Offset* old_size = std::exchange(sources.size, new_size);
  Offset* num_edges = draws.num_edges;
  Offset* ids = sources.ids.data();
  Offset* roots = sources.roots.data();
  NodeId* source_rows = draws.sources.data();
  launch(context, "relabel", bound + 1, [=] KHOP_HOST_DEVICE(Offset edge) {
    if (edge == bound) {
      *new_size = *old_size + ranks[bound];
      *num_edges = *total;
    }
    if (edge >= *total) return;
    // The first edge replaces the value by the row meanwhile; either one gives the same row.
    const AtomicRef<std::uint32_t> stored(table.values[slots[edge]]);
    const std::uint32_t value = stored.load(kRelaxed);
    const Offset row = value < kReachedBy ? Offset{value} : *old_size + ranks[value - kReachedBy];
    source_rows[edge] = static_cast<NodeId>(row);
    if (value != kReachedBy + edge) return;
    const KeyTableView::Key key = table.keys[slots[edge]];
    ids[row] = static_cast<Offset>(key & 0xffffffffU);
    if (roots != nullptr) roots[row] = static_cast<Offset>(key >> 32);
    stored.store(static_cast<std::uint32_t>(row), kRelaxed);
  });
}

}  // namespace

void reserve(const Context& context, NodeList& nodes, Offset bound, bool disjoint) {
  require(bound <= kMaxNodes, "the sample could pass ", kMaxNodes,
          " nodes of one type; use fewer seeds or smaller fan-outs");
  const NodeList old = nodes;
  nodes.ids = context.allocate<Offset>(bound);
  if (disjoint) nodes.roots = context.allocate<Offset>(bound);
  nodes.rows = KeyTable(context, bound);
  nodes.bound = bound;
  const KeyTableView table = nodes.rows.view;
  const Offset* size = old.size;
  const Offset* old_ids = old.ids.data();
  const Offset* old_roots = old.roots.data();
  Offset* ids = nodes.ids.data();
  Offset* roots = nodes.roots.data();
  launch(context, "reserve", old.bound, [=] KHOP_HOST_DEVICE(Offset row) {
    if (row >= *size) return;
    ids[row] = old_ids[row];
    if (roots != nullptr) roots[row] = old_roots[row];
    table.offer(node_key(ids[row], roots != nullptr ? roots[row] : 0),
                static_cast<std::uint32_t>(row));
  });
}

void count_draws(const Context& context, const NodeList& destinations, HopDraws& draws) {
  draws.offsets = context.allocate<Offset>(draws.row_bound + 1);
  draws.lists = context.allocate<Candidates>(draws.row_bound);
  draws.eligible = context.allocate<Offset>(draws.row_bound);
  const DrawRule rule = draws.rule;
  Offset* counts = draws.offsets.data();
  Offset* eligible = draws.eligible.data();
  Candidates* lists = draws.lists.data();
  const Offset* first_row = draws.first_row;
  const Offset* last_row = draws.last_row;
  const Offset* ids = destinations.ids.data();
  const Offset* roots = destinations.roots.data();
  launch(context, "count_draws", draws.row_bound + 1, [=] KHOP_HOST_DEVICE(Offset i) {
    const Offset row = *first_row + i;
    counts[i] = 0;
    if (row >= *last_row || rule.fanout == 0) return;
    lists[i] = rule.candidates(ids[row], roots != nullptr ? roots[row] : 0);
    eligible[i] = rule.count_eligible(lists[i]);
    counts[i] = rule.count_drawn(eligible[i]);
  });
  exclusive_sum(context, draws.offsets);
}

void draw_edges(const Context& context, const NodeList& destinations, NodeList& sources,
                HopDraws& draws, Offset* new_size) {
  pick_positions(context, destinations, draws);
  relabel(context, offer_sources(context, destinations, sources.rows.view, draws), sources, draws,
          new_size);
  draws.lists = {};
  draws.eligible = {};
}

void write_draws(const Context& context, const HopDraws& draws, Offset rows, Offset edges,
                 Offset edges_before, EdgeOutput out, Offset* offsets) {
  const RelationView relation = draws.rule.relation;
  const Offset* hop_offsets = draws.offsets.data();
  const Offset* positions = draws.positions.data();
  const NodeId* sources = draws.sources.data();
  const NodeId* destinations = draws.destinations.data();
  launch(context, "write_draws", std::max(rows + 1, edges), [=] KHOP_HOST_DEVICE(Offset i) {
    if (i <= rows) offsets[i] = edges_before + hop_offsets[i];
    if (i >= edges) return;
    out.sources[i] = sources[i];
    out.destinations[i] = destinations[i];
    out.ids[i] = relation.edge_id(positions[i]);
  });
}

}  // namespace khop::cuda
