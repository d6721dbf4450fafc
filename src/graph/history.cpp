// Both indexes are sorted by node, so a pair's edges are one binary search away, and common
// neighbours cost a search in the longer list for each entry of the shorter.
#include "khop/graph/history.h"

#include <limits>

#include "base/parallel.h"
#include "graph/group.h"
#include "khop/base/error.h"

namespace khop {
namespace {

constexpr Offset kPairsATask = 512;
constexpr Time kAlways = std::numeric_limits<Time>::min();
constexpr Time kNever = std::numeric_limits<Time>::max();

template <class T>
Array<T> joined(const Context& context, const Array<T>& first, const Array<T>& second) {
  auto both = context.allocate<T>(first.size() + second.size());
  std::copy(second.begin(), second.end(), std::copy(first.begin(), first.end(), both.begin()));
  return both;
}

Offset age(Time now, Time then) {
  Offset difference = 0;
  return __builtin_sub_overflow(now, then, &difference) ? kNever : difference;
}

}  // namespace

PairHistory::PairHistory(const Context& context, const Graph& graph, int relation) {
  const Relation& edges = graph.relations().at(relation);
  const Context once{.threads = context.threads, .allocator = allocate_pages};
  source_type_ = graph.types()[edges.source_type];
  destination_type_ = graph.types()[edges.destination_type];
  timed_ = edges.times.size() == edges.indices.size();
  Array<Time> times = edges.times;
  if (!timed_) {
    times = once.allocate<Time>(edges.indices.size());
    std::fill(times.begin(), times.end(), kAlways);
  }
  const Array<NodeId> owners = expand_indptr(once, edges.indptr);
  incoming_ = sorted(once, owners, edges.indices, times, destination_type_.count);
  if (edges.source_type != edges.destination_type) return;
  neighbours_ = first_meetings(sorted(once, joined(once, owners, edges.indices),
                                      joined(once, edges.indices, owners),
                                      joined(once, times, times), destination_type_.count));
}

PairHistory::Lists PairHistory::sorted(const Context& context, const Array<NodeId>& owners,
                                       const Array<NodeId>& nodes, const Array<Time>& times,
                                       Offset num_owners) {
  const Groups groups = group_by_key(context, IdView(owners), IdView(nodes), num_owners);
  Lists lists{groups.indptr, context.allocate<NodeId>(nodes.size()),
              context.allocate<Time>(nodes.size())};
  parallel_for(context, num_owners, kPairsATask, [&](Offset first, Offset last) {
    std::vector<std::pair<NodeId, Time>> list;
    for (Offset owner = first; owner < last; ++owner) {
      list.clear();
      for (Offset at = lists.indptr[owner]; at < lists.indptr[owner + 1]; ++at) {
        list.emplace_back(groups.values[at], times[groups.order.empty() ? at : groups.order[at]]);
      }
      std::sort(list.begin(), list.end());
      for (Offset i = 0; i < std::ssize(list); ++i) {
        lists.nodes[lists.indptr[owner] + i] = list[i].first;
        lists.times[lists.indptr[owner] + i] = list[i].second;
      }
    }
  });
  return lists;
}

PairHistory::Lists PairHistory::first_meetings(const Lists& lists) {
  std::vector<Offset> indptr{0};
  std::vector<NodeId> nodes;
  std::vector<Time> times;
  for (Offset owner = 0; owner + 1 < lists.indptr.size(); ++owner) {
    for (Offset at = lists.indptr[owner]; at < lists.indptr[owner + 1]; ++at) {
      const bool repeats = at > lists.indptr[owner] && lists.nodes[at] == lists.nodes[at - 1];
      if (repeats || lists.nodes[at] == owner) continue;
      nodes.push_back(lists.nodes[at]);
      times.push_back(lists.times[at]);
    }
    indptr.push_back(std::ssize(nodes));
  }
  return {Array(std::move(indptr)), Array(std::move(nodes)), Array(std::move(times))};
}

PairHistory::Meetings PairHistory::meetings(NodeId source, NodeId destination, Time before) const {
  const NodeId* nodes = incoming_.nodes.begin();
  const auto [low, high] = std::equal_range(nodes + incoming_.indptr[destination],
                                            nodes + incoming_.indptr[destination + 1], source);
  const Time* first = incoming_.times.begin() + (low - nodes);
  const Time* last = std::lower_bound(first, first + (high - low), before);
  return {last - first, last == first ? 0 : last[-1]};
}

Offset PairHistory::common_neighbours(NodeId one, NodeId other, Time before) const {
  const auto& [indptr, nodes, times] = neighbours_;
  if (indptr[one + 1] - indptr[one] > indptr[other + 1] - indptr[other]) std::swap(one, other);
  const NodeId* next = nodes.begin() + indptr[other];
  const NodeId* end = nodes.begin() + indptr[other + 1];
  Offset count = 0;
  for (Offset at = indptr[one]; at < indptr[one + 1] && next != end; ++at) {
    if (times[at] >= before) continue;
    next = std::lower_bound(next, end, nodes[at]);
    count += next != end && *next == nodes[at] && times[next - nodes.begin()] < before;
  }
  return count;
}

Array<Offset> PairHistory::features(const Context& context, const Array<Offset>& sources,
                                    const Array<Offset>& destinations,
                                    const Array<Time>& times) const {
  require(
      sources.size() == destinations.size() && (times.empty() || times.size() == sources.size()),
      "pair features need a destination for each source, and a time for all or none");
  require(times.empty() || timed_, "pair features by time need a relation with times");
  check_node_ids(context, "sources", sources, source_type_);
  check_node_ids(context, "destinations", destinations, destination_type_);
  auto out = context.allocate<Offset>(sources.size() * kColumns);
  parallel_for(context, sources.size(), kPairsATask, [&](Offset first, Offset last) {
    for (Offset i = first; i < last; ++i) {
      const auto source = static_cast<NodeId>(sources[i]);
      const auto destination = static_cast<NodeId>(destinations[i]);
      const Time now = times.empty() ? kNever : times[i];
      Offset* row = out.begin() + i * kColumns;
      const auto put = [&](Column column, const Meetings& met) {
        row[column] = met.count;
        row[column + 1] = met.count == 0 || times.empty() ? 0 : age(now, met.latest);
      };
      const bool one_type = !neighbours_.indptr.empty();
      put(forward, meetings(source, destination, now));
      put(backward, one_type ? meetings(destination, source, now) : Meetings{});
      row[common] = one_type ? common_neighbours(source, destination, now) : 0;
    }
  });
  return out;
}

}  // namespace khop
