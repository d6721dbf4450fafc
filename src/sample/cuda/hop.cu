// One hop on a GPU: count, pick, offer each source to the table, mark the new ones, relabel.
//
// In the plain form a thread takes one node while it draws, and one edge everywhere else. In the
// warp form a warp takes a few nodes, shares the work of the hubs among them, and goes on to offer
// their sources.
#include "khop/base/error.h"
#include "sample/cuda/hub.h"
#include "sample/cuda/steps.h"

namespace khop::cuda {
namespace {

// A new node's table value is this plus the index of an edge that reached it. Rows are smaller, so
// the least value is the node's row if it has one, and otherwise the first such edge.
constexpr std::uint32_t kReachedBy = 1U << 31;

// With more edges to a node than this, offering them needs a launch that is balanced by edge.
constexpr Offset kFusedFanout = 64;
constexpr Offset kWarpsToFillAGpu = 4096;

// The sides of a relation that hold lists: false for its first arrays, true for moved lists.
std::vector<bool> sides_of(const HopDraws& draws) {
  return draws.map.pages != nullptr ? std::vector{false, true} : std::vector<bool>(1, false);
}

// The destinations of a hop, counted from its first. A launch serves the lists of one side.
struct Frontier {
  Frontier(const NodeList& nodes, const HopDraws& draws, bool of_moved)
      : rule(of_moved ? draws.moved_rule : draws.rule),
        map(draws.map),
        is_moved(of_moved),
        first_row(draws.first_row),
        last_row(draws.last_row),
        ids(nodes.ids.data()),
        roots(nodes.roots.data()),
        lists(draws.lists.data()),
        eligible(draws.eligible.data()) {}

  KHOP_HOST_DEVICE bool draws(Offset i) const {
    return *first_row + i < *last_row && rule.fanout != 0;
  }
  KHOP_HOST_DEVICE Offset node(Offset i) const { return ids[*first_row + i]; }
  KHOP_HOST_DEVICE Offset root(Offset i) const {
    return roots != nullptr ? roots[*first_row + i] : 0;
  }
  KHOP_HOST_DEVICE bool serves(Offset i) const {
    return map.pages == nullptr || (map.moved_list(node(i)) >= 0) == is_moved;
  }
  KHOP_HOST_DEVICE Candidates candidates(Offset i) const {
    return rule.candidates(is_moved ? map.moved_list(node(i)) : node(i), root(i));
  }

  DrawRule rule;
  ListMap map;
  bool is_moved;
  const Offset* first_row;
  const Offset* last_row;
  const Offset* ids;
  const Offset* roots;
  Candidates* lists;
  Offset* eligible;
};

// For lists that must be walked to be counted.
struct CountByWarp : Frontier {
  KHOP_DEVICE void operator()(const Warp& warp, Offset i) const {
    if (!draws(i) || !serves(i)) return;
    const Hub hub{warp, rule, candidates(i)};
    const Offset count = hub.count_eligible();
    warp.in_one_lane([&] {
      lists[i] = hub.list;
      eligible[i] = count;
    });
  }
};

struct CountDraws : Frontier {
  bool is_counted;

  KHOP_HOST_DEVICE Offset operator()(Offset i) const {
    if (!draws(i)) return 0;
    if (is_counted || !serves(i)) return rule.count_drawn(eligible[i]);
    const Candidates list = lists[i] = candidates(i);
    return rule.count_drawn(eligible[i] = rule.count_eligible(list));
  }
};

struct CountByThread : Frontier {
  KHOP_HOST_DEVICE void operator()(Offset i) const {
    if (!draws(i) || !serves(i)) return;
    const Candidates list = lists[i] = candidates(i);
    eligible[i] = rule.count_eligible(list);
  }
};

struct Picks : Frontier {
  Offset rows;
  PrefixView offsets;
  Offset* positions;
  Offset* scratch;
  KeyTableView table;
  Offset* slots;
  NodeId* destinations;
  Offset rows_per_warp = 0;
  bool offers = false;  // whether the warp form does

