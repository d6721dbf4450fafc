// Which of one node's edges may be drawn. Every back end runs these functions.
//
// Lists are ordered by time, so the eligible edges are usually one range of positions. Excluded
// edges are holes in it, which are stepped over. Only a list that has both edge and node times is
// filtered edge by edge.
#pragma once

#include <algorithm>

#include "base/random.h"
#include "base/search.h"
#include "graph/view.h"
#include "khop/sample/sample.h"

namespace khop {

// The times from `first` to `last`, both included.
struct Period {
  Time first = std::numeric_limits<Time>::min();
  Time last = std::numeric_limits<Time>::max();

  KHOP_HOST_DEVICE bool holds(Time time) const { return first <= time && time <= last; }
};

// The part of a neighbour list that time leaves, and what else must be skipped within it.
struct Candidates {
  Offset list_start = 0;
  Offset first = 0;
  Offset last = 0;
  Period period = {};
  Offset first_hole = 0;  // the range of DrawRule::excluded that falls in [first, last)
  Offset last_hole = 0;
};

// Everything that decides the draws of one relation in one hop.
struct DrawRule {
  RelationView relation;
  Rng rng;
  Offset fanout = kAllNeighbours;
  bool replace = false;
  bool weighted = false;
  bool latest = false;
  bool timed = false;
  bool inclusive = false;
  bool labor = false;
  Time window = -1;                  // negative for none
  const Time* root_times = nullptr;  // when timed
  const Offset* excluded = nullptr;
  Offset num_excluded = 0;

  KHOP_HOST_DEVICE Period period_of(Offset root) const {
    constexpr Time kEarliest = std::numeric_limits<Time>::min();
    const Time now = root_times[root];
    if (!inclusive && now == kEarliest) return {0, -1};
    const bool bounded = window >= 0 && now >= kEarliest + window;
    return {bounded ? now - window : kEarliest, inclusive ? now : now - 1};
  }

  // The steps of `candidates`, for a back end that runs each over many nodes at a time.
  KHOP_HOST_DEVICE Candidates whole_list(Offset node, Offset root) const {
    const Offset start = relation.indptr[node];
    return {start, start, relation.indptr[node + 1], timed ? period_of(root) : Period{}};
  }
  KHOP_HOST_DEVICE bool is_not_late(const Candidates& list, Offset position) const {
    return relation.time(position) <= list.period.last;
  }
  KHOP_HOST_DEVICE bool is_early(const Candidates& list, Offset position) const {
    return relation.time(position) < list.period.first;
  }
  KHOP_HOST_DEVICE void find_holes(Candidates& list) const {
    list.first_hole = bisect(0, num_excluded, [&](Offset i) { return excluded[i] < list.first; });
    list.last_hole = list.first_hole;
    if (list.first_hole == num_excluded || excluded[list.first_hole] >= list.last) return;
    list.last_hole =
        bisect(list.first_hole, num_excluded, [&](Offset i) { return excluded[i] < list.last; });
  }

  KHOP_HOST_DEVICE Candidates candidates(Offset node, Offset root) const {
    Candidates list = whole_list(node, root);
    if (timed) {
      list.last = bisect(list.first, list.last, [&](Offset at) { return is_not_late(list, at); });
    }
    if (timed && window >= 0) {
      list.first = bisect(list.first, list.last, [&](Offset at) { return is_early(list, at); });
    }
    find_holes(list);
    return list;
  }

  KHOP_HOST_DEVICE bool checks_source_time() const {
    return timed && relation.times != nullptr && relation.source_times != nullptr;
  }
  KHOP_HOST_DEVICE bool is_filtered(const Candidates& list) const {
    return list.first_hole != list.last_hole || checks_source_time();
  }
  // Whether every position in the range is eligible.
  KHOP_HOST_DEVICE bool is_dense(const Candidates& list) const {
    return !is_filtered(list) && !(weighted && relation.zeros_before != nullptr);
  }

  KHOP_HOST_DEVICE Offset weight_before(const Candidates& list, Offset position) const {
    return position == list.list_start ? 0 : relation.cumulative_weights[position - 1];
  }
  KHOP_HOST_DEVICE Offset weight(const Candidates& list, Offset position) const {
    return relation.cumulative_weights[position] - weight_before(list, position);
  }

  // Whether an edge in the range that is no hole can be drawn.
  KHOP_HOST_DEVICE bool admits(const Candidates& list, Offset at) const {
    if (checks_source_time() && !list.period.holds(relation.source_times[relation.indices[at]])) {
      return false;
    }
    return !weighted || weight(list, at) != 0;
  }

  // Calls visit(position) on the eligible edges in list order, until it returns false.
  template <class Visit>
  KHOP_HOST_DEVICE void scan(const Candidates& list, const Visit& visit) const {
    Offset hole = list.first_hole;
    for (Offset at = list.first; at < list.last; ++at) {
      if (hole < list.last_hole && excluded[hole] == at) {
        ++hole;
        continue;
      }
      if (admits(list, at) && !visit(at)) return;
    }
  }

  KHOP_HOST_DEVICE Offset count_eligible(const Candidates& list) const {
    if (is_dense(list)) return list.last - list.first;
    Offset count = 0;
    if (checks_source_time()) {
      scan(list, [&](Offset) {
        ++count;
        return true;
      });
      return count;
    }
    count = list.last - list.first;
    if (!weighted || relation.zeros_before == nullptr) {
      return count - (list.last_hole - list.first_hole);
    }
    count -= relation.zeros_before[list.last] - relation.zeros_before[list.first];
    for (Offset hole = list.first_hole; hole < list.last_hole; ++hole) {
      count -= admits(list, excluded[hole]) ? 1 : 0;
    }
    return count;
  }

  // How many of a node's eligible edges are self-loops.
  KHOP_HOST_DEVICE Offset count_loops(const Candidates& list, Offset node, LoopsView loops) const {
    if (loops.indptr == nullptr) return 0;
    Offset count = 0;
    Offset hole = list.first_hole;
    for (Offset i = loops.indptr[node]; i < loops.indptr[node + 1]; ++i) {
      const Offset at = loops.positions[i];
      while (hole < list.last_hole && excluded[hole] < at) ++hole;
      const bool is_hole = hole < list.last_hole && excluded[hole] == at;
      count += list.first <= at && at < list.last && !is_hole && admits(list, at) ? 1 : 0;
    }
    return count;
  }

  KHOP_HOST_DEVICE Offset count_drawn(Offset eligible) const {
    if (fanout < 0 || eligible == 0) return eligible;
    return replace || fanout < eligible ? fanout : eligible;
  }
};

// The rule that takes every eligible edge. `times` and `excluded` are where the kernel runs.
DrawRule eligibility_rule(const RelationView& view, const SampleOptions& options,
                          const Array<Time>& times, const Array<Offset>& excluded);
// The same, with the fan-out and the random stream of one hop.
DrawRule hop_rule(DrawRule rule, const SampleOptions& options, std::uint64_t random_seed,
                  int relation, Offset hop);

inline bool has_exclusions(const Seeds& seeds) {
  return std::ranges::any_of(seeds.excluded, [](const auto& own) { return !own.empty(); });
}

inline Array<Offset> excluded_of(const Seeds& seeds, int relation) {
  return seeds.excluded.empty() ? Array<Offset>() : seeds.excluded[relation];
}

}  // namespace khop
