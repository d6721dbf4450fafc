// The draws of pick.h for one long list, with a whole warp. They give the same positions.
//
// Where pick.h walks a list or its holes, the lanes take 32 at a time; where it bisects, they probe
// 32 places at once.
#pragma once

#include "base/cuda/warp.h"
#include "sample/pick.h"

namespace khop::cuda {

// Whether one lane would take much longer over this list than its neighbours do over theirs.
KHOP_HOST_DEVICE inline bool is_hub(const DrawRule& rule, const Candidates& list, Offset eligible) {
  constexpr Offset kLongWalk = 64;
  constexpr Offset kLongSearch = 2048;
  if (eligible == 0 || takes_tail(rule, list, eligible)) return false;
  const Offset length = list.last - list.first;
  const bool walks = rule.labor || rule.checks_source_time() || takes_all(rule, eligible);
  if (walks) return length > kLongWalk;
  return list.last_hole - list.first_hole > kWarpLanes || (rule.weighted && length > kLongSearch);
}

struct Hub {
  const Warp& warp;
  const DrawRule& rule;
  Candidates list;

  KHOP_DEVICE Offset count_eligible() const {
    return total([](Offset) { return Offset{1}; });
  }

  // For a list of which `is_hub` holds.
  KHOP_DEVICE void pick(Offset eligible, Rng rng, Offset* picks, Offset* scratch) const {
    const Offset count = rule.count_drawn(eligible);
    const bool all = takes_all(rule, eligible);
    if (rule.labor && !all) return pick_lowest(count, picks);
    if (rule.weighted && !all) {
      return rule.replace ? pick_with_replacement(rng, count, picks)
                          : pick_successively(rng, count, picks);
    }
    const bool in_order = all || rule.latest;
    const bool walks = rule.weighted || rule.checks_source_time();
    if (in_order && walks) return take_from(eligible - count, picks);
    if (!in_order) {
      warp.in_one_lane([&] {
        pick_ranks(rule, 0, eligible, count, rng, picks, scratch);
        sort_offsets(picks, count);
      });
    }
    if (walks) return locate_in_place(count, picks, [](Offset) { return Offset{1}; });
    warp.share(0, count, [&](Offset i) {
      picks[i] = past_holes(in_order ? eligible - count + i : picks[i]);
    });
  }

  KHOP_DEVICE static bool holds(const Offset* sorted, Offset first, Offset last, Offset value) {
    const Offset at = bisect(first, last, [&](Offset i) { return sorted[i] < value; });
    return at < last && sorted[at] == value;
  }

  // length(position) for the 32 positions from `first` on, or 0 where an edge is not eligible.
  template <class Length>
  KHOP_DEVICE Lanes<Offset> lengths(Offset first, const Length& length) const {
    return warp.map([&](int lane) -> Offset {
      const Offset at = first + lane;
      const bool eligible = at < list.last && rule.admits(list, at) &&
                            !holds(rule.excluded, list.first_hole, list.last_hole, at);
      return eligible ? length(at) : 0;
    });
  }

  template <class Length>
  KHOP_DEVICE Offset total(const Length& length) const {
    auto sums = warp.map([](int) { return Offset{0}; });
    for (Offset first = list.first; first < list.last; first += kWarpLanes) {
      const auto more = lengths(first, length);
      warp.each([&](int lane) { sums[lane] += more[lane]; });
    }
    return warp.sum(sums);
  }

  // Calls found(i, position) for each of the sorted `points`, as `locate_points` would place them.
  template <class Length, class Found>
  KHOP_DEVICE void locate(Offset count, const Offset* points, const Length& length,
                          const Found& found) const {
    Offset covered = 0;
    for (Offset first = list.first, i = 0; i < count && first < list.last; first += kWarpLanes) {
      const auto ends = warp.running_sum(lengths(first, length));
      const Offset more = warp.broadcast(ends, kWarpLanes - 1);
      for (; i < count && points[i] < covered + more; ++i) {
        found(i, first + warp.count([&](int lane) { return covered + ends[lane] <= points[i]; }));
      }
      covered += more;
    }
  }

  template <class Length>
  KHOP_DEVICE void locate_in_place(Offset count, Offset* picks, const Length& length) const {
    locate(count, picks, length,
           [&](Offset i, Offset at) { warp.in_one_lane([&] { picks[i] = at; }); });
  }