  KHOP_HOST_DEVICE bool has_edges(Offset i) const {
    return offsets[i] < offsets[i + 1] && serves(i);
  }
  KHOP_HOST_DEVICE Rng rng_of(Offset i) const { return node_rng(rule, node(i), root(i)); }
  KHOP_HOST_DEVICE Offset* scratch_of(Offset i) const {
    return scratch + offsets[i] * scratch_per_pick(rule);
  }

  // One node's positions, unless they are the tail of its list.
  KHOP_HOST_DEVICE void operator()(Offset i) const {
    if (!has_edges(i)) return;
    const Candidates list = lists[i];
    if (takes_tail(rule, list, eligible[i])) return;
    pick(rule, list, eligible[i], rng_of(i), positions + offsets[i], scratch_of(i));
  }

  // Reads the source of an edge of the nodes `first` to `last - 1`, and offers it to the table.
  KHOP_HOST_DEVICE void offer(Offset edge, Offset first, Offset last) const {
    const Offset i = bisect(first, last - 1, [&](Offset at) { return offsets[at + 1] <= edge; });
    if (!serves(i)) return;
    if (takes_tail(rule, lists[i], eligible[i])) {
      positions[edge] = lists[i].last - (offsets[i + 1] - edge);
    }
    destinations[edge] = static_cast<NodeId>(*first_row + i);
    slots[edge] = table.offer(node_key(rule.relation.indices[positions[edge]], root(i)),
                              kReachedBy + static_cast<std::uint32_t>(edge));
    if (is_moved) positions[edge] = ~positions[edge];
  }

