// Appends to neighbour lists. A list that changes is copied to the pool with room to spare, so the
// next edges that come in order of time cost only themselves. A weighted list is copied each time,
// since its weights are scaled to their total.
#include "graph/list_pool.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "graph/weigh.h"
#include "khop/base/error.h"

namespace khop {
namespace {

constexpr Offset kChangesATask = 2048;

struct Edge {
  NodeId destination;
  Time time;
  Offset id;
  NodeId source;

  auto operator<=>(const Edge&) const = default;  // NOLINT(modernize-use-nullptr): a false finding
};

std::vector<Edge> sorted_edges(const EdgeList& edges, const NodeType& sources, Offset first_id) {
  const IdView from(edges.sources);
  const IdView to(edges.destinations);
  std::vector<Edge> sorted(from.size());
  for (Offset i = 0; i < from.size(); ++i) {
    const Time born = sources.times.empty() ? 0 : sources.times[from[i]];
    sorted[i] = {static_cast<NodeId>(to[i]), edges.times.empty() ? born : edges.times[i],
                 first_id + i, static_cast<NodeId>(from[i])};
  }
  std::ranges::sort(sorted);
  return sorted;
}

bool is_weighted(const NewEdges& added) { return !added.later_weights.empty(); }

// Writes the old positions [first, last) and the new edges from `at` on, in order of time.
void merge(const RelationView& old, Offset first, Offset last, std::span<const Edge> edges,
           const Relation& out, Offset at) {
  const auto write = [&](NodeId source, Offset id, Time time) {
    out.indices[at] = source;
    out.edge_ids[at] = id;
    if (!out.times.empty()) out.times[at] = time;
    ++at;
  };
  const auto copy_up_to = [&](Time time) {
    for (; first < last && (!old.timed() || old.time(first) <= time); ++first) {
      write(old.indices[first], old.edge_id(first), old.times != nullptr ? old.times[first] : 0);
    }
  };
  for (const Edge& edge : edges) {
    copy_up_to(edge.time);
    write(edge.source, edge.id, edge.time);
  }
  copy_up_to(std::numeric_limits<Time>::max());
}

void weigh_list(const Relation& out, Offset first, Offset last, const NewEdges& added) {
  std::vector<double> weights(last - first);
  out.zeros_before[first] = 0;
  for (Offset at = first; at < last; ++at) {
    weights[at - first] = weight_of(added, out.edge_ids[at]);
    out.zeros_before[at + 1] = out.zeros_before[at] + (weights[at - first] == 0 ? 1 : 0);
  }
  sum_list(weights, &out.cumulative_weights[first]);
}

}  // namespace

double weight_of(const NewEdges& edges, Offset id) {
  const bool is_first = id < edges.first_weights.rows;
  const Matrix& piece = is_first ? edges.first_weights : edges.later_weights;
  const Offset row = is_first ? id : id - edges.first_weights.rows;
  return piece.dtype == DType::float32 ? *piece.row<float>(row) : *piece.row<double>(row);
}

// One node's new edges, and where its list was and will be.
struct ListPool::Change {
  std::span<const Edge> edges;
  Offset list = -1;  // as ListMap::moved_list
  Offset first = 0;
  Offset last = 0;
  Offset start = 0;
  Offset limit = 0;
  bool stays = false;