  // The lanes rank 32 edges at a time, and the first lane takes in the few that are low enough.
  KHOP_DEVICE void pick_lowest(Offset count, Offset* picks) const {
    LowestRanks lowest{rule, list, count, picks};
    for (Offset first = list.first; first < list.last; first += kWarpLanes) {
      const auto own = lengths(first, [&](Offset at) { return Offset{lowest.wants(at) ? 1 : 0}; });
      const unsigned low = warp.ballot([&](int lane) { return own[lane] > 0; });
      if (low == 0) continue;
      warp.in_one_lane([&] {
        LowestRanks writer = lowest;
        for (int lane = 0; lane < kWarpLanes; ++lane) {
          if (((low >> lane) & 1U) != 0) writer.offer(first + lane);
        }
      });
      lowest.held = least(count, lowest.held + Warp::count_bits(low));
      if (lowest.held == count) lowest.highest = rank_of(rule, list, picks[0]);
    }
    warp.in_one_lane([&] { sort_offsets(picks, count); });
  }

  // Every eligible edge but the first `skipped`.
  KHOP_DEVICE void take_from(Offset skipped, Offset* picks) const {
    Offset next = -skipped;
    for (Offset first = list.first; first < list.last; first += kWarpLanes) {
      const auto own = lengths(first, [](Offset) { return Offset{1}; });
      const auto ends = warp.running_sum(own);
      warp.each([&](int lane) {
        if (own[lane] > 0 && next + ends[lane] > 0) picks[next + ends[lane] - 1] = first + lane;
      });
      next += warp.broadcast(ends, kWarpLanes - 1);
    }
  }

  // The position of the rank-th edge that is no hole.
  KHOP_DEVICE Offset past_holes(Offset rank) const {
    const Offset base = list.first + rank - list.first_hole;
    return base + bisect(list.first_hole, list.last_hole,
                         [&](Offset hole) { return rule.excluded[hole] <= base + hole; });
  }

  KHOP_DEVICE Lanes<Offset> hole_weights(Offset first) const {
    return warp.map([&](int lane) -> Offset {
      return first + lane < list.last_hole ? rule.weight(list, rule.excluded[first + lane]) : 0;
    });
  }

  KHOP_DEVICE Offset eligible_weight() const {
    if (rule.checks_source_time()) return total([&](Offset at) { return rule.weight(list, at); });
    Offset weight = rule.weight_before(list, list.last) - rule.weight_before(list, list.first);
    for (Offset first = list.first_hole; first < list.last_hole; first += kWarpLanes) {
      weight -= warp.sum(hole_weights(first));
    }
    return weight;
  }

  // As `position_past_gaps`.
  KHOP_DEVICE Offset position_of(Offset point, const Offset* taken, Offset count) const {
    if (rule.checks_source_time()) {
      Offset position = 0;
      locate(
          1, &point,
          [&](Offset at) { return holds(taken, 0, count, at) ? 0 : rule.weight(list, at); },
          [&](Offset, Offset at) { position = at; });
      return position;
    }
    // A hole lies before the point if the weight that is left before the hole does not hold it.
    point += rule.weight_before(list, list.first);
    for (Offset first = list.first_hole; first < list.last_hole; first += kWarpLanes) {
      const auto own = hole_weights(first);
      const auto ends = warp.running_sum(own);
      const int passed = warp.count([&](int lane) {
        if (first + lane >= list.last_hole) return false;
        const Offset hole = rule.excluded[first + lane];
        Offset left = rule.weight_before(list, hole) - (ends[lane] - own[lane]);
        for (Offset i = 0; i < count && taken[i] < hole; ++i) left -= rule.weight(list, taken[i]);
        return left <= point;
      });
      if (passed > 0) point += warp.broadcast(ends, passed - 1);
      if (passed < kWarpLanes) break;
    }
    for (Offset i = 0; i < count && point >= rule.weight_before(list, taken[i]); ++i) {
      point += rule.weight(list, taken[i]);
    }
    return warp.search(list.first, list.last,
                       [&](Offset at) { return rule.relation.cumulative_weights[at] <= point; });
  }

  KHOP_DEVICE void pick_successively(Rng rng, Offset count, Offset* picks) const {
    Offset remaining = eligible_weight();
    for (Offset i = 0; i < count; ++i) {
      const Offset drawn = position_of(rng.below(remaining, i), picks, i);
      warp.in_one_lane([&] { insert_sorted(picks, i, drawn); });
      remaining -= rule.weight(list, drawn);
    }
  }

  KHOP_DEVICE void pick_with_replacement(Rng rng, Offset count, Offset* picks) const {
    const Offset weight = eligible_weight();
    warp.share(0, count, [&](Offset i) { picks[i] = rng.below(weight, i); });
    if (rule.is_filtered(list)) warp.in_one_lane([&] { sort_offsets(picks, count); });
    if (rule.checks_source_time()) {
      return locate_in_place(count, picks, [&](Offset at) { return rule.weight(list, at); });
    }
    warp.share(0, count,
               [&](Offset i) { picks[i] = position_past_gaps(rule, list, picks[i], picks, 0); });
  }
};

}  // namespace khop::cuda