  KHOP_DEVICE void operator()(const Warp& warp, Offset group) const {
    const Offset first = group * rows_per_warp;
    const Offset last = least(first + rows_per_warp, rows);
    if (offsets[first] == offsets[last]) return;
    unsigned hubs = warp.ballot([&](int lane) {
      const Offset i = first + lane;
      return i < last && has_edges(i) && is_hub(rule, lists[i], eligible[i]);
    });
    warp.each([&](int lane) {
      if (first + lane < last && ((hubs >> lane) & 1U) == 0) (*this)(first + lane);
    });
    for (Offset i = first; hubs != 0; ++i, hubs >>= 1) {
      if ((hubs & 1U) == 0) continue;
      Hub{warp, rule, lists[i]}.pick(eligible[i], rng_of(i), positions + offsets[i], scratch_of(i));
    }
    if (!offers) return;
    warp.share(offsets[first], offsets[last], [&](Offset edge) { offer(edge, first, last); });
  }
};

void launch_picks(const Context& context, Picks picks, Offset edge_bound) {
  const Offset rows = picks.rows;
  const Offset fanout = picks.rule.fanout;
  if (uses_warps()) {
    // An edge for every lane if the fan-out allows, and more where there are warps to spare.
    const Offset wanted = std::max(fanout > 0 ? kWarpLanes / fanout : 1, rows / kWarpsToFillAGpu);
    picks.rows_per_warp = std::clamp<Offset>(wanted, 1, kWarpLanes);
    picks.offers = fanout > 0 && fanout <= kFusedFanout;
    launch_warps(context, "pick", ceil_div(rows, picks.rows_per_warp), picks);
  } else {
    launch(context, "pick", rows, picks);
  }
  if (picks.offers) return;
  launch(context, "offer_sources", edge_bound, [=] KHOP_HOST_DEVICE(Offset edge) {
    if (edge < picks.offsets[rows]) picks.offer(edge, 0, rows);
  });
}

// Returns the slot of each edge's source.
Array<Offset> pick_and_offer(const Context& context, const NodeList& destinations,
                             KeyTableView table, HopDraws& draws) {
  auto slots = context.allocate<Offset>(draws.edge_bound);
  draws.positions = context.allocate<Offset>(draws.edge_bound);
  draws.destinations = context.allocate<NodeId>(draws.edge_bound);
  for (const bool side : sides_of(draws)) {
    const Frontier frontier(destinations, draws, side);
    const auto scratch =
        context.allocate<Offset>(draws.edge_bound * scratch_per_pick(frontier.rule));
    launch_picks(context,
                 {frontier, draws.row_bound, draws.offsets.view, draws.positions.data(),
                  scratch.data(), table, slots.data(), draws.destinations.data()},
                 draws.edge_bound);
  }
  return slots;
}

void relabel(const Context& context, const Array<Offset>& slot_memory, NodeList& sources,
             HopDraws& draws, Offset* new_size) {
  const Offset bound = draws.edge_bound;
  const Offset rows = draws.row_bound;
  draws.sources = context.allocate<NodeId>(bound);
  const KeyTableView table = sources.rows.view;
  const Offset* slots = slot_memory.data();
  const PrefixView offsets = draws.offsets.view;
  const Prefix new_nodes = scan_counts(
      context, "mark_new_nodes", bound + 1, draws.finished, [=] KHOP_HOST_DEVICE(Offset edge) {
        const bool is_first =
            edge < offsets[rows] && table.values[slots[edge]] == kReachedBy + edge;
        return Offset{is_first ? 1 : 0};
      });
  const PrefixView ranks = new_nodes.view;

  const Offset* old_size = std::exchange(sources.size, new_size);
  Offset* num_edges = draws.num_edges;
  Offset* ids = sources.ids.data();
  Offset* roots = sources.roots.data();
  NodeId* source_rows = draws.sources.data();
  launch(context, "relabel", bound + 1, [=] KHOP_HOST_DEVICE(Offset edge) {
    if (edge == bound) {
      *new_size = *old_size + ranks[bound];
      *num_edges = offsets[rows];
    }
    if (edge >= offsets[rows]) return;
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

void reserve(const Context& context, NodeList& nodes, Offset capacity, bool disjoint) {
  if (capacity <= nodes.capacity) return;
  require(capacity <= kMaxNodes, "the sample could pass ", kMaxNodes,
          " nodes of one type; use fewer seeds or smaller fan-outs");
  const NodeList old = nodes;
  nodes.ids = context.allocate<Offset>(capacity);
  if (disjoint) nodes.roots = context.allocate<Offset>(capacity);
  nodes.rows = KeyTable(context, capacity);
  nodes.capacity = capacity;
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
  draws.lists = context.allocate<Candidates>(draws.row_bound);
  draws.eligible = context.allocate<Offset>(draws.row_bound);
  const auto counts_by_warp = [](const DrawRule& rule) {
    return uses_warps() && rule.checks_source_time();
  };
  for (const bool side : sides_of(draws)) {
    const Frontier frontier(destinations, draws, side);
    if (counts_by_warp(frontier.rule)) {
      launch_warps(context, "count_eligible", draws.row_bound, CountByWarp{frontier});
    } else if (side) {
      launch(context, "count_moved", draws.row_bound, CountByThread{frontier});
    }
  }
  const CountDraws count{Frontier(destinations, draws, false), counts_by_warp(draws.rule)};
  draws.offsets = scan_counts(context, "count_draws", draws.row_bound + 1, draws.finished, count);
}

void draw_edges(const Context& context, const NodeList& destinations, NodeList& sources,
                HopDraws& draws, Offset* new_size) {
  relabel(context, pick_and_offer(context, destinations, sources.rows.view, draws), sources, draws,
          new_size);
  draws.lists = {};
  draws.eligible = {};
}

void read_total(const Context& context, const HopDraws& draws) {
  const PrefixView offsets = draws.offsets.view;
  const Offset rows = draws.row_bound;
  Offset* total = draws.num_edges;
  launch(context, "read_total", 1, [=] KHOP_HOST_DEVICE(Offset) { *total = offsets[rows]; });
}

}  // namespace khop::cuda
