#include "sample/cpu/node_set.h"

#include <array>
#include <cstring>
#include <numeric>

#include "khop/base/error.h"

namespace khop {
namespace {

constexpr Offset kAhead = 32;
constexpr Offset kSparsest = 16;  // graph nodes per batch node at which the array still wins

}  // namespace

// marks[node] is `base` plus the node's row. A set leaves `base` above every mark that it wrote,
// which empties the map without touching it. Each thread keeps its maps from sample to sample.
struct NodeSet::DirectMap {
  Array<std::uint32_t> marks;
  std::uint32_t base = 1;

  static std::vector<std::unique_ptr<DirectMap>>& spares() {
    thread_local std::vector<std::unique_ptr<DirectMap>> maps;
    return maps;
  }

  static std::unique_ptr<DirectMap> borrow(Offset num_nodes) {
    std::unique_ptr<DirectMap> map;
    if (spares().empty()) {
      map = std::make_unique<DirectMap>();
    } else {
      map = std::move(spares().back());
      spares().pop_back();
    }
    // Once in 2^31 rows the marks run out, and the map starts afresh.
    if (map->marks.size() < num_nodes || map->base > kMaxNodes) {
      *map = {zeroed_array<std::uint32_t>(num_nodes)};
    }
    return map;
  }
};

NodeSet::NodeSet(Offset num_nodes, const Array<Offset>& seeds, Offset first_root)
    : num_nodes_(num_nodes), disjoint_(first_root >= 0) {
  std::copy(seeds.begin(), seeds.end(), ids_.extend(seeds.size()));
  if (disjoint_) {
    Offset* roots = roots_.extend(seeds.size());
    std::iota(roots, roots + seeds.size(), first_root);
  }
}

NodeSet::NodeSet(NodeSet&&) noexcept = default;

NodeSet::~NodeSet() {
  if (!direct_) return;
  direct_->base += static_cast<std::uint32_t>(size());
  DirectMap::spares().push_back(std::move(direct_));
}

inline Offset NodeSet::home_of(NodeId node, NodeId root) const {
  const std::uint64_t hash = mix((static_cast<std::uint64_t>(root) << 32) | node);
  if (root + 1 >= std::ssize(regions_)) return scale_to(hash, slots_.size());
  return regions_[root] + scale_to(hash, regions_[root + 1] - regions_[root]);
}

// The slot that holds the node, or the free one where it belongs.
inline NodeSet::Slot& NodeSet::slot_of(NodeId node, NodeId root, Offset home) const {
  for (Offset at = home;; at = at + 1 < slots_.size() ? at + 1 : 0) {
    Slot& slot = slots_[at];
    if (slot.row < 0 || (slot.node == node && (!disjoint_ || roots_[slot.row] == root))) {
      return slot;
    }
  }
}

// Calls visit(i, slot) for each node in order.
template <class Visit>
void NodeSet::for_each_slot(const NodeId* nodes, const NodeId* roots, Offset count,
                            const Visit& visit) {
  std::array<Offset, kAhead> homes{};
  const auto root_of = [&](Offset i) { return disjoint_ ? roots[i] : 0; };
  const auto look_ahead = [&](Offset i) {
    homes[i % kAhead] = home_of(nodes[i], root_of(i));
    __builtin_prefetch(&slots_[homes[i % kAhead]], 1);
  };
  for (Offset i = 0; i < std::min(kAhead, count); ++i) look_ahead(i);
  for (Offset i = 0; i < count; ++i) {
    Slot& slot = slot_of(nodes[i], root_of(i), homes[i % kAhead]);
    if (i + kAhead < count) look_ahead(i + kAhead);
    visit(i, slot);
  }
}

// Gives each root two slots for every node that it has, and for each of the `count` to come.
void NodeSet::make_regions(const NodeId* roots, Offset count) {
  const auto add_runs = [&](const auto* values, Offset size) {
    for (Offset first = 0, last = 0; first < size; first = last) {
      while (last < size && values[last] == values[first]) ++last;
      if (values[first] + 2 > std::ssize(regions_)) regions_.resize(values[first] + 2);
      regions_[values[first] + 1] += 2 * (last - first);
    }
  };
  add_runs(roots, count);
  add_runs(roots_.data(), roots_.size());
  std::partial_sum(regions_.begin(), regions_.end(), regions_.begin());
}

// Makes the map ready for `extra` more nodes.
void NodeSet::reserve(const NodeId* new_roots, Offset extra) {
  const Offset most = size() + (disjoint_ ? extra : std::min(extra, num_nodes_));
  require(most <= kMaxNodes, "the sample could pass ", kMaxNodes,
          " nodes of one type; use fewer seeds or smaller fan-outs");
  if (direct_ || (slots_.size() > most + most / 2 && (regions_.empty() || extra == 0))) return;
  if (!disjoint_ && num_nodes_ <= most * kSparsest) {
    slots_ = {};
    direct_ = DirectMap::borrow(num_nodes_);
    for (Offset row = size(); row-- > 0;) {  // backwards, so that a repeated seed's first row wins
      direct_->marks[ids_[row]] = direct_->base + static_cast<std::uint32_t>(row);
    }
    return;
  }
  // Regions fit one addition, so they are made only for one that at least doubles the set.
  regions_.clear();
  if (disjoint_ && extra >= size()) make_regions(new_roots, extra);
  slots_ = pooled_array<Slot>(2 * most + 1);
  std::memset(slots_.data(), -1, slots_.bytes());
  const std::vector<NodeId> nodes(ids_.data(), ids_.data() + size());
  const std::vector<NodeId> roots(roots_.data(), roots_.data() + roots_.size());
  for_each_slot(nodes.data(), roots.data(), size(), [&](Offset row, Slot& slot) {
    if (slot.row < 0) slot = {nodes[row], static_cast<NodeId>(row)};
  });
}

void NodeSet::add(NodeId* nodes, const NodeId* roots, Offset count) {
  if (count == 0) return;
  reserve(roots, count);
  auto next = static_cast<NodeId>(size());
  // Every node is written after the last row, and only a new one advances it: no branch to miss.
  const Offset room = disjoint_ ? count : std::min(count, num_nodes_ + 1);
  Offset* ids = ids_.extend(room) - next;
  if (direct_) {
    std::uint32_t* marks = direct_->marks.data();
    const std::uint32_t base = direct_->base;
    for (Offset i = 0; i < count; ++i) {
      if (i + kAhead < count) __builtin_prefetch(marks + nodes[i + kAhead], 1);
      const NodeId node = nodes[i];
      const std::uint32_t fresh = marks[node] < base ? 1 : 0;
      const std::uint32_t mark = (marks[node] & (fresh - 1)) | ((base + next) & -fresh);
      marks[node] = mark;
      ids[next] = node;
      nodes[i] = static_cast<NodeId>(mark - base);
      next += static_cast<NodeId>(fresh);
    }
  } else {
    if (disjoint_) roots_.extend(room);
    for_each_slot(nodes, roots, count, [&](Offset i, Slot& slot) {
      if (slot.row < 0) {
        ids[next] = nodes[i];
        if (disjoint_) roots_[next] = roots[i];
        slot = {nodes[i], next++};
      }
      nodes[i] = slot.row;
    });
    if (disjoint_) roots_.truncate(next);
  }
  ids_.truncate(next);
}

void NodeSet::find(NodeId* nodes, const NodeId* roots, Offset count) {
  reserve(nullptr, 0);
  if (!direct_) {
    for_each_slot(nodes, roots, count, [&](Offset i, const Slot& slot) { nodes[i] = slot.row; });
    return;
  }
  for (Offset i = 0; i < count; ++i) {
    const std::uint32_t mark = direct_->marks[nodes[i]];
    nodes[i] = mark < direct_->base ? -1 : static_cast<NodeId>(mark - direct_->base);
  }
}

}  // namespace khop