  Offset size() const { return last - first + std::ssize(edges); }
};

MovedLists ListPool::append(const Context& context, const Relation& base, MovedLists earlier,
                            const std::vector<NodeType>& types, const NewEdges& added,
                            Offset first_id) {
  const std::vector<Edge> edges = sorted_edges(added.edges, types[base.source_type], first_id);
  const std::array sides = {view_of(base, types), view_of(earlier, types)};
  const ListMap map = map_of(earlier);
  const Offset base_nodes = base.indptr.size() - 1;
  const std::lock_guard guard(mutex_);

  std::vector<Change> changes;
  Offset end = used_positions_;
  for (auto first = edges.begin(), last = first; first != edges.end(); first = last) {
    const Offset node = first->destination;
    last = std::find_if(first, edges.end(), [&](const Edge& e) { return e.destination != node; });
    Change change{{first, last}, map.moved_list(node)};
    const RelationView& old = sides[change.list >= 0 ? 1 : 0];
    if (change.list >= 0 || node < base_nodes) {
      change.first = old.indptr[change.list >= 0 ? change.list : node];
      change.last = old.indptr[(change.list >= 0 ? change.list : node) + 1];
    }
    change.stays = change.list > 0 && change.first + change.size() <= limits_[change.list / 2] &&
                   (!old.timed() || old.time(change.last - 1) <= first->time);
    if (change.stays) {
      change.start = change.first;
      change.limit = limits_[change.list / 2];
    } else if (is_weighted(added)) {  // `zeros_before` has an entry past the end
      change.start = std::exchange(end, end + change.size() + 1);
    } else {
      change.start = end;
      change.limit = end += change.size() + change.size() / 4 + 2;
    }
    changes.push_back(change);
  }
  reserve(end, std::ssize(limits_) + std::ssize(changes), added);
  place(changes, earlier, types[base.destination_type].count);
  used_positions_ = end;

  parallel_for(context, std::ssize(changes), kChangesATask, [&](Offset first, Offset last) {
    for (const Change& change : std::span(changes).subspan(first, last - first)) {
      const Offset kept = change.stays ? change.last - change.first : 0;
      merge(sides[change.list >= 0 ? 1 : 0], change.first + kept, change.last, change.edges, lists_,
            change.start + kept);
      if (is_weighted(added)) weigh_list(lists_, change.start, change.start + change.size(), added);
    }
  });
  lists_.source_type = base.source_type;
  lists_.destination_type = base.destination_type;
  return {lists_, pages_, earlier.root, earlier.root_size, base_nodes};
}

void ListPool::reserve(Offset positions, Offset slots, const NewEdges& added) {
  make_room(lists_.indptr, 2 * std::ssize(limits_), 2 * slots);
  make_room(lists_.indices, used_positions_, positions);
  make_room(lists_.edge_ids, used_positions_, positions);
  if (!added.edges.times.empty()) make_room(lists_.times, used_positions_, positions);
  if (is_weighted(added)) {
    make_room(lists_.cumulative_weights, used_positions_, positions);
    make_room(lists_.zeros_before, used_positions_, positions);
  }
}

// A page of `size` entries that begins with the `copied` at `from`.
std::int32_t ListPool::new_page(Offset size, Offset copied, Offset from) {
  if (used_pages_ + size > kMaxNodes) fail<MemoryError>("append: too many lists have moved");
  make_room(pages_, used_pages_, used_pages_ + size);
  std::copy_n(pages_.begin() + from, copied, pages_.begin() + used_pages_);
  return static_cast<std::int32_t>(std::exchange(used_pages_, used_pages_ + size));
}

// Gives each change a new slot, in a tree that shares its other pages with the earlier graph's.
void ListPool::place(std::vector<Change>& changes, MovedLists& moved, Offset nodes) {
  constexpr Offset kMiddle = ListMap::kMiddleSize;
  constexpr Offset kLeaf = ListMap::kLeafSize;
  const Offset first_new = used_pages_;
  const Offset root_size = ceil_div(nodes, kMiddle * kLeaf);
  moved.root = new_page(root_size, moved.root_size, moved.root);
  moved.root_size = root_size;
  const auto own_page = [&](Offset entry, Offset size) {
    if (pages_[entry] < first_new) {
      const std::int32_t copy = new_page(size, size, pages_[entry]);
      pages_[entry] = copy;
    }
    return Offset{pages_[entry]};
  };
  for (const Change& change : changes) {
    const Offset node = change.edges.front().destination;
    const Offset middle = own_page(moved.root + node / (kMiddle * kLeaf), kMiddle);
    const Offset leaf = own_page(middle + node / kLeaf % kMiddle, kLeaf);
    const Offset slot = std::ssize(limits_);
    if (slot > kMaxNodes) fail<MemoryError>("append: too many lists have moved");
    if (change.stays) limits_[change.list / 2] = 0;
    limits_.push_back(change.limit);
    pages_[leaf + node % kLeaf] = static_cast<std::int32_t>(slot);
    lists_.indptr[2 * slot] = change.start;
    lists_.indptr[2 * slot + 1] = change.start + change.size();
  }
}

Offset ListPool::bytes() {
  const std::lock_guard guard(mutex_);
  const Offset wide = 1 + (lists_.times.empty() ? 0 : 1) + (lists_.zeros_before.empty() ? 0 : 2);
  return (4 + 8 * wide) * used_positions_ + 24 * std::ssize(limits_) + 4 * used_pages_;
}

}  // namespace khop
